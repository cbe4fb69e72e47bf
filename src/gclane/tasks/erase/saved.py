"""Searching the backup for objects and for LFS files."""

import os
from collections.abc import Iterator, Set

from gclane.git.formats.ids import ObjectId
from gclane.git.formats.packindex import PackIndex
from gclane.git.process import Launcher, Supervisor
from gclane.maintenance.backup.family import Family
from gclane.maintenance.backup.folder import ERASED, BackupFolder, is_file_id
from gclane.repo.objects.checksums import run_verifier
from gclane.repo.repository import as_failure
from gclane.repo.root.names import name_of
from gclane.util.errors import JobFailure, Refused
from gclane.util.fs import listing


class BackupSearch:
    def __init__(self, backup_dir: str | None) -> None:
        self._folder = BackupFolder(backup_dir) if backup_dir else None
        self.files: list[str] = []  # the paths of those that hold any
        self.found: set[ObjectId] = set()
        self.families: set[str] = set()
        self.unread: list[str] = []

    def run(self, ids: Set[ObjectId], unexplained: Set[ObjectId], job: Supervisor) -> None:
        """Search it. Every file is hashed as a blob if an `unexplained` id is in no pack either."""
        if not (folder := self._folder):
            return
        job.progress("search-backup")
        try:
            if not folder.exists():
                self.unread.append(f"{name_of(folder.path)} (it has no backup; is its disk mounted?)")
                return
            self._note_all(self._in_packs(folder, ids, job))
            self._note_all(
                (folder.file(id), {id}) for id in filter(is_file_id, ids) if os.path.exists(folder.file(id))
            )
            if os.path.exists(f"{folder.path}/{ERASED}"):
                self.unread.append(
                    "the off-site copy (an erase has not reached it yet; erase again, or back up)"
                )
            if rest := unexplained - self.found:
                self._note_all(self._as_blobs(folder, rest, job))
            if listing(folder.path + "/damaged"):
                self.unread.append(f"{name_of(folder.path)}/damaged (its files are rotten; delete it)")
        except (JobFailure, OSError, Refused) as error:
            job.check()
            why = error.cause if isinstance(error, Refused) else as_failure(error).cause
            self.unread.append(f"the backup ({why.rstrip('.')})")

    def _note_all(self, holding: Iterator[tuple[str, set[ObjectId]]]) -> None:
        for path, ids in holding:
            self.files.append(name_of(path))
            self.found |= ids

    def _in_packs(
        self, folder: BackupFolder, ids: Set[ObjectId], job: Supervisor
    ) -> Iterator[tuple[str, set[ObjectId]]]:
        for name in listing(folder.path + "/families"):
            job.check()
            family = Family(folder, name.removesuffix(".git"))
            for stem in family.stems():
                index = PackIndex(stem, family.id_length).verified()
                if held := {id for id in ids if len(id) == 2 * family.id_length and id in index}:
                    self.families.add(family.name)
                    yield stem + ".pack", held

    def _as_blobs(
        self, folder: BackupFolder, ids: Set[ObjectId], job: Supervisor
    ) -> Iterator[tuple[str, set[ObjectId]]]:
        launcher = Launcher.for_job(folder.path, job)
        for fan_out in listing(folder.path + "/files").values():
            paths = [entry.path for name, entry in listing(fan_out.path).items() if is_file_id(name)]
            for line in run_verifier(launcher, "sha256", "blobs", paths):
                number, *its_ids = line.decode().split()
                if ids.isdisjoint(its_ids):
                    continue
                yield paths[int(number)], set(its_ids)
