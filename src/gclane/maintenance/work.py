"""One job's hold on one repository: its Git, its limits and what it has learnt so far."""

import errno
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gclane.errors import ErrorCode, JobFailure, NotFound
from gclane.git import repos
from gclane.git.command import Git
from gclane.git.owner import Owner, acting_as
from gclane.git.process import Launcher, Supervisor
from gclane.maintenance.files import status_of
from gclane.maintenance.order import GcOrder, GcPolicy, Note
from gclane.maintenance.plan import Situation, Step
from gclane.maintenance.shape import read_shape
from gclane.maintenance.survey import LIMBO, take_survey
from gclane.units import show_duration, show_size


class Moved(JobFailure):
    def __init__(self, git_dir: str) -> None:
        super().__init__(ErrorCode.INTERRUPTED, "The repository was renamed or deleted during this job.")
        self.git_dir = git_dir  # where it is now, unless it was deleted


class Work:
    def __init__(
        self, git_dir: str, folder_fd: int, order: GcOrder, policy: GcPolicy, context: Supervisor | None
    ) -> None:
        self.git_dir, self.objects = git_dir, git_dir + "/objects"
        self._folder_fd = folder_fd
        self.limbo = f"{git_dir}/{LIMBO}"
        self.order, self.policy, self._context = order, policy, context
        self.notes: list[Note] = []
        self.tried: set[Step] = set()
        self.garbage: int | None = None
        self.sound: set[str] = set()  # packs that this job wrote or verified
        self.sorted_out = False  # whether this job has moved all that is reachable out of the cruft
        self.same_refs: dict[float, float] = {}  # the refs' clock after a step that moved no ref: before it
        self._step, self._floor = "inspect", 0
        self._deadline = time.monotonic() + policy.timeout
        held_fds = context.held_fds if context else ()
        self.launcher = Launcher(git_dir, self.check, self.count, held_fds, policy.patience)
        self.git = Git(policy.git, self.launcher, policy.memory)
        self.shape = read_shape(self.git, policy.root, time.time())

    def look(self) -> Situation:
        now = time.time()
        survey = take_survey(self.git_dir, now)
        survey.refs_changed = self.same_refs.get(survey.refs_changed, survey.refs_changed)
        return Situation(
            survey, self.shape, self.order, self.policy, now, frozenset(self.tried), self.garbage
        )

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
        free = self.free()
        floor = min(self.policy.min_free, free // 2)  # a disk that is short of space needs its gc most
        if size > free - floor:
            raise JobFailure(
                ErrorCode.NO_SPACE,
                f"It needs about {show_size(size)}, and {show_size(free - floor)} can be spared.",
            )
        self._floor = floor
        try:
            yield
        finally:
            self._floor = 0

    def free(self) -> int:
        disk = os.statvfs(self.objects)
        return disk.f_bavail * disk.f_frsize


@contextmanager
def working_on(order: GcOrder, policy: GcPolicy, context: Supervisor | None = None) -> Iterator[Work]:
    """Act as the repository's owner. What goes wrong leaves as a `JobFailure` that its owner may read."""
    try:
        repo = repos.resolve(policy.root, order.repo)
    except NotFound:
        raise JobFailure(ErrorCode.DAMAGED, f"{order.repo} is gone, or is no longer a repository.") from None
    try:
        with acting_as(Owner.of(repo.git_dir)), _staying_in_place(repo.git_dir) as folder_fd:
            yield Work(repo.git_dir, folder_fd, replace(order, repo=repo.name), policy, context)
    except Moved:
        raise
    except (OSError, JobFailure) as error:
        failure = as_failure(error)
        message = str(failure).replace(repo.git_dir + "/", "")
        # Git names the folders that it borrows from, and those are other accounts'.
        message = re.sub(r"(?<![\w./-])(?:\.\.)?/[^:;'\"]*?/objects\b", "(a lender's objects)", message)
        raise JobFailure(failure.code, message) from error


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
    remedy = " Check who owns its files; gclane doctor tells." if isinstance(error, PermissionError) else ""
    return JobFailure(ErrorCode.CRASHED, cause + remedy)
