"""Erase as a kind of job: a preview, or the erasure and the search that proves it."""

import time
from dataclasses import dataclass
from typing import Any, ClassVar

from gclane.auth.caller import Caller
from gclane.hosts.gitea.home import gitea_of
from gclane.maintenance.backup.attention import last_day_kept
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.settings import Settings
from gclane.tasks.erase.find import FindOrder, FindReport, find, parse_ids, report_of, topic_of
from gclane.tasks.erase.run import erase, make_plan
from gclane.tasks.options import option
from gclane.tasks.task import Scope, Task
from gclane.util.errors import Conflict, ErrorCode, JobFailure, Note, Refused
from gclane.util.text import plural, some_of
from gclane.util.time import show_day
from gclane.util.units import DAY

CONFIRMATION = "erase"
# Erases are rare, so a preview is among this many of the newest.
RECENT_JOBS = 100
_ROTATE = Note("rotate", "If it was a secret, rotate it first of all: whoever fetched it still has it.")
_BEYOND = Note(
    "beyond", "Erase cannot reach clones, mirrors, backups, the host's database or freed disk blocks."
)
_FILES = Note(
    "files-stay", "The files of a commit are objects of their own. To erase one, give its id or the file too."
)
_GITEA = Note(
    "gitea",
    "In Gitea, review comments can still show it, as can repository archives and the code search's index.",
)


@dataclass(frozen=True)
class EraseOrder(FindOrder):
    dry_run: bool = False
    drop_refs: bool = option(False, "Delete refs that hold it and are no branch or tag.")
    fingerprint: str | None = option(
        None, "The dry run's. Default: that of a dry run of these ids within the last day."
    )


@dataclass(frozen=True)
class EraseReport:
    before: FindReport
    after: FindReport | None  # the search that followed; None in a dry run
    obstacles: tuple[str, ...] = ()
    other_refs: tuple[str, ...] = ()  # those that drop_refs deletes
    objects_erased: int = 0  # with the trees, commits and tags that led to them
    notes: tuple[Note, ...] = ()
    fingerprint: str = ""  # of what would go; an erase that is given it does that or nothing

    @property
    def is_complete(self) -> bool:
        return self.after is None or self.after.answer == "nowhere"


class Erase(Task[EraseOrder, EraseReport]):
    name, title, order_type, report_type = "erase", "Erasures", EraseOrder, EraseReport
    scope, admin_only = Scope.BOX, "erase an object"
    request_only: ClassVar = {
        "confirm": (str | None, option(None, f"Unless it is a dry run, the word {CONFIRMATION}."))
    }

    @staticmethod
    def summary(report: EraseReport) -> str:
        repos = plural(len(report.before.found), "repository")
        if not (report.before.found or report.before.lfs_files):
            return report.before.summary
        if report.before.lfs_files:
            repos += " and from LFS"
        if not report.after:
            return (
                f"cannot be erased yet from {repos}" if report.obstacles else f"would be erased from {repos}"
            )
        again = "STILL THERE, or pushed again: " if report.after.found or report.after.lfs_files else ""
        return f"erased {plural(report.objects_erased, 'object')} from {repos}; {again}{report.after.summary}"

    @staticmethod
    def details(report: EraseReport) -> list[str]:
        lines = list((report.after or report.before).lines)
        if report.other_refs and not report.obstacles:
            fate = "dropped" if report.after else "to be dropped"
            lines.append(f"{fate}: {some_of(list(report.other_refs))}")
        return [*lines, *report.obstacles, *(note.message for note in report.notes)]

    def topic(self, order: EraseOrder) -> str:
        topic = topic_of(order.ids)
        if order.dry_run:
            topic += " (dry run)"
        return f"{topic} (dropping refs)" if order.drop_refs else topic

    def order_for(self, request: dict[str, Any], caller: Caller) -> EraseOrder:
        dry_run = request["dry_run"]
        if not dry_run and (request["confirm"] or "").strip().lower() != CONFIRMATION:
            raise Refused(f"Nothing was erased. To confirm, give the word {CONFIRMATION}.")
        ids = parse_ids(request["ids"])
        fingerprint = None if dry_run else request["fingerprint"] or self._previewed(ids)
        return EraseOrder(ids, request["from_files"], dry_run, request["drop_refs"], fingerprint)

    def merge(self, live: Job[EraseOrder, EraseReport], order: EraseOrder) -> EraseOrder:
        if order.fingerprint not in (None, live.order.fingerprint):
            raise Conflict(f"{live.id} is erasing that on another preview. Ask again when it has ended.")
        return live.order

    def newest_of(self, ids: tuple[str, ...]) -> Job[EraseOrder, EraseReport] | None:
        """The last erase or dry run of these ids, among the recent ones."""
        return next((job for job in self.queue.jobs(limit=RECENT_JOBS) if job.order.ids == ids), None)

    def _previewed(self, ids: tuple[str, ...]) -> str | None:
        """The fingerprint of the last job on these ids, if that was a dry run within the last day."""
        job = self.newest_of(ids)
        if not (job and job.order.dry_run and job.report and job.enqueued_at.timestamp() > time.time() - DAY):
            return None
        return job.report.fingerprint or None

    def run(self, order: EraseOrder, context: Context) -> EraseReport:
        plan = make_plan(set(order.ids), self.settings, context, from_files=order.from_files)
        before = report_of(plan.search, plan.found)
        obstacles = list(plan.obstacles)
        if plan.other_refs and not order.drop_refs:
            obstacles.append(f"Other refs hold it ({some_of(plan.other_refs)}). --drop-refs deletes them.")
        staying = [_FILES] if plan.leaves_files else []
        if before.backup_files:
            staying.append(_in_backup(self.settings))
        if order.dry_run:
            fingerprint = "" if plan.obstacles else plan.fingerprint
            return EraseReport(
                before,
                after=None,
                obstacles=tuple(obstacles),
                other_refs=tuple(plan.other_refs),
                notes=tuple(staying),
                fingerprint=fingerprint,
            )
        if not obstacles and order.fingerprint not in (None, plan.fingerprint):
            obstacles.append("What would go is not what the preview showed. Look at a new preview first.")
        if obstacles:
            raise JobFailure(ErrorCode.BUSY, "Nothing was erased. " + " ".join(obstacles))
        try:
            count = erase(plan, self.settings, context)
        finally:
            for hit in plan.search.hits:
                self.env.refresh(hit.repo.name)
        self.env.host.sizes_changed()
        notes = [_ROTATE, *staying, _BEYOND]
        if self.settings.gitea_url or gitea_of(self.settings):
            notes.append(_GITEA)
        # The first search has found every id that the content has in LFS.
        after = find(plan.search.ids, self.settings, context, from_files=True)
        return EraseReport(
            before, after, other_refs=tuple(plan.other_refs), objects_erased=count, notes=tuple(notes)
        )


def _in_backup(settings: Settings) -> Note:
    return Note(
        "in-backup",
        f"IT STAYS IN THE BACKUP until {show_day(last_day_kept(settings))} at the latest. To be rid of it "
        "now, set a new backup_dir and restic_repository, run gclane backup, and delete the old ones.",
    )
