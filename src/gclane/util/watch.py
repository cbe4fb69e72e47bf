"""Watching folders with inotify, and knowing where it cannot be relied on."""

import errno
import os
import re
import select
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from inotify_simple import INotify, flags

from gclane.util.fs import is_within

Tag = TypeVar("Tag")

MOUNT_TABLE = "/proc/self/mountinfo"
# File systems that only this kernel writes to. On others, such as NFS and FUSE, changes come unannounced.
_LOCAL = frozenset({"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"})
_NAMES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.MOVE_SELF | flags.ONLYDIR
_GONE = flags.DELETE | flags.MOVED_FROM | flags.IGNORED | flags.MOVE_SELF
_WRITES = flags.MODIFY | flags.CLOSE_WRITE


class Change(NamedTuple, Generic[Tag]):
    tag: Tag
    part: str
    name: str  # empty if the folder itself was moved or removed
    is_folder: bool
    is_gone: bool
    is_moved: bool  # gone, and now elsewhere
    is_touched: bool  # only its mode, owner or times changed


class Watch(Generic[Tag]):
    """Reports changes in folders, each with the tag and the part that its folder was added with.

    A tag can stand for several folders, each with its own `part`, which saves an object for each.
    Every method raises OSError once changes may have been missed.
    """

    def __init__(self, top: str) -> None:
        """Start a watch for folders at or below `top`, where a new mount would hide them from inotify."""
        try:
            self._inotify = INotify()
        except OSError as error:
            raise OSError(error.errno, "fs.inotify.max_user_instances is too low") from None
        self._mount_table = open(MOUNT_TABLE, "rb", buffering=0)  # noqa: SIM115 (closed with the watch)
        self._top = top
        # By inotify's number for the folder, which counts up from 1. A dict would take ten times the memory.
        self._tags: list[Tag | None] = []
        self._parts: list[str] = []
        self._mounts = mounts()
        self._mounts_at_start = _mounts_around(top)
        self._remounted = False

    def close(self) -> None:
        self._inotify.close()
        self._mount_table.close()

    def add(
        self, folder: str, tag: Tag, part: str = "", *, writes: bool = False, touches: bool = False
    ) -> None:
        """Watch a folder, if it exists, for names that come and go, and `writes` and `touches` if asked."""
        if why := why_unwatchable(folder, self._mounts):
            raise OSError(errno.ENOTSUP, why, folder)
        mask = _NAMES
        if writes:
            mask |= _WRITES
        if touches:
            mask |= flags.ATTRIB
        try:
            number = self._inotify.add_watch(folder, mask)
            for _ in range(len(self._tags), number + 1):
                self._tags.append(None)
                self._parts.append("")
            self._tags[number], self._parts[number] = tag, sys.intern(part)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            why = "fs.inotify.max_user_watches is too low" if error.errno == errno.ENOSPC else error.strerror
            raise OSError(error.errno, why, folder) from None

    def forget(self, is_unwanted: Callable[[Tag, str], bool]) -> None:
        """Stop watching the folders with unwanted tags and parts.

        A watch follows its folder, also out of the place that was of interest.
        """
        for number, tag in enumerate(self._tags):
            if tag is not None and is_unwanted(tag, self._parts[number]):
                self._tags[number] = None
                with suppress(OSError):  # it went with its folder
                    self._inotify.rm_watch(number)

    def wait(self, seconds: float) -> bool:
        """Whether there are changes to read, now or within that time."""
        poll = select.poll()
        poll.register(self._inotify, select.POLLIN)
        # The mount table tells of each change once; see proc_pid_mounts(5).
        poll.register(self._mount_table, select.POLLPRI)
        ready = dict(poll.poll(1000 * seconds))
        if self._mount_table.fileno() in ready:
            self._remounted |= _mounts_around(self._top) != self._mounts_at_start
        return self._remounted or self._inotify.fileno() in ready

    def changes(self) -> Iterator[Change[Tag]]:
        """All changes up to now: the kernel queues an event before the call that caused it returns."""
        if self.wait(0) and self._remounted:
            raise OSError(errno.ESTALE, "a file system was mounted or unmounted there")
        for event in self._inotify.read(timeout=0):
            if event.mask & flags.Q_OVERFLOW:
                raise OSError(errno.EOVERFLOW, "more changes came at once than fs.inotify.max_queued_events")
            if (tag := self._tags[event.wd]) is not None:
                if event.mask & flags.IGNORED:
                    self._tags[event.wd] = None
                yield Change(
                    tag,
                    self._parts[event.wd],
                    event.name,
                    is_folder=bool(event.mask & flags.ISDIR),
                    is_gone=bool(event.mask & _GONE),
                    is_moved=bool(event.mask & flags.MOVED_FROM),
                    is_touched=bool(event.mask & flags.ATTRIB),
                )


def why_unwatchable(folder: str, mounted: Mapping[str, str]) -> str | None:
    """Why inotify would miss changes in a folder, or None. `mounted` is from `mounts`."""
    while folder not in mounted and folder not in ("/", ""):
        folder = folder.rpartition("/")[0] or "/"
    kind = mounted.get(folder, "an unknown file system")
    return None if kind in _LOCAL else f"{kind} does not report all changes"


def max_watches() -> int:
    """How many watches one user may have: the lower of the kernel's limit and this user namespace's."""
    files = map(Path, ("/proc/sys/fs/inotify/max_user_watches", "/proc/sys/user/max_inotify_watches"))
    return min((int(file.read_text()) for file in files if file.exists()), default=0)


class Mount(NamedTuple):
    id: str
    device: str
    source: str  # the folder of that device which is mounted
    point: str
    kind: str


def mounts() -> dict[str, str]:
    """The type of file system at each mount point."""
    return {each.point: each.kind for each in mount_table()}


def _mounts_around(folder: str) -> list[Mount]:
    """The mounts at, above or below a folder."""
    return [each for each in mount_table() if is_within(folder, each.point) or is_within(each.point, folder)]


def mount_table(file: str = MOUNT_TABLE) -> Iterator[Mount]:
    """The mounts in a process's mountinfo; see proc(5)."""
    for line in Path(file).read_bytes().split(b"\n")[:-1]:
        row = [
            re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), each) for each in line.split(b" ")
        ]
        yield Mount(*map(os.fsdecode, (row[0], *row[2:5], row[row.index(b"-", 6) + 1])))
