"""Erase as a kind of job: a preview, or the erasure and the search that proves it."""

import time
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

from pydantic import TypeAdapter

from gclane.auth.caller import Caller
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.repo.repository import as_failure
from gclane.tasks.erase.advice import what_gitea_keeps
from gclane.tasks.erase.find import RECENT_JOBS, FindReport, find, live_orders, report_of
from gclane.tasks.erase.forgetting import forget_ids, without_ids
from gclane.tasks.erase.order import FindOrder, find_order
from gclane.tasks.erase.plan import Plan, make_plan
from gclane.tasks.erase.run import erase
from gclane.tasks.erase.snapshots import erase_from_backup
from gclane.tasks.erase.unnamed import UnnamedFiles
from gclane.tasks.erase.wanted import OTHER_PATHS, Wanted
from gclane.tasks.options import option
from gclane.tasks.task import Scope, Task
from gclane.util.errors import Conflict, ErrorCode, JobFailure, Note, Refused
from gclane.util.text import plural, some_of
from gclane.util.units import DAY

CONFIRMATION = "erase"
_ROTATE = Note("rotate", "If it was a secret, rotate it first of all: whoever fetched it still has it.")
_BEYOND = Note(
    "beyond", "Erase cannot reach clones, mirrors, other backups, the host's database or freed disk blocks."
)
_KEPT_IN_BACKUP = Note(
    "in-backup",
    "The backup still has it: as a config, a hook or a file of Gitea's, which a restore needs, or in a "
    "damaged part. See gclane backup verify. It leaves with the snapshots that have it.",
)
_FILES = Note(
    "files-stay", "The files of a commit are objects of their own. To erase one, give its id or the file too."
)


@dataclass(frozen=True)
class EraseOrder(FindOrder):
    dry_run: bool = False
    drop_refs: bool = option(False, "Delete refs that hold it and are no branch or tag.")
    fingerprint: str | None = option(
        None, "The dry run's. Default: that of a dry run of the same within the last day."
    )


@dataclass(frozen=True)
class EraseReport:
    before: FindReport
    after: FindReport | None  # the search that followed; None in a dry run
    obstacles: tuple[str, ...] = ()
    other_refs: tuple[str, ...] = ()  # those that drop_refs deletes
    saved_refs: tuple[str, ...] = ()  # those that leave the snapshots in which they held it
    objects_erased: int = 0  # with the trees, commits and tags that led to them
    notes: tuple[Note, ...] = ()
    fingerprint: str = ""  # of what would go; an erase that is given it does that or nothing

    @property
    def is_complete(self) -> bool:
        if any(note.code == OTHER_PATHS for note in self.before.notes):
            return False
        return self.after is None or self.after.answer == "nowhere"


class Erase(Task[EraseOrder, EraseReport]):
    noun = "erase"
    name, title, order_type, report_type = "erase", "Erasures", EraseOrder, EraseReport
    scope, admin_only = Scope.BOX, "erase an object"
    request_only: ClassVar = {
        "confirm": (str | None, option(None, f"Unless it is a dry run, the word {CONFIRMATION}."))
    }

    @staticmethod
    def summary(report: EraseReport) -> str:
        count = len(report.before.found)
        if report.before.answer != "found":
            return (report.after or report.before).summary
        places = {"LFS": report.before.lfs_files, "the backup": report.before.backup_files}
        names = [plural(count, "repository")] if count else []
        repos = " and from ".join(names + [place for place, files in places.items() if files])
        if not report.after:
            would = "cannot be erased yet" if report.obstacles else "would be erased"
            return f"the file {would} from {repos}"
        again = "STILL THERE, or pushed again: " if report.after.answer == "found" else "a new search says: "
        what = plural(report.objects_erased, "object") if report.objects_erased else "the file"
        return f"erased {what} from {repos}; {again}{report.after.summary}"

    @staticmethod
    def is_good_news(report: EraseReport) -> bool:
        last = report.after or report.before
        return not (report.obstacles or last.what_stays or last.answer == "unknown")

    @staticmethod
    def details(report: EraseReport) -> list[str]:
        lines = list((report.after or report.before).lines)
        if report.other_refs and not report.obstacles:
            fate = "dropped" if report.after else "to be dropped"
            lines.append(f"{fate}: {some_of(list(report.other_refs))}")
        if report.saved_refs and not report.obstacles:
            fate = "taken" if report.after and not report.after.backup_files else "to be taken"
            lines.append(
                f"{fate} out of the snapshots in which they had the file: {', '.join(report.saved_refs)}"
            )
        return [*lines, *report.obstacles, *(note.message for note in report.notes)]

    def topic(self, order: EraseOrder) -> str:
        topic = f"{order.topic} (dry run)" if order.dry_run else order.topic
        return f"{topic} (dropping refs)" if order.drop_refs else topic

    def order_for(self, request: dict[str, Any], caller: Caller) -> EraseOrder:
        dry_run = request["dry_run"]
        if not dry_run and (request["confirm"] or "").strip().lower() != CONFIRMATION:
            raise Refused(f"Nothing was erased. To confirm, give the word {CONFIRMATION}.")
        about = find_order(request, self.settings, live_orders(self))
        fingerprint = None if dry_run else request["fingerprint"] or self._previewed(about)
        options = {"dry_run": dry_run, "drop_refs": request["drop_refs"], "fingerprint": fingerprint}
        return EraseOrder(**asdict(about), **options)

    def merge(self, live: Job[EraseOrder, EraseReport], order: EraseOrder) -> EraseOrder:
        if order.fingerprint not in (None, live.order.fingerprint):
            raise Conflict(f"{live.id} is erasing that on another preview. Ask again when it has ended.")
        return live.order

    def _previewed(self, about: FindOrder) -> str | None:
        """The fingerprint of the last job on the same objects, if that was a dry run within the last day."""
        job = next((job for job in self.queue.jobs(limit=RECENT_JOBS) if job.order.is_about(about)), None)
        if not (job and job.order.dry_run and job.report and job.enqueued_at.timestamp() > time.time() - DAY):
            return None
        return job.report.fingerprint or None

    def run(self, order: EraseOrder, context: Context) -> EraseReport:
        plan = make_plan(wanted := Wanted.of(order, self.env, context))
        obstacles = list(plan.obstacles)
        if plan.other_refs and not order.drop_refs:
            obstacles.append(f"Other refs hold it ({some_of(plan.other_refs)}). --drop-refs deletes them.")
        notes = [*([_FILES] if plan.leaves_files else []), *what_gitea_keeps(wanted, plan.holders)]
        report = EraseReport(
            report_of(wanted, plan.search, plan.found),
            after=None,
            other_refs=tuple(plan.other_refs),
            saved_refs=tuple(plan.saved_refs),
            notes=tuple(notes),
        )
        if order.dry_run:
            if report.before.answer == "nowhere":
                forget_ids(self.env.database, wanted.ids)
            return replace(
                report, obstacles=tuple(obstacles), fingerprint="" if plan.obstacles else plan.fingerprint
            )
        if not obstacles and order.fingerprint not in (None, plan.fingerprint):
            obstacles.append("What would go is not what the preview showed. Look at a new preview first.")
        if obstacles:
            raise JobFailure(ErrorCode.BUSY, "Nothing was erased. " + " ".join(obstacles))
        return self._erase(wanted, plan, report)

    def _erase(self, wanted: Wanted, plan: Plan, report: EraseReport) -> EraseReport:
        # A version that is left alone may lose the last commits that have it at this path.
        staying = (each for each in wanted.versions if each.stays and each.size)
        wanted.unnamed.note_versions(wanted.order.repo or "", staying, wanted.lfs_ids)
        try:
            count = erase(plan, self.settings, wanted.context, wanted.unnamed)
        finally:
            for hit in plan.search.hits:
                self.env.refresh(hit.repo.name)
        self.env.host.sizes_changed()
        unreached = self._erase_from_backup(plan, wanted.context, wanted.unnamed)
        after = find(wanted.again(plan.search.ids))
        after = replace(after, unread=(*unreached, *after.unread))
        if after.answer == "nowhere" and unreached:
            after = replace(after, answer="unknown")
        if after.backup_files and not unreached:
            report = replace(report, notes=(*report.notes, _KEPT_IN_BACKUP))
        report = replace(report, after=after, objects_erased=count, notes=(_ROTATE, *report.notes, _BEYOND))
        if after.answer != "nowhere":
            return report
        ids = {*plan.search.ids, plan.fingerprint}
        forget_ids(self.env.database, ids)
        stored = TypeAdapter(EraseReport)
        return stored.validate_json(without_ids(stored.dump_json(report).decode(), sorted(ids)))

    def _erase_from_backup(self, plan: Plan, context: Context, unnamed: UnnamedFiles) -> list[str]:
        """Returns why it was not reached, if it was not."""
        try:
            if self.settings.backup_dir:
                erase_from_backup(plan.search, self.settings, context, unnamed)
        except (JobFailure, OSError, Refused) as error:
            context.check()
            why = error if isinstance(error, Refused) else as_failure(error)
            return [f"the backup or its off-site copy was not rewritten. {why} Then erase again."]
        return []
