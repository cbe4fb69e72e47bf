"""Git processes that others are running, as /proc shows them."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from gclane.fs import is_within
from gclane.git.owner import acting_as

# These check that objects exist, and only later write a ref to them.
_REF_WRITERS = ("receive-pack", "fetch", "update-ref", "fast-import", "branch", "tag")
_OPTIONS_WITH_VALUE = ("-c", "-C", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")
POLL_SECONDS = 0.05


class RunningGit(NamedTuple):
    process: psutil.Process
    verb: str
    folder: str | None  # its repository, without a final /.git; None if this user may not know


def process_ids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def running_git(pid: int, verbs: Sequence[str]) -> RunningGit | None:
    """The process, if it is Git running one of these verbs."""
    with suppress(OSError, psutil.Error):  # it has ended
        with open(f"/proc/{pid}/comm", "rb", buffering=0) as name:
            if not name.read(16).startswith(b"git"):
                return None
        process = psutil.Process(pid)
        verb, git_dir = _parse(process.cmdline())
        if verb not in verbs:
            return None
        try:
            git_dir = os.path.join(process.cwd(), git_dir or process.environ().get("GIT_DIR", ""))
        except psutil.AccessDenied:
            return RunningGit(process, verb, None)
        return RunningGit(process, verb, os.path.realpath(git_dir).removesuffix("/.git"))
    return None


def wait_for_pushes(git_dir: str, seconds: float, check: Callable[[], None]) -> bool:
    """Wait for the pushes and fetches that are running in a repository now. False if one outlasts that."""
    folder, deadline = git_dir.removesuffix("/.git"), time.monotonic() + seconds
    with acting_as(None):
        found = filter(None, (running_git(pid, _REF_WRITERS) for pid in process_ids()))
        writers = [git.process for git in found if git.folder is None or is_within(git.folder, folder)]
    while writers := list(filter(_is_alive, writers)):
        if time.monotonic() > deadline:
            return False
        check()
        time.sleep(POLL_SECONDS)
    return True


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _parse(command: Sequence[str]) -> tuple[str, str]:
    """The verb of a Git command line, and its --git-dir. A -C shows in the process's current folder."""
    words, git_dir = iter(command), ""
    if (program := os.path.basename(next(words, ""))).startswith("git-"):
        return program.removeprefix("git-"), ""
    for word in words if program == "git" else ():
        if not word.startswith("-"):
            return word, git_dir
        option, has_value, value = word.partition("=")
        if option in _OPTIONS_WITH_VALUE and not has_value:
            value = next(words, "")
        if option == "--git-dir":
            git_dir = value
    return "", ""
