"""The prune of LFS files as a kind of job. Only this kind deletes them, and no schedule asks for it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from gclane.hosts.gitea.lfs import GiteaLfs, gitea_lfs
from gclane.maintenance.lfs import stores_of_box
from gclane.maintenance.ways import Tally
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.repo.lfs.store import Store
from gclane.repo.policy import GcPolicy, most_cautious, retention_of
from gclane.repo.record.health import MOST_LISTED
from gclane.repo.repository import as_failure
from gclane.tasks.lfs_prune.named import NamedFiles, named_files
from gclane.tasks.lfs_prune.plan import DELETE, TABLE, TO_LIMBO, Plan, PrunedFile, PrunedStore
from gclane.tasks.options import option
from gclane.tasks.task import Scope, Task, TaskEnv
from gclane.util.bulk import scratch_table
from gclane.util.errors import Conflict, ErrorCode, JobFailure, Note
from gclane.util.fs import is_full_disk
from gclane.util.text import plural
from gclane.util.units import reclaimed, show_duration, show_size

LEFT_OUT = "left-out"


@dataclass(frozen=True)
class PruneOrder:
    dry_run: bool = False
    empty_limbo: bool = option(False, "Delete what is in limbo now, however short its time there.")
    fingerprint: str | None = option(
        None,
        "A dry run's. Nothing is done unless it is what that showed.",
        accepts=Annotated[str, Field(pattern=r"^[0-9]{1,15}-[0-9a-f]{16}$")] | None,
    )


@dataclass(frozen=True)
class PruneReport:
    dry_run: bool
    bytes_reclaimed: int  # what entered limbo is freed by a later prune
    stores: tuple[PrunedStore, ...]
    largest: tuple[PrunedFile, ...]
    notes: tuple[Note, ...]
    fingerprint: str

    @property
    def is_complete(self) -> bool:
        return all(note.code != LEFT_OUT for note in self.notes)


class LfsPrune(Task[PruneOrder, PruneReport]):
    noun = "LFS prune"
    name, title, order_type, report_type = "lfs-prune", "LFS prunes", PruneOrder, PruneReport
    scope, admin_only = Scope.BOX, "prune LFS files"

    def __init__(self, env: TaskEnv) -> None:
        super().__init__(env)
        self.retention = retention_of(env.settings)

    @staticmethod
    def summary(report: PruneReport) -> str:
        parts = []
        for action in (DELETE, TO_LIMBO):
            if stores := [store for store in report.stores if store.action == action]:
                files, size = sum(store.files for store in stores), sum(store.size for store in stores)
                parts.append(_fate(action, files, size, dry_run=report.dry_run))
        if report.bytes_reclaimed:
            parts.append(reclaimed(report.bytes_reclaimed))
        if not parts:
            return "no LFS file is due to go" if report.is_complete else "no LFS file can go yet"
        return "; ".join(parts if report.is_complete else [*parts, "some were left out"])

    @staticmethod
    def details(report: PruneReport) -> list[str]:
        return [
            *(
                f"{each.name}: {_fate(each.action, each.files, each.size, dry_run=report.dry_run)}"
                for each in report.stores
            ),
            *(f"{file.id}  {show_size(file.size)} in {file.store}: {file.why}" for file in report.largest),
            *Task.details(report),
        ]

    def topic(self, order: PruneOrder) -> str:
        topic = "LFS files and limbo" if order.empty_limbo else "LFS files"
        return f"{topic} (preview)" if order.dry_run else topic

    def merge(self, live: Job[PruneOrder, PruneReport], order: PruneOrder) -> PruneOrder:
        if order.fingerprint not in (None, live.order.fingerprint):
            raise Conflict(f"{live.id} is pruning on another preview. Ask again when it has ended.")
        return live.order

    def run(self, order: PruneOrder, context: Context) -> PruneReport:
        policy = most_cautious(self.settings, None, context.retentions)
        if order.empty_limbo:
            policy = replace(policy, limbo=0)
        with gitea_lfs(policy) as gitea, named_files(policy, context) as named:
            prune = _Prune(named, gitea, policy, context)
            try:
                return prune.run(order)
            finally:
                for name in () if order.dry_run else prune.changed:
                    self.env.refresh(name)

    def count_ways(self, tally: Tally, context: Context) -> None:
        report = self.run(PruneOrder(dry_run=True, empty_limbo=True), context)
        for store in report.stores:
            tally.add("lfs-limbo" if store.action == DELETE else "lfs", store.name, store.size)
        tally.notes += (
            Note(note.code, f"LFS: {note.message}") for note in report.notes if note.code != "limbo"
        )


def _fate(action: str, files: int, size: int, *, dry_run: bool) -> str:
    which = f"{plural(files, 'file')} ({show_size(size)})"
    if action == DELETE:
        return f"would delete {which} from limbo" if dry_run else f"deleted {which} from limbo"
    return f"would move {which} to limbo" if dry_run else f"moved {which} to limbo"


class _Prune:
    """One run: search, plan, move, and search what was pushed meanwhile."""

    def __init__(self, named: NamedFiles, gitea: GiteaLfs | None, policy: GcPolicy, context: Context) -> None:
        self._named, self._gitea, self._policy, self._context = named, gitea, policy, context
        self._stores = stores_of_box(named.repos, gitea)
        self._notes = [Note(LEFT_OUT, gitea.why_unseen.message)] if gitea and gitea.why_unseen else []
        if gitea and (away := gitea.why_store_is_away()):
            self._notes.append(Note(LEFT_OUT, away))
        self.changed: set[str] = set()  # the repositories whose own stores have

    def run(self, order: PruneOrder) -> PruneReport:
        # Files that have come of age since a preview are left for the next.
        at = round(time.time(), 3)
        if order.fingerprint:
            at = min(at, int(order.fingerprint.partition("-")[0]) / 1000)
        if self._stores:
            self._named.search(self._gitea, record=not order.dry_run)
        with scratch_table(TABLE) as table:
            plan = Plan(table, self._named, self._policy, at)
            if not order.dry_run:
                self._bring_back(plan)
            self._fill(plan)
            fingerprint = plan.fingerprint
            if order.fingerprint not in (None, fingerprint) and not self._named.gaps:
                raise JobFailure(
                    ErrorCode.BUSY,
                    "Nothing was pruned, since what is due has changed.",
                    "Look at a new preview.",
                )
            if plan.stores() and not order.dry_run:
                self._carry_out(plan)
            if any(store.action == TO_LIMBO for store in plan.stores()):
                wait = show_duration(self._policy.limbo)
                later = f"at the first prune after {wait}, or " if self._policy.limbo else ""
                freed_when = f"Their space is freed {later}by gclane lfs prune --empty-limbo"
                self._notes.append(Note("limbo", f"Files in limbo can still come back. {freed_when}"))
            freed = 0 if order.dry_run else plan.bytes_freed
            notes = (*self._notes, *plan.kept())
            return PruneReport(order.dry_run, freed, plan.stores(), tuple(plan.largest()), notes, fingerprint)

    def _fill(self, plan: Plan) -> None:
        """Add each store that can be judged."""
        if gaps := self._named.gaps:
            more = [f"So it is with {len(gaps) - MOST_LISTED:,} more."] if gaps[MOST_LISTED:] else []
            said = ["No file goes until every repository can be searched.", *gaps[:MOST_LISTED], *more]
            self._notes += (Note(LEFT_OUT, sentence) for sentence in said)
            return
        for store, name in self._stores.items():
            with self._working_in(store, plan, "plan"):
                if not (self._gitea and store.is_giteas):
                    plan.add_own(store, name)
                    continue
                plan.add_giteas(self._gitea, store, name)
                if self._gitea.why_unlisted:  # it tells of uploads that used a file which was there
                    raise JobFailure(ErrorCode.REFUSED, str(self._gitea.why_unlisted))

    def _carry_out(self, plan: Plan) -> None:
        due = {store.name for store in plan.stores()}
        stores = {store: name for store, name in self._stores.items() if name in due}
        self.changed.update(name for store, name in stores.items() if not store.is_giteas)
        for store in stores:
            with self._working_in(store, plan, "move-to-limbo"):
                self._move_to_limbo(store, plan)
        self._named.search_pushes()
        self._bring_back(plan)
        for store, name in stores.items():
            with self._working_in(store, plan, "delete"):
                for id in plan.ids(name, DELETE):
                    store.delete_from_limbo(id)

    def _move_to_limbo(self, store: Store, plan: Plan) -> None:
        name, left = self._stores[store], 0
        for id in plan.ids(name, TO_LIMBO):
            try:
                with suppress(FileNotFoundError):  # Gitea has deleted it with its repository
                    store.move_to_limbo(id)
            except OSError as error:
                if not is_full_disk(error):
                    raise
                plan.spare(name, id)
                left += 1
        if left:
            why = f"The disk is too full for limbo to list {plural(left, 'more file')} of {name}."
            self._notes.append(Note(LEFT_OUT, f"{why} Prune with --empty-limbo, and then again."))

    def _bring_back(self, plan: Plan) -> None:
        """Return from limbo what is named, and take it out of the plan."""
        back = 0
        for store, name in self._stores.items():
            with self._working_in(store, plan, "bring-back"):
                for file in store.files_in_limbo():
                    if file.id in self._named:
                        plan.spare(name, file.id)
                        back += store.bring_back(file.id)
        if back:
            self._notes.append(
                Note("lfs-back", f"{plural(back, 'file')} that a pointer names came back from limbo")
            )

    @contextmanager
    def _working_in(self, store: Store, plan: Plan, step: str) -> Iterator[None]:
        """Take a step as a store's owner. If it fails, the store is left out from there on."""
        self._context.check()
        self._context.progress(step, None, None)
        try:
            with store.as_owner():
                yield
        except (OSError, JobFailure) as error:
            plan.drop(name := self._stores[store])
            self._notes.append(Note(LEFT_OUT, f"{name} was left out: {as_failure(error)}"))
