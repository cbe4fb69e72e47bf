"""The backup as a place from which a repair or a restore takes objects and LFS files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from gclane.git.command import Git
from gclane.git.formats.pointer import LfsId
from gclane.git.owner import as_root
from gclane.maintenance.backup.choosing import newest_state
from gclane.maintenance.backup.family import Family
from gclane.maintenance.backup.folder import BackupFolder
from gclane.maintenance.backup.snapshots import Saved, Snapshot, identity_of
from gclane.queue.kind import Context
from gclane.repo.objects.sources import Clone, check_as_owner
from gclane.repo.repository import Repository
from gclane.util.errors import Refused
from gclane.util.fs import reading


class SavedFamily(Clone):
    def __init__(self, family: Family) -> None:
        super().__init__(family.path, "the backup")
        self._family = family

    @contextmanager
    def _git(self, repo: Repository) -> Iterator[Git]:
        job = Context(repo.launcher.held_fds, lambda: check_as_owner(repo))
        job.pace = repo.launcher.pace
        with self._family.git(repo.policy, job) as git:
            yield git


def saved_state_of(repo: Repository, folder: BackupFolder, at: str | None) -> tuple[Snapshot, Saved] | None:
    """Its newest state until then: under an earlier name if it was renamed, and otherwise under its own."""
    identity = identity_of(repo.git_dir)

    def pick(rows: dict[str, Saved]) -> Saved | None:
        return next((row for row in rows.values() if row.identity == identity), rows.get(repo.name))

    with as_root():
        return newest_state(folder, at, pick) if folder.exists() else None


def sources_for(repo: Repository, backup_dir: str | None) -> list[SavedFamily]:
    """The repository's family in the backup, if there is one that can be read."""
    with suppress(Refused, OSError):
        if backup_dir and (found := saved_state_of(repo, folder := BackupFolder(backup_dir), None)):
            return [SavedFamily(Family(folder, found[1].family))]
    return []


def saved_copies(backup_dir: str | None, id: LfsId) -> Iterator[BinaryIO]:
    """The backup's copy of an LFS file, opened, if it has one."""
    file = None
    with suppress(OSError), as_root():
        file = reading(BackupFolder(backup_dir).file(id)) if backup_dir else None
    if file:
        with file:
            yield file
