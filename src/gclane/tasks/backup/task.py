"""Backing up, verifying and restoring repositories, as kinds of job. Each takes the box lock in turns."""

import os
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gclane.auth.caller import Caller
from gclane.hosts.gitea import dumps
from gclane.hosts.gitea.home import gitea_of
from gclane.maintenance.backup.expiring import drop_old_snapshots, free_unneeded, is_worth_freeing
from gclane.maintenance.backup.folder import FAILED_LAST, BackupFolder
from gclane.maintenance.backup.opening import configured, existing, writing
from gclane.maintenance.backup.snapshots import snapshot_names
from gclane.maintenance.backup.taking.saving import Saving, last_rows, require_same_box
from gclane.maintenance.backup.turns import Turns
from gclane.maintenance.backup.verifying import Verifying
from gclane.queue.job import Order, Report
from gclane.queue.kind import Context
from gclane.repo.repository import as_failure
from gclane.repo.root.walk import readable_repositories
from gclane.settings import Settings
from gclane.tasks.backup.placing import Placer
from gclane.tasks.backup.restoring import BackupRestored, Restoring
from gclane.tasks.options import option
from gclane.tasks.task import Scope, Task
from gclane.util.errors import ErrorCode, JobFailure, Note, Refused
from gclane.util.fs import remove, stamp
from gclane.util.text import plural, some_of
from gclane.util.units import DAY, show_size

FAILED = "failed"
# Of failures and faults in a report. A disk that is failing has thousands, all alike.
MOST_NAMED = 100
# As often as repositories are checked.
VERIFY_EVERY = 30 * DAY
# A verify restores this many for real, and others each time.
TRIED = 3


@dataclass(frozen=True)
class BoxOrder:
    pass


@dataclass(frozen=True)
class BackedUp:
    snapshot: str
    repositories: int
    added: int  # bytes
    failed: tuple[str, ...]
    snapshots_dropped: int
    notes: tuple[Note, ...] = ()

    @property
    def is_complete(self) -> bool:
        return not self.failed


@dataclass(frozen=True)
class Verified:
    snapshots: int
    bytes_read: int
    restored: tuple[str, ...]  # the repositories that were tried
    faults: tuple[str, ...]
    off_site: str | None = None  # why the off-site copy could not be verified

    @property
    def is_complete(self) -> bool:
        return not (self.faults or self.off_site)


class _BackupTask(Task[Order, Report]):
    scope, takes_box_lock = Scope.BOX, False

    def settle(self, order: Order) -> None:
        """Do nothing, since it takes no lock in a repository."""


class Backup(_BackupTask[BoxOrder, BackedUp]):
    noun = "backup"
    name, title, order_type, report_type = "backup", "Backups", BoxOrder, BackedUp

    @staticmethod
    def summary(report: BackedUp) -> str:
        repos = plural(report.repositories, "repository")
        words = f"snapshot {report.snapshot} has {repos}, and added {show_size(report.added)}"
        return f"{words}; NOT SAVED: {some_of(list(report.failed))}" if report.failed else words

    def interval(self) -> float | None:
        return self.settings.backup_every if self.settings.backup_dir else None

    def order_for(self, request: dict[str, Any], caller: Caller) -> BoxOrder:
        folder, _ = configured(self.settings)
        if (gitea := gitea_of(self.settings)) and gitea.layout:
            dumps.dump_type(gitea.layout, self.settings.backup_dump_command)
        names = (repo.name for repo in readable_repositories(self.settings.root))
        require_same_box(self.settings.root or "", names, *last_rows(folder))
        return BoxOrder()

    def run(self, order: BoxOrder, context: Context) -> BackedUp:
        settings, job = self.settings, Turns(self.settings.lock, context)
        folder, offsite = configured(settings)
        with writing(folder, settings, job):
            if offsite and not folder.exists():
                with suppress(JobFailure):  # the upload says what is wrong
                    if not offsite.create(job):
                        offsite.fetch(job)
            folder.prepare()
            saving = Saving(folder, settings, job)
            try:
                snapshot = saving.take()
            except (JobFailure, OSError) as error:
                context.check()
                _mark_as_failed(folder)
                if as_failure(error).code is not ErrorCode.NO_SPACE:
                    raise
                if not _make_room(folder, settings, Turns(settings.lock, context)):
                    raise
                snapshot = (saving := Saving(folder, settings, job)).take()
            remove(f"{folder.path}/{FAILED_LAST}")
            failed, notes = dict(snapshot.failed), saving.notes
            dropped = drop_old_snapshots(folder, settings, snapshot)
            if is_freeing := is_worth_freeing(folder):
                try:
                    free_unneeded(folder, settings, job)
                except (JobFailure, OSError) as error:
                    context.check()
                    notes.append(
                        Note("not-freed", f"the space of old snapshots was not freed. {as_failure(error)}")
                    )
            try:
                if offsite:
                    offsite.upload(job, prune=is_freeing)
            except JobFailure as failure:
                context.check()
                _mark_as_failed(folder)
                failed = {"the off-site copy": str(failure), **failed}
        named = list(failed)[:MOST_NAMED]
        notes = [*(Note(FAILED, f"{name}: {failed[name]}") for name in named), *notes[:MOST_NAMED]]
        return BackedUp(
            snapshot.id, snapshot.repositories, snapshot.added, tuple(named), dropped, tuple(notes)
        )


def _mark_as_failed(folder: BackupFolder) -> None:
    with suppress(OSError):
        stamp(f"{folder.path}/{FAILED_LAST}", time.time())


def _make_room(folder: BackupFolder, settings: Settings, job: Turns) -> bool:
    """Apply backup_keep, and free what that and a failed attempt leave. Returns whether it dropped any."""
    dropped = 0
    with suppress(JobFailure, OSError):
        if last := last_rows(folder)[0]:
            dropped = drop_old_snapshots(folder, settings, last)
        free_unneeded(folder, settings, job)
    return dropped > 0


class VerifyBackup(_BackupTask[BoxOrder, Verified]):
    noun = "backup verification"
    name, title, order_type, report_type = "backup-verify", "Verifying the backup", BoxOrder, Verified

    @staticmethod
    def summary(report: Verified) -> str:
        if report.faults:
            return "the backup is damaged"
        snapshots = plural(report.snapshots, "snapshot")
        if report.off_site:
            return f"the off-site copy could not be verified; {snapshots} in backup_dir would come back whole"
        return f"{snapshots} would come back whole; {show_size(report.bytes_read)} read"

    @staticmethod
    def details(report: Verified) -> list[str]:
        off_site = [f"The off-site copy: {report.off_site}"] if report.off_site else []
        if not report.faults:
            tried = [f"restored as a trial: {some_of(list(report.restored))}"] if report.restored else []
            return off_site + tried
        return [
            *off_site,
            *report.faults,
            "Run gclane backup, which mends what the box still has, and verify again. To give up a snapshot "
            "that stays damaged, delete its two files in snapshots/.",
        ]

    def interval(self) -> float | None:
        with suppress(OSError):
            if self.settings.backup_dir and snapshot_names(BackupFolder(self.settings.backup_dir)):
                return VERIFY_EVERY
        return None

    def order_for(self, request: dict[str, Any], caller: Caller) -> BoxOrder:
        configured(self.settings)
        return BoxOrder()

    def run(self, order: BoxOrder, context: Context) -> Verified:
        return verify(self.settings, context)


def verify(settings: Settings, context: Context) -> Verified:
    """Read all of the backup, restore a few repositories as a trial, and have restic check its copy."""
    job = Turns(settings.lock, context)
    folder, (_, offsite) = existing(settings, job), configured(settings)
    with writing(folder, settings, job):
        verifying, restored = Verifying(folder, settings, job), list[str]()
        faults = verifying.faults() or list(_faults_in_trials(folder, settings, job, restored))
        if not verifying.snapshots:
            faults.append("It has no snapshot.")
        off_site = None
        try:
            if offsite:
                offsite.check(job)
        except JobFailure as failure:
            context.check()
            off_site = str(failure)
    return Verified(
        verifying.snapshots, verifying.bytes_read, tuple(restored), tuple(faults[:MOST_NAMED]), off_site
    )


def _faults_in_trials(
    folder: BackupFolder, settings: Settings, job: Turns, restored: list[str]
) -> Iterator[str]:
    """Restore some repositories into the folder's `tmp`. One that does not fit there is no fault."""
    snapshot, rows = last_rows(folder)
    for row in random.sample(list(rows.values()), min(TRIED, len(rows))):
        assert snapshot
        job.progress("trial-restore")
        os.mkdir(place := folder.new_path())
        try:
            lacking = Placer(folder, snapshot, settings, job).repository(row, place + "/repository")
            yield from (f"{row.name}: {each}" for each in lacking)
            restored.append(row.name)
        except (JobFailure, OSError) as error:
            if as_failure(error).code is ErrorCode.INTERRUPTED:
                raise
            if as_failure(error).code is not ErrorCode.NO_SPACE:
                yield f"{row.name} could not be restored. {as_failure(error)}"
        finally:
            remove(place)


@dataclass(frozen=True)
class BringBackOrder:
    repos: tuple[str, ...] = option(description="Repositories that are not in the root, or folders of them.")
    at: str | None = option(None, "A snapshot's id, or a time. Default: the newest that has each.")


class RestoreFromBackup(_BackupTask[BringBackOrder, BackupRestored]):
    noun = "repository restore"
    name, title = "backup-restore", "Restores from the backup"
    order_type, report_type = BringBackOrder, BackupRestored

    @staticmethod
    def summary(report: BackupRestored) -> str:
        repos = plural(report.repositories, "repository")
        words = f"restored {repos} from {', '.join(report.snapshots)} to {report.folder}"
        return words if report.is_complete else f"{words}, BUT NOT ALL"

    def topic(self, order: BringBackOrder) -> str:
        return some_of(list(order.repos))[:400] + (f" at {order.at[:60]}" if order.at else "")

    def order_for(self, request: dict[str, Any], caller: Caller) -> BringBackOrder:
        if not request["repos"]:
            raise Refused("Name a repository to restore.")
        order, (folder, _) = BringBackOrder(tuple(request["repos"]), request["at"]), configured(self.settings)
        if folder.exists():
            restoring = Restoring(folder, self.settings, Turns(self.settings.lock, Context()), order.at, None)
            with suppress(JobFailure):  # the job says so
                restoring.choose(order.repos)
        return order

    def run(self, order: BringBackOrder, context: Context) -> BackupRestored:
        job = Turns(self.settings.lock, context)
        folder = existing(self.settings, job)
        return Restoring(folder, self.settings, job, order.at, None).repositories(order.repos)
