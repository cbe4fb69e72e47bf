"""Small file operations that tolerate a file's absence, since Git removes files while others look."""

import errno
import fcntl
import os
import shutil
import signal
from collections.abc import Mapping
from contextlib import suppress
from typing import BinaryIO

Listing = Mapping[str, os.DirEntry[str]]


def listing(folder: str) -> Listing:
    """A folder's entries, or none if it has gone."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry for entry in entries}
    except (FileNotFoundError, NotADirectoryError):
        return {}


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def status_of(path: str) -> os.stat_result | None:
    """A path's status, following no symlink, or None if it is not there."""
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def modified(path: str) -> float:
    """A file's mtime, or 0 if there is none."""
    return status.st_mtime if (status := status_of(path)) else 0


def reading(path: str) -> BinaryIO:
    """Open without blocking, so that a named pipe in a repository cannot hang the queue."""
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")


def read_at(path: str, offset: int, length: int) -> bytes:
    """Some bytes of a file, without the cost of a file object."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.pread(fd, length, offset)
    finally:
        os.close(fd)


def read_start(path: str, length: int) -> bytes:
    """The first bytes of a file, or none if it is not there."""
    try:
        with reading(path) as file:
            return file.read(length) or b""
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return b""


def read_or_empty(path: str) -> bytes:
    return read_start(path, -1)


def remove(path: str) -> None:
    """Remove a file, or a folder with all that is in it, if it is there."""
    with suppress(FileNotFoundError, NotADirectoryError):
        try:
            os.unlink(path)
        except IsADirectoryError:
            shutil.rmtree(path)


def stamp(path: str, moment: float) -> None:
    """Keep a time in an empty file, which takes no disk block."""
    remove(path)
    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    os.chmod(path, os.stat(os.path.dirname(path)).st_mode & 0o666)
    os.utime(path, (moment, moment))


def sync_folder(folder: str) -> None:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def is_open(path: str) -> bool | None:
    """Whether any process on this box has the file open, or None where the kernel will not say."""
    try:
        with reading(path) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a lease's default signal would kill us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)  # granted only to a file's sole user
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


def is_full_disk(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_nearly_full(folder: str | None, *, after_taking: int = 0) -> bool:
    """Whether under a tenth of its disk is free, which is what an admin calls full."""
    disk = shutil.disk_usage(folder or "/")
    return disk.free - after_taking < (disk.used + disk.free) / 10
