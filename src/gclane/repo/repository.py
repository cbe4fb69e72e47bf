"""One repository, opened for work: its Git runner, its config, resource limits and cached results."""

import errno
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

from gclane.errors import ErrorCode, JobFailure, Note, NotFound
from gclane.fs import status_of
from gclane.git.command import Git
from gclane.git.owner import Owner, acting_as
from gclane.git.process import Launcher, Supervisor
from gclane.repo.config import RepoConfig, read_repo_config
from gclane.repo.locks import Locks, holding
from gclane.repo.names import Repo, resolve
from gclane.repo.policy import GcPolicy
from gclane.repo.survey import LIMBO, Survey, take_survey
from gclane.units import show_duration, show_size


class Host(NamedTuple):
    """What the program that serves a repository adds to it."""

    # From a root and a Git folder, the global config files that it gives its own Git.
    configs: Callable[[str | None, str], list[str]]
    # Brings the record of the commits that it cites up to date, or says why it cannot.
    ask_cited: Callable[["Repository"], Note | None]


class Moved(JobFailure):
    def __init__(self, git_dir: str) -> None:
        super().__init__(ErrorCode.INTERRUPTED, "The repository was renamed or deleted during this job.")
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
        self.objects, self.limbo = self.git_dir + "/objects", f"{self.git_dir}/{LIMBO}"
        self.policy, self._context, self._folder_fd = policy, context, folder_fd
        self.notes: list[Note] = []
        self.accepts_loss = False  # this job may delete what missing refs reached
        self.sound: set[str] = set()  # packs that this job wrote or verified
        self.same_refs: dict[float, float] = {}  # `refs_changed` after a step that moved no ref: before it
        self._step, self._floor = "inspect", 0
        self._deadline = time.monotonic() + policy.timeout
        held_fds = context.held_fds if context else ()
        self.launcher = Launcher(self.git_dir, self.check, self.count, held_fds, policy.patience)
        self.git = Git(policy.git, self.launcher, policy.memory)
        self._host = host

    @cached_property
    def config(self) -> RepoConfig:
        """Reading it turns off the hooks that it names, so it comes before any command that could run one."""
        return read_repo_config(self.git, self._host.configs(self.policy.root, self.git_dir), time.time())

    @cached_property
    def why_cited_unknown(self) -> Note | None:
        """The first use asks the host what it cites."""
        return self._host.ask_cited(self)

    def survey(self) -> Survey:
        survey = take_survey(self.git_dir, time.time())
        survey.refs_changed = self.same_refs.get(survey.refs_changed, survey.refs_changed)
        return survey

    @contextmanager
    def locked(self) -> Iterator[Locks]:
        """Hold Git's two gc locks, and pass them on to every child."""
        before = self.launcher.held_fds, self.launcher.after_starving
        with holding(self.git_dir, self.check) as held:
            self.launcher.held_fds += held.fds
            self.launcher.after_starving = lambda: held.clean_up(held.step)
            try:
                yield held
            except BaseException:
                with suppress(OSError):  # a Git that was killed or cancelled leaves its temporary files
                    held.clean_up(held.step)
                raise
            finally:
                self.launcher.held_fds, self.launcher.after_starving = before

    def begin(self, step: str) -> None:
        self._step = step
        self.count(None, None)

    def count(self, done: int | None, total: int | None) -> None:
        if self._context:
            self._context.progress(self._step, done, total)

    def note(self, code: str, message: str) -> None:
        if (note := Note(code, message)) not in self.notes:
            self.notes.append(note)

    def check(self) -> None:
        if self._context:
            with acting_as(None):
                self._context.check()
        _check_in_place(self.git_dir, self._folder_fd)
        if time.monotonic() > self._deadline:
            limit = show_duration(self.policy.timeout)
            raise JobFailure(
                ErrorCode.TIMEOUT, f"It was stopped in {self._step} after {limit}. Raise the timeout setting."
            )
        if self._floor and self.free() < self._floor:
            raise JobFailure(ErrorCode.NO_SPACE, f"Free space fell below {show_size(self._floor)}.")

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        """Refuse a write that cannot fit, and stop one that nears the floor."""
        spare = spare_bytes(self.objects, self.policy)
        if size > spare:
            raise JobFailure(
                ErrorCode.NO_SPACE,
                f"It needs about {show_size(size)}, and {show_size(spare)} can be spared. "
                "Free some space and ask again.",
            )
        self._floor = self.free() - spare
        try:
            yield
        finally:
            self._floor = 0

    def free(self) -> int:
        try:
            return shutil.disk_usage(self.objects).free
        except FileNotFoundError:  # somebody is deleting the repository
            raise Moved(self.git_dir) from None


def spare_bytes(folder: str, policy: GcPolicy) -> int:
    """What a job may write. It always gets half of what is free: a disk that is short needs its gc most."""
    free = shutil.disk_usage(folder).free
    return free - min(policy.min_free, free // 2)


@contextmanager
def open_with(
    host: Host,
    name: str,
    policy: GcPolicy,
    context: Supervisor | None = None,
    *,
    maybe_damaged: bool = False,
) -> Iterator[Repository]:
    """Act as the repository's owner. Whatever goes wrong is raised as a `JobFailure`.

    One that is `maybe_damaged` is opened even if Git cannot read its config.
    """
    try:
        found = resolve(policy.root, name)
    except NotFound:
        raise JobFailure(ErrorCode.DAMAGED, f"{name} is gone, or is no longer a repository.") from None
    try:
        with acting_as(Owner.of(found.git_dir)), _staying_in_place(found.git_dir) as folder_fd:
            repo = Repository(found, folder_fd, policy, context, host)
            _ = maybe_damaged or repo.config
            yield repo
    except Moved:
        raise
    except (OSError, JobFailure) as error:
        failure = as_failure(error)
        raise JobFailure(failure.code, str(failure).replace(found.git_dir + "/", "")) from error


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
    if not ((status := status_of(git_dir)) and os.path.samestat(status, os.fstat(fd))):
        raise Moved(os.readlink(f"/proc/self/fd/{fd}"))


def as_failure(error: OSError | JobFailure) -> JobFailure:
    if isinstance(error, JobFailure):
        return error
    cause = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return JobFailure(ErrorCode.NO_SPACE, f"{cause} Free some space and ask again.")
    if isinstance(error, FileNotFoundError) and "/objects/pack/pack-" in str(error.filename):
        return JobFailure(ErrorCode.BUSY, f"{cause} Git's own gc has probably just repacked it. Ask again.")
    remedy = " Check who owns its files; gclane doctor tells." if isinstance(error, PermissionError) else ""
    return JobFailure(ErrorCode.CRASHED, cause + remedy)
