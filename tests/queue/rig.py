"""What the queue's tests share: a kind that the product knows nothing of, a gate, a clock, a database."""

import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from gclane import GcOrder, GcQueue, GcReport, JobKind, JobQueue, SqliteDatabase
from gclane.db.postgres import PostgresDatabase
from tests.support.waiting import eventually

PATIENCE = 60  # only turns a hang into a failure


@dataclass(frozen=True)
class Loaf:
    name: str


class Bake(JobKind[Loaf, int]):
    name = "bake"
    order_type = Loaf
    report_type = int

    def __init__(self, work, settle=lambda name: None):
        self._work, self._settle = work, settle

    def subject(self, order):
        return order.name

    def run(self, order, context):
        self._work(order.name, context)
        return len(order.name)

    def settle(self, order):
        return self._settle(order.name)


def nothing(name, context):
    pass


class Gate:
    """Work that waits to be let through, and keeps its own count of how many wait together."""

    def __init__(self):
        self.calls, self.inside, self.peak = [], 0, 0
        self._passes, self._counting = threading.Semaphore(0), threading.Lock()

    def __call__(self, name, context):
        with self._counting:
            self.inside += 1
            self.peak = max(self.peak, self.inside)
            self.calls.append(name)
        try:
            while not self._passes.acquire(timeout=0.005):
                context.check()
        finally:
            with self._counting:
                self.inside -= 1

    def let(self, count=1000):
        self._passes.release(count)

    def reached(self, count=1):
        eventually(lambda: len(self.calls) >= count)


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


class Rig(ExitStack):
    """Opens queues on one queue: in memory, in the SQLite file `where`, or in a lane of the URL `where`."""

    def __init__(self, where=None, lane="", kind="bake"):
        super().__init__()
        self.where, self.lane, self.kind = where, lane, kind
        self.order = GcOrder if kind == "gc" else Loaf

    def database(self):
        database = PostgresDatabase(self.where, self.lane) if self.lane else SqliteDatabase(self.where)
        database.handover = min(database.handover, 0.1)
        return self.enter_context(closing(database))

    def queue(self, work=nothing, settle=lambda name: None, **options):
        def runner(order, context):
            work(order.repo, context)
            return GcReport(len(order.repo))

        options["database"] = options.get("database") or self.database()
        return self.enter_context(
            GcQueue(runner, **options) if self.kind == "gc" else JobQueue(Bake(work, settle), **options)
        )

    def press(self, queue, *names):
        return [queue.enqueue(self.order(name)).id for name in names]

    def process(self, *arguments):
        """Another process on the same line; see `actor`. It goes on until its standard input is closed."""
        command = [
            sys.executable,
            "-m",
            "tests.queue.actor",
            str(self.where),
            self.lane,
            *map(str, arguments),
        ]
        process = self.enter_context(
            subprocess.Popen(
                command,
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        self.callback(process.kill)
        return process


def ended(queue, *job_ids):
    return [queue.wait(job_id, PATIENCE).state for job_id in job_ids]
