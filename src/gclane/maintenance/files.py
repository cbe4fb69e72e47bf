"""The few things that maintenance does to files itself."""

import fcntl
import os
import shutil
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from gclane.git.repos import listing


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def modified(path: str) -> float:
    """A file's mtime, or 0 if there is none."""
    return status.st_mtime if (status := status_of(path)) else 0


def on_disk(status: os.stat_result) -> int:
    return status.st_blocks * 512  # stat's unit, whatever the file system's blocks are


def reading(path: str) -> BinaryIO:
    """Open without blocking, so that a named pipe in a repository cannot hang the lane."""
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")


def head(path: str, length: int) -> bytes:
    try:
        with reading(path) as file:
            return file.read(length) or b""
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return b""


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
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


def walk(path: str) -> Iterator[os.stat_result]:
    """The status of a path and of all below it, following no symlink."""
    pending = []
    if top := status_of(path):
        yield top
        pending += [path] if stat.S_ISDIR(top.st_mode) else []
    while pending:
        try:
            entries = listing(pending.pop())
        except PermissionError:  # such as a folder of hooks that only root may read
            continue
        for entry in entries.values():
            try:
                yield entry.stat(follow_symlinks=False)
            except (FileNotFoundError, PermissionError):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)


@dataclass(frozen=True)
class Usage:
    total: int  # disk blocks in bytes, as du counts them
    linked_elsewhere: dict[int, int]  # inode: bytes, for files that deleting here would not free

    @classmethod
    def of(cls, *paths: str) -> "Usage":
        total, linked, links_unseen = 0, {}, dict[int, int]()
        for path in paths:
            for status in walk(path):
                if status.st_nlink == 1 or stat.S_ISDIR(status.st_mode):
                    total += on_disk(status)
                else:
                    linked[status.st_ino] = on_disk(status)
                    links_unseen[status.st_ino] = links_unseen.get(status.st_ino, status.st_nlink) - 1
        elsewhere = {inode: size for inode, size in linked.items() if links_unseen[inode] > 0}
        return cls(total + sum(linked.values()), elsewhere)

    @classmethod
    def of_repository(cls, git_dir: str) -> "Usage":
        folders = (git_dir + "/objects", git_dir + "/objects/pack")
        return cls.of(git_dir, *(os.path.realpath(folder) for folder in folders if os.path.islink(folder)))

    def freed_by(self, after: "Usage") -> int:
        gone = self.linked_elsewhere.keys() - after.linked_elsewhere.keys()
        return self.total - after.total - sum(self.linked_elsewhere[inode] for inode in gone)
