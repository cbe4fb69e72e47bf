"""Giving way to clones and pushes.

Idle priority is not enough on a small box: a Git on the other CPU still slows a clone by a third, through the
caches and the cores that they share. So while Git is serving, a job's child is stopped most of the time.
"""

import math
import os
import signal
import subprocess
import time
from contextlib import suppress

from gclane.git.running import cpu_seconds, process_ids, running_git
from gclane.util.fs import read_start

SERVING_VERBS = ("upload-pack", "receive-pack", "upload-archive")
# With more CPUs, a job leaves at least half of them to clones, and that is enough.
MOST_CPUS = 4
# A child runs a twentieth of the time, in turns so short that each clone meets about that share of it. A turn
# overruns by a millisecond while gclane waits for a CPU. With turns of 3 ms, pushes took an eighth longer.
RUN_SECONDS, STOP_SECONDS = 0.002, 0.057
# A child that ends sooner disturbs less than one clone, and a job on a small repository has only such.
# A job that has once given way gets no such start again.
FIRST_RUN_SECONDS = 0.03
# More children than a job on one repository starts. Past it, short ones follow each other, as in a sweep or a
# backup of many small repositories, and slow a clone by a third as a long one does.
FEW_CHILDREN = 50
# A small clone is over in 40 ms, and would often go unseen if the looks came much less often.
LOOK_SECONDS = 0.01
# A look takes a third of a millisecond, so while no process starts, they come only this often.
QUIET_LOOK_SECONDS = 0.1
# Over SSH, the process that becomes Git is first a shell, which may read its startup files for this long.
STARTING_SECONDS = 1.0
# Clones come in bursts, and a short one can fall between two looks.
LINGER_SECONDS = 1.0
# Of one CPU. A Git that uses less waits for a slow client or a hook, and gains nothing from a pause of ours.
WORKING_SHARE = 0.1


class _Serving:
    """Whether Git has worked on a clone, a fetch or a push in the last moment."""

    def __init__(self) -> None:
        self._looked_at = self._seen_at = -math.inf
        self._newest = b""
        self._first_seen: dict[int, float] = {}
        self._used: dict[int, tuple[float, float]] = {}  # by each serving Git: a time, and its CPU until then

    def is_now(self, own_session: int | None) -> bool:
        now = time.monotonic()
        if now - self._seen_at >= LINGER_SECONDS / 2 and self._is_look_due(now):
            self._look(now, own_session)
        return now - self._seen_at < LINGER_SECONDS

    def _is_look_due(self, now: float) -> bool:
        if now - self._looked_at < LOOK_SECONDS:
            return False
        # The file ends with the id of the newest process; see proc_loadavg(5).
        last, self._newest = self._newest, read_start("/proc/loadavg", 128).rpartition(b" ")[2]
        return last != self._newest or now - self._looked_at >= QUIET_LOOK_SECONDS

    def _look(self, now: float, own_session: int | None) -> None:
        # Only a process that was new at the last look can have become Git since. The first look asks all.
        earlier, known, old = self._first_seen, self._used, self._looked_at - STARTING_SECONDS
        self._first_seen = {pid: earlier.get(pid, now if earlier else -math.inf) for pid in process_ids()}
        self._used = {
            pid: self._follow(pid, known.get(pid), now)
            for pid, since in self._first_seen.items()
            if pid in known or (since >= old and _is_serving(pid, own_session))
        }
        self._looked_at = now

    def _follow(self, pid: int, last: tuple[float, float] | None, now: float) -> tuple[float, float]:
        """Note a serving Git that is new, or has worked since the `last` reading of its CPU time."""
        if last and now - last[0] < LINGER_SECONDS / 2:
            return last
        used = cpu_seconds(pid) if last else 0
        if not last or used - last[1] >= WORKING_SHARE * (now - last[0]):
            self._seen_at = now
        return now, used


def _is_serving(pid: int, own_session: int | None) -> bool:
    with suppress(OSError):
        return bool(running_git(pid, SERVING_VERBS)) and os.getsid(pid) != own_session
    return False


_SERVING = _Serving()


def is_small_box() -> bool:
    return len(os.sched_getaffinity(0)) <= MOST_CPUS


def is_wanted(own_session: int | None) -> bool:
    """Whether a job should give way now. A Git that its own child has started does not count."""
    return is_small_box() and _SERVING.is_now(own_session)


class Brake:
    """Stops a child's process group for a moment at a time."""

    def __init__(self, group: int) -> None:
        self._group = group
        self._guardian: subprocess.Popen[bytes] | None = None

    def apply(self) -> None:
        # Were gclane killed now, a stopped child would hold the box lock for ever. This shell outlives it.
        self._guardian = self._guardian or subprocess.Popen(
            ["sh", "-c", f"read _; kill -s CONT -- -{self._group}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            os.killpg(self._group, signal.SIGSTOP)
            time.sleep(STOP_SECONDS)
        finally:
            os.killpg(self._group, signal.SIGCONT)

    def close(self) -> None:
        if self._guardian:
            self._guardian.communicate()
