"""Asking gclane for things as a command does: in this process, or in one that is killed on the way."""

import fcntl
import os
import signal
import sys
from contextlib import contextmanager
from dataclasses import replace

from gclane.app import App
from gclane.auth.caller import Caller
from gclane.repo import locks
from gclane.service import Service
from gclane.util.errors import ErrorCode
from gclane.util.pace import Pace
from tests.support.forking import PROCESSES

# Audit events of Python, between any two of which gclane may die.
CHANGES = {"os.rename", "os.remove", "os.link", "os.utime", "os.mkdir", "os.rmdir", "subprocess.Popen"}
WRITING_VERBS = "pack-objects|index-pack|pack-refs|update-ref|reflog|commit-graph|multi-pack-index"
# The ends of a lock's life, and of a temporary file's.
SYSTEM_CALLS = "?rename,?renameat,?renameat2,?link,?linkat,?unlink,?unlinkat"


def hurry(patch):
    """Nothing runs beside these jobs, so they need neither idle priority nor to wait for others' locks."""
    patch(Pace, "starved", True)
    patch(locks, "BRIEF_SECONDS", 0.05)


@contextmanager
def command(settings):
    with App(settings, embedded=True) as app:
        yield Service(app, Caller("test", is_admin=True))


def run_job(settings, kind, **fields):
    with command(settings) as service:
        was_left_running = (job := service.submit(kind, **fields)).started_at is not None
        job = service.job(job.id, wait=300)
        if was_left_running and job.error_code is ErrorCode.INTERRUPTED:  # as the command line does
            job = service.job(service.submit(kind, **fields).id, wait=300)
    assert job.finished
    return job


def run_and_die(settings, nth, kind, **fields):
    """Kill gclane before its nth change to anything. Whether the job got that far."""
    process = PROCESSES.Process(target=_die_at, args=(dict(os.environ), settings, nth, kind, fields))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    with open(settings.lock) as box_lock:  # an orphan may still be at work
        fcntl.flock(box_lock, fcntl.LOCK_EX)
    return process.exitcode != 0


def _die_at(environment, settings, nth, kind, fields):
    os.environ.update(environment)
    hurry(setattr)

    def count(event, arguments):
        nonlocal nth
        if event in CHANGES and (nth := nth - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    with command(settings) as service:
        sys.addaudithook(count)
        service.job(service.submit(kind, **fields).id, wait=300)


def with_dying_git(settings, folder, nth_command, nth_call):
    """Settings whose nth writing Git is killed in the middle, and a file that exists once it was."""
    folder.mkdir()
    inject = f"-e trace={SYSTEM_CALLS} -e inject={SYSTEM_CALLS}:signal=KILL:when={nth_call}"
    (wrapper := folder / "git").write_text(
        f'#!/bin/sh\ncase $1 in {WRITING_VERBS}) echo >>{folder}/count;; *) exec {settings.git} "$@";; esac\n'
        f'[ "$(wc -l <{folder}/count)" -ge {nth_command} -a ! -e {folder}/fired ] ||\n'
        f'exec {settings.git} "$@"\n'
        f'strace -qq -o /dev/null {inject} {settings.git} "$@"\n'
        f"status=$?\n[ $status = 137 ] && touch {folder}/fired\nexit $status\n"
    )
    wrapper.chmod(0o755)
    return replace(settings, git=str(wrapper)), folder / "fired"
