"""The gc as a kind of job of the server: its request, who may ask for what, and its retention."""

import time
from dataclasses import replace
from typing import Any, ClassVar

from gclane.auth.caller import Caller
from gclane.maintenance.integrity.verdict import diagnosing
from gclane.maintenance.space import WORTH_SAYING
from gclane.maintenance.ways import Tally
from gclane.queue.job import Job, JobState
from gclane.queue.kind import Context
from gclane.repo.policy import SAFE_GRACE, most_cautious, retention_of
from gclane.repo.root.names import account_of
from gclane.tasks.gc.library import GcJob, merge_orders
from gclane.tasks.gc.order import GcOrder, GcReport, RepoPlan
from gclane.tasks.gc.preview import preview
from gclane.tasks.gc.run import run_gc
from gclane.tasks.gc.ways import GcWays
from gclane.tasks.options import option
from gclane.tasks.task import Task, TaskEnv
from gclane.util.errors import Conflict, ErrorCode, JobFailure, Refused, TooMany
from gclane.util.units import DAY, HOUR, parse_duration, reclaimed, show_duration, show_size

# A full repack holds the box lock for minutes, and a second one within the hour gains nothing.
OWNER_FULL_EVERY = HOUR


class GcTask(Task[GcOrder, GcReport]):
    noun = "gc"
    name, title, order_type, report_type = "gc", "Garbage collections", GcOrder, GcReport
    request_only: ClassVar = {"force": (bool, option(False, "Allow a grace under an hour."))}

    def __init__(self, env: TaskEnv) -> None:
        super().__init__(env)
        self.retention = retention_of(env.settings)

    @staticmethod
    def summary(report: GcReport) -> str:
        if report.steps or report.bytes_reclaimed:
            return reclaimed(report.bytes_reclaimed)
        return "nothing to do" if GcTask.is_good_news(report) else "nothing could be done"

    @staticmethod
    def is_good_news(report: GcReport) -> bool:
        return all(note.code not in ("no-space", "locked", "damaged") for note in report.notes)

    @staticmethod
    def tags(order: GcOrder) -> list[str]:
        tags = ["full"] if order.full else []
        return tags if order.grace is None else [*tags, f"grace {show_duration(order.grace)}"]

    def order_for(self, request: dict[str, Any], caller: Caller) -> GcOrder:
        order = _order_for(request, caller)
        if order.grace is not None and order.grace < SAFE_GRACE and not request["force"]:
            message = "A grace under an hour can break a push in flight. If none is, add --force."
            raise Refused(message, code="short-grace")
        if order.full and not caller.is_admin:
            self._ration_full(order.repo)
        return order

    def merge(self, live: GcJob, order: GcOrder) -> GcOrder:
        return merge_orders(live, order)

    def run(self, order: GcOrder, context: Context) -> GcReport:
        if self.env.lockouts.is_locked(account_of(order.repo)):
            raise JobFailure(ErrorCode.BUSY, "Its account is being purged.")
        with diagnosing(order.repo, self.settings, context):
            report = run_gc(order, context, most_cautious(self.settings, order.grace, context.retentions))
        changed = abs(report.bytes_after - report.bytes_before) > WORTH_SAYING
        stale = self.env.host.sizes_changed() if changed else None
        return replace(report, notes=(*report.notes, stale)) if stale else report

    def count_ways(self, tally: Tally, context: Context) -> None:
        GcWays(self.env, tally, context).count()

    def take_way(self, code: str, before: float, tally: Tally, context: Context) -> None:
        if code in ("gc", "recompress"):
            GcWays(self.env, tally, context).run_gcs(full=code == "recompress")
        elif code == "limbo":
            GcWays(self.env, tally, context).empty_limbo(before)
        elif code == "shared-garbage":
            GcWays(self.env, tally, context).delete_shared_garbage(before)

    def _ration_full(self, name: str) -> None:
        """Refuse an owner's full gc if the repository had one within the last hour."""
        live, now = self.queue.status(name), time.time()
        unchanged = live and (live.state is JobState.RUNNING or (live.order.full and not live.finished))
        if live and unchanged and not self.queue._is_cancelling(live.id):
            return  # the press only joins that job
        started = [live] if live and live.started_at and not live.finished else []
        started += self.env.history.started_between(self.name, name, now - OWNER_FULL_EVERY, now)
        if any(job.order.full for job in started):
            message = f"{name} had a full gc within the last hour. Ask for an ordinary one, or wait."
            raise TooMany(message, code="full-rationed")


class GcPreview(Task[GcOrder, RepoPlan]):
    """The dry run of a gc whose figures take a walk of the history."""

    noun = "gc preview"
    name, title, order_type, report_type = "gc-preview", "Previews of gcs", GcOrder, RepoPlan
    admin_only = "have a gc previewed as a job"
    tags = staticmethod(GcTask.tags)

    @staticmethod
    def summary(report: RepoPlan) -> str:
        if not report.fits:
            return f"would not fit: it needs {show_size(report.room_needed)} of room"
        return f"would {'free' if report.frees >= 0 else 'grow by'} about {show_size(abs(report.frees))}"

    @staticmethod
    def is_good_news(report: RepoPlan) -> bool:
        return report.fits

    def order_for(self, request: dict[str, Any], caller: Caller) -> GcOrder:
        return _order_for(request, caller)

    def merge(self, live: Job[GcOrder, RepoPlan], order: GcOrder) -> GcOrder:
        if order != live.order:
            raise Conflict(f"{live.id} is a preview with other options. Ask again when it has ended.")
        return order

    def run(self, order: GcOrder, context: Context) -> RepoPlan:
        return preview(order, self.settings, context)


def _order_for(request: dict[str, Any], caller: Caller) -> GcOrder:
    return GcOrder(
        request["repo"], request["full"], parse_grace(request["grace"], caller), request["await_refs"]
    )


def parse_grace(grace: str | int | None, caller: Caller) -> int | None:
    """The seconds of grace that a request gives, if any. Only an admin may give one."""
    if grace is None:
        return None
    caller.require_admin("change the grace")
    try:
        seconds = grace if isinstance(grace, int) else parse_duration("0" if grace == "now" else grace)
    except ValueError as error:
        raise Refused(f"The grace is wrong: {error}.") from None
    if not 0 <= seconds <= 20 * 365 * DAY:
        raise Refused("A grace is between 0 and 20 years. For never, set gc.pruneExpire in the repository.")
    return seconds
