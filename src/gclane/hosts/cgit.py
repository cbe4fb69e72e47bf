"""cgit's Idle column, which is the mtime of a branch's file, or else of packed-refs."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gclane.util.fs import modified
from gclane.util.usage import walk

# rsync skips a file whose size and mtime are the same, and some file systems keep only even seconds.
MTIME_STEP = 2


@contextmanager
def keeping_idle_time(git_dir: str) -> Iterator[None]:
    """Wraps the packing of refs, and then gives packed-refs the time of the last change to a ref."""
    loose = (status.st_mtime for status in walk(git_dir + "/refs") if stat.S_ISREG(status.st_mode))
    packed = git_dir + "/packed-refs"
    before = modified(packed)
    changed = max([before + MTIME_STEP, *loose])
    yield
    # Grace does not rest on it: any change to a ref also moves the mtime of a folder below refs.
    with suppress(FileNotFoundError, PermissionError):
        if changed < modified(packed):
            os.utime(packed, (changed, changed))
