"""Holding an answer until a job ends, without holding a thread."""

import asyncio
from contextlib import suppress

from starlette.concurrency import run_in_threadpool

from gclane.db.database import Changes
from gclane.service import Service
from gclane.tasks.task import AnyJob


class Waiters:
    def __init__(self, changes: Changes) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._waiting: set[asyncio.Event] = set()
        self._released = False
        changes.listeners.append(self._changed)

    async def job(self, service: Service, job_id: str, seconds: float) -> AnyJob:
        self._loop = loop = asyncio.get_running_loop()
        deadline, changed = loop.time() + seconds, asyncio.Event()
        self._waiting.add(changed)
        try:
            while True:
                changed.clear()
                job = await run_in_threadpool(service.job, job_id)
                if job.finished or self._released or loop.time() >= deadline:
                    return job
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await changed.wait()
        finally:
            self._waiting.remove(changed)

    def release(self) -> None:
        """Answer everybody now, because the server is stopping."""
        self._released = True
        self._changed()

    def _changed(self) -> None:
        if self._loop and self._waiting:
            with suppress(RuntimeError):  # the loop has just closed
                self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        for waiter in self._waiting:
            waiter.set()
