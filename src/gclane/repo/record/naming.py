"""Since when a repository has had its name. Jobs from before that were another repository's."""

import hashlib
import math
import os
import time

from gclane.repo.record.files import RECORD
from gclane.util.fs import listing, modified, remove, stamp, sync_folder

# Begins the name of an empty file, which ends in a digest of the repository's name. Its date is the rename's.
NAMED = "named-"


def note_name(git_dir: str, name: str) -> None:
    """Record the repository's name, and the time if it had another before."""
    own, known = _stamp_for(git_dir, name), _stamps(git_dir)
    if known != {own}:
        stamp(own, time.time() if known else 0)
        for other in known - {own}:
            sync_folder(os.path.dirname(own))
            remove(other)


def renamed_at(git_dir: str, name: str) -> float:
    """The latest time at which it can have been given this name in place of another, or 0 if it was not."""
    own, known = _stamp_for(git_dir, name), _stamps(git_dir)
    if known <= {own}:
        return modified(own)
    return os.stat(git_dir.removesuffix("/.git")).st_ctime  # nothing has looked since the rename


def created_at(git_dir: str) -> float:
    """The latest time at which it can have been made."""
    return min((modified(entry.path) or math.inf for entry in listing(git_dir).values()), default=math.inf)


def _stamp_for(git_dir: str, name: str) -> str:
    return f"{git_dir}/{RECORD}/{NAMED}{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _stamps(git_dir: str) -> set[str]:
    return {entry.path for name, entry in listing(f"{git_dir}/{RECORD}").items() if name.startswith(NAMED)}


def owned_since(git_dir: str, name: str, *, by_account: bool) -> float:
    """From when on that name has been this repository's, or with `by_account` this account's own.

    All that was made in an account's folder was that account's, but a host can give a name away.
    """
    return max(renamed_at(git_dir, name), 0 if by_account else created_at(git_dir))
