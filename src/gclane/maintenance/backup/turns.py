"""Holding the box lock in turns, so that a person's job need not wait for a whole backup."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from gclane.git.owner import as_root
from gclane.queue.boxlock import BoxLock
from gclane.queue.kind import Context
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.units import show_size


class Turns:
    """A job's `Supervisor`, whose children inherit the box lock while the job holds it."""

    def __init__(self, lock: str, context: Context, *, has_lock: bool = False) -> None:
        """A job that `has_lock` for all its run takes no turns."""
        self._lock, self._context = BoxLock(lock), context
        self._floor: tuple[str, int] | None = None
        self._has_turn = has_lock
        self.held_fds, self.pace = context.held_fds, context.pace

    def progress(self, step: str, done: int | None = None, total: int | None = None) -> None:
        self._context.progress(step, done, total)

    def check(self) -> None:
        with as_root():
            self._context.check()
            if self._floor and shutil.disk_usage(self._floor[0]).free < self._floor[1]:
                cause = f"The backup is on the root's disk, which has under {show_size(self._floor[1])} free."
                raise JobFailure(ErrorCode.NO_SPACE, cause, "Free some space, or move backup_dir.")

    def spare(self, folder: str, free: int) -> None:
        """From now on, fail if less than this is free in a folder."""
        self._floor = folder, free

    def waiting_for(self, what: str) -> bool:
        self._context.progress(f"waiting for {what}")
        self.check()
        return True

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the box lock, after all who wait for it already. Inside a turn, it changes nothing."""
        if self._has_turn:
            yield
            return
        progress = self._context.latest
        with as_root():
            fd = self._lock.acquire(self.waiting_for)
        self._context.latest = progress
        assert fd is not None
        before, self.held_fds = self.held_fds, (*self.held_fds, fd)
        self._has_turn = True
        try:
            yield
        finally:
            self.held_fds, self._has_turn = before, False
            os.close(fd)
