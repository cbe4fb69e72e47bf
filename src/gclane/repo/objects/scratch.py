"""A scratch object folder inside a repository's record."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from gclane.git.command import Git
from gclane.repo.record import files as record
from gclane.repo.record.files import RECORD
from gclane.repo.repository import Repository
from gclane.util.fs import remove


@contextmanager
def scratch_objects(repo: Repository) -> Iterator[str]:
    """An empty object folder that Git does not otherwise see."""
    remove(f"{repo.git_dir}/{RECORD}/incoming")  # a killed job's
    folder = os.path.dirname(record.folder(repo.git_dir, "incoming", "pack"))
    try:
        yield folder
    finally:
        remove(folder)


def git_with_objects(repo: Repository, *folders: str) -> Git:
    """A Git that writes to the first of these object folders, and reads all."""
    # Relative to the Git folder, in which Git runs, so that no character in a path needs quoting.
    own, *alternates = (os.path.relpath(folder, repo.git_dir) for folder in folders)
    return repo.git.with_env(
        {"GIT_OBJECT_DIRECTORY": own, "GIT_ALTERNATE_OBJECT_DIRECTORIES": ":".join(alternates)}
    )
