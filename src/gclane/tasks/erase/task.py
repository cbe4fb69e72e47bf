"""Erase as a kind of job: a preview, or the erasure and the search that proves it."""

from dataclasses import dataclass

from pydantic import Field

from gclane.auth.caller import Caller
from gclane.errors import ErrorCode, JobFailure, Note, Refused
from gclane.hosts.forge import some_of
from gclane.hosts.gitea.home import gitea_of
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.tasks.erase.find import FindReport, FindRequest, find, parse_ids, report_of, subject_of
from gclane.tasks.erase.run import erase, make_plan
from gclane.tasks.task import Name, Task
from gclane.units import plural

CONFIRMATION = "erase"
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


class EraseRequest(FindRequest):
    dry_run: bool = False
    drop_refs: bool = Field(False, description="Delete refs that hold it and are no branch or tag.")
    confirm: Name | None = Field(None, description=f"Unless it is a dry run, the word {CONFIRMATION}.")


@dataclass(frozen=True)
class EraseOrder:
    ids: tuple[str, ...]
    dry_run: bool = False
    drop_refs: bool = False


@dataclass(frozen=True)
class EraseReport:
    before: FindReport
    after: FindReport | None  # the search that followed; None in a dry run
    obstacles: tuple[str, ...] = ()
    other_refs: tuple[str, ...] = ()  # those that drop_refs deletes
    objects_erased: int = 0  # with the trees, commits and tags that led to them
    notes: tuple[Note, ...] = ()


class Erase(Task[EraseOrder, EraseReport]):
    name, title, order_type, report_type = "erase", "Erasures", EraseOrder, EraseReport
    request_type, admin_only = EraseRequest, "erase an object"

    @staticmethod
    def summary(report: EraseReport) -> str:
        repos = plural(len(report.before.found), "repository")
        if not report.before.found:
            return report.before.summary
        if not report.after:
            return (
                f"cannot be erased yet from {repos}" if report.obstacles else f"would be erased from {repos}"
            )
        again = "STILL THERE, or pushed again: " * bool(report.after.found)
        return f"erased {plural(report.objects_erased, 'object')} from {repos}; {again}{report.after.summary}"

    @staticmethod
    def details(report: EraseReport) -> list[str]:
        fate = "dropped" if report.after else "to be dropped"
        dropped = [f"{fate}: {some_of(list(report.other_refs))}"] * bool(
            report.other_refs and not report.obstacles
        )
        lines = (report.after or report.before).lines
        return [*lines, *dropped, *report.obstacles, *(note.message for note in report.notes)]

    def subject(self, order: EraseOrder) -> str:
        return subject_of(order.ids) + " (dry run)" * order.dry_run + " (dropping refs)" * order.drop_refs

    def submit(self, request: EraseRequest, caller: Caller) -> tuple[Job[EraseOrder, EraseReport], bool]:
        if not request.dry_run and (request.confirm or "").strip().lower() != CONFIRMATION:
            raise Refused(f"Nothing was erased. To confirm, give the word {CONFIRMATION}.")
        return self.enqueue(EraseOrder(parse_ids(request.ids), request.dry_run, request.drop_refs), caller)

    def settle(self, order: EraseOrder) -> None:
        """What a killed erase left is put right by the next scan or job in that repository."""

    def run(self, order: EraseOrder, context: Context) -> EraseReport:
        plan = make_plan(ids := set(map(bytes.fromhex, order.ids)), self.settings, context)
        before, obstacles = report_of(plan.search, plan.found), plan.obstacles
        if plan.other_refs and not order.drop_refs:
            obstacles.append(f"Other refs hold it ({some_of(plan.other_refs)}). --drop-refs deletes them.")
        files_stay = (_FILES,) * plan.leaves_files
        if order.dry_run:
            return EraseReport(before, None, tuple(obstacles), tuple(plan.other_refs), notes=files_stay)
        if obstacles:
            raise JobFailure(ErrorCode.BUSY, "Nothing was erased. " + " ".join(obstacles))
        try:
            count = erase(ids, plan, self.settings, context)
        finally:
            for hit in plan.search.hits:
                self.env.refresh(hit.repo.name)
        self.env.host.sizes_changed()
        notes = (
            _ROTATE,
            *files_stay,
            _BEYOND,
            *[_GITEA] * bool(self.settings.gitea_url or gitea_of(self.settings.root or "")),
        )
        return EraseReport(
            before, find(order.ids, self.settings, context), (), tuple(plan.other_refs), count, notes
        )
