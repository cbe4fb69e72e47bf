"""Running a gc: survey, plan, act, and survey again after every step."""

import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace

from gclane.errors import ErrorCode, JobFailure
from gclane.git.process import Supervisor
from gclane.hosts.cgit import keeping_idle_time
from gclane.hosts.opening import open_repository
from gclane.repo import limbo, locks, packs, refs
from gclane.repo.junk import set_junk_aside
from gclane.repo.keeping import keep_linked_packs
from gclane.repo.loans import lost_lenders
from gclane.repo.names import discover, name_of
from gclane.repo.policy import GcPolicy
from gclane.repo.recovery import recover
from gclane.repo.reftables import bad_tables
from gclane.repo.repository import Moved, Repository, as_failure
from gclane.repo.tracking import lift_guard, trim_losses, try_noting_refs
from gclane.tasks.check.basics import broken_skeleton
from gclane.tasks.gc import compact, expiry, indexes
from gclane.tasks.gc.dates import with_loan
from gclane.tasks.gc.fork import check_fork
from gclane.tasks.gc.garbage import measure_garbage
from gclane.tasks.gc.needs import explain
from gclane.tasks.gc.order import GcOrder, GcReport
from gclane.tasks.gc.plan import PlanInput, Step, plan
from gclane.usage import Usage

# These may supply what a ref lacks, so they run before the refs are checked.
_REPAIRS = (Step.CHECK_FORK, Step.CLEAR_DEBRIS, Step.CHECK_LIMBO)
# Without these, a gc has not done what it is for.
_ESSENTIAL = (Step.CHECK_FORK, Step.CLEAR_DEBRIS, Step.PACK_LOOSE)
_WALKS = frozenset({Step.MEASURE_GARBAGE, Step.REPACK_FULL})


def gc_one(order: GcOrder, context: Supervisor, policy: GcPolicy = GcPolicy()) -> GcReport:  # noqa: B008 (frozen)
    return run_gc(order, context, policy)


def run_gc(order: GcOrder, context: Supervisor, policy: GcPolicy, keep: str | None = None) -> GcReport:
    """`keep` is a reason to delete no object."""
    steps, inherited = list[Step](), None
    try:
        with open_repository(order.repo, policy, context) as repo:
            repo.config = replace(repo.config, keeps_everything=repo.config.keeps_everything or keep)
            repo.begin("inspect")
            before = after = Usage.of_repository(repo.git_dir)
            look = try_noting_refs(repo)
            if damage := [*broken_skeleton(repo.git_dir), *(look.damage if look else ())]:
                raise JobFailure(ErrorCode.DAMAGED, damage[0].message)
            if order.grace is not None:
                lift_guard(repo)
            state = PlanInput.of(repo, order)
            if plan(state) or state.survey.gc_locked or _may_be_damaged(repo, state):
                with repo.locked() as held:
                    steps += [Step.CLEAR_DEBRIS] if held.cleared else []
                    keep_linked_packs(repo)
                    # Surveyed again, since whoever had the locks before may have moved files.
                    state = _act(repo, held, state.refreshed(repo), steps)
                    inherited = held.inherited()
                # It sees the new packed-refs. A gc that walked the history can afford a thorough look.
                try_noting_refs(repo, thorough=not _WALKS.isdisjoint(state.so_far.tried))
                trim_losses(repo)
                state = state.refreshed(repo)
                after = Usage.of_repository(repo.git_dir)
            state = with_loan(repo, state)
    except Moved as moved:
        # It fails if the repository was deleted, or has left the root.
        with suppress(JobFailure), open_repository(name_of(moved.git_dir), policy) as repo:
            recover(repo)
        raise
    if inherited and policy.root:
        _clean_forks(inherited, policy.root, policy, context)
    return GcReport(
        bytes_reclaimed=before.freed_by(after),
        bytes_before=before.total,
        bytes_after=after.total,
        steps=tuple(step.value for step in dict.fromkeys(steps)),
        notes=tuple(dict.fromkeys((*repo.notes, *explain(state)))),
    )


def _clean_forks(lock: os.stat_result, root: str, policy: GcPolicy, context: Supervisor) -> None:
    """A hard-link fork that was made during the gc has its lock and its temporary files."""
    for fork in discover(root, lambda error: None):
        with suppress(OSError, JobFailure):  # it has no such lock, or its own gc will see to it
            if os.path.samestat(os.lstat(fork.git_dir + "/objects/maintenance.lock"), lock):
                with (
                    open_repository(fork.name, policy, context) as repo,
                    repo.locked(),
                ):
                    _clear_debris(repo, PlanInput.of(repo, GcOrder(fork.name)))


def preview(order: GcOrder, policy: GcPolicy) -> PlanInput:
    """What a gc would start from, for `plan` and `explain`. Writes nothing."""
    with open_repository(order.repo, policy) as repo:
        return with_loan(repo, PlanInput.of(repo, order))


def _act(repo: Repository, held: locks.Locks, state: PlanInput, done: list[Step]) -> PlanInput:
    refs_checked, undone = False, None
    while step := next(iter(plan(state)), None):
        if not refs_checked and step not in _REPAIRS:
            refs_checked = True
            state = _check_refs(repo, state)
            continue
        state.so_far.tried.add(step)
        repo.begin(step.value)
        held.begin(step)
        try:
            _ACTIONS[step](repo, state)
        except (OSError, JobFailure) as error:
            cause = as_failure(error)
            if cause.code is ErrorCode.DAMAGED and expiry.restore_needed(repo):
                held.clean_up(step)
                state.so_far.tried.remove(step)  # a ref has landed on expired objects
                state.so_far.tried.add(Step.EXPIRE_CRUFT)
            elif cause.code is ErrorCode.DAMAGED and set_junk_aside(repo):
                held.clean_up(step)
                state.so_far.tried.remove(step)
            elif isinstance(error, FileNotFoundError):  # somebody has removed a pack, or repacked it
                refs.check_connectivity(repo)
                raise
            else:
                if cause.code is ErrorCode.BUSY:
                    repo.note("locked", f"{step} was skipped, because another Git process holds a lock")
                    why = "could not be done"
                else:
                    held.clean_up(step)
                    if cause.code is not ErrorCode.NO_SPACE:
                        raise
                    repo.note("no-space", f"{step} was skipped for lack of space")
                    why = "does not fit on the disk"
                if step in _ESSENTIAL or (step is Step.REPACK_FULL and state.order.full):
                    undone = undone or JobFailure(cause.code, f"{step} {why}. {cause}")
            state = state.refreshed(repo)
        else:
            previous, state = state, state.refreshed(repo)
            if state.survey != previous.survey:
                done.append(step)
    if not refs_checked:
        state = _check_refs(repo, state)
    if undone:
        raise undone
    return state


def _may_be_damaged(repo: Repository, state: PlanInput) -> bool:
    try:
        _require_whole(repo, state)
    except JobFailure:
        return True
    return False


def _check_refs(repo: Repository, state: PlanInput) -> PlanInput:
    try:
        _require_whole(repo, state)
    except JobFailure as error:
        if error.code is not ErrorCode.DAMAGED or not expiry.restore_needed(repo):
            raise
        _require_whole(repo, state)
        return state.refreshed(repo)
    return state


def _require_whole(repo: Repository, state: PlanInput) -> None:
    """The tips of the refs must be there, and all their history if a pack has gone."""
    if state.survey.borrows and (gone := lost_lenders(repo.objects, repo.policy.root)):
        raise JobFailure(ErrorCode.DAMAGED, f"It borrows from '{name_of(gone[0])}', which is gone.")
    if bad_tables(repo.git_dir):  # Git would read it as having no refs
        raise JobFailure(ErrorCode.DAMAGED, "A table of its refs is corrupt or missing.")
    refs.check_refs(repo)
    if state.survey.packless:
        refs.check_connectivity(repo)


def _clear_debris(repo: Repository, state: PlanInput) -> None:
    survey = state.survey
    among_refs = survey.empty_ref_folders or any(not path.startswith(repo.objects) for path in survey.debris)
    with refs.keeping_grace(repo, survey) if among_refs else nullcontext():
        spared = locks.may_be_held(repo.git_dir, survey.debris)
        if not set(survey.packless).isdisjoint(survey.debris) and refs.walk_history(repo).status:
            spared.update(survey.packless)  # it is the only sign of a pack that is needed
        packs.remove_temporary(repo, [path for path in survey.debris if path not in spared])
        for folder in survey.empty_ref_folders:
            refs.remove_empty_folder(repo, folder)
    for stem in survey.unindexed:
        if not (limbo.has_index(repo, stem) or repo.config.precious or os.path.lexists(stem + ".keep")):
            limbo.add(repo, stem)
            packs.remove_pack(stem)


def _expire_reflogs(repo: Repository, state: PlanInput) -> None:
    with refs.keeping_grace(repo, state.survey):
        repo.git("reflog", "expire", "--all", idle=False, config=repo.config.reflog_expiry or {})


def _pack_refs(repo: Repository, state: PlanInput) -> None:
    with keeping_idle_time(repo.git_dir):
        repo.git("pack-refs", "--all", "--prune", idle=False)


_ACTIONS: dict[Step, Callable[[Repository, PlanInput], None]] = {
    Step.CHECK_FORK: check_fork,
    Step.CLEAR_DEBRIS: _clear_debris,
    Step.CHECK_LIMBO: expiry.check_limbo,
    Step.EXPIRE_REFLOGS: _expire_reflogs,
    Step.UNLINK_COPIES: compact.unlink_copies,
    Step.MEASURE_GARBAGE: measure_garbage,
    Step.REPACK_FULL: compact.repack_full,
    Step.EXPIRE_CRUFT: expiry.expire_cruft,
    Step.EMPTY_LIMBO: expiry.empty_limbo,
    Step.PACK_LOOSE: compact.pack_loose,
    Step.MERGE_PACKS: compact.merge_packs,
    Step.PACK_REFS: _pack_refs,
    Step.WRITE_BITMAP: indexes.write_bitmap,
    Step.WRITE_COMMIT_GRAPH: indexes.write_commit_graph,
    Step.UPDATE_SERVER_INFO: indexes.update_server_info,
}
