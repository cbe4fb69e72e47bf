"""What only an admin can ask for, apart from jobs."""

from itertools import islice
from typing import TYPE_CHECKING, cast

from gclane.hosts.forge import PurgePreview
from gclane.queue.job import QueueStatus
from gclane.queue.lanes import LaneStatus, lanes
from gclane.scheduling.alerts import alerts_about
from gclane.schemas import Page
from gclane.service.jobs import JobService
from gclane.tasks.formatting import about, outcome
from gclane.tasks.task import AnyJob
from gclane.util.errors import Note

if TYPE_CHECKING:
    from gclane.local import Overview
    from gclane.maintenance.backup.choosing import SnapshotSummary
    from gclane.tasks.purge.task import Purge

# Of the live and of the ended jobs, so many fit on a terminal's screen together.
LIVE_SHOWN, ENDED_SHOWN = 20, 5


class AdminService(JobService):
    def overview(self) -> "Overview":
        """All that `gclane status` shows, as text, so that the command needs to load no kind of job."""
        from gclane.local import Overview  # it loads the HTTP client

        self.caller.require_admin("see the whole box")
        queues, live = self.app.own_queues(), self.jobs(live=True, limit=LIVE_SHOWN)
        jobs = [*reversed(self.history(limit=ENDED_SHOWN).items), *live.items]
        named = (each for each in self.lanes() if each.lane)
        return Overview(
            running=sum(bool(each.running) for each in queues),
            queued=sum(each.queued for each in queues),
            paused=any(each.paused and each.kind == "gc" for each in queues),
            jobs=[(job.id, about(job), outcome(job)) for job in jobs],
            has_more_jobs=bool(live.next_offset),
            lanes=[
                (
                    each.lane,
                    each.kind + (", paused" if each.paused else ""),
                    f"{each.queued:,}",
                    each.running or "",
                )
                for each in named
                if each.kind == "gc" or each.running or each.queued
            ],
            alerts=[(alert.code, alert.message) for alert in self.alerts()],
            has_backup=bool(self.app.settings.backup_dir),
        )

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
        self.app.sizes.forget_outdated()
        return self.app.catalogue.neediest(everything=everything)

    def run_queued(self, job: AnyJob) -> None:
        """With no server, run a job that an earlier command left queued."""
        self.caller.require_admin("run another's job")
        self._task(job.kind).queue._run_through(job.id)

    def purge_preview(self, account: str) -> PurgePreview:
        self.caller.require_admin("purge an account")
        return cast("Purge", self.app.tasks["purge"]).preview(account)

    def backups(
        self, repo: str | None = None, *, limit: int = 100, offset: int = 0
    ) -> Page["SnapshotSummary"]:
        from gclane.maintenance.backup.choosing import summaries
        from gclane.maintenance.backup.folder import BackupFolder

        self.caller.require_admin("list snapshots")
        path = self.app.settings.backup_dir
        rows = summaries(folder, repo) if path and (folder := BackupFolder(path)).exists() else ()
        return Page.of(list(islice(rows, offset, offset + limit + 1)), limit, offset)
