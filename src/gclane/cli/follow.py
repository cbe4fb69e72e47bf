"""Watching jobs to their end: a spinner on a terminal, plain lines anywhere else."""

import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

from gclane.cli.ending import INTERRUPTED_STATUS
from gclane.cli.show import complain, say, show_job_or_json
from gclane.cli.target import Backend
from gclane.queue.job import JobState
from gclane.tasks.formatting import about, outcome
from gclane.tasks.registry import box_locked_kinds
from gclane.tasks.task import AnyJob
from gclane.util.errors import Conflict, ErrorCode, NotFound
from gclane.util.text import plural, printable
from gclane.util.units import reclaimed

# Often enough for a progress line to look alive.
REDRAW_SECONDS = 0.2


class Follower:
    """Waits for jobs and prints them. Leaving it ends the command with status 1 if one did not end DONE."""

    def __init__(self, backend: Backend, *, local: bool, as_json: bool) -> None:
        """`local` jobs are run by this process, so they end with it."""
        self._backend, self._local, self._as_json = backend, local, as_json
        self._pending: dict[str, AnyJob] = {}
        self._resubmits: dict[str, Callable[[], AnyJob]] = {}
        self._ended: list[AnyJob] = []
        self._told: set[str] = set()
        self.incomplete = False

    def add(self, job: AnyJob, again: Callable[[], AnyJob] | None = None) -> None:
        """Follow a job. `again` asks anew, should it turn out to be what a killed command left running."""
        self._pending[job.id] = job
        if again and self._local and job.state is JobState.RUNNING:
            self._resubmits[job.id] = again
        if self._local and (job.position or 0) >= len(self._pending):
            for ahead in self._backend.jobs(kind=job.kind, live=True, limit=(job.position or 0) + 1).items:
                if ahead.state is JobState.QUEUED and ahead.id not in self._pending:
                    self._announce_ahead(ahead)

    def add_when_idle(self, own_kind: str, submit: Callable[[], AnyJob]) -> None:
        """Submit and follow a job once no other runs or waits, so a person waits behind one such at most."""
        while True:
            try:
                self.add(submit())
                return
            except NotFound:
                return  # removed since the scan
            except Conflict as conflict:
                if conflict.code != "not-idle":
                    self.incomplete = True
                    complain(str(conflict))
                    return
            for kind in box_locked_kinds():
                for ahead in self._backend.jobs(kind=kind, live=True, limit=1).items:
                    if kind == own_kind or ahead.started_at or not self._backend.queue(kind).paused:
                        self._wait_for_anothers(ahead)

    def wait(self) -> list[AnyJob]:
        """Wait for the pending jobs, print each as it ends, and return them."""
        start = len(self._ended)
        for job in list(self._pending.values()):
            ended = self._watch(job)
            if (again := self._resubmits.pop(job.id, None)) and ended.error_code is ErrorCode.INTERRUPTED:
                del self._pending[job.id]
                job = again()
                self.add(job)
                ended = self._watch(job)
            self._record(ended)
        return self._ended[start:]

    def report_of(self, job: AnyJob) -> Any:
        """Wait for a job without printing it. One that ends with no report is a refusal."""
        self.add(job)
        job = self._watch(job)
        del self._pending[job.id]
        if not job.report:
            raise Conflict(job.error or f"{job.id} was cancelled.", code=job.error_code)
        return job.report

    def total(self) -> None:
        """Print how many jobs were done and what they reclaimed, if more than one has ended."""
        if len(self._ended) > 1 and not self._as_json:
            done = [job for job in self._ended if job.state is JobState.DONE and job.report]
            size = sum(job.report.bytes_reclaimed for job in self._ended if job.report)
            unfinished = len(self._ended) - len(done)
            missed = f"; {unfinished} did not finish" if unfinished else ""
            if any(job.error_code is ErrorCode.NO_SPACE for job in self._ended):
                missed += " for lack of room; gclane space says what each needs"
            say(f"Total: {plural(len(done), 'repository')} done, {reclaimed(size)}{missed}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        """Exit with 1 unless every job is done. After Ctrl-C, give up the jobs first."""
        if isinstance(error, KeyboardInterrupt):
            self._give_up()
            raise SystemExit(INTERRUPTED_STATUS)
        if error is None and (self.incomplete or any(job.state is not JobState.DONE for job in self._ended)):
            raise SystemExit(1)

    def _wait_for_anothers(self, job: AnyJob) -> None:
        """Wait for a job that somebody else asked for.

        With no server, one that an earlier command left queued is run here, since nothing else would.
        """
        if self._local and job.state is JobState.QUEUED:
            self._announce_ahead(job)
            self._backend.run_queued(job)  # type: ignore[union-attr]
        self._watch(job)

    def _watch(self, job: AnyJob) -> AnyJob:
        """Show a job's progress until it ends, and return it as it ended."""
        with ExitStack() as stack:
            spinner = None
            pause_checked_at = 0.0
            while not job.finished and not (job := self._backend.job(job.id, wait=REDRAW_SECONDS)).finished:
                state = outcome(job)
                if job.state is JobState.QUEUED and time.monotonic() - pause_checked_at > 1:
                    pause_checked_at = time.monotonic()
                    if self._backend.queue(job.kind).paused:
                        flag = "" if job.kind == "gc" else f" --kind {job.kind}"
                        self._tell_once(f"The queue is paused; gclane resume{flag} starts it again.")
                if sys.stderr.isatty():
                    from rich.console import Console
                    from rich.text import Text

                    spinner = spinner or stack.enter_context(Console(stderr=True).status(""))
                    spinner.update(Text(printable(f"{job.id}  {about(job)}  {state}"), no_wrap=True))
                elif job.waiting_for:
                    self._tell_once(f"{job.id} is {state}.")
        return job

    def _announce_ahead(self, job: AnyJob) -> None:
        self._tell_once(
            f"{job.id} of {job.subject}, which {' and '.join(job.asked_by)} asked for, is ahead of it. "
            "With no server, it runs here first, and keeps all that its own settings would."
        )

    def _tell_once(self, news: str) -> None:
        if news not in self._told:
            self._told.add(news)
            complain(news)

    def _record(self, job: AnyJob) -> None:
        """Move a job from the pending to the ended, and print it."""
        del self._pending[job.id]
        self._ended.append(job)
        show_job_or_json(job, self._as_json)

    def _give_up(self) -> None:
        """After Ctrl-C, cancel the jobs that this process runs, or leave a server's jobs to it."""
        if not self._local:
            if self._pending:
                ids = ", ".join(self._pending)
                complain(f"Stopped watching. The server goes on with {ids}; gclane cancel ID ends a job.")
            return
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)  # the clean-up is short, and must finish
        self._resubmits.clear()
        for job in reversed(self._pending.values()):
            self._backend.cancel(job.id)
        self.wait()
