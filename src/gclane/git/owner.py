"""Working inside a repository as its owner, so that root leaves no root-owned file and lends no rights."""

import ctypes
import errno
import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from gclane.units import MIB

# A config with a remote for each of ten thousand forks is about 1 MiB.
LARGEST_FILE = 8 * MIB
_libc = ctypes.CDLL(None)
_libc.setfsuid.restype = _libc.setfsgid.restype = ctypes.c_uint


class Owner(NamedTuple):
    uid: int
    gid: int
    umask: int

    @classmethod
    def of(cls, folder: str) -> "Owner":
        """The folder's mode gives the umask, which keeps new files as readable as the old."""
        status = os.stat(folder)
        return cls(status.st_uid, status.st_gid, ~status.st_mode & 0o077)


def home_of(uid: int) -> str | None:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_dir
    return None


@contextmanager
def acting_as(owner: Owner | None) -> Iterator[None]:
    """Under root, give this thread alone the owner's rights over files; None gives it root's again."""
    if os.geteuid() != 0:
        yield
        return
    wanted = (owner.uid, owner.gid) if owner else (0, os.getegid())
    gid, uid = _libc.setfsgid(wanted[1]), _libc.setfsuid(wanted[0])
    try:
        # Neither call reports a failure. Given -1, each changes nothing and answers the present id.
        if (_libc.setfsuid(-1), _libc.setfsgid(-1)) != wanted:
            raise OSError(
                errno.ENOTSUP,
                f"Root cannot act as user {wanted[0]}. Give the service CAP_SETUID and CAP_SETGID, "
                "also in AmbientCapabilities",
            )
        yield
    finally:
        _libc.setfsuid(uid)
        _libc.setfsgid(gid)


def read_text(path: str, owner: Owner) -> str | None:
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
