"""Working inside a repository as its owner, so that root leaves no root-owned file and lends no rights."""

import ctypes
import errno
import os
import pwd
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from gclane.util.units import MIB, MINUTE

# A config with a remote for each of ten thousand forks is about 1 MiB.
LARGEST_FILE = 8 * MIB
_libc = ctypes.CDLL(None)
# By its number, because the C library's setgroups changes every thread; see setgroups(2).
_SETGROUPS = {"x86_64": 116, "aarch64": 159, "riscv64": 159, "ppc64le": 81}.get(os.uname().machine)
_libc.setfsuid.restype = _libc.setfsgid.restype = ctypes.c_uint


class Owner(NamedTuple):
    uid: int
    gid: int
    umask: int

    @classmethod
    def of(cls, folder: str) -> "Owner":
        """A folder's owner. Its mode gives the umask, which keeps new files as readable as the old."""
        status = os.stat(folder)
        return cls(status.st_uid, status.st_gid, ~status.st_mode & 0o077)

    @property
    def groups(self) -> tuple[int, ...]:
        """The owner's groups, through which she may reach the root, a lender or a fellow member's files."""
        return _groups_of(self.uid, int(time.monotonic() // MINUTE))


@lru_cache(1024)
def _groups_of(uid: int, minute: int) -> tuple[int, ...]:
    """A user's groups, or none if the user is unknown.

    Remembered for a minute, since a job asks many times a second and the answer may come from LDAP.
    """
    with suppress(KeyError):
        user = pwd.getpwuid(uid)
        return tuple(os.getgrouplist(user.pw_name, user.pw_gid))
    return ()


def home_of(uid: int) -> str | None:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_dir
    return None


def acting_as(owner: Owner) -> AbstractContextManager[None]:
    """Under root, give this thread alone the owner's rights over files."""
    return _with_rights(owner)


def as_root() -> AbstractContextManager[None]:
    """Inside `acting_as`, give this thread the process's own rights again."""
    return _with_rights(None)


@contextmanager
def _with_rights(owner: Owner | None) -> Iterator[None]:
    if os.geteuid() != 0:
        yield
        return
    uid, gid = (owner.uid, owner.gid) if owner else (0, os.getegid())
    old_groups = os.getgroups()
    _set_thread_groups(owner.groups if owner else old_groups)  # root needs none
    old_gid = _libc.setfsgid(gid)
    old_uid = _libc.setfsuid(uid)
    try:
        # Neither call reports a failure. Given -1, each changes nothing and answers the present id.
        if (_libc.setfsuid(-1), _libc.setfsgid(-1)) != (uid, gid):
            raise OSError(
                errno.ENOTSUP,
                f"Root cannot act as user {uid}. Give the service CAP_SETUID and CAP_SETGID, "
                "also in AmbientCapabilities",
            )
        yield
    finally:
        _libc.setfsuid(old_uid)
        _libc.setfsgid(old_gid)
        _set_thread_groups(old_groups)


def _set_thread_groups(groups: Sequence[int]) -> None:
    if _SETGROUPS:
        _libc.syscall(_SETGROUPS, len(groups), (ctypes.c_uint * len(groups))(*groups))


def read_text(path: str, owner: Owner) -> str | None:
    """A small regular file's text, opened with the owner's rights. None if it is not there."""
    with acting_as(owner):
        try:
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            return None
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE:
            raise OSError(errno.EINVAL, "it is not a regular file of 8 MiB or less", path)
        return os.fsdecode(os.read(fd, status.st_size))
    finally:
        os.close(fd)
