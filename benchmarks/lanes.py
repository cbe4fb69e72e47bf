"""What a fleet asks of PostgreSQL: 100 lanes whose jobs take no time, so only the bookkeeping is left."""

import statistics
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil

from benchmarks.figures import Figure, show
from gclane import GcQueue, GcReport
from gclane.db.postgres import PostgresDatabase
from gclane.queue.lanes import lanes
from tests.support.postgres import Cluster

LANES, ROUNDS, SWEEP = 100, 3, 5
# The lanes share one interpreter here. With all of them busy, that is what would be measured.
BUSY = 20


def cpu_seconds(postmaster: psutil.Process) -> float:
    """Of the whole database server, including the sessions that have ended."""
    time.sleep(2)  # every lane is given up, so no session ends while they are counted
    return sum(sum(process.cpu_times()[:4]) for process in (postmaster, *postmaster.children()))


def cost_of_a_job(cluster: Cluster, queues: list[GcQueue], in_a_row: int) -> Figure:
    def press(queue):
        for number in range(in_a_row):
            assert queue.wait(queue.enqueue(f"account/repository{number}.git").id).state == "done"

    postmaster, jobs, rounds = psutil.Process(cluster.pid), LANES * in_a_row, []
    ((log_start,),) = cluster.sql("SELECT pg_current_wal_lsn()")
    for _ in range(ROUNDS):
        cpu, start = cpu_seconds(postmaster), time.perf_counter()
        with ThreadPoolExecutor(BUSY) as pool:
            list(pool.map(press, queues))
        rounds.append((time.perf_counter() - start, cpu_seconds(postmaster) - cpu))
    ((logged,),) = cluster.sql(f"SELECT pg_current_wal_lsn() - '{log_start}'")
    seconds, cpu = map(statistics.median, zip(*rounds, strict=True))
    detail = (
        f"{jobs / seconds:.0f} jobs a second from one process, {BUSY} lanes busy at a time; "
        f"{logged / ROUNDS / jobs / 1000:.1f} kB of log a job; median of {ROUNDS} rounds"
    )
    work = f"PostgreSQL's CPU for a job: {LANES} lanes, {in_a_row} in a row on each"
    return Figure(work, "", cpu / jobs * 1000, "ms", None, None, detail)


def cost_of_the_view(cluster: Cluster, database: PostgresDatabase) -> Figure:
    seconds = timeit.repeat(lambda: lanes(database), number=1, repeat=21)
    ((row_bytes, connections),) = cluster.sql(
        "SELECT pg_total_relation_size('history') / (SELECT count(*) FROM history), "
        "(SELECT count(*) FROM pg_stat_activity WHERE application_name = 'gclane')"
    )
    detail = f"median of {len(seconds)}; {connections} connections when idle; {row_bytes} B of history a job"
    return Figure(
        f"The view of {LANES} lanes", "", statistics.median(seconds) * 1000, "ms", None, None, detail
    )


def run() -> list[Figure]:
    with ExitStack() as stack:
        cluster = stack.enter_context(closing(Cluster(max_connections=4 * LANES)))
        databases = [
            stack.enter_context(closing(PostgresDatabase(cluster.url(), f"disk{number}")))
            for number in range(LANES)
        ]
        queues = [
            stack.enter_context(GcQueue(lambda order, context: GcReport(0), database=database))
            for database in databases
        ]
        figures = [cost_of_a_job(cluster, queues, in_a_row) for in_a_row in (1, SWEEP)]
        assert all((queue.runs, queue.peak_in_flight) == (ROUNDS * (1 + SWEEP), 1) for queue in queues)
        return [*figures, cost_of_the_view(cluster, databases[0])]


if __name__ == "__main__":
    show(run())
