"""What needs attention apart from repositories' own state and the backup: failures, the disk, a pause."""

import shlex
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping

from gclane.queue.lanes import LaneStatus
from gclane.scheduling.catalogue import Entry
from gclane.scheduling.growth import Growth, Point, full_at
from gclane.tasks.history import GcOutcomes
from gclane.util.errors import Note
from gclane.util.fs import is_nearly_full
from gclane.util.text import plural, some_of
from gclane.util.time import show_day
from gclane.util.units import DAY, show_size

# Time enough to order a disk.
FILLING_SECONDS = 30 * DAY


def failing_repos(entries: Mapping[str, Entry], records: Mapping[str, GcOutcomes]) -> list[str]:
    """Those whose last gc failed for a reason that still stands, and that is no known damage."""
    return sorted(
        name
        for name, record in records.items()
        if record.failures
        and (entry := entries.get(name))
        and not (entry.excluded or entry.health.damage)
        and record.beside(entry.health).failures
    )


def failure_alerts(entries: Mapping[str, Entry], records: Mapping[str, GcOutcomes]) -> Iterator[Note]:
    if names := failing_repos(entries, records):
        command = f"gclane status {shlex.quote(names[0]) if len(names) == 1 else 'REPO'}"
        yield Note("gc-failed", f"The last gc failed in {some_of(names)}. {command} says why.")


def disk_alerts(root: str, growth: Growth) -> Iterator[Note]:
    remedy = "gclane space lists the ways to get more."
    try:
        disk = shutil.disk_usage(root)
    except OSError:  # the scan of the root says so
        return
    if is_nearly_full(root):
        yield Note("disk-full", f"The disk is nearly full, with {show_size(disk.free)} free. {remedy}")
        return
    now = time.time()
    if (
        day := full_at([*growth.disk(), Point(int(now), disk.used)], disk.free)
    ) and day < now + FILLING_SECONDS:
        cause = f"If the disk goes on filling as it has, it is full on {show_day(day)}."
        yield Note("disk-filling", f"{cause} {show_size(disk.free)} are free. {remedy}")


def pause_alerts(queues: Iterable[LaneStatus]) -> Iterator[Note]:
    for queue in (each for each in queues if each.paused):
        paused = f"The {queue.kind} queue is paused, with {plural(queue.queued, 'job')} waiting."
        if queue.kind == "gc":
            stopped = "No gc, check or backup is scheduled meanwhile."
            yield Note("paused", f"{paused} {stopped} gclane resume starts it again.")
        elif queue.queued:
            yield Note("paused", f"{paused} gclane resume --kind {queue.kind} starts it again.")
