"""Running gclane in forks of one process that has loaded it, which saves each command half a second."""

import multiprocessing
import os
import signal
import subprocess
import sys
from pkgutil import resolve_name

from gclane.git import giving_way, process

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.support.preloaded"])
REAL_IDLE = process.IDLE


def leave_priority_alone(patch):
    """On a machine that other tests keep busy, a Git at idle priority takes ten times as long."""
    patch(process, "IDLE", ())
    patch(giving_way, "MOST_CPUS", 0)
    patch(process, "_lower_priority", lambda pid: True)


class Forked:
    """The gclane command, with as much of `subprocess.Popen` as the tests use. Its output goes to files."""

    def __init__(self, command, env, cwd, stdout, stderr, constants):
        """`constants` are set in it, each by its dotted name."""
        is_idle = process.IDLE == REAL_IDLE
        arguments = (list(map(os.fspath, command)), env, cwd, stdout, stderr, is_idle, constants)
        self._process = PROCESSES.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("gclane", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(command, env, cwd, stdout, stderr, is_idle, constants):
    from gclane.cli.main import main

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for fd, file in ((1, stdout), (2, stderr)):
        os.dup2(opened := os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT), fd)
        os.close(opened)
    if not is_idle:
        leave_priority_alone(setattr)
    for dotted, value in constants.items():
        holder, _, name = dotted.rpartition(".")
        assert hasattr(resolve_name(holder), name), dotted
        setattr(resolve_name(holder), name, value)
    sys.argv = command
    main()
