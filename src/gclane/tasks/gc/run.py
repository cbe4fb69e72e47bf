"""Running a gc: survey, plan, take a step, and survey again."""

import os
from collections.abc import Iterable
from contextlib import suppress

from gclane.git.process import Supervisor
from gclane.hosts.opening import open_repository
from gclane.maintenance.dating import with_doubts
from gclane.maintenance.integrity.skeleton import broken_skeleton
from gclane.maintenance.integrity.verdict import diagnosing
from gclane.maintenance.lfs import giteas_limbo, has_pointers_to_note, note_pushed_pointers
from gclane.maintenance.reflogs import note_reflog_hold
from gclane.maintenance.space import WORTH_SAYING, WouldGrow
from gclane.repo.locks import Locks
from gclane.repo.objects.junk import set_junk_aside
from gclane.repo.policy import GcPolicy
from gclane.repo.record.reftables import bad_tables
from gclane.repo.refs.roots import check_connectivity, check_refs
from gclane.repo.repository import Moved, Repository, as_failure
from gclane.repo.retention.deletion_guard import keep_linked_packs
from gclane.repo.retention.recovery import recover
from gclane.repo.retention.tracking import lift_guard, trim_losses, try_noting_refs
from gclane.repo.root.borrowers import lost_lenders
from gclane.repo.root.names import name_of
from gclane.repo.root.walk import readable_repositories
from gclane.repo.survey import GARBAGE_MEASURED
from gclane.tasks.gc import expiry
from gclane.tasks.gc.actions import clear_debris
from gclane.tasks.gc.estimate import Model
from gclane.tasks.gc.forecast import forecast, obstacle_now, would_grow
from gclane.tasks.gc.needs import explain
from gclane.tasks.gc.order import GcOrder, GcReport
from gclane.tasks.gc.plan import (
    CLEAR_DEBRIS,
    EXPIRE_REFLOGS,
    EXPIRING,
    REPACK_FULL,
    STEPS,
    Planned,
    Step,
    plan,
)
from gclane.tasks.gc.state import GcState
from gclane.util.errors import ErrorCode, JobFailure, Note
from gclane.util.fs import stamp
from gclane.util.units import show_size
from gclane.util.usage import Usage

# The notes that say an expiry was hindered. The other reasons to keep objects hold for every gc.
_HINDRANCES = ("postponed", "host-unknown")


def gc_one(order: GcOrder, context: Supervisor, policy: GcPolicy = GcPolicy()) -> GcReport:  # noqa: B008 (frozen)
    """Run one gc, with no queue. Unlike a server's, it leaves a damaged repository unmarked."""
    with diagnosing(order.repo, policy, context, mark=False):
        return run_gc(order, context, policy)


def run_gc(order: GcOrder, context: Supervisor, policy: GcPolicy) -> GcReport:
    """Run one gc, and clean up in any fork that was made of the repository meanwhile."""
    try:
        with open_repository(order.repo, policy, context) as repo:
            run = _Run(repo, order)
            report = run.report()
    except Moved as moved:
        # It fails if the repository was deleted, or has left the root.
        with suppress(JobFailure), open_repository(name_of(moved.git_dir), policy) as repo:
            recover(repo)
        raise
    if run.inherited_lock and policy.root:
        _clean_forks(run.inherited_lock, policy.root, policy, context)
    return report


class _Run:
    """One gc of one repository."""

    def __init__(self, repo: Repository, order: GcOrder) -> None:
        self._repo, self._order = repo, order
        self._done: list[Step] = []  # those that changed something
        self._undone: JobFailure | None = None  # why the first essential step was skipped
        self.inherited_lock: os.stat_result | None = None  # if a fork that was made meanwhile has it too

    def report(self) -> GcReport:
        """Do all that is needed, and say what came of it."""
        repo = self._repo
        repo.begin("inspect")
        before = after = Usage.of_repository(repo.git_dir)
        look = try_noting_refs(repo)
        if damage := [*broken_skeleton(repo.git_dir), *(look.damage if look else ())]:
            raise JobFailure(ErrorCode.DAMAGED, damage[0].message)
        if self._order.accepts_loss:
            lift_guard(repo)
        self._state = GcState.for_order(repo, self._order, before.total)
        self._garbage_measured_at = self._state.survey.garbage_measured_at
        if plan(self._state) or self._state.survey.gc_locked or not self._seems_whole():
            with repo.locked() as held:
                self._take_steps(held)
                self.inherited_lock = held.inherited()
            # It sees the new packed-refs. A gc that walked the history can afford a thorough look.
            tried = self._state.so_far.tried
            try_noting_refs(repo, thorough=any(step.walks_history and step.name in tried for step in STEPS))
            trim_losses(repo)
            self._survey_again()
            after = Usage.of_repository(repo.git_dir)
        if self._undone:
            if (freed := before.freed_by(after)) > WORTH_SAYING:
                self._undone.cause += f" The other steps freed {show_size(freed)}."
            self._undone.report = self._report_of(before, after, ())
            raise self._undone
        note_reflog_hold(
            repo, self._state.survey, just_expired=EXPIRE_REFLOGS.name in self._state.so_far.tried
        )
        if has_pointers_to_note(self._state.survey, giteas_limbo(repo.policy, repo.git_dir)):
            with suppress(JobFailure):  # a check says what is wrong
                note_pushed_pointers(repo)
        notes = explain(with_doubts(repo, self._state))
        return self._report_of(before, after, (*repo.notes, *notes))

    def _report_of(self, before: Usage, after: Usage, notes: Iterable[Note]) -> GcReport:
        return GcReport(
            bytes_reclaimed=before.freed_by(after),
            bytes_before=before.total,
            bytes_after=after.total,
            steps=tuple(dict.fromkeys(step.name for step in self._done)),
            notes=tuple(dict.fromkeys(notes)),
        )

    def _take_steps(self, held: Locks) -> None:
        """Take the steps that heal, check the refs, and take the rest. It plans again after each step."""
        if held.cleared:
            self._done.append(CLEAR_DEBRIS)
        keep_linked_packs(self._repo)
        self._survey_again()  # whoever had the locks before may have moved files
        self._was_to_fit = not self._state.is_tight or forecast(Model(self._repo.git_dir, self._state)).fits
        while (planned := plan(self._state)) and planned[0].step.heals:
            self._take(planned[0], held)
        self._check_refs()
        while planned := plan(self._state):
            self._take(planned[0], held)
        hindrances = (note for note in self._repo.notes if note.code in _HINDRANCES)
        if self._state.grace_shortened and (why := next(hindrances, None)):
            cause = JobFailure(ErrorCode.BUSY, f"{why.message[0].upper()}{why.message[1:].rstrip('.')}.")
            self._fail_later("What has expired could not be deleted.", cause)

    def _take(self, planned: Planned, held: Locks) -> None:
        """Take one step and survey again. A step that fails is tried again, is skipped, or ends the gc."""
        step, before = planned.step, self._state
        before.so_far.tried.add(step.name)
        if found := obstacle_now(self._repo.git_dir, planned, before, was_to_fit=self._was_to_fit):
            self._leave_out(step, found)
            return
        self._repo.begin(step.name)
        held.begin(step.locking)
        try:
            step.action(self._repo, before, planned.packs)
        except (OSError, JobFailure) as error:
            if as_failure(error).may_be_damage and self._heal_for_retry(step):
                held.clean_up()
            else:
                self._skip(step, error, held)
            self._survey_again()
        else:
            self._survey_again()
            if self._state.survey != before.survey:
                self._done.append(step)

    def _heal_for_retry(self, step: Step) -> bool:
        """Put limbo back, or else set junk aside, and have the step tried again. False if it cannot."""
        was_put_back = expiry.restore_needed(self._repo)
        if not (was_put_back or set_junk_aside(self._repo)):
            return False
        self._state.so_far.tried.remove(step.name)
        if was_put_back:  # a ref has landed on expired objects, so this gc expires no more
            self._state.so_far.tried.update(step.name for step in EXPIRING)
        return True

    def _skip(self, step: Step, error: OSError | JobFailure, held: Locks) -> None:
        """Go on without a step that met a lock or did not fit. Any other error ends the gc."""
        cause = as_failure(error)
        if isinstance(error, FileNotFoundError):  # somebody has removed a pack, or repacked it
            check_connectivity(self._repo)
            raise error
        if cause.code is ErrorCode.BUSY:
            self._repo.note("locked", f"{step.name} was skipped, because another Git process holds a lock")
            if step.is_essential(self._state):
                self._fail_later(f"{step.name} could not be done.", cause)
        elif cause.code is ErrorCode.NO_SPACE:
            held.clean_up()
            if isinstance(cause, WouldGrow):
                self._leave_out(step, would_grow(step, self._state))
            elif step.is_essential(self._state):
                self._leave_out(step, cause)
            else:
                self._leave_out(step, Note("no-space", f"{step.name} was skipped for lack of space"))
        else:
            raise error

    def _leave_out(self, step: Step, why: JobFailure | Note) -> None:
        """Go on without a step for which there is no room."""
        if isinstance(why, Note):
            self._repo.note(why.code, why.message)
        else:
            self._fail_later(f"{step.name} does not fit on the disk.", why)
        if step is REPACK_FULL:  # the garbage has no date yet, so the search for it stays due
            with suppress(OSError):
                stamp(f"{self._repo.git_dir}/{GARBAGE_MEASURED}", self._garbage_measured_at)
            self._survey_again()

    def _fail_later(self, what: str, why: JobFailure) -> None:
        """Have the gc fail once the other steps are taken. The first cause counts."""
        self._undone = self._undone or JobFailure(why.code, f"{what} {why.cause}", why.remedy)

    def _check_refs(self) -> None:
        """Fail unless the refs have their objects, once limbo has been put back if need be."""
        try:
            _require_whole(self._repo, self._state)
        except JobFailure as error:
            if not (error.may_be_damage and expiry.restore_needed(self._repo)):
                raise
            _require_whole(self._repo, self._state)
            self._survey_again()

    def _seems_whole(self) -> bool:
        try:
            _require_whole(self._repo, self._state)
        except JobFailure:
            return False
        return True

    def _survey_again(self) -> None:
        self._state = self._state.refreshed(self._repo)


def _require_whole(repo: Repository, state: GcState) -> None:
    """Fail unless the tips of the refs are there, and all their history if a pack has gone."""
    if state.survey.borrows and (gone := lost_lenders(repo.objects, repo.policy.root)):
        raise JobFailure(ErrorCode.DAMAGED, f"It borrows from '{name_of(gone[0])}', which is gone.")
    if bad_tables(repo.git_dir):  # Git would read it as having no refs
        raise JobFailure(ErrorCode.DAMAGED, "A table of its refs is corrupt or missing.")
    check_refs(repo)
    if state.survey.packless:
        check_connectivity(repo)


def _clean_forks(lock: os.stat_result, root: str, policy: GcPolicy, context: Supervisor) -> None:
    """Clear the gc's lock and temporary files from each hard-link fork that was made while it ran."""
    for fork in readable_repositories(root):
        with suppress(OSError, JobFailure):  # it has no such lock, or its own gc will see to it
            if os.path.samestat(os.lstat(fork.git_dir + "/objects/maintenance.lock"), lock):
                with (
                    open_repository(fork.name, policy, context) as repo,
                    repo.locked(),
                ):
                    clear_debris(repo, GcState.of(repo), [])
