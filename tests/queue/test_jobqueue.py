"""The queue's promises, observed on GcQueue and on a third kind, in every store."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gclane import FINISHED_KEPT, FINISHED_RETENTION, Context, ErrorCode, GcOrder, GcQueue, JobFailure
from gclane.queue.job import JobState, Progress
from gclane.queue.worker import ERROR_LENGTH, Instruments
from gclane.util.errors import Conflict, Forbidden, NotFound, Refused, TooMany, Unavailable
from tests.queue.rig import PATIENCE, Clock, Loaf, ended
from tests.support.waiting import eventually

TEN = [f"alice/{number}" for number in range(10)]


def together(press, names):
    start = threading.Barrier(len(names))
    with ThreadPoolExecutor(len(names)) as pool:
        return list(pool.map(lambda name: (start.wait(), press(name))[1], names))


def test_ten_simultaneous_requests_run_one_at_a_time(any_rig, gate):
    queue = any_rig.queue(gate)
    jobs = together(lambda name: any_rig.press(queue, name)[0], TEN)
    for count in range(1, 11):
        gate.reached(count)
        gate.let(1)
    assert ended(queue, *jobs) == ["done"] * 10
    assert (gate.peak, queue.peak_in_flight, queue.runs) == (1, 1, 10)


def test_the_same_measurement_gives_ten_for_a_thread_per_request(gate):
    instruments = Instruments()

    def run(name):
        with instruments.flight():
            gate(name, Context())

    with ThreadPoolExecutor(10) as threads:
        together(lambda name: threads.submit(run, name), TEN)
        gate.reached(10)
        gate.let()
    assert (gate.peak, instruments.peak_in_flight, instruments.runs) == (10, 10, 10)


def test_jobs_run_in_the_order_asked_and_know_their_place(any_rig, gate):
    queue = any_rig.queue(gate)
    jobs = any_rig.press(queue, *TEN)
    gate.reached()
    assert jobs == [f"{any_rig.kind}-{number}" for number in range(1, 11)]
    assert [queue.get(job).position for job in jobs] == [None, *range(9)]
    gate.let()
    ended(queue, *jobs)
    assert gate.calls == TEN


def test_a_double_press_calls_the_runner_once_whether_running_or_queued(any_rig, gate):
    queue = any_rig.queue(gate)
    (running,) = any_rig.press(queue, "running")
    gate.reached()
    answers = together(lambda name: queue.submit(any_rig.order(name)), ["running", "queued"] * 5)
    assert {job.id for job, _ in answers[::2]} == {running}
    (queued,) = {job.id for job, _ in answers[1::2]}
    assert sum(is_new for _, is_new in answers) == 1
    gate.let()
    ended(queue, queued)
    assert (gate.calls, queue.runs) == (["running", "queued"], 2)
    assert any_rig.press(queue, "queued") == [f"{any_rig.kind}-3"]


def test_a_finished_job_goes_only_when_both_old_and_not_among_the_latest(any_rig):
    clock, database = Clock(), any_rig.database()
    queue = any_rig.queue(clock=clock, database=database)
    jobs = any_rig.press(queue, *map(str, range(FINISHED_KEPT + 5)))
    ended(queue, jobs[-1])
    clock.now += FINISHED_RETENTION.total_seconds()
    assert len(queue.jobs(limit=1000)) == len(jobs)
    clock.now += 1
    assert queue.get(jobs[4]) is queue.status("4") is None
    clock.now += 1e9
    assert [job.id for job in reversed(queue.jobs(limit=1000))] == jobs[5:]
    ended(queue, *any_rig.press(queue, "one more"))
    assert len(database.read("SELECT 1 FROM jobs WHERE lane = :lane")) == FINISHED_KEPT


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def test_whatever_a_runner_raises_fails_its_job_and_the_next_one_runs(any_rig, caplog):
    caplog.set_level("CRITICAL", "gclane")  # pytest-xdist cannot pass on a log that is not valid Unicode
    raised = {
        "ValueError: boom": ValueError("boom"),
        "SystemExit: 3": SystemExit(3),
        "KeyboardInterrupt": KeyboardInterrupt(),
        "CancelledError": asyncio.CancelledError(),
        "StopIteration": StopIteration(),
        "Unprintable": Unprintable(),
        r"a\x00b\udcff\n": OSError("a\0b\udcff\n"),
        "x" * 100: MemoryError("x" * 10**6),
        "The pack is corrupt.": JobFailure(ErrorCode.DAMAGED, "The pack is corrupt."),
    }

    def work(name, context):
        if name in raised:
            raise raised[name]

    queue = any_rig.queue(work)
    assert ended(queue, *any_rig.press(queue, *raised, "good")) == ["failed"] * len(raised) + ["done"]
    for reason, error in raised.items():
        job = queue.status(reason)
        assert reason in job.error and len(job.error) <= ERROR_LENGTH
        assert job.error_code == ("damaged" if isinstance(error, JobFailure) else "crashed")


def test_a_third_kind_keeps_its_own_types_and_its_own_line(rig, gate):
    database = rig.database()
    with GcQueue(lambda order, context: gate(order.repo, context), database=database) as gcs:
        gcs.enqueue("rye")
        gate.reached()
        bakery = rig.queue(database=database)
        job = bakery.wait(bakery.enqueue(Loaf("rye")).id, PATIENCE)
        assert (job.id, job.order, job.report) == ("bake-1", Loaf("rye"), 3)
        assert gcs.get("bake-1") is None and gcs.get("gc-1").state == "running"


def test_a_report_of_the_wrong_type_is_a_failure():
    with GcQueue(lambda order, context: None) as queue:
        assert ended(queue, queue.enqueue("alice/app").id) == ["failed"]


def test_an_order_that_cannot_be_stored_is_refused_and_blocks_nothing(any_rig):
    queue = any_rig.queue()
    for order in (any_rig.order("\udcff"), any_rig.order(7), 7):
        with pytest.raises(Refused, match="not a valid"):
            queue.submit(order)
    with pytest.raises(Refused, match="cannot be stored"):
        queue.status("\udcff")
    awkward = "it's 100% :lane %(kind)s $1 \\ -- \u00e9"
    assert ended(queue, *any_rig.press(queue, awkward)) == ["done"]
    assert [job.subject for job in queue.jobs(prefix="it's 100%")] == [awkward]


def test_progress_is_visible_while_running_and_gone_afterwards(any_rig, gate):
    queue = any_rig.queue(lambda name, context: (context.progress("knead", 1, 4), gate(name, context)))
    (job,) = any_rig.press(queue, "a")
    assert eventually(lambda: queue.get(job).progress) == Progress("knead", 1, 4)
    with pytest.raises(TimeoutError):
        queue.wait(job, 0.01)
    gate.let()
    assert queue.wait(job).progress is None


def test_an_unknown_id_is_none_or_not_found(any_rig):
    queue = any_rig.queue()
    for job in ("", "gc", "other-1", *(f"{any_rig.kind}-{tail}" for tail in ("1", "01", "9" * 30, "1\0"))):
        assert queue.get(job) is None
        for verb in (queue.wait, queue.cancel):
            with pytest.raises(NotFound):
                verb(job)


def test_cancel_ends_a_queued_job_at_once_and_stops_a_running_one(any_rig, gate):
    queue = any_rig.queue(gate)
    running, second, third, fourth = any_rig.press(queue, *"abcd")
    gate.reached()
    assert queue.cancel(third).state == "cancelled"
    assert [queue.get(job).position for job in (second, third, fourth)] == [0, None, 1]
    queue.cancel(running)
    assert ended(queue, running) == ["cancelled"]
    gate.let()
    assert ended(queue, second, fourth) == ["done", "done"]
    assert queue.cancel(second).state == "done" and gate.calls == list("abd")


def test_an_owner_cancels_only_what_nobody_else_asked_for(any_rig):
    queue = any_rig.queue()
    queue.pause()
    own, shared, _ = (
        queue.enqueue(any_rig.order(name), asked_by=asker)
        for name, asker in (("a", "alice"), ("b", "alice"), ("b", "bob"))
    )
    with pytest.raises(Forbidden):
        queue.cancel(shared.id, sole_asker="alice")
    assert queue.cancel(own.id, sole_asker="alice").state == "cancelled"
    queue.resume()
    assert queue.get(shared.id).asked_by == ("alice", "bob") and ended(queue, shared.id) == ["done"]


def test_pause_lets_the_running_job_end_and_starts_no_other(any_rig, gate):
    queue = any_rig.queue(gate)
    (first,) = any_rig.press(queue, "a")
    gate.reached()
    queue.pause()
    (second,) = any_rig.press(queue, "b")
    gate.let()
    assert ended(queue, first) == ["done"]
    with pytest.raises(TimeoutError):
        queue.wait(second, 0.1)
    summary = queue.summary()
    assert (summary.paused, summary.queued, summary.running) == (True, 1, 0)
    assert summary.oldest_queued_at == queue.get(second).enqueued_at
    queue.resume()
    assert ended(queue, second) == ["done"]


def test_a_full_line_refuses_a_new_job_but_not_a_double_press(any_rig):
    queue = any_rig.queue(cap=2)
    queue.pause()
    jobs = any_rig.press(queue, "a", "b")
    with pytest.raises(TooMany, match="full with 2 jobs"):
        any_rig.press(queue, "c")
    assert any_rig.press(queue, "a", "b") == jobs and queue.status("c") is None
    queue.cancel(jobs[0])
    assert queue.enqueue(any_rig.order("c")).position == 1


def test_background_work_joins_only_an_empty_line(any_rig, gate):
    queue = any_rig.queue(gate)
    job, _ = queue.submit(any_rig.order("a"), only_if_idle=True)
    gate.reached()
    with pytest.raises(Conflict):
        queue.submit(any_rig.order("b"), only_if_idle=True)
    assert [live.id for live in queue.jobs(live=True)] == [job.id]


def test_full_raises_a_queued_gc_but_not_a_running_one_and_another_grace_is_refused(rig, gate):
    with GcQueue(lambda order, context: gate(order.repo, context), database=rig.database()) as queue:
        queue.enqueue("running"), queue.enqueue("queued")
        gate.reached()
        assert not queue.enqueue(GcOrder("running", full=True)).order.full
        assert queue.enqueue(GcOrder("queued", full=True)).order.full
        assert queue.enqueue("queued").order.full
        with pytest.raises(Conflict, match="another grace"):
            queue.enqueue(GcOrder("queued", grace=60))


def test_close_interrupts_the_running_job_and_keeps_only_durable_ones(any_rig, gate):
    queue = any_rig.queue(gate)
    running, queued = any_rig.press(queue, "a", "b")
    gate.reached()
    queue.close()
    assert queue.get(running).error_code == "interrupted"
    assert queue.get(queued).state == ("queued" if any_rig.where else "cancelled")
    with pytest.raises(Unavailable):
        any_rig.press(queue, "c")


def test_a_failing_observer_stops_neither_the_others_nor_the_line(any_rig):
    queue, seen = any_rig.queue(), []
    queue.observe(lambda job: 1 / 0)
    queue.observe(lambda job: seen.append(job.id))
    jobs = any_rig.press(queue, "a", "b")
    eventually(lambda: seen == jobs)


@pytest.mark.parametrize("paused", [False, True])
def test_an_idle_queue_asks_the_database_nothing(rig, paused):
    database, reads = rig.database(), []
    queue = rig.queue(database=database)
    ended(queue, *rig.press(queue, "a"))
    if paused:
        queue.pause()
        rig.press(queue, "b")
    read = database.read
    database.read = lambda sql, **parameters: (reads.append(sql), read(sql, **parameters))[1]

    def silent_for_a_second():
        reads.clear()
        time.sleep(1.1)  # longer than any tick or retry
        return not reads

    eventually(silent_for_a_second, patience=10)


def test_a_press_on_a_job_that_is_being_cancelled_makes_a_new_one(any_rig):
    running, release = threading.Event(), threading.Event()
    queue = any_rig.queue(lambda name, context: (running.set(), release.wait(60), context.check()))
    first = queue.enqueue(any_rig.order("a"))
    running.wait(60)
    queue.cancel(first.id)
    assert queue.status("a").id == first.id
    second, is_new = queue.submit(any_rig.order("a"))
    assert is_new and queue.enqueue(any_rig.order("a")).id == queue.status("a").id == second.id
    release.set()
    assert queue.wait(second.id, 60).state is JobState.DONE
