"""The refs' clock before and after gclane last tidied the refs without moving any.

Tidying moves their mtimes, which would restart the grace of all garbage that has no date yet. The two times
are the mtimes of empty files, which take no block of a full disk.
"""

from contextlib import suppress

from gclane.repo.record.files import RECORD
from gclane.util.fs import modified, remove, stamp

_BEFORE, _AFTER = "tidied-from", "tidied-to"


def read_tidying(git_dir: str) -> dict[float, float]:
    """For the clock after the tidying, the one before it. Empty if none is recorded."""
    before, after = (modified(f"{git_dir}/{RECORD}/{name}") for name in (_BEFORE, _AFTER))
    return {after: before} if 0 < before < after else {}


def note_tidying(git_dir: str, before: float, after: float) -> None:
    if after.is_integer():  # where times are whole seconds, a push may yet get the same
        return
    with suppress(OSError):
        remove(f"{git_dir}/{RECORD}/{_AFTER}")
        stamp(f"{git_dir}/{RECORD}/{_BEFORE}", before)
        stamp(f"{git_dir}/{RECORD}/{_AFTER}", after)
