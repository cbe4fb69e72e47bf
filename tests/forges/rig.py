"""A `Purging` on a durable database, with ways to hold its jobs and to crash it."""

import subprocess
import sys
import threading
from contextlib import contextmanager

from gclane.gc_queue import GcQueue
from gclane.queue.sqlite import SqliteDatabase
from gclane.service.purging import Purging
from tests.support.waiting import eventually

# Asks for a purge, and dies by kill -9 when the named method of the forge or of the queue is called.
CRASH = """
import os, signal, sys
from gclane.forges.gitea import GiteaForge
from gclane.forges.plain import PlainForge
from gclane.gc_queue import GcQueue
from gclane.queue.sqlite import SqliteDatabase
from gclane.service.purging import Purging

state, account, method, *settings = sys.argv[1:]
forge = (GiteaForge if settings[1:] else PlainForge)(*settings)
database = SqliteDatabase(state)
purging = Purging(forge, database, [GcQueue(None, database=database)], visiting=False)
if method:
    target = forge if hasattr(forge, method) else purging.queue
    setattr(target, method, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
purging.queue.wait(purging.request(account, asked_by="root")[0].id)
"""


def gc_until_cancelled(order, context):
    eventually(context.check)


@contextmanager
def purging_with(forge, home, *, visiting=False, database=None):
    database = database or SqliteDatabase(home / "state.db")
    with GcQueue(gc_until_cancelled, database=database) as gcs:
        purging = Purging(forge, database, [gcs], visiting=visiting)
        purging.gcs = gcs
        try:
            yield purging
        finally:
            purging.close()
    database.close()


def purge(purging, account):
    return purging.queue.wait(purging.request(account, asked_by="root")[0].id, 120)


def doomed_process(home, account, dying_in, *settings):
    return subprocess.Popen([sys.executable, "-c", CRASH, home / "state.db", account, dying_in, *settings])


def before_deleting(forge, number, action):
    """Call `action(job)` once, when `number` repositories are gone and the next is about to go."""
    remove, done = forge.remove, threading.Event()

    def watched(lockout, holdings, job, deleting):
        report = job.progress

        def progress(step, count=None, total=None):
            report(step, count, total)
            if count == number and not done.is_set():
                done.set()
                action(job)

        job.progress = progress
        return remove(lockout, holdings, job, deleting)

    forge.remove = watched
    return done


def until_stopped(job):
    eventually(job.check)
