"""Measuring and unlinking an account's folder, in child processes at idle priority."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePath

from gclane.git.process import Launcher, Supervisor
from gclane.repo.root.names import name_of, path_of
from gclane.util.errors import Note, Unavailable
from gclane.util.fs import is_within, listing
from gclane.util.units import show_size
from gclane.util.usage import Usage
from gclane.util.watch import mounts

# A Launcher acts as its folder's owner. An account may hold files of several, so these run as gclane does.
AS_OURSELVES = "/"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def linked_notes(usage: Usage) -> tuple[Note, ...]:
    """A note on the space that hard links keep on the disk, if there is any."""
    message = f"{show_size(usage.linked)} stay on the disk, because forks or backups hard-link them."
    return (Note("hard-linked", message),) if usage.linked else ()


def measure(folder: str, job: Supervisor | None = None) -> Usage:
    """The disk usage of a folder, counted by a child process. All zero if there is no such folder.

    Without a `job`, it cannot be cancelled and runs at normal priority.
    """
    if not os.path.isdir(folder):
        return Usage(0, 0, 0, {})
    command = [sys.executable, "-I", "-S", str(Path(__file__).parents[1] / "util/usage.py"), folder]
    launcher = Launcher(AS_OURSELVES, job.check, pace=job.pace) if job else Launcher(AS_OURSELVES)
    finished = launcher.run(command, idle=bool(job))
    if finished.status != 0:
        raise Unavailable(f"{name_of(folder)} could not be measured ({_last_line(finished.stderr)}).")
    entries, total, linked = map(int, finished.stdout.read().split())
    return Usage(entries, total, linked, {})


def other_files(account: str, folder: str, repos: Iterable[str]) -> tuple[str, ...]:
    """What an account's folder holds besides these repositories. A folder with none is named whole."""
    inside = {path_of(repo.partition("/")[2]) for repo in repos}
    above_repos = {str(parent) for repo in inside for parent in PurePath(repo).parents}
    found, pending = [], [""]
    while pending:
        below = pending.pop()
        with suppress(PermissionError):  # the search for borrowers makes an obstacle of it
            for name, entry in listing(f"{folder}/{below}").items():
                path = below + name
                if path in above_repos and entry.is_dir(follow_symlinks=False):
                    pending.append(path + "/")
                elif path not in inside:
                    slash = "/" if entry.is_dir(follow_symlinks=False) else ""
                    found.append(f"{account}/{name_of(path)}{slash}")
    return tuple(sorted(found))


def mounts_in(folder: str) -> list[str]:
    """Mount points at or below a folder. A bind mount has no device of its own, so only the kernel knows."""
    return sorted(name_of(point) for point in mounts() if is_within(point, folder))


def unlink(root: str, path: str, launcher: Launcher) -> str | None:
    """Delete a path below the root, following no symlink on the way to it. Returns what went wrong."""
    *parents, name = os.path.relpath(path, root).split("/")
    fd = os.open(root, _FOLDER)
    try:
        for parent in parents:
            fd, above = os.open(parent, _FOLDER | os.O_NOFOLLOW, dir_fd=fd), fd
            os.close(above)
        via = f"/proc/self/fd/{fd}/"
        command = ["rm", "-rf", "--one-file-system", "--", via + name]
        launcher.held_fds = (fd,)
        finished = launcher.run(command)
    except FileNotFoundError:
        if os.path.lexists(path):
            raise
        return None  # what a killed server left running got there first
    except (NotADirectoryError, PermissionError) as error:
        return str(error)
    finally:
        os.close(fd)
    finished.stdout.close()
    return _last_line(finished.stderr).replace(via, "") if finished.status else None


def _last_line(stderr: str) -> str:
    return stderr.strip().rpartition("\n")[2] or "it was killed"
