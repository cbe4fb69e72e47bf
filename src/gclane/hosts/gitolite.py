"""Recognising a repository that gitolite manages, and who created it."""

import os
from contextlib import suppress

from gclane.repo.root.names import LONGEST_NAME, Repo
from gclane.util.fs import read_start


def is_gitolites(repo: Repo) -> bool:
    """Whether gitolite manages this repository, judged by its update hook and its gl- files."""
    with suppress(OSError):
        if os.readlink(repo.git_dir + "/hooks/update").endswith("/hooks/common/update"):
            return True
    return any(os.path.lexists(f"{repo.git_dir}/{mark}") for mark in ("gl-conf", "gl-creator"))


def creator_of(git_dir: str) -> str:
    """The user who made a wild repository; empty for any other."""
    with suppress(OSError):
        return os.fsdecode(read_start(git_dir + "/gl-creator", LONGEST_NAME)).strip()
    return ""
