"""Watching folders with inotify, and knowing where it cannot be relied on."""

import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from inotify_simple import INotify, flags

Tag = TypeVar("Tag")
# File systems that only this kernel writes to. On others, such as NFS and FUSE, changes come unannounced.
_LOCAL = frozenset({"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"})
_NAMES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.MOVE_SELF | flags.ONLYDIR


class Change(NamedTuple, Generic[Tag]):
    tag: Tag
    name: str  # empty if the folder itself was moved or removed
    is_folder: bool
    is_gone: bool


class Watch(Generic[Tag]):
    """Every method raises OSError once changes may have been missed."""

    def __init__(self) -> None:
        self._inotify, self._tags, self._mounts = INotify(), dict[int, Tag](), mounts()
        self.close, self.fileno = self._inotify.close, self._inotify.fileno

    def add(self, folder: str, tag: Tag, *, writes: bool = False) -> None:
        """Report names that come and go, and with `writes` also files that are written. It need not exist."""
        point = max(
            (point for point in self._mounts if (folder + "/").startswith(point.rstrip("/") + "/")),
            key=len,
            default="",
        )
        if (kind := self._mounts.get(point, "unknown")) not in _LOCAL:
            raise OSError(errno.ENOTSUP, f"{kind} does not report all changes", folder)
        try:
            self._tags[self._inotify.add_watch(folder, _NAMES | flags.CLOSE_WRITE * writes)] = tag
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            why = "fs.inotify.max_user_watches is too low" if error.errno == errno.ENOSPC else error.strerror
            raise OSError(error.errno, why, folder) from None

    def changes(self) -> Iterator[Change[Tag]]:
        """All up to now: the kernel queues an event before the call that caused it returns."""
        for event in self._inotify.read(timeout=0):
            if event.mask & flags.Q_OVERFLOW:
                raise OSError(errno.EOVERFLOW, "more changes came at once than fs.inotify.max_queued_events")
            if event.wd in self._tags:
                tag = self._tags.pop(event.wd) if event.mask & flags.IGNORED else self._tags[event.wd]
                gone = event.mask & (flags.DELETE | flags.MOVED_FROM | flags.IGNORED | flags.MOVE_SELF)
                yield Change(tag, event.name, bool(event.mask & flags.ISDIR), bool(gone))


def mounts() -> dict[str, str]:
    """The type of file system at each mount point."""
    rows = (line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1])
    return {
        os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), row[4])): os.fsdecode(
            row[row.index(b"-", 6) + 1]
        )
        for row in rows
    }
