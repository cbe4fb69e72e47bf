"""Opening the backup folder for a job, and fetching it first if only its off-site copy is left."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gclane.maintenance.backup.folder import BackupFolder
from gclane.maintenance.backup.offsite import Offsite
from gclane.maintenance.backup.turns import Turns
from gclane.repo.repository import as_failure, spare_bytes
from gclane.repo.root.names import name_of
from gclane.settings import Settings
from gclane.util.errors import ErrorCode, JobFailure, NotFound, Refused
from gclane.util.fs import is_within


def configured(settings: Settings) -> tuple[BackupFolder, Offsite | None]:
    """The folder and its off-site copy. Raises `Refused` if the settings for them will not do."""
    if not settings.backup_dir:
        raise Refused(
            "Backups are not set up.", "Set backup_dir to a folder on another disk.", code="no-backup"
        )
    path = os.path.realpath(settings.backup_dir)
    if settings.root and (is_within(path, settings.root) or is_within(settings.root, path)):
        raise Refused(
            f"backup_dir {name_of(path)} overlaps the root.", "Give a folder outside it, on another disk."
        )
    copy = settings.restic_repository or ""
    if os.path.isabs(copy) and any(
        is_within(os.path.realpath(copy), each) for each in (path, settings.root or path)
    ):
        raise Refused("restic_repository is inside backup_dir or the root.", "Give a place elsewhere.")
    folder = BackupFolder(path)
    folder.require_ours()
    return folder, Offsite(settings, folder) if copy else None


@contextmanager
def writing(folder: BackupFolder, settings: Settings, job: Turns, *, may_wait: bool = True) -> Iterator[None]:
    """Hold the folder's lock. On the root's disk, leave room for pushes.

    A job that holds the box lock must not wait, since the folder's holder may be waiting for that.
    """

    def waiting() -> None:
        if not may_wait:
            raise JobFailure(
                ErrorCode.BUSY, "A backup or a verify is running.", "Ask again when it has ended."
            )
        job.waiting_for("another job in the backup")

    try:
        with folder.locked(waiting) as fd:
            before, job.held_fds = job.held_fds, (*job.held_fds, fd)
            with suppress(OSError):  # the root may be gone
                if settings.root and os.stat(folder.path).st_dev == os.stat(settings.root).st_dev:
                    job.spare(
                        folder.path, shutil.disk_usage(folder.path).free - spare_bytes(folder.path, settings)
                    )
            yield
            job.held_fds = before
    except (OSError, JobFailure) as error:
        failure = as_failure(error)
        if failure.code is ErrorCode.NO_SPACE and "root's disk" not in failure.cause:
            remedy = (
                "Free some space there, or keep fewer snapshots with backup_keep. Earlier ones are unharmed."
            )
            raise JobFailure(failure.code, f"The disk of {name_of(folder.path)} is full.", remedy) from None
        if isinstance(error, OSError) and error.errno == errno.EACCES:
            remedy = "Is its disk mounted? If so, run gclane install again, or let gclane's user write there."
            raise JobFailure(failure.code, failure.cause, remedy) from None
        raise failure from None


def existing(settings: Settings, job: Turns) -> BackupFolder:
    """The folder, fetched if it is gone. Raises `Refused` if there is no backup."""
    folder, offsite = configured(settings)
    if offsite and not folder.exists():
        with writing(folder, settings, job):
            if not folder.exists():
                offsite.fetch(job)
    if not folder.exists():
        remedy = "Is its disk mounted? If only an off-site copy is left, set restic_repository."
        raise NotFound(f"There is no backup in {name_of(folder.path)}.", remedy, code="no-snapshot")
    return folder
