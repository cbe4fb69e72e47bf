"""Finding work: scan the root, and feed the neediest repository to the line whenever that is empty."""

import logging
import math
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gclane.errors import Conflict, Refused
from gclane.maintenance.order import GcOrder
from gclane.queue.job import JobState
from gclane.service.box import Box
from gclane.service.history import CLOCK_SLACK, Record
from gclane.units import DAY, HOUR, MINUTE

log = logging.getLogger("gclane")

# Doubles with each failure. The first outlasts somebody else's gc; the last still tries every day.
FIRST_REST, LONGEST_REST = 5 * MINUTE, DAY
# Whoever cancelled a job does not want to see it start again at once.
CANCELLED_REST = HOUR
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


def rest(record: Record, futile: int) -> float:
    """Seconds to leave a repository alone after its last gc. `futile` gcs in a row left it needy."""
    if record.state is JobState.CANCELLED:
        return CANCELLED_REST
    # One such gc is no reason to wait, since a push may have landed while it ran. Nor is one crash, which
    # may have left a lock in the way of pushes.
    setbacks = record.failures - record.interrupted if record.failures else futile - 1
    return min(FIRST_REST << min(setbacks - 1, 16), LONGEST_REST) if setbacks > 0 else 0


class Schedule:
    def __init__(
        self,
        box: Box,
        clock: Callable[[], float] = time.time,
        pressure: Callable[[], str | None] = pressure,
    ) -> None:
        self._box, self._clock, self._pressure = box, clock, pressure
        self._fed: dict[str, int] = {}  # times in a row, without the need going away in between
        self._held_since: float | None = None
        self._wake, self._stopping = threading.Event(), False

    def start(self) -> None:
        self._box.database.changes.listeners.append(self._wake.set)
        threading.Thread(target=self._serve, name="schedule", daemon=True).start()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def feed(self) -> str | None:
        """Queue one repository if this is the time for it, and return its name."""
        box, now = self._box, self._clock()
        line = box.gcs.summary()
        if line.queued or line.running or line.paused:
            return None
        records = box.history.records()
        needy = box.catalogue.neediest()
        self._fed = {name: self._fed[name] for name in needy if name in self._fed}
        for name in needy:
            record = records.get(name, Record())
            # A gc that is dated in the future ended at an unknown time.
            resting = -CLOCK_SLACK < now - record.ended < rest(record, self._fed.get(name, 0))
            if resting or box.is_locked(name):
                continue
            box.catalogue.refresh(name)  # another process may have seen to it since the scan
            if not ((entry := box.catalogue.get(name)) and entry.need.reasons):
                self._fed.pop(name, None)
                continue
            if self._holding_off(now):
                return None
            try:
                box.gcs.submit(GcOrder(name), asked_by="schedule", only_if_idle=True)
            except Conflict:
                return None
            self._fed[name] = self._fed.get(name, 0) + 1
            return name
        self._held_since = None
        return None

    def _holding_off(self, now: float) -> bool:
        if (short := self._pressure()) and self._held_since is None:
            log.info("background work waits: the kernel reports %s pressure", short)
            self._held_since = now
        if not short or now - (self._held_since or now) >= LONGEST_HOLD:
            self._held_since = None
        return self._held_since is not None

    def _serve(self) -> None:
        box, next_scan = self._box, -math.inf
        while not self._stopping:
            self._wake.clear()
            try:
                if time.monotonic() >= next_scan:
                    next_scan = time.monotonic() + box.settings.scan_every
                    box.catalogue.scan(trusting=True)
                    box.catalogue.recover()
                    box.tidy()
                if box.settings.auto:
                    self.feed()
            except Exception as error:  # nothing may end the schedule
                if not self._stopping:
                    log.error("the schedule waits: %s", error, exc_info=not isinstance(error, Refused))
                    time.sleep(1)
            self._wake.wait(next_scan - time.monotonic())
