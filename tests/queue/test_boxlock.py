import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gclane import BoxLock, Refused
from gclane.queue import boxlock
from tests.queue.rig import PATIENCE, Rig, ended
from tests.support.waiting import eventually


@pytest.fixture
def lock(tmp_path):
    return BoxLock(tmp_path / "lock")


def take_if_free(lock):
    return lock.acquire(lambda holder: False)


def start_waiting(pool, lock, then=lambda fd: fd):
    waiting = threading.Event()
    future = pool.submit(lambda: then(lock.acquire(lambda holder: waiting.set() or True)))
    assert waiting.wait(PATIENCE)
    return future


def test_queues_that_share_only_the_lock_never_overlap(lock, gate):
    with Rig() as rig:
        queues = [rig.queue(gate, box_lock=lock) for _ in range(3)]
        for queue in queues:
            rig.press(queue, "a")
        eventually(lambda: sum(bool(queue.get("bake-1").waiting_for) for queue in queues) == 2)
        gate.let()
        assert [ended(queue, "bake-1") for queue in queues] == [["done"]] * 3 and gate.peak == 1


def test_a_waiting_job_stays_queued_names_the_holder_and_can_be_cancelled(rig, lock):
    held, queue = take_if_free(lock), rig.queue(box_lock=lock)
    first, second = rig.press(queue, "a", "b")
    assert eventually(lambda: queue.get(first).waiting_for) == "the running job to end"
    assert (queue.get(first).state, queue.get(first).position) == ("queued", 0)
    assert queue.cancel(first).state == "cancelled"
    eventually(lambda: queue.get(second).waiting_for)
    os.close(held)
    assert ended(queue, second) == ["done"] and queue.runs == 1 and not queue.get(second).waiting_for


def test_close_does_not_wait_for_the_lock(rig, lock):
    rig.callback(os.close, take_if_free(lock))
    queue = rig.queue(box_lock=lock)
    (job,) = rig.press(queue, "a")
    eventually(lambda: queue.get(job).waiting_for)
    queue.close()
    assert (queue.get(job).state, queue.get(job).waiting_for) == ("queued", None)


def test_waiters_are_served_in_order_and_before_a_holder_that_asks_again(lock):
    served, held = [], take_if_free(lock)

    def serve(name):
        return lambda fd: (served.append(name), os.close(fd))

    with ThreadPoolExecutor(4) as pool:
        for name in "abcd":
            start_waiting(pool, lock, serve(name))
        os.close(held)
        serve("busy")(lock.acquire(lambda holder: True))
    assert served == [*"abcd", "busy"]


def test_a_stopped_waiter_loses_its_turn(lock, monkeypatch):
    monkeypatch.setattr(boxlock, "PATIENT_POLLS", 2)
    held, stopped, go_on = take_if_free(lock), threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        sleeper = pool.submit(lock.acquire, lambda holder: stopped.set() or not go_on.wait(PATIENCE))
        assert stopped.wait(PATIENCE)
        os.close(held)
        os.close(lock.acquire(lambda holder: True))
        assert not sleeper.done()
        go_on.set()


def test_a_waiter_whose_file_was_replaced_locks_the_new_one(lock):
    held = take_if_free(lock)
    with ThreadPoolExecutor(1) as pool:
        waiter = start_waiting(pool, lock)
        lock.path.unlink()
        os.close(held)
    assert os.path.samestat(os.fstat(waiter.result()), lock.path.stat())
    assert take_if_free(lock) is None
    os.close(waiter.result())


def test_the_file_is_readable_by_all_whatever_the_umask(lock):
    before = os.umask(0o077)
    try:
        lock.check()
    finally:
        os.umask(before)
    assert lock.path.stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: path.symlink_to(path.with_name("target")), "symlink"),
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "not a regular file"),
    ],
)
def test_an_unusable_path_is_refused_and_fails_the_job_unrun(lock, make, reason):
    make(lock.path)
    with pytest.raises(Refused, match=reason):
        lock.check()
    with Rig() as rig:
        queue = rig.queue(box_lock=lock)
        assert ended(queue, *rig.press(queue, "a")) == ["failed"]
        assert "GCLANE_LOCK" in queue.status("a").error and queue.runs == 0
    assert os.listdir(lock.path.parent) == ["lock"]
