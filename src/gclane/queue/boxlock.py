"""The box lock: a kernel flock that every gc on the machine holds, and its children with it."""

import fcntl
import os
import stat
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gclane.util.errors import Refused

# The one folder that every user can write on Debian, on Fedora and in a container, and that
# systemd's PrivateTmp does not hide.
DEFAULT_LOCK = Path("/dev/shm/gclane.lock")
# Short beside a gc, and long enough to cost nothing.
POLL_SECONDS = 0.05
# A waiter that lets the lock lie free for this many polls is stopped (Ctrl-Z) and loses its turn.
PATIENT_POLLS = 40
_RANGE = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, pid


class BoxLock:
    """The lock that lets one gc at a time run on the box.

    Waiters are served in order: each marks the byte at its arrival time, and yields to lower marks.
    """

    def __init__(self, path: Path | str = DEFAULT_LOCK) -> None:
        self.path = Path(path)

    def check(self) -> None:
        """Raise `Refused` if this user could not take the lock."""
        os.close(self._open())

    def acquire(self, keep_waiting: Callable[[str], bool]) -> int | None:
        """A descriptor that holds the lock until every copy is closed, or None if the wait was given up.

        `keep_waiting` is told who holds the lock.
        """
        arrival = time.monotonic_ns()
        while True:
            fd = self._open()
            try:
                _byte_range(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, arrival, 1)
                if not self._await_turn(fd, arrival, keep_waiting):
                    return None
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(fd), os.lstat(self.path)):
                        return os.dup(fd)
            finally:
                _byte_range(fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, arrival, 1)
                os.close(fd)

    def _await_turn(self, fd: int, arrival: int, keep_waiting: Callable[[str], bool]) -> bool:
        """Take the flock once no earlier waiter is left. False if the wait was given up."""
        yielded = 0
        while True:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yielded = 0
            else:
                nobody_ahead = _byte_range(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, 0, arrival) == fcntl.F_UNLCK
                if nobody_ahead or yielded >= PATIENT_POLLS:
                    return True
                fcntl.flock(fd, fcntl.LOCK_UN)
                yielded += 1
            if not keep_waiting(_holder(fd)):
                return False
            time.sleep(POLL_SECONDS)

    def _open(self) -> int:
        """Open the lock file, and create it if it is missing."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            try:
                # Exclusive, because the kernel refuses O_CREAT on another user's file in a sticky folder.
                fd = os.open(self.path, flags | os.O_CREAT | os.O_EXCL)
                os.fchmod(fd, 0o644)
            except FileExistsError:
                fd = os.open(self.path, flags)
        except OSError as error:
            raise self._unusable("it is a symlink" if self.path.is_symlink() else error.strerror) from error
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise self._unusable("it is not a regular file")
        return fd

    def _unusable(self, why: str | None) -> Refused:
        return Refused(
            f"The box lock {self.path} cannot be used ({why}).",
            "Make it a file that this user can read, or set GCLANE_LOCK to one path for everybody.",
        )


def _byte_range(fd: int, command: int, lock_type: int, start: int, length: int) -> int:
    """Set, clear or test a lock on a range of bytes. Returns the lock type that the kernel answers."""
    answer = fcntl.fcntl(fd, command, _RANGE.pack(lock_type, os.SEEK_SET, start, length, 0))
    return int(_RANGE.unpack(answer)[0])


def _holder(fd: int) -> str:
    """Who holds the lock, in words for a waiting job."""
    inode = os.fstat(fd).st_ino
    for line in Path("/proc/locks").read_text().splitlines():
        _, lock_type, _, _, pid, file, *_ = line.split()
        if lock_type == "FLOCK" and file.endswith(f":{inode}") and int(pid) > 0:
            if int(pid) == os.getpid():
                return "the running job to end"
            if Path("/proc", pid).exists():
                return f"another gclane on this machine to end its job (process {pid})"
            return f"a Git to end that an earlier gclane left running (process {pid} started it)"
    return "another gclane on this machine to end its job"
