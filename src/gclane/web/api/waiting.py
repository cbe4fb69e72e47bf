"""Holding an answer until a job ends, without holding a thread. One query serves all who wait."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from starlette.concurrency import run_in_threadpool

from gclane.app import App
from gclane.db.database import EVERY_KIND
from gclane.service import Service
from gclane.tasks.task import AnyJob
from gclane.util.errors import Unavailable

# Between two queries, so that a run of very short jobs is not slowed by them. Nobody notices the wait.
PAUSE_SECONDS = 0.02


class Waiters:
    """The requests that wait for a job to end."""

    def __init__(self, app: App) -> None:
        self._queues = app.env.queues
        self._loop: asyncio.AbstractEventLoop | None = None
        self._waiting: dict[asyncio.Event, AnyJob] = {}
        self._looking: asyncio.Task[None] | None = None
        self._released = self._outdated = False
        app.database.changes.listeners[self._changed] = EVERY_KIND

    async def job(self, service: Service, job_id: str, seconds: float) -> AnyJob:
        """Return a job once it has ended, or as it is after `seconds`."""
        self._loop = asyncio.get_running_loop()
        job = await run_in_threadpool(service.job, job_id)
        if job.finished or self._released or not seconds:
            return job
        ended = asyncio.Event()
        self._waiting[ended] = job
        self._start_looking()  # it may have ended since it was read
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await ended.wait()
        finally:
            del self._waiting[ended]
        return await run_in_threadpool(service.job_after_waiting, job_id)

    def release(self) -> None:
        """Answer everybody now, because the server is stopping."""
        self._released = True
        for waiter in self._waiting:
            waiter.set()

    def _changed(self) -> None:
        """Have the jobs looked at again, since the database has changed. Any thread may call it."""
        if self._loop and self._waiting and not self._outdated:
            with suppress(RuntimeError):  # the loop has just closed
                self._loop.call_soon_threadsafe(self._start_looking)

    def _start_looking(self) -> None:
        self._outdated = True
        if not self._looking or self._looking.done():
            self._looking = asyncio.create_task(self._look())

    async def _look(self) -> None:
        """Wake the waiters whose jobs have ended, and again for as long as changes come in."""
        while self._outdated:
            self._outdated = False
            waiting = dict(self._waiting)
            live = await run_in_threadpool(self._live_among, list(waiting.values()))
            for waiter, job in waiting.items():
                if job.id not in live:
                    waiter.set()
            await asyncio.sleep(PAUSE_SECONDS)

    def _live_among(self, jobs: list[AnyJob]) -> set[str]:
        """The ids of those jobs that are still queued or running."""
        by_kind = defaultdict(set)
        for job in jobs:
            by_kind[job.kind].add(job.id)
        with suppress(Unavailable):  # each waiter then meets it, and answers with it
            return {id for kind, ids in by_kind.items() for id in self._queues[kind]._live_among(ids)}
        return set()
