"""JobQueue: one queue of jobs of one kind.

- Jobs run one at a time, in the order they were first asked for.
- A subject has at most one live job; asking again returns it, unless it is being cancelled.
- No call waits for a running job, except `wait` and `close`.
- Whatever a runner raises fails its own job, and the next one runs.
- A finished job stays readable until it is both older than FINISHED_RETENTION and not among
  the FINISHED_KEPT most recent.
- Given a durable database, an accepted job survives a crash, and processes may share the queue.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable
from typing import Generic, Self

from gclane.db.database import Database
from gclane.db.sqlite import SqliteDatabase
from gclane.queue.boxlock import BoxLock
from gclane.queue.job import Job, JobState, Order, QueueStatus, Report, number_of
from gclane.queue.kind import JobKind
from gclane.queue.store import JobStore
from gclane.queue.worker import Worker
from gclane.util.errors import NotFound, Unavailable

# Twenty jobs for each repository of a large box, in about 50 MB of state. More means a runaway script.
QUEUED_CAP = 200_000


class JobQueue(Generic[Order, Report]):
    def __init__(
        self,
        kind: JobKind[Order, Report],
        *,
        database: Database | None = None,
        box_lock: BoxLock | None = None,
        clock: Callable[[], float] = time.time,
        cap: int = QUEUED_CAP,
        stop_after_own_jobs: bool = False,
        started: bool = True,
    ) -> None:
        """`stop_after_own_jobs` is for a command: no job runs behind the last one that it asked for."""
        self.kind = kind
        self._database = database or SqliteDatabase()
        self._cap = cap
        self._store = JobStore(kind, self._database, clock)
        self._worker = Worker(self._store, box_lock, last_number=0 if stop_after_own_jobs else math.inf)
        if started:
            self.start()

    def start(self) -> None:
        """Run jobs from now on, if the queue was made with `started=False`."""
        self._worker.loop.start()

    @property
    def runs(self) -> int:
        return self._worker.instruments.runs

    @property
    def peak_in_flight(self) -> int:
        return self._worker.instruments.peak_in_flight

    @property
    def _stuck(self) -> str | None:
        return self._worker.stuck

    def _running_here(self) -> str | None:
        """The id of the job that this very process is running."""
        instruments = self._worker.instruments
        return instruments.latest if instruments.in_flight else None

    def submit(
        self,
        order: Order,
        *,
        asked_by: str = "anonymous",
        only_if_idle: bool = False,
        asker_cap: int | None = None,
    ) -> tuple[Job[Order, Report], bool]:
        """Ask for a job. Returns the live job for the order's subject, and whether it is new.

        `asker_cap` bounds how many jobs one asker has queued.
        """
        if self._worker.stopping.is_set():
            raise Unavailable("The queue has been closed, so the job was not accepted.")
        job, is_new = self._store.add(order, asked_by, self._cap, only_if_idle, asker_cap)
        self._worker.run_through(number_of(job.id))
        return job, is_new

    def _run_through(self, job_id: str) -> None:
        """Run a job that another process queued, and those ahead of it, despite `stop_after_own_jobs`."""
        self._worker.run_through(number_of(job_id))

    def _is_cancelling(self, job_id: str) -> bool:
        return any(job.id == job_id for job in self._store.cancelling())

    def _live_among(self, job_ids: Iterable[str]) -> set[str]:
        return self._store.live_among(job_ids)

    def enqueue(self, order: Order, *, asked_by: str = "anonymous") -> Job[Order, Report]:
        """Like `submit`, but returns only the job."""
        return self.submit(order, asked_by=asked_by)[0]

    def get(self, job_id: str) -> Job[Order, Report] | None:
        return self._store.get(job_id)

    def status(self, subject: str) -> Job[Order, Report] | None:
        """The subject's live job, or else its last finished one that is still kept."""
        return self._store.newest(subject)

    def jobs(
        self,
        *,
        prefix: str = "",
        live: bool | None = None,
        limit: int = 100,
        offset: int = 0,
        subjects: Collection[str] | None = None,
    ) -> list[Job[Order, Report]]:
        """Jobs whose subject starts with `prefix`: live ones in running order, others newest first."""
        return self._store.page(prefix, live, limit, offset, subjects)

    def summary(self) -> QueueStatus:
        queued, running, paused, oldest_queued_at = self._store.counts()
        return QueueStatus(
            kind=self.kind.name,
            queued=queued,
            running=running,
            paused=paused,
            oldest_queued_at=oldest_queued_at,
            runs=self.runs,
            peak_in_flight=self.peak_in_flight,
        )

    def wait(self, job_id: str, timeout: float | None = None) -> Job[Order, Report]:
        """The job once it has finished. Raises TimeoutError, or NotFound for an unknown id."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            seen = self._database.changes.version
            job = self._get_or_raise(job_id)
            if job.finished:
                return job
            if (remaining := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"{job_id} is still {job.state}")
            self._database.changes.wait(seen, min(remaining, threading.TIMEOUT_MAX))

    def cancel(self, job_id: str, *, sole_asker: str | None = None) -> Job[Order, Report]:
        """End a queued job now, or tell a running one to stop; given `sole_asker`, only if it is theirs."""
        self._get_or_raise(job_id)
        marked = self._store.ask_to_cancel(job_id, sole_asker)
        if marked and marked.state is JobState.QUEUED:
            self._worker.end_queued(marked)
        elif marked:
            self._worker.nudge.set()
        return self._get_or_raise(job_id)

    def pause(self) -> None:
        """Start no more jobs. The running one goes on, and new ones are still accepted."""
        self._store.set_paused(True)

    def resume(self) -> None:
        self._store.set_paused(False)

    def observe(self, observer: Callable[[Job[Order, Report]], None]) -> None:
        """Have a quick function called with each job that this process ends."""
        self._worker.observers.append(observer)

    def close(self) -> None:
        """Interrupt the running job and wait for it. Queued jobs stay, or are cancelled if only in memory."""
        self._worker.stop()
        while not self._database.durable and (left := self.jobs(live=True)):
            for job in left:
                self.cancel(job.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _get_or_raise(self, job_id: str) -> Job[Order, Report]:
        if (job := self.get(job_id)) is None:
            raise NotFound(f"There is no job {job_id!r}.")
        return job
