"""The worker thread of a queue: it starts each job in order, and records how it ended."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Generic, NamedTuple, cast

from gclane.db.database import Lease
from gclane.queue.boxlock import BoxLock
from gclane.queue.job import Job, JobState, Order, Report, number_of
from gclane.queue.kind import Cancelled, Context
from gclane.queue.store import JobStore
from gclane.util.errors import ErrorCode, JobFailure, Refused, Unavailable
from gclane.util.loop import RETRY_SECONDS, Loop
from gclane.util.text import printable

log = logging.getLogger("gclane")

# How often progress is saved, a lease that another process holds is tried, and an unused one given up.
TICK_SECONDS = 0.25
# Whoever cancels a queued job settles it. One that has not done so by now is taken to have died.
CANCELLER_SECONDS = 5.0
# A database that fails for less than this has had a hiccup, which nobody needs to hear of.
STUCK_SECONDS = 3.0
# An error is a sentence or two; a runaway message must not fill the state.
ERROR_LENGTH = 2000


class _Result(NamedTuple):
    """What a runner has returned."""

    report_json: str
    shortfall: str | None


class Instruments:
    """Counts what really runs: wrap each call to a runner in `flight`."""

    def __init__(self) -> None:
        self.runs = self.in_flight = self.peak_in_flight = 0
        self.latest = ""  # the id of the job that started last
        self._lock = threading.Lock()

    @contextmanager
    def flight(self, job_id: str = "") -> Iterator[None]:
        with self._lock:
            self.runs += 1
            self.latest = job_id
            self.in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            yield
        finally:
            with self._lock:
                self.in_flight -= 1


class Worker(Generic[Order, Report]):
    """Runs one queue's jobs, while this process holds the queue's lease."""

    def __init__(self, store: JobStore[Order, Report], box_lock: BoxLock | None, last_number: float) -> None:
        self.instruments = Instruments()
        self.observers: list[Callable[[Job[Order, Report]], None]] = []
        self._last_number = last_number  # later jobs are left to other processes
        self.loop = Loop(f"{store.kind.name} queue", self._work)
        self.stopping = self.loop.stopping
        self.nudge = threading.Event()  # has the running job looked at before the next tick
        self._marked_at: dict[str, float] = {}  # when each job that is being cancelled was first seen so
        self._store, self._box_lock = store, box_lock
        self._changes = store.database.changes
        self._children = 0  # see `Pace`
        self._settling = threading.RLock()
        self._extending = threading.Lock()
        self._refused: tuple[float, str] | None = None  # since when the database fails, and its last words
        self._changes.listeners[self.loop.wake] = store.kind.name

    @property
    def stuck(self) -> str | None:
        """Why no job can start or end. It cannot be read from the database, which is what fails."""
        refused = self._refused
        return refused[1] if refused and time.monotonic() - refused[0] >= STUCK_SECONDS else None

    def _note_refusal(self, error: Unavailable) -> None:
        self._refused = self._refused[0] if self._refused else time.monotonic(), str(error)

    def run_through(self, number: float) -> None:
        """Let this worker run the jobs up to this number."""
        with self._extending:
            if number > self._last_number:
                self._last_number = number
                self._changes.announce()

    def stop(self) -> None:
        self.stopping.set()
        self._changes.announce()
        self.loop.stop()
        self._changes.listeners.pop(self.loop.wake, None)

    def end_queued(self, job: Job[Order, Report]) -> None:
        """End a queued job that is marked as cancelled. The canceller and the worker may both get here."""
        with self._settling:
            if (current := self._store.get(job.id)) and not current.finished:
                self._end(job, Cancelled(), patient=False)

    def _work(self) -> float | None:
        try:
            pause = self._run_what_waits()
        except Unavailable as error:
            self._note_refusal(error)
            raise
        self._refused = None
        return pause

    def _run_what_waits(self) -> float | None:
        """Run what can be run. Returns how long to sleep if nothing changes."""
        store = self._store
        if not store.has_work(self._last_number):
            return None
        with store.database.lease(store.kind.name) as lease:
            if lease is None:
                return TICK_SECONDS
            keep_until, self._children = 0.0, 0
            while not self.stopping.is_set() and not lease.lost():
                seen = self._changes.version
                if store.has_work(self._last_number) and self._advance(lease):
                    keep_until = time.monotonic() + TICK_SECONDS
                elif (linger := keep_until - time.monotonic()) > 0:
                    # A sweep asks for its next job in a moment, and a lease can cost a connection.
                    self._changes.wait(seen, linger)
                else:
                    break
        return TICK_SECONDS  # not at once, or others could never take the lease

    def _advance(self, lease: Lease) -> bool:
        """Run the next job, or fail one that a dead process left. Returns whether there was one."""
        self._finish_cancels()
        if job := self._store.running():
            self._fail_abandoned(job, lease)
        elif job := self._next():
            self._start_and_run(job, lease)
        return job is not None

    def _fail_abandoned(self, job: Job[Order, Report], lease: Lease) -> None:
        """Fail a job that another process left running, once that has had time to end it."""
        if self.stopping.wait(self._store.database.handover) or lease.lost():
            return
        if (current := self._store.running()) and current.id == job.id:  # or its own server has ended it
            why = "The process that ran this job stopped before it ended. Ask for it again."
            self._end(job, JobFailure(ErrorCode.INTERRUPTED, why))

    def _finish_cancels(self) -> None:
        """End the queued jobs whose canceller has not done so in time."""
        now = time.monotonic()
        marked = self._store.cancelling()
        self._marked_at = {job.id: self._marked_at.get(job.id, now) for job in marked}
        for job in marked:
            if job.state is JobState.QUEUED and now - self._marked_at[job.id] >= CANCELLER_SECONDS:
                self.end_queued(job)

    def _next(self) -> Job[Order, Report] | None:
        """The first queued job, if it is for this worker to run."""
        job = self._store.next_up()
        return job if job and number_of(job.id) <= self._last_number else None

    def _start_and_run(self, job: Job[Order, Report], lease: Lease) -> None:
        """Wait for the box lock, run a queued job, and record how it ended."""

        def keep_waiting(holder: str) -> bool:
            """Whether the job is still next to run. Records who it waits for."""
            first = self._next()
            waiting = bool(first and first.id == job.id and not self.stopping.is_set() and not lease.lost())
            if not waiting or (first and first.waiting_for != holder):
                self._store.note(job.id, waiting_for=holder if waiting else None)
            return waiting

        def raise_if_stopped() -> None:
            """Raise if gclane is stopping or has lost the lease."""
            if self.stopping.is_set():
                raise JobFailure(
                    ErrorCode.INTERRUPTED, "gclane was stopped during this job. Ask for it again."
                )
            if lease.lost():
                raise JobFailure(ErrorCode.INTERRUPTED, "The database was lost during this job. Ask again.")

        lock_fds: tuple[int, ...] = ()
        if self._box_lock:
            try:
                fd = self._box_lock.acquire(keep_waiting)
            except Unavailable:
                raise
            except Refused as unusable:
                self._end(job, unusable)
                return
            if fd is None:
                return
            lock_fds = (fd,)
        try:
            if (started := self._store.start(job.id)) is None:
                return
            self._refused = None
            context = Context(lock_fds + lease.held_fds, raise_if_stopped)
            job, context.retentions = started
            context.pace.children = self._children
            outcome = self._run(job, context)
            self._children = context.pace.children
        finally:
            for fd in lock_fds:
                os.close(fd)
        self._end(job, outcome)

    def _run(self, job: Job[Order, Report], context: Context) -> _Result | BaseException:
        """Run a job, and return its result or what it raised.

        The runner has its own thread; this one saves progress.
        """
        outcome: Future[_Result | BaseException] = Future()

        def call_runner() -> None:
            try:
                with self.instruments.flight(job.id):
                    context.check()
                    report = self._store.kind.run(job.order, context)
                report_json = self._store.encode_report(report)
                outcome.set_result(_Result(report_json, self._store.kind.shortfall(report)))
            except OSError as error:
                outcome.set_result(self._store.kind.explain(error))
            except BaseException as error:
                outcome.set_result(error)
            self.nudge.set()

        log.info("%s started: %s", job.id, printable(job.subject))
        threading.Thread(target=call_runner, name=job.id, daemon=True).start()
        saved = None
        while True:
            self.nudge.wait(TICK_SECONDS)
            self.nudge.clear()
            if outcome.done():
                return outcome.result()
            with suppress(Exception):  # the job goes on while the database is away
                if any(marked.id == job.id for marked in self._store.cancelling()):
                    context.cancelled = True
                if (latest := context.latest) != saved:
                    self._store.note(job.id, progress=latest)
                    saved = latest

    def _end(self, job: Job[Order, Report], outcome: _Result | BaseException, patient: bool = True) -> None:
        """Settle a job, record how it ended, and tell the observers.

        In that order, a crash settles twice rather than never. `patient` waits for a database that is away.
        """
        try:
            aftermath = self._store.kind.settle(job.order)
        except BaseException as error:
            if isinstance(outcome, _Result):
                aftermath = None
                outcome = error
            else:
                _, _, aftermath = _describe(error)
        state, code, message = _describe(outcome)
        if state is not JobState.DONE:
            message = printable(_shortened(" ".join(filter(None, (message, aftermath))))) or None
        report = outcome.report_json if isinstance(outcome, _Result) else None
        if isinstance(outcome, JobFailure) and outcome.report:
            report = self._store.encode_report(cast(Report, outcome.report))
        while True:
            try:
                ended = self._store.finish(job.id, state, report, message, code)
                break
            except Unavailable as error:
                if not patient:
                    raise
                self._note_refusal(error)
                if self.stopping.wait(RETRY_SECONDS):
                    raise
        self._refused = None
        if ended is None:
            return
        for observer in self.observers:
            try:
                observer(ended)
            except Exception:
                log.exception("an observer of %s failed", job.id)


def _shortened(message: str) -> str:
    """Cut from the middle, since the remedy comes last."""
    half = (ERROR_LENGTH - len(" ... ")) // 2
    return message if len(message) <= ERROR_LENGTH else f"{message[:half]} ... {message[-half:]}"


def _describe(outcome: _Result | BaseException) -> tuple[JobState, ErrorCode | None, str | None]:
    """The state, the error code and the error that a job ends with."""
    if isinstance(outcome, _Result):
        if outcome.shortfall:
            return JobState.FAILED, ErrorCode.INCOMPLETE, outcome.shortfall
        return JobState.DONE, None, None
    error = outcome
    if isinstance(error, Cancelled):
        return JobState.CANCELLED, None, None
    if isinstance(error, JobFailure):
        return JobState.FAILED, error.code, str(error)
    if isinstance(error, Refused):
        return JobState.FAILED, ErrorCode.CRASHED, str(error)
    log.error("a job crashed", exc_info=error)
    try:
        text = str(error)
    except Exception:
        text = "(no message)"
    return JobState.FAILED, ErrorCode.CRASHED, f"{type(error).__name__}: {text}"
