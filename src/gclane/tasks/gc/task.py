"""The gc as a kind of job of the server: its request, who may ask for what, and its terms."""

import time
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from gclane.auth.caller import Caller
from gclane.errors import ErrorCode, JobFailure, Refused, TooMany
from gclane.queue.job import JobState
from gclane.queue.kind import Context
from gclane.repo.names import account_of
from gclane.repo.policy import SAFE_GRACE, strictest, terms_of
from gclane.tasks.check.task import diagnosed
from gclane.tasks.gc.library import GcJob, merge_orders
from gclane.tasks.gc.order import GcOrder, GcReport
from gclane.tasks.gc.plan import WORTH_SAYING
from gclane.tasks.gc.run import run_gc
from gclane.tasks.task import RepoRequest, Task, TaskEnv
from gclane.units import DAY, HOUR, parse_duration, reclaimed, show_duration

# A full repack holds the box lock for minutes, and a second one within the hour gains nothing.
OWNER_FULL_EVERY = HOUR


class GcRequest(RepoRequest):
    full: bool = False
    grace: Annotated[str, Field(max_length=40)] | int | None = Field(
        None, description="Admins only. Seconds, or a duration such as 2d."
    )
    force: bool = Field(False, description="Allow a grace under an hour.")
    only_if_idle: bool = Field(False, description="Answer 409 if any job runs or waits for the box lock.")


class GcTask(Task[GcOrder, GcReport]):
    name, title, order_type, report_type = "gc", "Garbage collections", GcOrder, GcReport
    request_type = GcRequest

    def __init__(self, env: TaskEnv) -> None:
        super().__init__(env)
        self.terms = terms_of(env.settings)

    @staticmethod
    def summary(report: GcReport) -> str:
        if report.steps or report.bytes_reclaimed:
            return reclaimed(report.bytes_reclaimed)
        skipped = any(note.code in ("no-space", "locked") for note in report.notes)
        return "nothing could be done" if skipped else "nothing to do"

    @staticmethod
    def tags(order: GcOrder) -> list[str]:
        return ["full"] * order.full + (
            [] if order.grace is None else [f"grace {show_duration(order.grace)}"]
        )

    def submit(self, request: GcRequest, caller: Caller) -> tuple[GcJob, bool]:
        order = GcOrder(request.repo, request.full, parse_grace(request.grace, caller))
        if order.grace is not None and order.grace < SAFE_GRACE and not request.force:
            message = "A grace under an hour can break a push in flight. If none is, add --force."
            raise Refused(message, code="short-grace")
        if order.full and not caller.is_admin:
            self._ration_full(order.repo)
        return self.enqueue(order, caller, request.only_if_idle)

    def merge(self, live: GcJob, order: GcOrder) -> GcOrder:
        return merge_orders(live, order)

    def run(self, order: GcOrder, context: Context) -> GcReport:
        if self.env.lockouts.is_locked(account_of(order.repo)):
            raise JobFailure(ErrorCode.BUSY, "Its account is being purged.")
        # A job from before terms were stored is left to a server's, as it was then.
        unknown = self.env.embedded and not context.terms
        keep = "an older gclane queued this job, and its settings are not known" if unknown else None
        try:
            report = run_gc(order, context, strictest(self.settings, order.grace, context.terms), keep)
        except JobFailure as failure:
            raise diagnosed(failure, order.repo, self.settings, context) from failure
        changed = abs(report.bytes_after - report.bytes_before) > WORTH_SAYING
        stale = self.env.host.sizes_changed() if changed else None
        return replace(report, notes=(*report.notes, stale)) if stale else report

    def _ration_full(self, name: str) -> None:
        live, now = self.queue.status(name), time.time()
        unchanged = live and (live.state is JobState.RUNNING or (live.order.full and not live.finished))
        if live and unchanged and not self.queue._is_cancelling(live.id):
            return  # the press only joins that job
        started = [live] if live and live.started_at and not live.finished else []
        started += self.env.history.started_between(self.name, name, now - OWNER_FULL_EVERY, now)
        if any(job.order.full for job in started):
            message = f"{name} had a full gc within the last hour. Ask for an ordinary one, or wait."
            raise TooMany(message, code="full-rationed")


def parse_grace(grace: str | int | None, caller: Caller) -> int | None:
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
