"""When a server runs the kinds of job that have an interval."""

import json
import math
import os
from typing import Any, NamedTuple

from gclane.scheduling.catalogue import Catalogue
from gclane.state import state_folder
from gclane.tasks.task import Scope, Task

SCHEDULE = "schedule"  # as jobs record who asked
# A round takes this share of the interval, so that one that was held up or has grown still ends in time.
ROUND_SHARE = 0.9


class Turn(NamedTuple):
    """A job that is due."""

    repo: str | None  # None for the box
    order: Any


class Rounds:
    """Says when the next job of one kind is due.

    Repositories are taken evenly spaced over the interval, the longest neglected first.
    """

    def __init__(self, task: Task[Any, Any], catalogue: Catalogue) -> None:
        self.task, self._catalogue = task, catalogue
        self._tried: dict[str, float] = {}  # so that a job which cannot finish holds up no other
        self._last_queued: float | None = None  # when the schedule last queued one; 0 is never
        self._not_before = 0.0

    def seconds_until_next(self, now: float) -> float:
        return self._not_before - now if self._not_before > now else math.inf

    def due(self, now: float) -> Turn | None:
        """The job to queue now, if there is one."""
        task, interval = self.task, self.task.interval()
        if interval is None or not task.may_start(now) or task.queue.summary().paused:
            return None
        if self._last_queued is None:
            last = task.env.history.page(1, kinds=[task.name], asked_by_json=json.dumps([SCHEDULE]))
            self._last_queued = last[0].enqueued_at.timestamp() if last else 0
        if task.scope is Scope.REPOSITORY:
            return self._next_repository(now, interval, self._last_queued)
        if 0 <= now - self._last_queued < interval:
            self._not_before = self._last_queued + interval
            return None
        return Turn(None, task.scheduled_order(None, self._last_queued))

    def queued(self, turn: Turn, now: float) -> None:
        """Note that the job of this turn has been queued."""
        self._last_queued = now
        if turn.repo:
            self._tried[turn.repo] = now

    def _next_repository(self, now: float, interval: float, last: float) -> Turn | None:
        """The turn of the longest neglected repository, if its time has come."""
        health = {name: entry.health for name, entry in self._catalogue.entries.items() if not entry.excluded}
        self._tried = {name: at for name, at in self._tried.items() if name in health and at <= now}
        if not health:
            return None
        done = self.task.last_done(health)
        round_seconds = ROUND_SHARE * interval

        def last_done_or_tried(name: str) -> float:
            return max(done.get(name, 0), self._tried.get(name, 0))

        name = min(health, key=last_done_or_tried)
        self._last_queued = last = min(now, last or self._first_served_at())
        self._not_before = max(last + round_seconds / len(health), last_done_or_tried(name) + round_seconds)
        if now < self._not_before:
            return None
        return Turn(name, self.task.scheduled_order(name, max(done.get(name, 0), now - interval)))

    def _first_served_at(self) -> float:
        """When gclane was first used on this root, going by its state folder."""
        settings = self.task.settings
        return os.lstat(state_folder(settings.state, settings.root or "") / "root").st_mtime
