"""Working inside a repository as its owner, so that root leaves no root-owned file and lends no rights."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_libc = ctypes.CDLL(None)


class Owner(NamedTuple):
    uid: int
    gid: int
    umask: int

    @classmethod
    def of(cls, folder: str) -> "Owner":
        """The folder's mode gives the umask, which keeps new files as readable as the old."""
        status = os.stat(folder)
        return cls(status.st_uid, status.st_gid, ~status.st_mode & 0o077)


@contextmanager
def acting_as(owner: Owner | None) -> Iterator[None]:
    """Under root, give this thread alone the owner's rights over files; None gives it root's again."""
    if os.geteuid() != 0:
        yield
        return
    gid = _libc.setfsgid(owner.gid if owner else os.getegid())
    uid = _libc.setfsuid(owner.uid if owner else 0)
    try:
        yield
    finally:
        _libc.setfsuid(uid)
        _libc.setfsgid(gid)
