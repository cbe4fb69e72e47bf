"""A kind gives back what it took, once, however its job ends."""

from gclane.queue import worker
from tests.queue.rig import Rig, ended
from tests.support.waiting import eventually


def test_every_way_out_settles_once(rig, gate):
    def work(name, context):
        if name == "failed":
            raise OSError("boom")
        if name != "done":
            gate(name, context)

    settled, names = [], ["done", "failed", "cancelled running", "cancelled queued", "shut down"]
    queue = rig.queue(work, settled.append)
    jobs = rig.press(queue, *names)
    gate.reached()
    queue.cancel(jobs[3]), queue.cancel(jobs[2])
    gate.reached(2)
    queue.close()
    assert ended(queue, *jobs) == ["done", "failed", "cancelled", "cancelled", "failed"]
    assert sorted(settled) == sorted(names)


def test_closing_a_queue_in_memory_settles_what_never_ran():
    settled = []
    with Rig() as rig:
        queue = rig.queue(settle=settled.append)
        queue.pause()
        rig.press(queue, "a", "b")
    assert settled == ["a", "b"]


def test_a_job_is_live_until_it_is_settled(rig):
    seen = []
    queue = rig.queue(settle=lambda name: seen.append(queue.status(name).state))
    ended(queue, *rig.press(queue, "a"))
    assert seen == ["running"]


def test_what_settling_says_or_raises_reaches_the_job(rig):
    def settle(name):
        if name == "raises":
            raise OSError("still locked")
        return "The oven is off."

    queue = rig.queue(lambda name, context: 1 / (name != "fails"), settle)
    assert ended(queue, *rig.press(queue, "fails", "raises", "fine")) == ["failed", "failed", "done"]
    assert queue.status("fails").error.endswith("division by zero The oven is off.")
    assert "still locked" in queue.status("raises").error and queue.status("fine").error is None


def test_only_the_canceller_settles_a_queued_job_while_it_lives(rig, monkeypatch):
    monkeypatch.setattr(worker, "CANCELLER_SECONDS", 600)
    settled = []
    other = rig.queue(settle=settled.append)
    other.pause()
    doomed, behind = rig.press(other, "doomed", "behind")

    def settle_slowly(name):
        other.resume()
        ended(other, behind)

    assert rig.queue(settle=settle_slowly, stop_after_own_jobs=True).cancel(doomed).state == "cancelled"
    assert settled == ["behind"]


def test_the_worker_settles_for_a_canceller_that_died(rig, monkeypatch):
    monkeypatch.setattr(worker, "CANCELLER_SECONDS", 0.3)
    with rig.queue() as first:
        first.pause()
        (job,) = rig.press(first, "a")
    assert rig.process("die_cancelling", job).wait() == 9
    settled = []
    assert ended(rig.queue(settle=settled.append), job) == ["cancelled"]
    assert settled == ["a"]


def test_a_killed_process_leaves_its_job_to_be_settled_by_the_next(rig):
    process, settled = rig.process("hold"), []
    assert process.stdout.readline() == "working\n"
    process.kill(), process.stdin.close()
    rig.queue(settle=settled.append)
    eventually(lambda: settled == ["first", "second", "third"])
