"""What only an admin can ask for, apart from jobs."""

from itertools import islice
from typing import cast

from gclane.hosts.forge import PurgePreview
from gclane.maintenance.backup.choosing import SnapshotSummary, summaries
from gclane.maintenance.backup.folder import BackupFolder
from gclane.queue.job import QueueStatus
from gclane.queue.lanes import LaneStatus, lanes
from gclane.scheduling.alerts import alerts_about
from gclane.schemas import Page
from gclane.service.jobs import JobService
from gclane.tasks.purge.task import Purge
from gclane.tasks.task import AnyJob
from gclane.util.errors import Note


class AdminService(JobService):
    def pause(self, kind: str = "gc") -> QueueStatus:
        self.caller.require_admin("pause a queue")
        self._task(kind).queue.pause()
        return self.queue(kind)

    def resume(self, kind: str = "gc") -> QueueStatus:
        self.caller.require_admin("resume a queue")
        self._task(kind).queue.resume()
        return self.queue(kind)

    def lanes(self, kind: str | None = None) -> list[LaneStatus]:
        self.caller.require_admin("see every lane")
        return [each for each in lanes(self.app.database) if kind in (None, each.kind)]

    def alerts(self, repo: str | None = None) -> list[Note]:
        """The alerts of the box, or of one repository."""
        self.caller.require_admin("see alerts")
        if repo is None:
            return self.app.alerts()
        name = self._resolve(repo)
        entry = self.app.catalogue.refresh(name)
        return alerts_about({name: entry}, self.app.settings) if entry else []

    def scan(self, *, everything: bool = False, recover: bool = False) -> list[str]:
        """Scan the root, and name what a sweep takes. To `recover` is to heal from limbo first."""
        self.caller.require_admin("scan the root")
        self.app.catalogue.scan()
        if recover:
            self.app.catalogue.recover()
        return self.app.catalogue.neediest(everything=everything)

    def run_queued(self, job: AnyJob) -> None:
        """With no server, run a job that an earlier command left queued."""
        self.caller.require_admin("run another's job")
        self._task(job.kind).queue._run_through(job.id)

    def purge_preview(self, account: str) -> PurgePreview:
        self.caller.require_admin("purge an account")
        return cast(Purge, self.app.tasks["purge"]).preview(account)

    def backups(self, repo: str | None = None, *, limit: int = 100, offset: int = 0) -> Page[SnapshotSummary]:
        self.caller.require_admin("list snapshots")
        path = self.app.settings.backup_dir
        rows = summaries(folder, repo) if path and (folder := BackupFolder(path)).exists() else ()
        return Page.of(list(islice(rows, offset, offset + limit + 1)), limit, offset)
