"""The repair as a kind of job: its stages, from the least to the most that it takes from elsewhere."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from pydantic import Field

from gclane.auth.caller import Caller
from gclane.errors import Conflict, ErrorCode, JobFailure, Note
from gclane.git.owner import acting_as
from gclane.hosts.opening import open_repository
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.repo import record
from gclane.repo.debris import SIDECARS
from gclane.repo.fsck import Fsck, run_fsck
from gclane.repo.keeping import note_missing_refs
from gclane.repo.locks import WRITE_REFS, Locks
from gclane.repo.losses import read_losses
from gclane.repo.missing_refs import nameless_tips
from gclane.repo.names import discover, path_of
from gclane.repo.packs import remove_staged
from gclane.repo.policy import GcPolicy
from gclane.repo.record import Damage, set_aside
from gclane.repo.refs import absent
from gclane.repo.reftables import bad_tables, has_reftable
from gclane.repo.repository import Repository, as_failure
from gclane.repo.sources import Bundle, Clone, Limbo, Preserved, Source, open_source, take
from gclane.repo.tracking import keep_nameless
from gclane.tasks.check.diagnosis import cannot_open
from gclane.tasks.check.examine import examine
from gclane.tasks.check.lost_work import lacking_in_lost_work, note_broken_lost_work
from gclane.tasks.check.sharers import damaged_alike, mark_sharers
from gclane.tasks.check.task import damage_failure
from gclane.tasks.gc import compact, indexes
from gclane.tasks.gc.order import GcOrder
from gclane.tasks.gc.plan import PlanInput, Step, plan
from gclane.tasks.repair.basics import drop_dangling_alternates, repair_basics, repair_shallow
from gclane.tasks.repair.checkouts import repair_heads
from gclane.tasks.repair.give_up import give_up
from gclane.tasks.repair.known_refs import KnownRefs
from gclane.tasks.repair.ref_files import garbled_refs, repair_ref_files, set_refs_aside, set_strays_aside
from gclane.tasks.repair.reftable import repair_reftable
from gclane.tasks.repair.salvage import salvage_files
from gclane.tasks.repair.source_refs import make_lost_refs, refs_if_related
from gclane.tasks.task import Name, RepoRequest, Task
from gclane.units import plural


class RepairRequest(RepoRequest):
    source: Name | None = Field(
        None, description="The absolute path, on the server's box, of a clone or a bundle."
    )
    accept_loss: bool = Field(
        False, description="Set refs back, or delete them, if their objects are nowhere."
    )


@dataclass(frozen=True)
class RepairOrder:
    repo: str
    source: str | None = None
    accept_loss: bool = False


@dataclass(frozen=True)
class RepairReport:
    was_damaged: bool
    objects_found: int
    forks_healed: int
    notes: tuple[Note, ...] = ()


class Repair(Task[RepairOrder, RepairReport]):
    name, title, order_type, report_type = "repair", "Repairs", RepairOrder, RepairReport
    request_type, admin_only = RepairRequest, "repair a repository"

    @staticmethod
    def summary(report: RepairReport) -> str:
        forks = f", and healed {plural(report.forks_healed, 'fork')}" * bool(report.forks_healed)
        return ("whole again" if report.was_damaged else "nothing to repair") + forks

    def submit(self, request: RepairRequest, caller: Caller) -> tuple[Job[RepairOrder, RepairReport], bool]:
        if request.source:
            open_source(path_of(request.source))
        return super().submit(request, caller)

    @staticmethod
    def for_owner(order: RepairOrder) -> RepairOrder:
        return replace(order, source=None)  # the source may be another account's

    def merge(self, live: Job[RepairOrder, RepairReport], order: RepairOrder) -> RepairOrder:
        if order.source not in (None, live.order.source) and (live.order.source or live.started_at):
            raise Conflict(
                f"{live.id} is already {live.state} with another source. Ask again when it has ended."
            )
        if order.accept_loss != live.order.accept_loss:
            raise Conflict(f"{live.id} is already {live.state} on other terms. Ask again when it has ended.")
        return order if order.source else live.order

    def run(self, order: RepairOrder, context: Context) -> RepairReport:
        family = FamilyRepair(
            self.settings, context, open_source(path_of(order.source)) if order.source else None
        )
        try:
            return family.repair(order.repo, accept_loss=order.accept_loss)
        finally:
            for fork in family.forks:
                self.env.refresh(fork)


class FamilyRepair:
    """Repairs one repository, and the forks that share its damaged files."""

    def __init__(self, policy: GcPolicy, context: Context, source: Clone | Bundle | None) -> None:
        self._policy, self._context, self._source = policy, context, source
        self._salvaged: dict[int, str] = {}
        self._found, self._notes = 0, dict[str, list[Note]]()
        self.forks: list[str] = []

    def repair(self, name: str, *, accept_loss: bool = False) -> RepairReport:
        """`accept_loss` holds for this repository alone, since a fork is somebody else's."""
        # All are salvaged before any is completed, so that none is asked for a shared file's bad objects.
        was_damaged = self._salvage(name, first=True)
        for fork in self.forks:
            with suppress(JobFailure):  # it stays marked, and is counted below
                self._salvage(fork)
        damage = self._complete(name, accept_loss=accept_loss) if was_damaged else []
        was_damaged |= not damage and self._complete_lost_work(name)
        left = [fork for fork in self.forks if not self._completes(fork)]
        healed, notes = (
            len(self.forks) - len(left),
            [note for note in self._notes[name] if note.code not in ("oddities", "dangling-symref")],
        )
        if damage:
            done = f" So far, {'; '.join(note.message for note in notes).rstrip('.')}." * bool(notes)
            remedy = (
                "Try --from with another clone, a bundle or a backup."
                if self._source
                else "Run it again with --from CLONE, or with a bundle."
            )
            if any(note.code == "unrecorded" for note in notes):
                remedy = "First see to what keeps its record from being written, and run it again."
            elif not accept_loss:
                remedy += (
                    f" If there is none, gclane repair {shlex.quote(name)} --accept-loss sets each broken "
                    "branch back to its last known commit that is whole, and deletes other broken refs."
                )
            raise damage_failure(damage, remedy=f"{remedy}{done}")
        if left:
            notes.append(
                Note(
                    "forks-left",
                    f"{plural(len(left), 'fork')} could not be healed; see gclane doctor",
                )
            )
        return RepairReport(was_damaged, self._found, healed, tuple(notes))

    @contextmanager
    def _opened(self, name: str) -> Iterator[Repository]:
        with open_repository(name, self._policy, self._context, maybe_damaged=True) as repo:
            repo.notes = self._notes.setdefault(name, [])
            yield repo

    def _salvage(self, name: str, *, first: bool = False) -> bool:
        """Mend what needs nothing from elsewhere. False if the repository was sound."""
        with self._opened(name) as repo:
            found = examine(repo, full=True)  # it marks the damage, so that no gc deletes anything meanwhile
            if unopened := cannot_open(repo):
                repair_basics(repo, self._from_source("HEAD"))
        with self._opened(name) as repo:
            if unopened and cannot_open(repo):
                return True
            contents = examine(repo, full=True) if unopened else found
            if first:
                mark_sharers(repo, contents)
                self.forks = damaged_alike(repo)
            if found.damage:
                with repo.locked():
                    repo.begin("salvage")
                    remove_staged(repo)
                    repair_shallow(repo)
                    salvage_files(repo, contents.bad_files, self._salvaged)
        return bool(found.damage or found.dangling_symrefs)

    def _completes(self, fork: str) -> bool:
        try:
            return not self._complete(fork)
        except JobFailure:
            self._context.check()
            return False

    def _complete(self, name: str, *, accept_loss: bool = False) -> list[Damage]:
        """Restore refs, find missing objects and rebuild indexes. Returns the damage that is left."""
        with self._opened(name) as repo:
            if not cannot_open(repo):
                with repo.locked() as held:
                    source_refs = refs_if_related(repo, self._source) if self._source else {}
                    known = KnownRefs(repo, source_refs, self._from_source("HEAD"))
                    lacking = self._restore_refs(repo, held, known)
                    if known.has_guessed:
                        with suppress(JobFailure, OSError):  # the examination below says what is wrong
                            keep_nameless(repo)
                    held.begin(WRITE_REFS)
                    if accept_loss:
                        if has_reftable(repo.git_dir):
                            repair_reftable(repo, known, {}, give_up=True)
                        give_up(repo, known)
                        if (lacking := run_fsck(repo, "--connectivity-only")).wanted:
                            _drop_broken_reflog_entries(repo)
                            lacking = run_fsck(repo, "--connectivity-only")
                    if not (lacking.missing or lacking.bad_refs):
                        _finish(repo, held, lacking)
            return examine(repo, full=True).damage

    def _complete_lost_work(self, name: str) -> bool:
        """Find what its lost branches lack, and the names of those that have none. False if nothing came."""
        before = self._found
        with self._opened(name) as repo:
            self._find_lost_work(repo, self._sources, ())
            # Anyone who may push can leave a nameless commit that names another account's objects.
            nameless = nameless_tips(repo, read_losses(repo.git_dir)[1])
            self._find_lost_work(repo, self._own_sources, nameless)
            note_broken_lost_work(repo)
            has_named = bool(self._source and make_lost_refs(repo, self._source))
            note_missing_refs(repo)
        return has_named or self._found > before

    def _find_lost_work(
        self, repo: Repository, sources: Callable[[Repository], list[Source]], nameless: Sequence[str]
    ) -> None:
        if wanted := lacking_in_lost_work(repo, nameless):
            with repo.locked():
                for source in sources(repo):
                    while wanted and (count := self._take(repo, source, wanted)):
                        self._found += count
                        repo.note("found", f"objects of lost work were taken from {source.label}")
                        wanted = lacking_in_lost_work(repo, nameless)

    def _own_sources(self, repo: Repository) -> list[Source]:
        return [Limbo(), Preserved(), *filter(None, [self._source])]

    def _restore_refs(self, repo: Repository, held: Locks, known: KnownRefs) -> Fsck:
        """Restore refs, and find their objects. Returns what is still lacking."""
        repair_refs = repair_reftable if has_reftable(repo.git_dir) else repair_ref_files
        repo.begin("restore-refs")
        known.note_those_gone_back()
        broken = known.recorded if bad_tables(repo.git_dir) else [*garbled_refs(repo, known), *known.vanished]
        self._find_tips(repo, known.missing_tips(broken))
        held.begin(WRITE_REFS)
        repair_refs(repo, known, {})
        if set_strays_aside(repo, known):  # one may have been in a ref's way
            repair_refs(repo, known, {})
        repair_heads(repo)
        if (lacking := self._find_missing(repo)).wanted:
            held.begin(WRITE_REFS)
            repair_refs(repo, known, lacking.bad_refs)
            # Never the source's: where a shallow clone ends says nothing of this repository.
            repair_shallow(repo, record.read(repo.git_dir, "shallow"))
            lacking = self._find_missing(repo)
        return lacking

    def _find_tips(self, repo: Repository, wanted: set[bytes]) -> None:
        """Fetch the objects of refs that are to be restored."""
        for source in self._sources(repo) if wanted else ():
            if wanted and (count := self._take(repo, source, wanted)):
                self._found += count
                wanted = absent(repo.git, wanted)

    def _find_missing(self, repo: Repository) -> Fsck:
        """An object that is found may lead to others that are missing, so it goes round until none comes."""
        lacking, before = run_fsck(repo, "--connectivity-only"), -1
        while lacking.wanted and before != self._found:
            repo.begin("find-objects")
            before = self._found
            for source in self._sources(repo):
                while lacking.wanted and (count := self._take(repo, source, lacking.wanted)):
                    self._found += count
                    repo.note("found", f"missing objects were taken from {source.label}")
                    lacking = run_fsck(repo, "--connectivity-only")
                if not lacking.wanted:
                    break
        return lacking

    def _take(self, repo: Repository, source: Source, wanted: set[bytes]) -> int:
        try:
            return take(repo, source, wanted)
        except (JobFailure, OSError) as error:
            repo.check()
            if as_failure(error).code is ErrorCode.NO_SPACE:
                raise
            if source is self._source:
                repo.note(
                    "bad-source",
                    f"{source.label} could not be read ({str(as_failure(error)).partition('. ')[0]})",
                )
            return 0

    def _sources(self, repo: Repository) -> list[Source]:
        with acting_as(None):
            others = list(discover(self._policy.root, lambda error: None)) if self._policy.root else []
        # The owner reads the notes, so they name no other repository.
        clones = [
            Clone(other.git_dir, "other repositories of this box")
            for other in others
            if other.git_dir != repo.git_dir
        ]
        return [Limbo(), Preserved(), *clones, *filter(None, [self._source])]

    def _from_source(self, file: str) -> bytes:
        return self._source.file(file) if self._source else b""


def _finish(repo: Repository, held: Locks, lacking: Fsck) -> None:
    """Once the refs have all their objects: drop what leads nowhere, and write the derived files."""
    repo.begin("rebuild")
    drop_dangling_alternates(repo)
    set_refs_aside(repo, lacking.dangling_symrefs)
    if lacking.bad_reflogs:
        _drop_broken_reflog_entries(repo)
    for index in repo.survey().packless:  # nothing needs what its pack held
        set_aside(repo.git_dir, (os.path.relpath(index[:-4] + suffix, repo.git_dir) for suffix in SIDECARS))
    if repo.git_dir.endswith("/.git") and not os.path.exists(repo.git_dir + "/index"):
        repo.git.attempt("read-tree", "HEAD")
    state = PlanInput.of(repo, GcOrder(repo.name))
    steps = plan(state)
    if Step.WRITE_BITMAP not in steps:  # only a bitmap needs every reachable object in a pack
        steps.pop(Step.PACK_LOOSE, None)
    for step in filter(_DERIVED.__contains__, steps):
        held.begin(step)
        try:
            _DERIVED[step](repo, state.refreshed(repo))
        except JobFailure:  # Git works without them, and the next gc tries again
            held.clean_up(step)


def _drop_broken_reflog_entries(repo: Repository) -> None:
    if not (os.path.isdir(repo.git_dir + "/logs") or has_reftable(repo.git_dir)):
        return
    logs = [
        os.path.relpath(f"{folder}/{file}", repo.git_dir)
        for folder, _, files in os.walk(repo.git_dir + "/logs")
        for file in files
    ]
    set_aside(repo.git_dir, logs, keep_in_place=True)
    repo.git.attempt(
        "reflog", "expire", "--stale-fix", "--expire=never", "--expire-unreachable=never", "--all"
    )
    repo.note("reflog", "reflog entries whose commits are nowhere were dropped")


_DERIVED = {
    Step.PACK_LOOSE: compact.pack_loose,
    Step.WRITE_BITMAP: indexes.write_bitmap,
    Step.WRITE_COMMIT_GRAPH: indexes.write_commit_graph,
    Step.UPDATE_SERVER_INFO: indexes.update_server_info,
}
