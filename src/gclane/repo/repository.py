"""One repository, opened for work: its Git runner, its config, resource limits and cached results."""

import errno
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

from gclane.git.command import Git
from gclane.git.owner import Owner, acting_as, as_root
from gclane.git.process import POLL_SECONDS, Launcher, Supervisor
from gclane.git.running import PUSHES_HIDDEN, SHARE_PROCESSES, outlasting, pushes_are_hidden, ref_writers
from gclane.repo.config import RepoConfig, read_repo_config
from gclane.repo.locks import Locks, holding
from gclane.repo.policy import GcPolicy
from gclane.repo.record.tidying import read_tidying
from gclane.repo.root.names import Repo, name_of, resolve
from gclane.repo.survey import LIMBO, Survey, server_info_files, take_survey
from gclane.util.errors import ErrorCode, JobFailure, Note, NotFound
from gclane.util.fs import is_full_disk, status_of
from gclane.util.units import show_duration, show_size

# Longer than nearly any hook, and short enough that a stalled push does not hold up the queue.
PUSH_WAIT_SECONDS = 30.0

Item = TypeVar("Item")
# In a thread of `Repository.meanwhile`: whether it is to stop.
_DISMISSED = ContextVar[threading.Event | None]("dismissed", default=None)


class Host(NamedTuple):
    """What the program that serves a repository adds to it."""

    # For a Git folder, the global config files that it gives its own Git.
    configs: Callable[[GcPolicy, str], list[str]]
    # Brings the record of the commits that it cites up to date, or says why it cannot.
    ask_cited: Callable[["Repository"], Note | None]


class Moved(JobFailure):
    """The repository was renamed or deleted during the job."""

    def __init__(self, git_dir: str) -> None:
        super().__init__(ErrorCode.INTERRUPTED, "The repository was renamed or deleted meanwhile.")
        self.git_dir = git_dir  # where it is now, unless it was deleted


class Repository:
    def __init__(
        self,
        found: Repo,
        folder_fd: int,
        policy: GcPolicy,
        context: Supervisor | None,
        host: Host,
    ) -> None:
        self.name, self.git_dir = found
        self.objects = self.git_dir + "/objects"
        self.limbo = f"{self.git_dir}/{LIMBO}"
        self.policy = policy
        self._context = context
        self._folder_fd = folder_fd
        self.notes: list[Note] = []
        self.accepts_loss = False  # this job may delete what missing refs reached
        self.unrecorded_cited: dict[str, Any] = {}  # the host's answer, if the disk was too full for it
        self.sound: set[str] = set()  # packs that this job wrote or verified
        self.same_refs: dict[float, float] = {}  # `refs_changed` after a step that moved no ref: before it
        self._step = "inspect"
        self._floor = 0  # the free bytes below which a write is stopped; 0 outside `room_for`
        self._deadline = time.monotonic() + policy.timeout
        self.launcher = Launcher(self.git_dir, self.check, on_count=self.count, patience=policy.patience)
        if context:
            self.launcher.held_fds, self.launcher.pace = context.held_fds, context.pace
        self.git = Git(policy.git, self.launcher, policy.memory)
        self._host = host

    @cached_property
    def config(self) -> RepoConfig:
        """Its Git config.

        Reading it turns off the hooks that it names, so it comes before any command that could run one.
        """
        return read_repo_config(self.git, self._host.configs(self.policy, self.git_dir), time.time())

    @cached_property
    def why_cited_unknown(self) -> Note | None:
        """Why the commits that the host cites are not known, or None. The first use asks the host."""
        return self._host.ask_cited(self)

    @property
    def grace(self) -> float:
        """Seconds that unreachable objects are kept: the setting, or Git's own if that is longer."""
        return max(self.policy.grace, self.config.own_grace)

    def open_other(self, git_dir: str) -> AbstractContextManager["Repository"]:
        """Open another repository for this job, by its path."""
        return open_with(self._host, name_of(git_dir), replace(self.policy, root=None), self._context)

    def survey(self) -> Survey:
        """Survey its folders afresh. gclane's own tidying does not count as a change of refs."""
        survey = take_survey(self.git_dir, time.time())
        same_refs = read_tidying(self.git_dir) | self.same_refs
        survey.refs_changed = same_refs.get(survey.refs_changed, survey.refs_changed)
        return survey

    @contextmanager
    def locked(self, *, waits: bool = False) -> Iterator[Locks]:
        """Hold Git's two gc locks, and pass them on to every child.

        A job that does not take the box lock `waits` for another of gclane's that has them.
        """
        before = self.launcher.held_fds, self.launcher.after_starving
        on_wait = partial(self.begin, "wait-for-job") if waits else None
        with holding(self.git_dir, self.check, on_wait=on_wait) as held:
            self.launcher.held_fds += held.fds
            # A second thread only reads, and the temporary files that it would find are the first one's.
            self.launcher.after_starving = lambda: None if _DISMISSED.get() else held.clean_up()
            try:
                yield held
            except BaseException:
                with suppress(OSError):  # a Git that was killed or cancelled leaves its temporary files
                    held.clean_up()
                raise
            finally:
                self.launcher.held_fds, self.launcher.after_starving = before

    def wait_for_pushes(self) -> bool:
        """Wait for the pushes and fetches that are running here now. False if one may still run."""
        if pushes_are_hidden(self.git_dir):
            return False
        return not outlasting(ref_writers(self.git_dir), PUSH_WAIT_SECONDS, self.check)

    def require_pushes_ended(self) -> None:
        if pushes_are_hidden(self.git_dir):
            raise JobFailure(ErrorCode.BUSY, PUSHES_HIDDEN, SHARE_PROCESSES)
        if not self.wait_for_pushes():
            raise JobFailure(ErrorCode.BUSY, "A push is still running there.", "Ask again when it has ended.")

    def update_server_info(self) -> None:
        """Bring the lists that dumb HTTP clients read up to date, if it has them."""
        if any(map(os.path.exists, server_info_files(self.git_dir))):
            self.git("update-server-info", idle=False)

    def begin(self, step: str) -> None:
        """Report that a step has begun."""
        self._step = step
        self.count(None, None)

    def count(self, done: int | None, total: int | None) -> None:
        """Report the progress of the present step."""
        if self._context:
            self._context.progress(self._step, done, total)

    def note(self, code: str, message: str) -> None:
        """Add a note to the job's report, unless it is there already."""
        if (note := Note(code, message)) not in self.notes:
            self.notes.append(note)

    def check(self) -> None:
        """Raise if the job must stop: cancelled, timed out, short of space, or the repository has moved."""
        if (dismissed := _DISMISSED.get()) and dismissed.is_set():
            raise JobFailure(ErrorCode.INTERRUPTED, "The job no longer needs this.")
        if self._context:
            with as_root():
                self._context.check()
        _check_in_place(self.git_dir, self._folder_fd)
        if time.monotonic() > self._deadline:
            limit = show_duration(self.policy.timeout)
            raise JobFailure(
                ErrorCode.TIMEOUT, f"It was stopped in {self._step} after {limit}. Raise the timeout setting."
            )
        if self._floor and self.free() < self._floor:
            raise JobFailure(ErrorCode.NO_SPACE, f"Free space fell below {show_size(self._floor)}.")

    def checking(self, items: Iterable[Item]) -> Iterator[Item]:
        """The items, with a `check` now and then. One for each item would cost more than most items do."""
        due = 0.0
        for item in items:
            if time.monotonic() >= due:
                self.check()
                due = time.monotonic() + POLL_SECONDS
            yield item

    @contextmanager
    def meanwhile(self, reading: Callable[[], Item]) -> Iterator[Future[Item]]:
        """Have a second thread read while this one works. Leaving stops it, if it has not finished."""
        dismissed = threading.Event()
        # A new thread has the rights of the one that starts it.
        with ThreadPoolExecutor(1, initializer=_DISMISSED.set, initargs=(dismissed,)) as pool:
            try:
                yield pool.submit(reading)
            finally:
                dismissed.set()

    def require_room(self, size: int) -> None:
        if size > self.policy.spare_of(free := self.free()):
            raise no_room_for(size, free, self.policy)

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        """Refuse a write that cannot fit, and stop one that nears the floor."""
        self.require_room(size)
        free = self.free()
        self._floor = free - self.policy.spare_of(free)
        try:
            yield
        finally:
            self._floor = 0

    def free(self) -> int:
        """The free bytes on the disk that holds its objects."""
        try:
            return shutil.disk_usage(self.objects).free
        except FileNotFoundError:  # somebody is deleting the repository
            raise Moved(self.git_dir) from None


def no_room_for(size: int, free: int, policy: GcPolicy) -> JobFailure:
    needed = show_size(policy.free_needed_for(size))
    cause = f"It writes about {show_size(size)}, for which {needed} must be free, and {show_size(free)} is."
    return JobFailure(
        ErrorCode.NO_SPACE, cause, "Free some space and ask again; gclane space lists the ways."
    )


def spare_bytes(folder: str, policy: GcPolicy) -> int:
    """What a job may write to the disk of a folder."""
    return policy.spare_of(shutil.disk_usage(folder).free)


@contextmanager
def open_with(
    host: Host,
    name: str,
    policy: GcPolicy,
    context: Supervisor | None = None,
    *,
    maybe_damaged: bool = False,
) -> Iterator[Repository]:
    """Open a repository and act as its owner. Whatever goes wrong is raised as a `JobFailure`.

    One that is `maybe_damaged` is opened even if Git cannot read its config.
    """
    try:
        found = resolve(policy.root, name)
    except NotFound:
        raise JobFailure(ErrorCode.DAMAGED, f"{name} is gone, or is no longer a repository.") from None
    try:
        with acting_as(Owner.of(found.git_dir)), _staying_in_place(found.git_dir) as folder_fd:
            repo = Repository(found, folder_fd, policy, context, host)
            if not maybe_damaged:
                _ = repo.config  # read now, before any command that could run a hook
            yield repo
    except (OSError, JobFailure) as error:
        failure = as_failure(error)
        failure.cause = failure.cause.replace(found.git_dir + "/", "")  # its owner reads it
        raise failure from None


@contextmanager
def _staying_in_place(git_dir: str) -> Iterator[int]:
    """A descriptor of the folder. However the work ends, it is `Moved` if the folder has left its path."""
    fd = os.open(git_dir, os.O_PATH)
    try:
        try:
            yield fd
        except (OSError, JobFailure):
            _check_in_place(git_dir, fd)
            raise
        _check_in_place(git_dir, fd)
    finally:
        os.close(fd)


def _check_in_place(git_dir: str, fd: int) -> None:
    """Raise `Moved` unless the open folder is still at this path."""
    if not ((status := status_of(git_dir)) and os.path.samestat(status, os.fstat(fd))):
        raise Moved(os.readlink(f"/proc/self/fd/{fd}"))


def as_failure(error: OSError | JobFailure) -> JobFailure:
    """Give an error of the system its code and its remedy."""
    if isinstance(error, JobFailure):
        return error
    cause = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    if is_full_disk(error):
        return JobFailure(ErrorCode.NO_SPACE, cause, "Free some space and ask again.")
    if isinstance(error, FileNotFoundError) and "/objects/pack/pack-" in str(error.filename):
        return JobFailure(ErrorCode.BUSY, cause, "Git's own gc has probably just repacked it. Ask again.")
    if error.errno == errno.EROFS:
        remedy = "The service can write only to folders that were there when it started."
        return JobFailure(
            ErrorCode.CRASHED, cause, f"{remedy} Make or mount it, and run systemctl restart gclane."
        )
    if isinstance(error, PermissionError):
        return JobFailure(ErrorCode.CRASHED, cause, "Check who owns its files; gclane doctor tells.")
    return JobFailure(ErrorCode.CRASHED, cause)
