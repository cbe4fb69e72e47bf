"""Finding the versions of files by reading trees, in every commit that is still on a disk."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import chain

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.packindex import PackIndex
from gclane.git.formats.pointer import POINTER_SIZES, LfsId, parse_pointer
from gclane.git.formats.trees import FOLDER_MODE, SUBMODULE_MODE, tree_entries
from gclane.repo.objects import limbo
from gclane.repo.objects.checksums import loose_files, loose_id
from gclane.repo.objects.sets import packs_by_checksum
from gclane.repo.repository import Repository
from gclane.repo.root.borrowers import lenders_of
from gclane.repo.root.names import name_of
from gclane.util.bulk import in_batches
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.time import moment
from gclane.util.units import show_size

# Objects whose content is in memory at one time.
BATCH = 5000
# Ten digits. A commit can bear any date, and a later one could not be printed.
_LATEST = 10**10 - 1


@dataclass(frozen=True)
class Version:
    id: ObjectId
    path: str  # the first that it was seen at
    size: int  # of the LFS file, if it is a pointer
    committed_at: datetime | None  # when it was first
    stays: str | None = None  # why an erase leaves it

    def __str__(self) -> str:
        day = f", of {self.committed_at.astimezone():%Y-%m-%d}" if self.committed_at else ""
        id = f" ({self.id[:10]})" if self.id.strip("0") else ""
        return f"{self.path}, {show_size(self.size)}{day}{id}" + (
            f" STAYS, since {self.stays}" if self.stays else ""
        )


class VersionSearch:
    """Reads each commit and tree once, however many forks have it. Git's own walks stop at a missing one."""

    def __init__(
        self, is_wanted: Callable[[str, ObjectId], bool], enters: Callable[[str], bool] = lambda _: True
    ) -> None:
        self._is_wanted, self._enters = is_wanted, enters
        self._read: set[str] = set()  # the checksums of packs, and the ids of loose objects and commits
        self._entries = defaultdict[str, set[tuple[bytes, bytes, bytes]]](set)  # those seen, by folder
        self._trees: dict[tuple[str, ObjectId], int] = {}  # to be read, each with its folder and its date
        self._seen: dict[ObjectId, tuple[int, str]] = {}  # the versions, each with its date and its path
        self.sizes: dict[ObjectId, int] = {}  # of those whose content was there
        self.lfs_ids: dict[ObjectId, LfsId] = {}  # by pointer
        self.paths: set[str] = set()
        self.first_commits: set[ObjectId] = set()

    def versions(self) -> list[Version]:
        """Newest first. One that a tree names and no disk has is left out."""
        return [
            Version(id, name_of(path), self.sizes[id], moment(date))
            for id, (date, path) in sorted(self._seen.items(), key=lambda item: item[::-1], reverse=True)
            if id in self.sizes
        ]

    def add(self, id: ObjectId, path: str, date: int, pointer: tuple[LfsId, int] | None) -> None:
        """Take a file that no tree names any more. An LFS file may have outlived its `pointer`."""
        if self._is_wanted(path, id):
            self._seen[id] = date, path
            self.paths.add(path)
            if pointer:
                self.lfs_ids[id], self.sizes[id] = pointer

    def read_repository(self, repo: Repository) -> None:
        """Read what it has, borrows, and has in limbo."""
        folders = [repo.objects, *lenders_of(repo.objects)]
        packs = packs_by_checksum(repo, folders)
        loose = {loose_id(file) for folder in folders for file in loose_files(repo, folder)}
        with limbo.readable(repo) as git:
            self.read(git, repo.config.id_length, packs, loose)
        if packs.keys() - packs_by_checksum(repo, folders).keys():
            raise JobFailure(ErrorCode.BUSY, "Git's own gc repacked it during the search.", "Ask again.")

    def read(
        self, git: Git, id_length: int, packs: Mapping[str, PackIndex], loose: Iterable[ObjectId]
    ) -> None:
        new_packs, new_loose = packs.keys() - self._read, set(loose) - self._read
        for ids in in_batches(chain(new_loose, *(packs[key].verified() for key in new_packs)), 10 * BATCH):
            self._read_commits(git, set(queries.of_type(git, ids, "commit")) - self._read)
        lacking: dict[tuple[str, ObjectId], int] = {}
        while self._trees:
            level, self._trees = self._trees, {}
            for keys in in_batches(sorted(level, key=level.__getitem__), BATCH):
                wanted = {id for _, id in keys if len(id) == 2 * id_length}
                trees = {id: content for id, type, content in queries.contents(git, wanted) if type == "tree"}
                for folder, id in keys:
                    if id in trees:
                        self._read_tree(folder, tree_entries(trees[id], id_length), level[folder, id])
                    else:
                        lacking[folder, id] = level[folder, id]
        self._trees = lacking  # a fork or the backup may still have them
        self._measure(git, id_length)
        self._read |= new_packs | new_loose

    def _read_commits(self, git: Git, ids: set[ObjectId]) -> None:
        for id, _, content in queries.contents(git, ids):
            header = content.partition(b"\n\n")[0]
            tree = header[5 : 5 + len(id)].decode(errors="replace")
            stamp = header.partition(b"\ncommitter ")[2].partition(b"\n")[0].split()[-2:-1]
            date = min(int(stamp[0][:11]), _LATEST) if stamp and stamp[0].isdigit() else 0
            if tree.isalnum():
                self._trees["", tree] = min(date, self._trees.get(("", tree), date))
            if b"\nparent " not in header:
                self.first_commits.add(id)
            self._read.add(id)

    def _read_tree(self, folder: str, entries: list[tuple[bytes, bytes, bytes]], date: int) -> None:
        new = set(entries) - self._entries[folder]
        self._entries[folder] |= new
        for mode, name, raw_id in new:
            path, id = folder + os.fsdecode(name), raw_id.hex()
            if mode == FOLDER_MODE:
                if self._enters(path + "/"):
                    self._trees[path + "/", id] = date
            elif mode != SUBMODULE_MODE and self._is_wanted(path, id):
                self._seen[id] = min((date, path), self._seen.get(id, (date, path)))
                self.paths.add(path)

    def _measure(self, git: Git, id_length: int) -> None:
        unmeasured = (id for id in self._seen.keys() - self.sizes.keys() if len(id) == 2 * id_length)
        sizes = {id: size for id, _, size in queries.types_and_sizes(git, unmeasured)}
        for id, _, content in queries.contents(git, [id for id in sizes if sizes[id] in POINTER_SIZES]):
            if pointer := parse_pointer(content):
                self.lfs_ids[id], sizes[id] = pointer
        self.sizes |= sizes
