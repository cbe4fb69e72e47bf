"""Saving files into a list. One whose status has not changed is not read."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from gclane.maintenance.backup.folder import BackupFolder, FileId, chunks_of, is_file_id
from gclane.maintenance.backup.trees import FILE, FOLDER, Entry, beside, read_tree
from gclane.maintenance.backup.turns import Turns
from gclane.repo.root.names import name_of
from gclane.util.errors import JobFailure
from gclane.util.fs import is_within


class LfsPart(NamedTuple):
    """The LFS store among the files of a list."""

    folder: str
    is_needed: Callable[[FileId], bool]  # asked of a file that has gone


class FileSaver:
    """Writes the lists of one backup."""

    def __init__(self, folder: BackupFolder, job: Turns) -> None:
        self._folder, self._job = folder, job
        self.owners: set[tuple[int, int]] = set()
        self.troubles: dict[str, str] = {}  # of the list that is being written: by path, why it was not saved

    def unreadable(self, path: str, error: OSError) -> None:
        self.troubles[path] = f"{name_of(path)} cannot be read ({error.strerror})"

    def save(
        self,
        top: str,
        walked: Iterable[tuple[str, os.stat_result]],
        earlier: FileId | None,
        lfs: LfsPart | None = None,
    ) -> FileId:
        """Store what a walk finds, and its list. What cannot be saved now keeps its `earlier` entry.

        So does an LFS file that has gone while a pointer needs it.
        """
        self.troubles = {}

        def entries() -> Iterator[Entry]:
            folders: set[str] = {"."}
            for path, status, old in beside(walked, self._earlier(earlier)):
                self._job.check()
                in_lfs = bool(lfs and is_within(path, lfs.folder))
                entry = self._entry(top, path, status, old, in_lfs) if status else None
                if not entry and old and self._stays(old, lfs):
                    entry = old
                if entry and (os.path.dirname(path) or ".") in folders:
                    self.owners.add((entry.uid, entry.gid))
                    if entry.kind == FOLDER:
                        folders = {each for each in folders if is_within(path, each)} | {".", path}
                    yield entry

        return self._folder.add((entry.line for entry in entries()), twice=True)

    def _stays(self, old: Entry, lfs: LfsPart | None) -> bool:
        """Whether an entry of the earlier list stays, though its path could not be saved now."""
        if not self.troubles.keys().isdisjoint((old.path, *map(str, PurePath(old.path).parents))):
            return True
        if not lfs:
            return False
        if old.kind == FOLDER:  # a file in it may stay
            return is_within(old.path, lfs.folder) or is_within(lfs.folder, old.path)
        if not (is_within(old.path, lfs.folder) and (id := lfs_id_at(old.path)) and lfs.is_needed(id)):
            return False
        self.troubles[old.path] = f"the LFS file {id} is missing, so its saved copy stays; run gclane repair"
        return True

    def _earlier(self, id: FileId | None) -> Iterator[Entry]:
        with suppress(JobFailure):  # then every file is read
            yield from read_tree(self._folder, id) if id else ()

    def _entry(
        self, top: str, path: str, status: os.stat_result, old: Entry | None, in_lfs: bool
    ) -> Entry | None:
        """Store one file if need be. None if it has gone, or cannot be saved."""
        full, entry = f"{top}/{path}", Entry.of(path, status)
        named = lfs_id_at(path) if in_lfs else None
        known = named or (old.content if old and entry.ctime and old[:7] == entry[:7] else None)
        if entry.kind == FOLDER or (entry.kind == FILE and known and self._folder.has(known, entry.size)):
            return entry._replace(content=known or "") if entry.kind == FILE else entry
        try:
            if entry.kind != FILE:
                return entry._replace(content=os.readlink(full))
            file = open(os.open(full, os.O_RDONLY | os.O_NONBLOCK), "rb")  # noqa: SIM115 (closed below)
        except FileNotFoundError:
            return None
        except OSError as error:
            self.unreadable(path, error)
            return None
        with file, self._job.turn():
            # Its owner may have put a link to another's file in its place, so the open file's status counts.
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                return None
            id = self._folder.add(self._checked(chunks_of(file)))
            entry = Entry.of(path, status, id)._replace(size=file.tell())
        if named and id != named:
            self.troubles[path] = f"the LFS file {named} is corrupt; run gclane check"
            return None
        return entry

    def _checked(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._job.check()
            yield chunk


def lfs_id_at(path: str) -> FileId | None:
    """The id that a path in an LFS store stands for, in the client's layout or in Gitea's."""
    *_, first, second, name = ["", "", *path.split("/")]
    if len(first) == len(second) == 2:
        return next((id for id in (name, first + second + name) if is_file_id(id)), None)
    return None
