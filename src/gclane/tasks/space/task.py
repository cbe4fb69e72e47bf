"""One job that lists the ways to get space back, and takes those that were asked for."""

import shutil
import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from gclane.hosts.gitea.folders import ARCHIVES, HostFolder, giteas_folders
from gclane.maintenance.ways import LOSSLESS, UNDONE, Tally, Way
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.repo.policy import retention_of
from gclane.repo.record.health import MOST_LISTED
from gclane.repo.record.losses import LATEST
from gclane.tasks.options import option
from gclane.tasks.task import Scope, Task, TaskEnv
from gclane.util.errors import Conflict, Note
from gclane.util.text import plural
from gclane.util.units import reclaimed, show_size


@dataclass(frozen=True)
class SpaceOrder:
    free: bool = option(False, "Take the ways that lose nothing.")
    delete: str | None = option(
        None, "Delete this for good.", accepts=Literal["limbo", "set-aside", "shared-garbage"] | None
    )
    listed_at: float | None = option(
        None,
        "An earlier list's. Nothing that is newer is deleted.",
        accepts=Annotated[float, Field(gt=0, lt=LATEST)] | None,
    )


@dataclass(frozen=True)
class SpaceReport:
    bytes_reclaimed: int
    free: int  # on the root's file system, afterwards
    ways: tuple[Way, ...]  # those that are left, the safest first
    listed_at: float
    host_folders: tuple[HostFolder, ...] = ()
    notes: tuple[Note, ...] = ()
    has_freed: bool = False  # it was asked for more than a list

    @property
    def is_complete(self) -> bool:
        return all(note.code != UNDONE for note in self.notes)


class FreeSpace(Task[SpaceOrder, SpaceReport]):
    name, title, order_type, report_type = "space", "Freeing space", SpaceOrder, SpaceReport
    scope, admin_only = Scope.BOX, "free space"

    def __init__(self, env: TaskEnv) -> None:
        super().__init__(env)
        self.retention = retention_of(env.settings)

    @staticmethod
    def summary(report: SpaceReport) -> str:
        parts = [reclaimed(report.bytes_reclaimed)] if report.has_freed else []
        ways = plural(len(report.ways), "way") if report.ways else "no way"
        parts.append(f"{show_size(report.free)} free, and {ways} to get more")
        return "; ".join(parts if report.is_complete else [*parts, "some places were left out"])

    @staticmethod
    def details(report: SpaceReport) -> list[str]:
        lines: list[str] = []
        for way in report.ways:
            places = ", ".join(f"{name} {show_size(size)}" for name, size in way.largest.items())
            lines += (
                f"{show_size(way.size):>9}  {way.what} ({places}). It loses {way.loses or 'nothing'}.",
                f"{'':9}  {way.command}",
            )
        lines += (
            f"Gitea: {show_size(each.size)} of {each.label.lower()} in {each.path}. To free: {each.freed_by}."
            for each in report.host_folders
        )
        return lines + Task.details(report)

    def topic(self, order: SpaceOrder) -> str:
        asked = ["free"] if order.free else []
        if order.delete:
            asked.append(f"delete {order.delete}")
        return f"space ({', '.join(asked)})" if asked else "space"

    def merge(self, live: Job[SpaceOrder, SpaceReport], order: SpaceOrder) -> SpaceOrder:
        if order.listed_at not in (None, live.order.listed_at):
            raise Conflict(f"{live.id} is deleting by another list. Ask again when it has ended.")
        return live.order

    def run(self, order: SpaceOrder, context: Context) -> SpaceReport:
        kinds: list[Task[Any, Any]] = [
            queue.kind for queue in self.env.queues.values() if isinstance(queue.kind, Task)
        ]
        freed = self._take(order, kinds, context)
        left, listed_at = Tally(), time.time()
        for kind in kinds:
            kind.count_ways(left, context)
        folders = giteas_folders(self.settings)
        for folder in folders:
            if folder.label == ARCHIVES:
                left.add("archives", folder.path, folder.size)
        # What did not fit has been said by the attempt.
        more = (note for note in left.notes if not (order.free and note.code == "no-space"))
        notes = sorted(dict.fromkeys((*freed.notes, *more)), key=lambda note: note.code != UNDONE)
        return SpaceReport(
            bytes_reclaimed=freed.total,
            free=shutil.disk_usage(self.settings.root or "/").free,
            ways=left.ways(),
            listed_at=listed_at,
            host_folders=tuple(folder for folder in folders if folder.label != ARCHIVES),
            notes=tuple(notes[:MOST_LISTED]),
            has_freed=bool(order.free or order.delete),
        )

    def _take(self, order: SpaceOrder, kinds: list[Task[Any, Any]], context: Context) -> Tally:
        """Take the ways that were asked for. What did not fit is tried again while others make room."""
        freed, before = Tally(), order.listed_at or time.time()
        codes = [*([order.delete] if order.delete else ()), *(LOSSLESS if order.free else ())]
        while True:
            total, freed.notes = freed.total, []
            for code in codes:
                for kind in kinds:
                    kind.take_way(code, before, freed, context)
            if freed.total <= total or all(note.code != UNDONE for note in freed.notes):
                return freed
