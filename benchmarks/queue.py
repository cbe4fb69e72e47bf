"""What the queue costs: a long queue beside a short one, memory over many jobs."""

import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.figures import Figure, show
from gclane import GcQueue, GcReport, SqliteDatabase

LONG_LINE, SHORT_LINE, MANY_JOBS = 100_000, 100, 100_000
ROUNDS, CALLS = 41, 50
_numbers = itertools.count()


def new_name() -> str:
    """Names arrive in no order, so each lands somewhere else in the index."""
    number = next(_numbers)
    return f"account{number * 7919 % 1000}/repository{number}.git"


def compare(ours: Callable[[], float], peer: Callable[[], float]) -> tuple[float, str]:
    """The median ratio of two timings, taken in turns and alternating which goes first."""
    pairs = [(ours(), peer()) if turn % 2 else (peer(), ours())[::-1] for turn in range(ROUNDS)]
    mine, theirs = (statistics.median(side) * 1e6 for side in zip(*pairs, strict=True))
    ratio = statistics.median(one / other for one, other in pairs)
    return ratio, f"{mine:.0f} against {theirs:.0f} microseconds a call; {ROUNDS} rounds of {CALLS}"


def seconds_each(call: Callable[[str], object], names: list[str] | None = None) -> float:
    names = names or [new_name() for _ in range(CALLS)]
    start = time.perf_counter()
    for name in names:
        call(name)
    return (time.perf_counter() - start) / len(names)


@contextmanager
def busy_queue(path: Path) -> Iterator[GcQueue]:
    """A durable queue whose worker is occupied, as it is whenever a line forms."""

    def endless(order, context):
        while True:
            context.check()
            time.sleep(0.05)

    with closing(SqliteDatabase(path)) as database, GcQueue(endless, database=database) as queue:
        queue.enqueue("the/first.git")
        while not queue.runs:
            time.sleep(0.01)
        yield queue


@contextmanager
def without_syncs(queue: GcQueue) -> Iterator[None]:
    """For the work that is not timed, which would take minutes longer with them."""
    database = queue._database
    with database._writing:
        database._writer.execute("PRAGMA synchronous = OFF")
    yield
    with database._writing:
        database._writer.execute("PRAGMA synchronous = FULL")
    os.sync()


def long_against_short(folder: Path) -> list[Figure]:
    with busy_queue(folder / "long.db") as long, busy_queue(folder / "short.db") as short:
        with without_syncs(long):
            long_names = [long.enqueue(new_name()).subject for _ in range(LONG_LINE)]
        short_names = [short.enqueue(new_name()).subject for _ in range(SHORT_LINE)]
        samples = (long_names[start :: LONG_LINE // CALLS] for start in itertools.count())

        def enqueue_and_undo(queue):
            names = [new_name() for _ in range(CALLS)]
            seconds = seconds_each(queue.enqueue, names)
            for name in reversed(names):
                queue.cancel(queue.status(name).id)
            return seconds

        measured = {
            "Enqueue": compare(lambda: enqueue_and_undo(long), lambda: enqueue_and_undo(short)),
            "Status": compare(
                lambda: seconds_each(long.status, next(samples)),
                lambda: seconds_each(short.status, short_names[:: SHORT_LINE // CALLS]),
            ),
        }
    return [
        Figure(f"{work} with {LONG_LINE:,} queued", f"{SHORT_LINE} queued", ratio, "x", 2, 1.1, detail)
        for work, (ratio, detail) in measured.items()
    ]


def memory_growth(folder: Path) -> Figure:
    resident = []
    with (
        closing(SqliteDatabase(folder / "many.db")) as database,
        GcQueue(lambda order, context: GcReport(0), database=database) as queue,
        without_syncs(queue),
    ):
        for _ in range(MANY_JOBS // 1000):
            last = [queue.enqueue(new_name()) for _ in range(1000)][-1]
            while not queue.get(last.id).finished:
                time.sleep(0.05)
            resident.append(psutil.Process().memory_info().rss / 1e6)
    # SQLite's page caches fill during the first tenth.
    early, late = resident[len(resident) // 10 - 1], resident[-1]
    detail = f"{early:.1f} MB resident after a tenth of them, {late:.1f} MB after all"
    return Figure(
        f"Memory after {MANY_JOBS:,} jobs", "the first tenth", late / early, "x", 1.05, 1.01, detail
    )


def run() -> list[Figure]:
    # Not /tmp, which is often memory, where a sync is free.
    with tempfile.TemporaryDirectory(prefix="gclane-bench-", dir="/var/tmp") as scratch:
        folder = Path(scratch)
        memory = memory_growth(folder)  # first, before the others leave freed memory to grow into
        return [*long_against_short(folder), memory]


if __name__ == "__main__":
    show(run())
