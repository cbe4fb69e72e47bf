"""Git processes that others are running, as /proc shows them."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from gclane.git.owner import as_root
from gclane.util.fs import listing, read_start

# These lock refs. Most check that objects exist, and only later write a ref to them.
_REF_WRITERS = (
    *("receive-pack", "fetch", "pull", "push", "clone", "remote", "fast-import"),
    *("update-ref", "symbolic-ref", "branch", "tag", "notes", "replace", "reflog", "refs", "pack-refs"),
    *("commit", "merge", "rebase", "cherry-pick", "revert", "am", "reset", "checkout", "switch", "stash"),
    "worktree",
)
_OPTIONS_WITH_VALUE = ("-c", "-C", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")
POLL_SECONDS = 0.05
# Git works in its Git folder or at the top of its checkout; a worktree's Git folder is two below that.
_DEEPEST_BELOW = 3
# The kernel gives the machine's own process namespace this number; see PROC_PID_INIT_INO.
_WHOLE_MACHINE = "pid:[4026531836]"
GITEA_PROGRAMS = ("gitea", "forgejo")
GITEA_HOOKS = [
    f"hooks/{hook}.d/{host}" for hook in ("post-receive", "pre-receive") for host in GITEA_PROGRAMS
]
PUSHES_HIDDEN = "gclane runs in a container that cannot see the host's pushes."
SHARE_PROCESSES = 'Start it in the process namespace of the host\'s container, as pid: "service:NAME" does.'


class RunningGit(NamedTuple):
    process: psutil.Process
    verb: str
    folder: str | None  # its repository, without a final /.git; None if this user may not know
    git_dir: str = ""  # as it was told on its command line or in its environment


def process_ids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def running_git(pid: int, verbs: Sequence[str]) -> RunningGit | None:
    """The process, if it is Git running one of these verbs."""
    with suppress(OSError, psutil.Error):  # it has ended
        with open(f"/proc/{pid}/comm", "rb", buffering=0) as name:
            if not name.read(16).startswith(b"git"):
                return None
        process = psutil.Process(pid)
        verb, git_dir = _verb_and_git_dir(process.cmdline())
        if verb not in verbs:
            return None
        try:
            git_dir = git_dir or process.environ().get("GIT_DIR", "")
            folder = os.path.join(process.cwd(), git_dir)
        except psutil.AccessDenied:
            return RunningGit(process, verb, None)
        return RunningGit(process, verb, os.path.realpath(folder).removesuffix("/.git"), git_dir)
    return None


def ref_writers(git_dir: str) -> list[psutil.Process]:
    """The Git processes that may be writing refs in a repository, in any mount namespace."""
    checkouts = [
        os.fsdecode(read_start(entry.path + "/gitdir", 4096)).strip().partition("\0")[0]
        for entry in listing(git_dir + "/worktrees").values()
    ]
    with as_root():
        ours = {_identity(folder.removesuffix("/.git")) for folder in (git_dir, *checkouts)} - {None}
        found = filter(None, (running_git(pid, _REF_WRITERS) for pid in process_ids()))
        return [git.process for git in found if git.folder is None or ours & _places_of(git)]


def pushes_are_hidden(git_dir: str) -> bool:
    """Whether gclane is in a process namespace apart from whatever takes this repository's pushes.

    That is so where it is a container's first process, or where the repository's Gitea is not to be seen.
    A container that has an init system is taken for a machine.
    """
    with as_root(), suppress(OSError, psutil.Error):
        first = psutil.Process(1)
        if os.readlink("/proc/self/ns/pid") == _WHOLE_MACHINE or first.name() in ("systemd", "init"):
            return False
        is_giteas = any(os.path.lexists(f"{git_dir}/{hook}") for hook in GITEA_HOOKS)
        return (is_giteas or first.name() == "gclane") and not running_giteas()
    return False


def running_giteas() -> list[psutil.Process]:
    """The processes of Gitea and Forgejo, their hooks' included."""
    named = psutil.process_iter(["name"])
    return [process for process in named if (process.info["name"] or "").startswith(GITEA_PROGRAMS)]


def outlasting(
    processes: list[psutil.Process], seconds: float, check: Callable[[], None] = lambda: None
) -> list[psutil.Process]:
    """Wait for processes to end, and return those that still run after that time."""
    deadline = time.monotonic() + seconds
    while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        check()
        time.sleep(POLL_SECONDS)
    return processes


def _places_of(git: RunningGit) -> set[tuple[int, int] | None]:
    """The folders that a process works in or below, by inode, since its paths may be a container's."""
    proc = f"/proc/{git.process.pid}"
    told = f"{proc}/root{git.git_dir}" if os.path.isabs(git.git_dir) else f"{proc}/cwd/{git.git_dir}"
    return {
        _identity(folder + "/.." * up)
        for folder in {f"{proc}/cwd/", told}
        for up in range(_DEEPEST_BELOW + 1)
    }


def _identity(folder: str) -> tuple[int, int] | None:
    """A folder's device and inode, or None if it cannot be reached."""
    with suppress(OSError):
        status = os.stat(folder)
        return status.st_dev, status.st_ino
    return None


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _verb_and_git_dir(command: Sequence[str]) -> tuple[str, str]:
    """The verb of a Git command line, and its --git-dir. A -C shows in the process's current folder."""
    words, git_dir = iter(command), ""
    if (program := os.path.basename(next(words, ""))).startswith("git-"):
        return program.removeprefix("git-"), ""
    if program != "git":
        return "", ""
    for word in words:
        if not word.startswith("-"):
            return word, git_dir
        option, has_value, value = word.partition("=")
        if option in _OPTIONS_WITH_VALUE and not has_value:
            value = next(words, "")
        if option == "--git-dir":
            git_dir = value
    return "", ""


def cpu_seconds(pid: int) -> float:
    """The CPU time that a process and its descendants have used."""
    total = 0.0
    with suppress(psutil.Error):
        leader = psutil.Process(pid)
        for process in (leader, *leader.children(recursive=True)):
            total += sum(process.cpu_times()[:4])
    return total
