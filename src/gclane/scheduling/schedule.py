"""The schedule: queue the neediest repository whenever no other job runs or waits."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gclane.db.database import EVERY_KIND
from gclane.queue.job import JobState
from gclane.repo.root.names import account_of
from gclane.scheduling.catalogue import Catalogue
from gclane.scheduling.rounds import SCHEDULE, Rounds
from gclane.tasks.gc.needs import FORK_TO_CHECK
from gclane.tasks.gc.order import GcOrder
from gclane.tasks.history import CLOCK_SLACK, GcOutcomes
from gclane.tasks.task import Task, TaskEnv
from gclane.util.errors import Conflict
from gclane.util.loop import Loop
from gclane.util.units import DAY, HOUR, MINUTE

log = logging.getLogger("gclane")

# Doubles with each failure. The first outlasts somebody else's gc; the last still tries every day.
FIRST_BACKOFF, LONGEST_BACKOFF = 5 * MINUTE, DAY
# Whoever cancelled a job does not want to see it start again at once.
CANCELLED_BACKOFF = HOUR
# Percent of the last minute in which some task stalled. An ordinary gc stays well below both.
PRESSURE_LIMITS = {"io": 50.0, "memory": 10.0}
# On a box that is always under pressure, neglect makes it worse: one job goes ahead this often.
LONGEST_HOLD = 15 * MINUTE


def pressure(folder: Path = Path("/proc/pressure")) -> str | None:
    """The resource that the kernel says is short, if it reports that at all."""
    for resource, limit in PRESSURE_LIMITS.items():
        with suppress(OSError):
            stalled = re.search(r"some .*avg60=([\d.]+)", (folder / resource).read_text())
            if stalled and float(stalled[1]) > limit:
                return resource
    return None


def backoff(record: GcOutcomes, futile: int) -> float:
    """Seconds to leave a repository alone after its last gc. `futile` gcs in a row left it needy."""
    if record.state is JobState.CANCELLED:
        return CANCELLED_BACKOFF
    # One such gc is no reason to wait, since a push may have landed while it ran. Nor is one crash, which
    # may have left a lock in the way of pushes.
    setbacks = record.failures - record.interrupted if record.failures else futile - 1
    if setbacks <= 0:
        return 0
    return min(FIRST_BACKOFF << min(setbacks - 1, 16), LONGEST_BACKOFF)


class Schedule:
    """Queues a server's background jobs, one at a time."""

    def __init__(
        self,
        env: TaskEnv,
        catalogue: Catalogue,
        clock: Callable[[], float] = time.time,
        pressure: Callable[[], str | None] = pressure,
    ) -> None:
        self._env, self._catalogue = env, catalogue
        self._clock, self._pressure = clock, pressure
        self._gcs_in_a_row: dict[str, int] = {}  # queued without the need going away in between
        self._held_since: float | None = None
        self._has_needy = False
        tasks = (queue.kind for queue in env.queues.values())
        self._rounds = [Rounds(task, catalogue) for task in tasks if isinstance(task, Task)]
        self.loop = Loop("schedule", self._step)
        env.database.changes.listeners[self.loop.wake] = EVERY_KIND

    def queue_next(self) -> str | None:
        """Queue one repository if this is the time for it, and return its name."""
        status = self._env.queues["gc"].summary()
        now = self._clock()
        if status.queued or status.running or status.paused:
            return None
        auto = self._env.settings.auto
        if auto:  # these are seldom due, so they go before the gcs
            for rounds in self._rounds:
                if turn := rounds.due(now):
                    if self._holding_off(now) or not self._submit(rounds.task.name, turn.order):
                        return None
                    rounds.queued(turn, now)
                    return turn.repo or rounds.task.name
        return self._queue_neediest(now, auto)

    def _queue_neediest(self, now: float, auto: bool) -> str | None:
        """Queue a gc of the neediest repository that may have one now, and return its name."""
        records = self._env.history.gc_outcomes()
        needy = self._catalogue.neediest() if auto else self._forks_to_check()
        self._gcs_in_a_row = {name: self._gcs_in_a_row[name] for name in needy if name in self._gcs_in_a_row}
        self._has_needy = bool(needy)
        for name in needy:
            record = records.get(name, GcOutcomes())
            # A gc that is dated in the future ended at an unknown time.
            waiting = -CLOCK_SLACK < now - record.ended < backoff(record, self._gcs_in_a_row.get(name, 0))
            if waiting or self._env.lockouts.is_locked(account_of(name)):
                continue
            self._catalogue.refresh(name)  # another process may have seen to it since the scan
            entry = self._catalogue.get(name)
            if not (entry and entry.need.reasons):
                self._gcs_in_a_row.pop(name, None)
                continue
            if self._holding_off(now) or not self._submit("gc", GcOrder(name)):
                return None
            self._gcs_in_a_row[name] = self._gcs_in_a_row.get(name, 0) + 1
            return name
        self._held_since = None
        return None

    def _forks_to_check(self) -> list[str]:
        """The forks that our own gc may have broken. They are healed even with `auto` off."""
        entries = self._catalogue.entries.items()
        return [name for name, entry in entries if FORK_TO_CHECK in entry.need.reasons and not entry.excluded]

    def _submit(self, kind: str, order: object) -> bool:
        """Queue a job unless another runs or waits. Returns whether it was queued."""
        with suppress(Conflict):
            self._env.queues[kind].submit(order, asked_by=SCHEDULE, only_if_idle=True)
            return True
        return False

    def _holding_off(self, now: float) -> bool:
        """Whether to wait because the box is under pressure. One wait lasts LONGEST_HOLD at most."""
        if (short := self._pressure()) and self._held_since is None:
            log.info("background work waits: the kernel reports %s pressure", short)
            self._held_since = now
        if not short or now - (self._held_since or now) >= LONGEST_HOLD:
            self._held_since = None
        return self._held_since is not None

    def _step(self) -> float:
        """Queue what is due, and return the seconds until the next look.

        It is also woken by every change to a queue, and by a repository that has come to need work.
        """
        self._env.history.trim_hourly()
        self.queue_next()
        waiting = self._has_needy or self._held_since is not None
        next_turn = min(rounds.seconds_until_next(self._clock()) for rounds in self._rounds)
        return min(self._env.settings.scan_every if waiting else HOUR, next_turn)
