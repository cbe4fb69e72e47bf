"""A `Purge` on a durable database, with ways to hold its jobs and to crash it."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from gclane.db.sqlite import SqliteDatabase
from gclane.hosts.lockouts import Lockouts
from gclane.settings import Settings
from gclane.tasks.gc.library import GcQueue
from gclane.tasks.purge.task import Purge
from gclane.tasks.task import TaskEnv
from tests.support.waiting import eventually

# Asks for a purge, and dies by kill -9 when the named method of the forge or of the queue is called.
CRASH = """
import os, signal, sys
from gclane import GcQueue, SqliteDatabase
from gclane.hosts.gitea.forge import GiteaForge
from gclane.hosts.plain import PlainForge
from tests.tasks.purge.rig import started_purge

state, account, method, *settings = sys.argv[1:]
forge = (GiteaForge if settings[1:] else PlainForge)(*settings)
database = SqliteDatabase(state)
purging = started_purge(forge, database, GcQueue(None, database=database))
if method:
    target = forge if hasattr(forge, method) else purging.queue
    setattr(target, method, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
purging.queue.wait(purging.request(account, asked_by="root")[0].id)
"""


def gc_until_cancelled(order, context):
    eventually(context.check)


def started_purge(forge, database, gcs, embedded=False):
    lockouts = Lockouts(forge, database)
    task = Purge(TaskEnv(Settings(), database, None, lockouts, embedded, queues={"gc": gcs}))
    task.gcs, task.is_locked = gcs, lockouts.is_locked
    task.queue.start()
    return task


@contextmanager
def purging_with(forge, home, *, embedded=False, database=None):
    database = database or SqliteDatabase(home / "state.db")
    with GcQueue(gc_until_cancelled, database=database) as gcs:
        purging = started_purge(forge, database, gcs, embedded)
        try:
            yield purging
        finally:
            purging.close()
    database.close()


def purge(purging, account):
    return purging.queue.wait(purging.request(account, asked_by="root")[0].id, 120)


def doomed_process(home, account, dying_in, *settings):
    return subprocess.Popen(
        [sys.executable, "-c", CRASH, home / "state.db", account, dying_in, *settings],
        cwd=Path(__file__).parents[3],
    )


def before_deleting(forge, number, action):
    """Call `action(job)` once, when `number` repositories are gone and the next is about to go."""
    remove, done = forge.remove, threading.Event()

    def watched(lockout, contents, job, deleting):
        report = job.progress

        def progress(step, count=None, total=None):
            report(step, count, total)
            if count == number and not done.is_set():
                done.set()
                action(job)

        job.progress = progress
        return remove(lockout, contents, job, deleting)

    forge.remove = watched
    return done


def until_stopped(job):
    eventually(job.check)
