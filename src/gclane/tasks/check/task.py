"""The check as a kind of job."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from gclane.hosts.gitea.lfs import UNKNOWN
from gclane.hosts.opening import open_repository
from gclane.maintenance.integrity.examine import examine
from gclane.maintenance.integrity.lfs import SoundFiles, caveat
from gclane.maintenance.integrity.lost_work import note_broken_lost_work
from gclane.maintenance.integrity.sharers import mark_sharers
from gclane.maintenance.integrity.verdict import damage_failure
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.repo.record.health import Health, read_health
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import note_missing_refs
from gclane.tasks.options import option
from gclane.tasks.task import Task, TaskEnv
from gclane.util.errors import JobFailure, Note
from gclane.util.fs import status_of
from gclane.util.units import show_size

# Hard-linked files of a round: some tens of megabytes of memory.
MOST_REMEMBERED = 100_000


@dataclass(frozen=True)
class CheckOrder:
    repo: str
    full: bool = option(
        False, "Run a whole git fsck, whatever earlier checks covered.", admin_only="ask for a full check"
    )
    read_since: float | None = option(
        None,
        "Admins only. Skip shared packs and LFS files that a check has read since this Unix time.",
        accepts=Annotated[float, Field(ge=0, le=2**40)] | None,
        admin_only="ask for a round of checks",
    )


@dataclass(frozen=True)
class CheckReport:
    bytes_read: int
    full: bool  # whether it took a whole git fsck
    notes: tuple[Note, ...] = ()

    @property
    def is_complete(self) -> bool:
        return all(note.code != UNKNOWN for note in self.notes)


class Check(Task[CheckOrder, CheckReport]):
    noun = "check"
    name, title, order_type, report_type = "check", "Checks", CheckOrder, CheckReport
    button = "Check"

    def __init__(self, env: TaskEnv) -> None:
        super().__init__(env)
        self._read_at: dict[tuple[int, ...], float] = {}  # shared files that were sound
        self._sound_lfs = SoundFiles()

    def close(self) -> None:
        super().close()
        self._sound_lfs.close()

    @staticmethod
    def summary(report: CheckReport) -> str:
        if not report.is_complete:
            return "unknown: its Git objects are sound, but its LFS files could not all be checked"
        read = f" in {show_size(report.bytes_read)}" if report.bytes_read else ""
        words = f"sound{caveat(report.notes)}: no damage found{read}"
        return f"{words}, with git fsck" if report.full else words

    @staticmethod
    def is_good_news(report: CheckReport) -> bool:
        return not caveat(report.notes)

    @staticmethod
    def tags(order: CheckOrder) -> list[str]:
        return ["full"] if order.full else []

    def interval(self) -> float | None:
        return self.settings.check_every

    def last_done(self, health: Mapping[str, Health]) -> Mapping[str, float]:
        """When each was last checked, by its own record, which follows a rename and outlasts the history."""
        return {name: each.checked_at or 0 for name, each in health.items()}

    def scheduled_order(self, repo: str | None, last_done: float) -> CheckOrder:
        # What another fork's check has read since this repository's last one need not be read again.
        return CheckOrder(repo or "", read_since=last_done)

    def merge(self, live: Job[CheckOrder, CheckReport], order: CheckOrder) -> CheckOrder:
        since = live.order.read_since and order.read_since and max(live.order.read_since, order.read_since)
        return CheckOrder(order.repo, live.order.full or order.full, since)

    def run(self, order: CheckOrder, context: Context) -> CheckReport:
        started = time.time()
        self._sound_lfs.since = since = (
            math.inf if order.read_since is None or order.full else order.read_since
        )
        shared: list[tuple[int, ...]] = []  # the identities of the shared files that this check reads

        def to_read(files: list[str]) -> list[str]:
            """The files, less the shared ones that a check has read since `read_since`."""
            # Loose objects are too many to remember, and are small.
            keys = {file: _identity(repo, file) for file in files if "/pack/" in file}
            wanted = [file for file in files if self._read_at.get(keys.get(file, ()), -1) < since]
            shared.extend(filter(None, map(keys.get, wanted)))
            return wanted

        with open_repository(order.repo, self.settings, context, maybe_damaged=True) as repo:
            found = examine(repo, full=order.full, to_read=to_read, sound_lfs=self._sound_lfs)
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


def _identity(repo: Repository, file: str) -> tuple[int, ...]:
    """A key for a file that is hard-linked or borrowed. Empty for any other."""
    status = status_of(os.path.join(repo.git_dir, file))
    shared = status and (status.st_nlink > 1 or os.path.isabs(file))
    return (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns) if status and shared else ()
