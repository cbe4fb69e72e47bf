"""A process that shares a queue with a test: `python -m tests.queue.actor WHERE LANE ROLE [ARGUMENT...]`."""

import itertools
import os
import subprocess
import sys

from gclane import BoxLock
from tests.queue.rig import Rig


def hold(rig, lock=None):
    """Run the first job in a child that lives until standard input is closed, and queue two more."""

    def work(name, context):
        with subprocess.Popen(["cat"], pass_fds=context.held_fds, start_new_session=True):
            print("working", flush=True)

    queue = rig.queue(work, box_lock=lock and BoxLock(lock))
    queue.pause()
    rig.press(queue, "first", "second", "third")
    queue.resume()
    queue.wait("bake-3")


def flood(rig):
    """Ask for jobs for ever, and print each that was accepted."""
    queue = rig.queue()
    for number in itertools.count():
        print(*rig.press(queue, f"{os.getpid()}/{number}"), flush=True)


def share(rig, log):
    """Ask for twenty jobs, ten of which the others ask for too, and log those that run here."""

    def work(name, context):
        for edge in ("start", "end"):
            with open(log, "a") as file:
                print(edge, name, file=file)

    queue = rig.queue(work)
    jobs = rig.press(queue, *(f"{owner}/{number}" for number in range(10) for owner in ("all", os.getpid())))
    print(*jobs, flush=True)
    sys.stdin.read()


def die_cancelling(rig, job_id):
    rig.queue(settle=lambda name: os._exit(9), stop_after_own_jobs=True).cancel(job_id)


if __name__ == "__main__":
    where, lane, role, *arguments = sys.argv[1:]
    with Rig(where, lane) as rig:
        globals()[role](rig, *arguments)
