"""The state folder of a root, and the sockets of the servers that run on it."""

import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gclane.util.errors import Refused
from gclane.util.fs import is_within


class Running(NamedTuple):
    """A server that is running: its root, and the socket that it answers on."""

    root: str
    socket: Path


def state_path(state: str, root: str) -> Path:
    """The root's own folder below `state`, which need not exist."""
    return Path(state, hashlib.sha256(os.fsencode(root)).hexdigest()[:16])


def state_folder(state: str, root: str) -> Path:
    """The root's own folder below `state`, made if need be.

    Only its owner can enter, which is why reaching a socket in it is being an admin.
    """
    if is_within(os.path.realpath(state), root):
        raise Refused(
            f"The state folder {state} is inside the root. Set GCLANE_STATE to a folder outside it."
        )
    folder = state_path(state, root)
    try:
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        if (owner := folder.stat().st_uid) != os.geteuid():
            remedy = f"Run gclane as that user: sudo -Hu '#{owner}' gclane ..."
            raise Refused(f"The state in {folder} belongs to user {owner}. {remedy}")
        folder.chmod(0o700)
        with suppress(FileExistsError):
            (folder / "root").symlink_to(root)
    except OSError as error:
        raise Refused(
            f"The state folder {folder} cannot be written ({error.strerror}). Set GCLANE_STATE to another."
        ) from None
    return folder


def running_servers(state: str) -> list[Running]:
    with suppress(OSError):
        sockets = sorted(Path(state).glob("*/server-*.sock"))
        return [Running(os.readlink(path.with_name("root")), path) for path in sockets if _answers(path)]
    return []


@contextmanager
def listening(folder: Path) -> Iterator[socket.socket]:
    """Listen on this process's socket in the folder, after removing those of servers that have ended."""
    path = folder / f"server-{os.getpid()}.sock"
    for other in folder.glob("server-*.sock"):
        if other == path or not Path("/proc", other.stem.removeprefix("server-")).exists():
            other.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, short_path(path) as address:
        try:
            listener.bind(address)
        except OSError as error:
            raise Refused(f"{path} cannot be made ({error.strerror}). Check the state folder.") from None
        try:
            listener.listen()
            yield listener
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def short_path(path: Path) -> Iterator[str]:
    """A short name for a socket's path. An address holds 107 bytes, which a state folder may exceed."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def _answers(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, short_path(path) as address:
        return probe.connect_ex(address) == 0
