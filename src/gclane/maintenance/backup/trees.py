"""Lists of files: walking folders into one, and reading one back. Each is in the order of `order_of`."""

import os
import stat
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from gclane.maintenance.backup.folder import (
    BackupFolder,
    FileId,
    damaged_backup,
    escaped,
    is_file_id,
    is_plain_path,
)
from gclane.repo.root.names import path_of

FILE, FOLDER, LINK = "file", "folder", "link"
TOP = "."
# A file system may date to the second, and by a clock that is a moment behind ours.
FRESH_SECONDS = 2


class Entry(NamedTuple):
    kind: str
    mode: int
    uid: int
    gid: int
    size: int
    mtime: int  # in nanoseconds, like the next
    ctime: int  # 0 if it was too fresh to tell a later change by
    content: str  # a file's id, or a link's target
    path: str

    @classmethod
    def of(cls, path: str, status: os.stat_result, content: str = "") -> "Entry":
        mode, owner = stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid)
        if not stat.S_ISREG(status.st_mode):
            return cls(LINK if stat.S_ISLNK(status.st_mode) else FOLDER, mode, *owner, 0, 0, 0, content, path)
        ctime = 0 if is_fresh(status) else status.st_ctime_ns
        return cls(FILE, mode, *owner, status.st_size, status.st_mtime_ns, ctime, content, path)

    @property
    def line(self) -> bytes:
        fields = (
            self.kind,
            f"{self.mode:o}",
            *map(str, self[2:7]),
            escaped(self.content),
            escaped(self.path),
        )
        return os.fsencode("\t".join(fields) + "\n")


def is_fresh(status: os.stat_result) -> bool:
    return abs(time.time() - status.st_ctime) < FRESH_SECONDS


def order_of(path: str) -> list[str]:
    """A key by which each folder comes right before what it holds."""
    return [] if path == TOP else path.split("/")


def walk_tree(
    top: str,
    skip: Callable[[str], bool],
    unreadable: Callable[[str, OSError], None],
    follow: Container[str] = (),
    start: str = TOP,
) -> Iterator[tuple[str, os.stat_result]]:
    """The files, folders and links at and below `start`, by their paths from `top`.

    A link is followed only at the start, and at the paths in `follow`.
    """
    pending = [start]
    while pending:
        path = pending.pop()
        full = f"{top}/{path}"
        try:
            status = os.stat(full, follow_symlinks=path == start or path in follow)
            names = os.listdir(full) if stat.S_ISDIR(status.st_mode) else []
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            unreadable(path, error)
            continue
        if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            yield path, status
        prefix = "" if path == TOP else path + "/"
        pending += (prefix + name for name in sorted(names, reverse=True) if not skip(prefix + name))


def read_tree(folder: BackupFolder, id: FileId) -> Iterator[Entry]:
    """A list's entries. Each is in a folder that came before it, so that none leads through a link."""
    folders: list[list[str]] = []
    last: list[str] | None = None
    for line in folder.lines(id):
        entry = _parse(line)
        key = order_of(entry.path) if entry else []
        while folders and key[:-1] != folders[-1]:
            folders.pop()
        is_in_place = not key if last is None else bool(folders) and key > last
        if not (entry and is_in_place):
            raise damaged_backup("a list of files has a path that is not allowed")
        if entry.kind == FOLDER:
            folders.append(key)
        last = key
        yield entry


def _parse(line: str) -> Entry | None:
    with suppress(ValueError):
        kind, mode, uid, gid, size, mtime, ctime, content, path = line.split("\t")
        numbers = int(mode, 8) & 0o7777, int(uid), int(gid), int(size), int(mtime), int(ctime)
        entry = Entry(kind, *numbers, path_of(content), path_of(path))
        is_link = kind == LINK and content and "\0" not in entry.content
        is_valid = kind == FOLDER or is_link or (kind == FILE and is_file_id(content))
        are_in_range = 0 <= entry.uid < 2**32 and 0 <= entry.gid < 2**32 and abs(entry.mtime) < 2**63
        if is_valid and are_in_range and (is_plain_path(entry.path) or (path == TOP and kind == FOLDER)):
            return entry
    return None


def beside(
    walked: Iterable[tuple[str, os.stat_result]], earlier: Iterable[Entry]
) -> Iterator[tuple[str, os.stat_result | None, Entry | None]]:
    """Each path of a walk or of an earlier list, with its status now and its entry then."""
    entries = iter(earlier)
    entry = next(entries, None)
    for path, status in walked:
        while entry and entry.path != path and order_of(entry.path) < order_of(path):
            yield entry.path, None, entry
            entry = next(entries, None)
        if entry and entry.path == path:
            yield path, status, entry
            entry = next(entries, None)
        else:
            yield path, status, None
    while entry:
        yield entry.path, None, entry
        entry = next(entries, None)
