"""Since when a repository has had its name. Jobs from before that were another repository's."""

import json
import math
import os
import time

from gclane.repo.record import files as record
from gclane.repo.record.files import FORMAT
from gclane.util.fs import listing, modified
from gclane.util.units import MIB

NAME = "name.json"


def note_name(git_dir: str, name: str) -> None:
    """Record the repository's name, and the time if it had another before."""
    known = record.read_json(git_dir, NAME, MIB)
    if known.get("name") != name:
        stored = {"format": FORMAT, "name": name, "renamed_at": time.time() if known else 0}
        record.update(git_dir, NAME, json.dumps(stored).encode(), sync=bool(known))


def renamed_at(git_dir: str, name: str) -> float:
    """The latest time at which it can have been given this name in place of another, or 0 if it was not."""
    known = record.read_json(git_dir, NAME, MIB)
    if not known:
        return 0
    if known.get("name") == name and isinstance(at := known.get("renamed_at"), int | float):
        return at
    return os.stat(git_dir.removesuffix("/.git")).st_ctime  # nothing has looked since the rename


def created_at(git_dir: str) -> float:
    """The latest time at which it can have been made."""
    return min((modified(entry.path) or math.inf for entry in listing(git_dir).values()), default=math.inf)
