"""Recognising a repository that gitolite manages."""

import os
from contextlib import suppress

from gclane.repo.names import Repo


def is_gitolites(repo: Repo) -> bool:
    with suppress(OSError):
        if os.readlink(repo.git_dir + "/hooks/update").endswith("/hooks/common/update"):
            return True
    return any(os.path.lexists(f"{repo.git_dir}/{mark}") for mark in ("gl-conf", "gl-creator"))
