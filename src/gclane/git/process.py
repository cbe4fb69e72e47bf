"""Running child processes at idle priority, as a folder's owner, and ending their whole process group."""

import io
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, cast

from gclane.git import giving_way
from gclane.git.giving_way import Brake
from gclane.git.owner import Owner, as_root
from gclane.git.running import cpu_seconds
from gclane.util.pace import Pace
from gclane.util.units import MINUTE

IDLE = ("chrt", "--idle", "0", "ionice", "-c", "3")
# How soon a cancel, a timeout or a filling disk is noticed.
POLL_SECONDS = 0.05
# Git needs milliseconds to remove its lock files on SIGTERM, but at idle priority it may wait for a CPU.
TERM_SECONDS = 3
# Below this share of one CPU, a child is starved and not merely at low priority.
STARVING_SHARE = 0.1
# The end of stderr holds the reason for a failure; the rest is progress.
STDERR_KEPT = 8192
_COUNT = re.compile(rb"\((\d+)/(\d+)\)")


class Supervisor(Protocol):
    """What long work needs from whoever runs it. The queue's `Context` is one."""

    held_fds: tuple[int, ...]
    pace: Pace

    def check(self) -> None: ...

    def progress(self, step: str, done: int | None = None, total: int | None = None) -> None: ...


class Finished(NamedTuple):
    """A child process that has ended: its exit status, its output and the end of its stderr."""

    status: int
    stdout: BinaryIO
    stderr: str

    @property
    def killed(self) -> bool:
        return self.status < 0 or self.status == 128 + signal.SIGKILL


class _Starved(Exception):
    """A child at idle priority got too little CPU for longer than the launcher's patience."""


@dataclass
class Launcher:
    """Starts one job's children: in one folder, as its owner, holding the job's locks."""

    folder: str
    check: Callable[[], None] = lambda: None
    on_count: Callable[[int, int], None] = lambda done, total: None
    held_fds: tuple[int, ...] = ()
    patience: float = 5 * MINUTE
    after_starving: Callable[[], None] = lambda: None  # Git leaves its temporary files when it is ended
    owner: Owner | None = None  # by default the folder's
    pace: Pace = field(default_factory=Pace)

    @classmethod
    def for_job(cls, folder: str, job: Supervisor, **options: Any) -> "Launcher":
        return cls(folder, job.check, held_fds=job.held_fds, pace=job.pace, **options)

    def run(
        self,
        command: Sequence[str],
        stdin: Iterable[bytes] = (),
        *,
        idle: bool = True,
        env: Mapping[str, str] | None = None,
        stdout: BinaryIO | None = None,
    ) -> Finished:
        """Run a command that is safe to run twice: one that starves starts again at normal priority."""
        # Files in memory by default, so that no pipe can fill and a full disk does not matter.
        with open(os.memfd_create("stdin"), "w+b") as memory:
            source = cast(BinaryIO, stdin) if isinstance(stdin, io.FileIO) else memory
            start = source.tell()
            if source is memory:
                memory.writelines(stdin)
            while True:
                source.seek(start)
                output = stdout or open(os.memfd_create("stdout"), "w+b")  # noqa: SIM115 (the caller reads it)
                output.truncate(output.seek(0))
                try:
                    return self._attempt(command, source, output, idle and not self.pace.starved, env or {})
                except _Starved:
                    self.pace.starved = True
                    self.after_starving()

    def run_python(self, script: Path, *arguments: str, stdin: Iterable[bytes]) -> Finished:
        """Run a script as gclane's own user, since the folder's owner may not be able to read this Python."""
        with as_root():
            launcher = replace(self, owner=Owner(os.geteuid(), os.getegid(), 0o077))
            return launcher.run([sys.executable, "-I", "-S", str(script), *arguments], stdin)

    def _attempt(
        self, command: Sequence[str], stdin: BinaryIO, stdout: BinaryIO, idle: bool, env: Mapping[str, str]
    ) -> Finished:
        """Run a command once. However that ends, its whole process group is ended too."""
        if idle:
            self._give_way_before_child()
        self.check()
        owner = self.owner or Owner.of(self.folder)
        switching = os.geteuid() == 0 and (owner.uid, owner.gid) != (0, os.getegid())
        with subprocess.Popen(
            [*IDLE, *command] if idle else command,
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            cwd=self.folder,
            env={"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C", **env},
            pass_fds=self.held_fds,
            start_new_session=True,
            umask=owner.umask,
            user=owner.uid if switching else None,
            group=owner.gid if switching else None,
            extra_groups=owner.groups if switching else None,
        ) as child:
            assert child.stderr
            try:
                with closing(Brake(child.pid)) as brake:
                    stderr = self._watch(child.pid, child.stderr.fileno(), brake if idle else None)
            except BaseException:
                _signal_group(child.pid, signal.SIGTERM, child.stderr.fileno())
                raise
            finally:
                _signal_group(child.pid, signal.SIGKILL, child.stderr.fileno())
        stdout.seek(0)
        return Finished(child.returncode, stdout, stderr.decode(errors="backslashreplace"))

    def _give_way_before_child(self) -> None:
        """Count a child, and in long work pause first. Short ones end before a brake could stop them."""
        self.pace.children += 1
        is_long_work = self.pace.gave_way or self.pace.children > giving_way.FEW_CHILDREN
        if is_long_work and self._should_give_way():
            time.sleep(giving_way.STOP_SECONDS)
            self.pace.gave_way += giving_way.STOP_SECONDS

    def _should_give_way(self, child: int | None = None) -> bool:
        return self.pace.gave_way < self.patience and giving_way.is_wanted(child)

    def _watch(self, pid: int, stderr_fd: int, brake: Brake | None) -> bytes:
        """Follow a child until it exits. It is left unreaped, so that its group id stays its own.

        Only a child at idle priority has a `brake`.
        """
        stderr, counts = b"", list[tuple[bytes, bytes]]()
        lowered = not brake
        window_start, window_cpu = time.monotonic(), 0.0
        first_run = giving_way.RUN_SECONDS if self.pace.gave_way else giving_way.FIRST_RUN_SECONDS
        brake_at = window_start + first_run
        wake_every = giving_way.LOOK_SECONDS if brake and giving_way.is_small_box() else POLL_SECONDS
        while True:
            lowered = lowered or _lower_priority(pid)
            if (now := time.monotonic()) >= brake_at:
                brake_at = now + wake_every
                if brake and self._should_give_way(pid):
                    brake.apply()
                    self.pace.gave_way += (stopped := time.monotonic() - now)
                    window_start += stopped  # that is no starving
                    brake_at = now + stopped + giving_way.RUN_SECONDS
            if counts:  # Git reports each percent, and waking for each would take a CPU from it
                _wait_for(select.POLLHUP, stderr_fd, brake_at - time.monotonic())
            if _readable(stderr_fd, brake_at - time.monotonic()):
                if not (chunk := os.read(stderr_fd, STDERR_KEPT)):
                    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
                    return stderr
                stderr = (stderr + chunk)[-STDERR_KEPT:]
                if counts := _COUNT.findall(chunk):
                    self.on_count(*map(int, counts[-1]))
            elif _has_exited(pid) and not _readable(stderr_fd, 0):
                return stderr
            self.check()
            if brake and (elapsed := time.monotonic() - window_start) > self.patience:
                cpu = cpu_seconds(pid)
                if cpu - window_cpu < STARVING_SHARE * elapsed:
                    raise _Starved
                window_start, window_cpu = time.monotonic(), cpu


def _has_exited(pid: int) -> bool:
    """Whether a child has exited. It is left unreaped."""
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG) is not None


def _readable(fd: int, seconds: float) -> bool:
    return _wait_for(select.POLLIN, fd, seconds)


def _wait_for(event: int, fd: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(fd, event)
    return bool(poll.poll(max(seconds, 0) * 1000))


def _lower_priority(pid: int) -> bool:
    """Put a child last for the CPU and first for the OOM killer. False if that must be tried again.

    A new session gets a full share of the CPU whatever its priority, unless its autogroup is niced.
    """
    try:
        with as_root():
            Path(f"/proc/{pid}/oom_score_adj").write_text("500")  # short of memory, lose the gc first
            Path(f"/proc/{pid}/autogroup").write_text("19")
    except BlockingIOError:  # allowed ten times a second, box-wide
        return False
    except OSError:  # no autogroups in this kernel, or the child has gone
        pass
    return True


def _signal_group(pid: int, signal_number: int, stderr_fd: int) -> None:
    """Signal the whole group, and wait until its last member has closed stderr."""
    with suppress(ProcessLookupError):
        os.killpg(pid, signal_number)
    deadline = time.monotonic() + TERM_SECONDS
    while _readable(stderr_fd, deadline - time.monotonic()) and os.read(stderr_fd, STDERR_KEPT):
        if time.monotonic() > deadline:
            return
