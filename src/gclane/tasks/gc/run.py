"""Running a gc: survey, plan, act, and survey again after every step."""

import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from gclane.errors import ErrorCode, JobFailure
from gclane.fs import remove
from gclane.git.process import Supervisor
from gclane.hosts.cgit import keeping_idle_time
from gclane.hosts.opening import open_repository
from gclane.repo import limbo, locks, packs, refs
from gclane.repo.junk import set_junk_aside
from gclane.repo.names import discover, name_of
from gclane.repo.policy import GcPolicy
from gclane.repo.recovery import recover
from gclane.repo.repository import Moved, Repository, as_failure
from gclane.repo.tracking import trim_losses, try_noting_refs
from gclane.tasks.gc import compact, expiry, indexes
from gclane.tasks.gc.dates import with_loan
from gclane.tasks.gc.garbage import measure_garbage
from gclane.tasks.gc.needs import explain
from gclane.tasks.gc.order import GcOrder, GcReport
from gclane.tasks.gc.plan import PlanInput, Step, plan
from gclane.usage import Usage

# These may supply what a ref lacks, so they run before the refs are checked.
_REPAIRS = (Step.CLEAR_DEBRIS, Step.CHECK_LIMBO)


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
            try_noting_refs(repo)
            state = PlanInput.of(repo, order)
            if plan(state) or state.survey.gc_locked:
                with repo.locked() as held:
                    steps += [Step.CLEAR_DEBRIS] if held.cleared else []
                    # Surveyed again, since whoever had the locks before may have moved files.
                    state = _act(repo, held, state.refreshed(repo), steps)
                    inherited = held.inherited()
                trim_losses(repo)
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
    refs_checked, no_space = False, None
    while step := next(iter(plan(state)), None):
        if not refs_checked and step not in _REPAIRS:
            refs_checked = True
            state = _check_refs(repo, state)
            continue
        state.so_far.tried.add(step)
        repo.begin(step.value)
        held.begin(step)
        repo.launcher.after_starving = partial(held.clean_up, step)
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
            elif cause.code is ErrorCode.BUSY:
                repo.note("locked", f"{step} was skipped, because another Git process holds a lock")
            else:
                held.clean_up(step)
                if cause.code is not ErrorCode.NO_SPACE:
                    raise
                repo.note("no-space", f"{step} was skipped for lack of space")
                if step in (Step.CLEAR_DEBRIS, Step.PACK_LOOSE) or (
                    step is Step.REPACK_FULL and state.order.full
                ):
                    no_space = no_space or JobFailure(cause.code, f"{step} does not fit on the disk. {cause}")
            state = state.refreshed(repo)
        else:
            previous, state = state, state.refreshed(repo)
            if state.survey != previous.survey:
                done.append(step)
    if no_space:
        raise no_space
    return state


def _check_refs(repo: Repository, state: PlanInput) -> PlanInput:
    try:
        refs.check_refs(repo)
    except JobFailure as error:
        if error.code is not ErrorCode.DAMAGED or not expiry.restore_needed(repo):
            raise
        refs.check_refs(repo)
        return state.refreshed(repo)
    return state


def _clear_debris(repo: Repository, state: PlanInput) -> None:
    survey = state.survey
    for path in survey.debris:
        if path.endswith(".pack") and os.path.exists(path.removesuffix("pack") + "idx"):
            _salvage(repo, state, path.removesuffix(".pack"))
    among_refs = survey.empty_ref_folders or any(not path.startswith(repo.objects) for path in survey.debris)
    with refs.keeping_grace(repo, survey) if among_refs else nullcontext():
        for path in survey.debris:
            repo.check()
            remove(path)
        for folder in survey.empty_ref_folders:
            refs.remove_empty_folder(repo, folder)
    for stem in survey.unindexed:
        if not (limbo.has_index(repo, stem) or repo.config.precious or os.path.lexists(stem + ".keep")):
            limbo.add(repo, stem)
            packs.remove_pack(stem)


def _salvage(repo: Repository, state: PlanInput, stem: str) -> None:
    """Git reads a temporary pack that has an index, and may have dropped other copies on its strength."""
    if packs.is_sound(repo, stem):
        others = [pack.stem for pack in state.survey.packs if not pack.cruft]
        packs.retire(repo, [stem], packs.Holders(repo, others))
        if os.path.exists(stem + ".pack"):
            packs.drop_midx(repo)
            remove(stem + ".mtimes")
            packs.install(repo, stem)


def _expire_reflogs(repo: Repository, state: PlanInput) -> None:
    with refs.keeping_grace(repo, state.survey):
        repo.git("reflog", "expire", "--all", idle=False, config=repo.config.reflog_expiry or {})


def _pack_refs(repo: Repository, state: PlanInput) -> None:
    with keeping_idle_time(repo.git_dir):
        repo.git("pack-refs", "--all", "--prune", idle=False)


_ACTIONS: dict[Step, Callable[[Repository, PlanInput], None]] = {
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
