"""A scratch object folder inside a repository's record."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from gclane.fs import remove
from gclane.repo import record
from gclane.repo.record import RECORD
from gclane.repo.repository import Repository


@contextmanager
def scratch_objects(repo: Repository) -> Iterator[str]:
    """An empty object folder that Git does not otherwise see."""
    remove(f"{repo.git_dir}/{RECORD}/incoming")  # a killed job's
    folder = os.path.dirname(record.folder(repo.git_dir, "incoming", "pack"))
    try:
        yield folder
    finally:
        remove(folder)


def object_env(folder: str, *alternates: str) -> dict[str, str]:
    """Relative to the Git folder, in which Git runs, so that no character in a path needs quoting."""
    relative = [
        path[path.rindex(f"/{RECORD}/") + 1 :] if f"/{RECORD}/" in path else "objects"
        for path in (folder, *alternates)
    ]
    return {"GIT_OBJECT_DIRECTORY": relative[0], "GIT_ALTERNATE_OBJECT_DIRECTORIES": ":".join(relative[1:])}
