"""GcQueue: the gc's queue as a library, for any runner."""

import time
from collections.abc import Callable
from dataclasses import replace

from gclane.db.database import Database
from gclane.queue.boxlock import BoxLock
from gclane.queue.job import Job
from gclane.queue.jobqueue import QUEUED_CAP, JobQueue
from gclane.queue.kind import Context, JobKind
from gclane.tasks.gc.order import GcOrder, GcReport
from gclane.util.errors import Conflict

GcJob = Job[GcOrder, GcReport]
GcRunner = Callable[[GcOrder, Context], GcReport]


def merge_orders(live: GcJob, order: GcOrder) -> GcOrder:
    """The order of a live gc that `order` joins: full if either is. Their graces must be the same."""
    if order.grace != live.order.grace:
        message = f"{live.id} is already {live.state} with another grace. Ask again when it has ended."
        raise Conflict(message, code="other-grace")
    return replace(
        live.order, full=live.order.full or order.full, await_refs=live.order.await_refs or order.await_refs
    )


class Gc(JobKind[GcOrder, GcReport]):
    """The gc as a kind of job that any runner carries out."""

    name = "gc"
    order_type = GcOrder
    report_type = GcReport

    def __init__(self, runner: GcRunner) -> None:
        self._runner = runner

    def subject(self, order: GcOrder) -> str:
        return order.repo

    def run(self, order: GcOrder, context: Context) -> GcReport:
        return self._runner(order, context)

    def merge(self, live: GcJob, order: GcOrder) -> GcOrder:
        return merge_orders(live, order)


class GcQueue(JobQueue[GcOrder, GcReport]):
    """A queue of gcs. It is in memory and takes no box lock, unless it is given a database and a lock."""

    def __init__(
        self,
        runner: GcRunner,
        *,
        database: Database | None = None,
        box_lock: BoxLock | None = None,
        clock: Callable[[], float] = time.time,
        cap: int = QUEUED_CAP,
        stop_after_own_jobs: bool = False,
    ) -> None:
        super().__init__(
            Gc(runner),
            database=database,
            box_lock=box_lock,
            clock=clock,
            cap=cap,
            stop_after_own_jobs=stop_after_own_jobs,
        )

    def enqueue(self, order: GcOrder | str, *, asked_by: str = "anonymous") -> GcJob:
        return super().enqueue(GcOrder(order) if isinstance(order, str) else order, asked_by=asked_by)
