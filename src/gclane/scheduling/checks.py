"""When the server checks which repository: the longest unchecked first, evenly spaced over `check_every`."""

import json
import math
import os

from gclane.scheduling.catalogue import Catalogue
from gclane.state import state_folder
from gclane.tasks.check.task import CheckOrder
from gclane.tasks.task import TaskEnv

SCHEDULE = "schedule"  # as jobs record who asked
# A round takes this share of `check_every`, so that one that was held up or has grown still ends in time.
ROUND_SHARE = 0.9


class CheckSchedule:
    def __init__(self, env: TaskEnv, catalogue: Catalogue) -> None:
        self._env, self._catalogue = env, catalogue
        self._tried: dict[str, float] = {}  # so that a check which cannot finish holds up no other
        self._last: float | None = None
        self._not_before = 0.0

    def seconds_until_next(self, now: float) -> float:
        return self._not_before - now if self._not_before > now else math.inf

    def due(self, now: float) -> CheckOrder | None:
        every = self._env.settings.check_every
        if every is None or self._env.queues["check"].summary().paused:
            return None
        entries = self._catalogue.entries
        checked = {
            name: entry.health.checked_at or 0 for name, entry in entries.items() if not entry.excluded
        }
        self._tried = {name: at for name, at in self._tried.items() if name in checked and at <= now}
        if not checked:
            return None
        name = min(checked, key=lambda name: max(checked[name], self._tried.get(name, 0)))
        latest, round_seconds = max(checked[name], self._tried.get(name, 0)), ROUND_SHARE * every
        last = self._last = min(now, self._last or self._last_before_this_process())
        self._not_before = max(last + round_seconds / len(checked), latest + round_seconds)
        # What another fork's check has read since this repository's last one need not be read again.
        return (
            CheckOrder(name, read_since=max(checked[name], now - every)) if now >= self._not_before else None
        )

    def queued(self, order: CheckOrder, now: float) -> None:
        self._last = self._tried[order.repo] = now

    def _last_before_this_process(self) -> float:
        """The schedule's last check, or else when this root was first served."""
        for job in self._env.history.page(1, kinds=["check"], asked_by_json=json.dumps([SCHEDULE])):
            return job.enqueued_at.timestamp()
        settings = self._env.settings
        return os.lstat(state_folder(settings.state, settings.root or "") / "root").st_mtime
