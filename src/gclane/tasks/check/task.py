"""The check as a kind of job."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import Field

from gclane.auth.caller import Caller
from gclane.errors import ErrorCode, JobFailure, Note
from gclane.fs import status_of
from gclane.git.command import without_advice
from gclane.hosts.opening import open_repository
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.repo.keeping import note_missing_refs
from gclane.repo.policy import GcPolicy
from gclane.repo.record import Damage, read_health, write_health
from gclane.repo.repository import Repository
from gclane.tasks.check.examine import examine
from gclane.tasks.check.lost_work import note_broken_lost_work
from gclane.tasks.check.sharers import mark_sharers
from gclane.tasks.task import RepoRequest, Task, TaskEnv
from gclane.units import plural, show_size

# Hard-linked files of a round: some tens of megabytes of memory.
MOST_REMEMBERED = 100_000


class CheckRequest(RepoRequest):
    full: bool = Field(False, description="Run a whole git fsck, whatever earlier checks covered.")
    only_if_idle: bool = Field(False, description="Answer 409 if any job runs or waits for the box lock.")
    read_since: float | None = Field(
        None,
        ge=0,
        le=2**40,
        description="Admins only. Skip hard-linked packs that a check has read since this Unix time.",
    )


@dataclass(frozen=True)
class CheckOrder:
    repo: str
    full: bool = False
    read_since: float | None = None


@dataclass(frozen=True)
class CheckReport:
    bytes_read: int
    full: bool  # whether it took a whole git fsck
    notes: tuple[Note, ...] = ()


class Check(Task[CheckOrder, CheckReport]):
    name, title, order_type, report_type = "check", "Checks", CheckOrder, CheckReport
    request_type = CheckRequest

    def __init__(self, env: TaskEnv) -> None:
        super().__init__(env)
        self._read_at: dict[tuple[int, ...], float] = {}  # shared files that were sound

    @staticmethod
    def summary(report: CheckReport) -> str:
        return f"sound, {show_size(report.bytes_read)} read" + ", with git fsck" * report.full

    @staticmethod
    def tags(order: CheckOrder) -> list[str]:
        return ["full"] * order.full

    def submit(self, request: CheckRequest, caller: Caller) -> tuple[Job[CheckOrder, CheckReport], bool]:
        if request.full or request.read_since is not None:
            caller.require_admin("ask for a full check or a round")
        order = CheckOrder(request.repo, request.full, request.read_since)
        return self.enqueue(order, caller, only_if_idle=request.only_if_idle)

    def merge(self, live: Job[CheckOrder, CheckReport], order: CheckOrder) -> CheckOrder:
        since = live.order.read_since and order.read_since and max(live.order.read_since, order.read_since)
        return CheckOrder(order.repo, live.order.full or order.full, since)

    def run(self, order: CheckOrder, context: Context) -> CheckReport:
        started, shared = time.time(), list[tuple[int, ...]]()

        def to_read(files: list[str]) -> list[str]:
            # Loose objects are too many to remember, and are small.
            keys = {file: _identity(repo, file) for file in files if "/pack/" in file}
            since = math.inf if order.read_since is None or order.full else order.read_since
            wanted = [file for file in files if self._read_at.get(keys.get(file, ()), -1) < since]
            shared.extend(filter(None, map(keys.get, wanted)))
            return wanted

        with open_repository(order.repo, self.settings, context, maybe_damaged=True) as repo:
            found = examine(repo, full=order.full, to_read=to_read)
            forks = mark_sharers(repo, found)
            if not found.damage:
                note_missing_refs(repo)
                note_broken_lost_work(repo)
        for fork in forks:
            self.env.refresh(fork)
        if found.damage:
            self._read_at.clear()
            failure = damage_failure(found.damage, len(forks))
            if read_health(repo.git_dir).damage:
                raise failure
            raise JobFailure(failure.code, f"{failure} It could not be marked, so status may not show this.")
        if len(self._read_at) > MOST_REMEMBERED:
            self._read_at.clear()
        self._read_at |= dict.fromkeys(shared, started)
        return CheckReport(found.bytes_read, found.full, tuple(repo.notes))


def damage_failure(damage: Sequence[Damage], forks: int = 0, remedy: str | None = None) -> JobFailure:
    """The first findings, and the remedy for each kind among them."""
    shown = damage[:3]
    words = [*map(str, shown), *[f"{len(damage) - 3} or more other files are damaged."] * (len(damage) > 3)]
    words += [f"The same file is in {plural(forks, 'fork')}, now marked too."] * bool(forks)
    remedies = [remedy] if remedy else dict.fromkeys(each.remedy for each in shown)
    return JobFailure(ErrorCode.DAMAGED, " ".join(["It is damaged.", *words, *remedies]))


def diagnosed(failure: JobFailure, name: str, policy: GcPolicy, context: Context) -> JobFailure:
    """Record the damage that another job has met, and say what it is."""
    if failure.code is not ErrorCode.DAMAGED:
        return failure
    with suppress(JobFailure), open_repository(name, policy, context, maybe_damaged=True) as repo:
        if not (damage := read_health(repo.git_dir).damage):
            # Marked first, since the check may be cancelled or fail to finish.
            met = Damage("unchecked", "", without_advice(failure), "gclane check says what it is.")
            write_health(repo.git_dir, read_health(repo.git_dir)._replace(damage=(met,)))
            mark_sharers(repo, found := examine(repo))
            damage = tuple(found.damage)
        if damage:
            said = without_advice(failure)
            return JobFailure(ErrorCode.DAMAGED, f"{damage_failure(damage)} ({said.rstrip('.')}.)")
    return failure


def _identity(repo: Repository, file: str) -> tuple[int, ...]:
    """Empty unless the file is hard-linked or borrowed."""
    status = status_of(os.path.join(repo.git_dir, file))
    shared = status and (status.st_nlink > 1 or os.path.isabs(file))
    return (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns) if status and shared else ()
