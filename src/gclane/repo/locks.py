"""Git's own two gc locks, held so that a successor can tell ours from Git's and tidy up after a crash.

Ours carry a mark and an `flock` that our children inherit: marked and not flocked means dead.
"""

import fcntl
import math
import os
import re
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum

import psutil

from gclane.git.running import outlasting, pushes_are_hidden, ref_writers
from gclane.repo.debris import STALE_LOCK
from gclane.repo.record.detaching import resume_alternates
from gclane.repo.record.files import RECORD
from gclane.repo.survey import FIRST_LOCKED, LAST_LOCKED, LOCKS_LEFT, take_survey
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import (
    is_open,
    is_within,
    listing,
    modified,
    read_start,
    reading,
    remove,
    stamp,
    status_of,
)
from gclane.util.units import HOUR, MINUTE

# Git's own rule for gc.pid.
LIVE_FOR = 12 * HOUR
# Every push starts `git maintenance run --auto`, which holds a lock for some milliseconds.
BRIEF_SECONDS = 2.0
# A step takes its locks soon after it begins. Later ones are left to go stale, as anybody's are.
LOCKING_SECONDS = 10 * MINUTE
# The kernel dates a process from the boot, whose time is known to a second or so.
START_SLACK = 2.0

_MARK = re.compile(rb"\d+ \S+\ngclane (\S*)")
# In place of a `Locking`, it marks a holder that is done in a moment and is worth waiting for.
_BRIEF = "brief"
_INDEX_FOLDERS = ("objects/pack", "objects/info", "objects/info/commit-graphs")


class Locking(StrEnum):
    """Which locks of its own Git takes in a step, and so leaves behind if it is killed."""

    NOTHING = ""
    REFS = "write-refs"
    INDEXES = "write-indexes"


@dataclass
class Locks:
    """The two gc locks, while this process holds them."""

    git_dir: str
    fds: tuple[int, ...]  # gc.pid comes first
    cleared: bool  # whether a dead holder's lock was in the way
    locking: Locking = Locking.NOTHING

    def begin(self, locking: Locking) -> None:
        """Mark the start of a step in gc.pid, so that a successor knows what to clean up, and since when."""
        self.locking = locking
        _mark(self.fds[0], locking)

    def clean_up(self) -> None:
        """Remove what the present step's Git has left."""
        _clean_up(self.git_dir, self.locking, os.fstat(self.fds[0]).st_mtime)

    def inherited(self) -> os.stat_result | None:
        """The status of objects/maintenance.lock, if a fork has hard-linked it with the objects."""
        status = os.fstat(self.fds[1])
        return status if status.st_nlink > 1 else None


def left_by_dead_gc(git_dir: str) -> bool:
    """Whether a gclane that died has left its gc locks here, or may have left ref locks."""
    paths = (git_dir + "/gc.pid", git_dir + "/objects/maintenance.lock")
    dead = any(_MARK.match(read_start(path, 512)) and not _is_flocked(path) for path in paths)
    return dead or os.path.lexists(f"{git_dir}/{LOCKS_LEFT}")


def may_be_held(git_dir: str, paths: Iterable[str], seconds: float = 0) -> set[str]:
    """Those of the files that are ref locks which a Git that still runs after that time may have made."""
    made = {
        path: status.st_ctime
        for path in paths
        if path.endswith((".lock", "/packed-refs.new"))
        and not is_within(path, git_dir + "/objects")
        and (status := status_of(path))
    }
    if not made or pushes_are_hidden(git_dir):
        return set(made)
    started = {}
    for process in ref_writers(git_dir):
        with suppress(psutil.NoSuchProcess):
            started[process] = process.create_time() - START_SLACK
    running = outlasting([each for each in started if started[each] <= max(made.values())], seconds)
    return {path for path in made if any(started[each] <= made[path] for each in running)}


def live_holder(git_dir: str) -> str | None:
    """Who holds gc.pid, Git or a gclane, if that process is still at work."""
    text = read_start(pid_file := git_dir + "/gc.pid", 512)
    holder = re.match(rb"(\d{1,9}) (\S+)", text)
    pid = int(holder[1]) if holder else 0
    host = os.fsdecode(holder[2]) if holder else ""
    if _MARK.match(text) or not text:  # on a full disk ours is empty, which Git's never is
        live = _is_flocked(pid_file)
    else:
        alive = host != socket.gethostname() or psutil.pid_exists(pid)
        live = bool(pid) and alive and modified(pid_file) > time.time() - LIVE_FOR
    if not live:
        return None
    return f"pid {pid} on {host}" if pid else "a gclane"


@contextmanager
def holding(
    git_dir: str, check: Callable[[], None], *, brief: bool = False, on_wait: Callable[[], None] | None = None
) -> Iterator[Locks]:
    """Take both locks, or fail as busy. A `brief` holder waits for nobody, and others wait for it.

    Given `on_wait`, it waits for as long as another gclane has them, and calls that meanwhile.
    """
    pid_file, maintenance = git_dir + "/gc.pid", git_dir + "/objects/maintenance.lock"
    gate = pid_file + ".lock"
    give_up = time.monotonic() + BRIEF_SECONDS
    with ExitStack() as stack:
        while True:
            check()
            waited = time.monotonic() > give_up
            cleared = any(map(os.path.lexists, (pid_file, gate, maintenance)))
            crashed = os.path.lexists(pid_file)
            try:
                pid_fd = _take_pid_file(git_dir, waited, _BRIEF if brief else "")
                stack.callback(_release, pid_file, pid_fd)
                maintenance_fd = _take_maintenance_lock(git_dir, crashed)
                stack.callback(_release, maintenance, maintenance_fd)
                break
            except JobFailure:
                stack.close()
                if not brief and _is_held_briefly(pid_file):
                    give_up = time.monotonic() + BRIEF_SECONDS
                elif on_wait and _is_flocked(pid_file):
                    on_wait()
                    give_up = time.monotonic() + BRIEF_SECONDS
                elif waited or brief:
                    raise
                time.sleep(0.05)
        resume_alternates(git_dir)
        if left := status_of(f"{git_dir}/{LOCKS_LEFT}"):
            _remove_dead(git_dir, _ref_locks(git_dir), left.st_mtime, left.st_ctime)
        if cleared or not brief:
            _note_time(git_dir, FIRST_LOCKED, again=False)
            stack.callback(_note_time, git_dir, LAST_LOCKED, again=True)
        yield Locks(git_dir, (pid_fd, maintenance_fd), cleared)


def _is_held_briefly(pid_file: str) -> bool:
    """Whether a gclane is cleaning up after a dead holder, which it does under gc.pid.lock, or is `brief`."""
    if _is_flocked(pid_file + ".lock"):
        return True
    mark = _MARK.match(read_start(pid_file, 512))
    return bool(mark and mark[1] == _BRIEF.encode())


def _note_time(git_dir: str, name: str, *, again: bool) -> None:
    """Date a file in the record. One that is there already is dated anew only with `again`.

    It goes by the file system's clock, with which a fork's files are dated.
    """
    path = f"{git_dir}/{RECORD}/{name}"
    flags = os.O_CREAT if again else os.O_CREAT | os.O_EXCL
    with suppress(OSError):  # there is no record, or the time stands
        os.close(os.open(path, flags, 0o600))
        os.utime(path)


def _take_pid_file(git_dir: str, waited: bool, word: str) -> int:
    """Take gc.pid, mark it with `word`, and clean up after a dead holder.

    As in Git, whoever creates gc.pid.lock may judge gc.pid and replace it.
    """
    pid_file, gate = git_dir + "/gc.pid", git_dir + "/gc.pid.lock"
    if waited and modified(gate) < time.time() - BRIEF_SECONDS / 2 and not is_open(gate):
        remove(gate)
    fd = _create(gate, "Another gc holds gc.pid.lock")
    try:
        text = read_start(pid_file, 512)
        since = modified(pid_file)
        mark = _MARK.match(text)
        if holder := live_holder(git_dir):
            raise _busy(f"Another gc is at work here ({holder})")
        if since and (mark or not text):
            _clean_up(git_dir, os.fsdecode(mark[1]) if mark else "", since)
            # We may have died between creating this one and marking it.
            maintenance = git_dir + "/objects/maintenance.lock"
            if not read_start(maintenance, 1) and is_open(maintenance) is False:
                remove(maintenance)
        _mark(fd, word)
        os.rename(gate, pid_file)
        os.utime(fd)  # Git never does this, so a server that watches can tell us from a foreign gc
    except BaseException:
        _release(gate, fd)
        raise
    return fd


def _take_maintenance_lock(git_dir: str, crashed: bool) -> int:
    """Take objects/maintenance.lock, in place of a dead one if need be. `crashed` means a gc.pid was left."""
    maintenance = git_dir + "/objects/maintenance.lock"
    if _is_dead_maintenance_lock(maintenance):
        if not crashed and _MARK.match(read_start(maintenance, 512)):
            # A fork that was made during its parent's gc, with all that was half written.
            # Git copies file by file, so this lock may be a later holder's than the others.
            clear_inherited(git_dir)
        remove(maintenance)
    return _create(maintenance, "Another git maintenance holds objects/maintenance.lock")


def _is_dead_maintenance_lock(path: str) -> bool:
    if not (status := status_of(path)):
        return False
    if _MARK.match(read_start(path, 512)):
        return not _is_flocked(path)
    age = time.time() - status.st_mtime
    opened = is_open(path)
    return not opened and age > (STALE_LOCK if opened is False else LIVE_FOR)


def _create(path: str, if_taken: str) -> int:
    """Create, flock and mark a lock file. If it exists, fail as busy with the message `if_taken`."""
    try:
        fd = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    except FileExistsError:
        raise _busy(if_taken) from None
    fcntl.flock(fd, fcntl.LOCK_EX)
    os.fchmod(fd, os.stat(os.path.dirname(path)).st_mode & 0o666)
    _mark(fd, "")
    return fd


def _mark(fd: int, word: str) -> None:
    """Write our pid, our host and `word` into a lock file, and date it now."""
    with suppress(OSError):  # a full disk must not keep a gc out
        os.pwrite(fd, f"{os.getpid()} {socket.gethostname()}\ngclane {word:24}\n".encode(), 0)
    os.utime(fd)


def _release(path: str, fd: int) -> None:
    """Close a lock file, and remove it if it is still ours."""
    try:
        if (status := status_of(path)) and os.path.samestat(status, os.fstat(fd)):
            remove(path)
    finally:
        os.close(fd)


def _is_flocked(path: str) -> bool:
    try:
        with suppress(FileNotFoundError), reading(path) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _busy(who: str) -> JobFailure:
    return JobFailure(ErrorCode.BUSY, f"{who}. Ask again when it has ended.")


def clear_inherited(git_dir: str) -> None:
    """Remove the locks and half-written files that a fork copied from its parent's gc."""
    _clean_up(git_dir, Locking.INDEXES, 0, math.inf)


def _clean_up(git_dir: str, mark: str, since: float, locking_seconds: float = LOCKING_SECONDS) -> None:
    """Remove what a step that began at `since` left. One with an unknown mark may have locked anything."""
    locked = {mark} if mark in (*Locking, _BRIEF) else set(Locking)
    locks = []
    for folder in _INDEX_FOLDERS:
        for name, entry in listing(f"{git_dir}/{folder}").items():
            if name.endswith(".lock") and Locking.INDEXES in locked:
                locks.append(entry.path)
            elif name.startswith("tmp_") and modified(entry.path) >= since and is_open(entry.path) is False:
                remove(entry.path)
    if Locking.REFS in locked:
        locks += _ref_locks(git_dir)
    _remove_dead(git_dir, locks, since, since + locking_seconds)


def _ref_locks(git_dir: str) -> list[str]:
    """The paths of the ref locks that a killed Git may have left. They need not exist."""
    locks = take_survey(git_dir, time.time()).young_ref_locks
    locks += (f"{git_dir}/{name}" for name in ("packed-refs.new", "packed-refs.lock", "HEAD.lock"))
    for folder in ("reftable", *(f"worktrees/{name}" for name in listing(git_dir + "/worktrees"))):
        entries = listing(f"{git_dir}/{folder}")
        locks += (entries[name].path for name in entries if name.endswith(".lock") and name != "index.lock")
    return locks


def _remove_dead(git_dir: str, locks: list[str], since: float, until: float) -> None:
    """Remove the locks that were made in that time, once nobody is left who could own them.

    A push's lock looks like ours. While one may be a push's, a mark has the next holder look again.
    """
    mark = f"{git_dir}/{LOCKS_LEFT}"
    earlier = status_of(mark)
    suspects = {path: born for path in locks if since <= (born := modified(path)) <= until and born}
    if suspects:  # JGit and libgit2 are not seen as processes, but run no hook while they hold a lock
        time.sleep(min(BRIEF_SECONDS, max(0, max(suspects.values()) + BRIEF_SECONDS - time.time())))
    held = may_be_held(git_dir, suspects, BRIEF_SECONDS)
    for path, born in suspects.items():
        if path not in held and modified(path) == born and not is_open(path):
            remove(path)
    retrying = earlier is not None and earlier.st_mtime == since
    if held and not retrying:
        stamp(mark, min(since, earlier.st_mtime) if earlier else since)
    elif retrying and not held:
        remove(mark)
