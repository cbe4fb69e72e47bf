"""Disk usage as du counts it. A purge runs this file as a program, so it imports nothing of gclane's."""

import os
import sqlite3
import stat
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

_UNREADABLE = (FileNotFoundError, NotADirectoryError, PermissionError)


def on_disk(status: os.stat_result) -> int:
    return status.st_blocks * 512  # stat's unit, whatever the file system's blocks are


def walk(path: str, *, one_file_system: bool = False) -> Iterator[os.stat_result]:
    """The status of a path and of all that can be read below it, following no symlink."""
    try:
        yield (top := os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return
    pending = [path] if stat.S_ISDIR(top.st_mode) else []
    while pending:
        with suppress(*_UNREADABLE), _entries(folder := pending.pop()) as entries:
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except _UNREADABLE:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if one_file_system and status.st_dev != top.st_dev:
                        continue
                    pending.append(f"{folder}/{entry.name}")
                yield status


@contextmanager
def _entries(folder: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """A folder's entries. Through a descriptor, asking for a status does not resolve the whole path again."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(fd) as entries:
            yield entries
    finally:
        os.close(fd)


class Usage(NamedTuple):
    entries: int
    total: int  # bytes, with a hard-linked file counted once
    linked: int  # the part of them that a hard link elsewhere would keep on the disk
    linked_inodes: dict[str, int]  # the same, by inode

    @classmethod
    def of(cls, *paths: str, account: bool = False) -> "Usage":
        """Measure these paths and all below them. For an `account`, stay on each path's file system.

        An account may hold millions of hard links, so its count spills to disk and lists no inodes.
        """
        entries = total = 0
        with closing(sqlite3.connect("" if account else ":memory:")) as links:
            links.execute("CREATE TABLE links (inode TEXT PRIMARY KEY, size, unseen) WITHOUT ROWID")
            for status in (status for path in paths for status in walk(path, one_file_system=account)):
                entries += 1
                if status.st_nlink == 1 or stat.S_ISDIR(status.st_mode):
                    total += on_disk(status)
                else:
                    links.execute(
                        "INSERT INTO links VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET unseen = unseen - 1",
                        (str(status.st_ino), on_disk(status), status.st_nlink - 1),
                    )
            ((once, linked),) = links.execute("SELECT total(size), total(size * (unseen > 0)) FROM links")
            inodes = {} if account else dict(links.execute("SELECT inode, size FROM links WHERE unseen > 0"))
        return cls(entries, total + int(once), int(linked), inodes)

    @classmethod
    def of_repository(cls, git_dir: str) -> "Usage":
        """Measure a Git folder, with its objects and packs even if they are behind a symlink."""
        folders = (git_dir + "/objects", git_dir + "/objects/pack")
        return cls.of(git_dir, *(os.path.realpath(folder) for folder in folders if os.path.islink(folder)))

    def freed_by(self, after: "Usage") -> int:
        """The bytes freed between this measure and `after`, less what hard links elsewhere still keep."""
        gone = self.linked_inodes.keys() - after.linked_inodes.keys()
        return self.total - after.total - sum(self.linked_inodes[inode] for inode in gone)


if __name__ == "__main__":
    print(*Usage.of(sys.argv[1], account=True)[:3])
