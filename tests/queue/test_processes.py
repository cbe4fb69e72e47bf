"""Several real processes on one queue, some of them killed."""

import pytest

from gclane import BoxLock
from tests.queue.rig import ended
from tests.support.waiting import eventually


def test_processes_share_one_line_in_order_and_never_overlap(rig, tmp_path):
    queue = rig.queue(stop_after_own_jobs=True)
    queue.pause()
    processes = [rig.process("share", tmp_path / "log") for _ in range(3)]
    answers = [process.stdout.readline().split() for process in processes]
    assert answers[0][::2] == answers[1][::2] == answers[2][::2]
    line = queue.jobs(live=True)
    assert [job.position for job in line] == list(range(40))
    queue.resume()
    ended(queue, line[-1].id)
    expected = [f"{edge} {job.subject}" for job in line for edge in ("start", "end")]
    assert (tmp_path / "log").read_text().splitlines() == expected


def test_only_a_new_holder_calls_a_running_job_interrupted_and_the_rest_go_on(rig):
    process = rig.process("hold")
    assert process.stdout.readline() == "working\n"
    queue = rig.queue()
    with pytest.raises(TimeoutError):
        queue.wait("bake-1", 0.6)
    process.kill(), process.stdin.close()
    assert ended(queue, "bake-1", "bake-2", "bake-3") == ["failed", "done", "done"]
    assert queue.get("bake-1").error_code == "interrupted" and queue.runs == 2


def test_the_orphan_of_a_killed_process_keeps_the_next_job_out(rig, tmp_path):
    process = rig.process("hold", tmp_path / "lock")
    assert process.stdout.readline() == "working\n"
    process.kill(), process.wait()
    # On one box the box lock does this. In a fleet the next server has another, and the lane does.
    queue = rig.queue(box_lock=BoxLock(tmp_path / ("another" if rig.lane else "lock")))
    if not rig.lane:
        assert "left running" in eventually(lambda: queue.get("bake-2").waiting_for)
    with pytest.raises(TimeoutError):
        queue.wait("bake-2", 1)
    process.stdin.close()
    assert ended(queue, "bake-2") == ["done"]


def test_no_accepted_job_is_lost_to_a_kill_and_no_id_is_reused(rig):
    accepted = []
    for count in (1, 17, 60):
        process = rig.process("flood")
        accepted += [process.stdout.readline().strip() for _ in range(count)]
        process.kill()
        accepted += process.stdout.read().split()
    queue = rig.queue()
    assert len(set(accepted)) == len(accepted)
    assert ended(queue, *accepted).count("done") >= len(accepted) - 3


def test_pause_and_cancel_reach_the_queue_that_is_working(rig, gate):
    worker = rig.queue(gate)
    first, second = rig.press(worker, "a", "b")
    gate.reached()
    other = rig.queue(stop_after_own_jobs=True)
    other.pause()
    other.cancel(first)
    assert ended(other, first) == ["cancelled"] and worker.summary().paused
    gate.let()
    other.resume()
    assert ended(other, second) == ["done"] and (worker.runs, other.runs) == (2, 0)


def test_a_visitor_runs_what_is_ahead_of_its_own_job_and_nothing_behind(rig):
    bystander = rig.queue()
    bystander.pause()
    rig.press(bystander, "ahead")
    visitor = rig.queue(stop_after_own_jobs=True)
    (own,) = rig.press(visitor, "own")
    (behind,) = rig.press(bystander, "behind")
    bystander.close()
    visitor.resume()
    assert ended(visitor, own) == ["done"]
    with pytest.raises(TimeoutError):
        visitor.wait(behind, 0.2)
    assert ended(rig.queue(), behind) == ["done"] and visitor.runs == 2
