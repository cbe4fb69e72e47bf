"""`gc_one`, the one implementation of a gc: inspect, plan, act, and look again after every step."""

import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from gclane.errors import ErrorCode, JobFailure
from gclane.git.process import Supervisor
from gclane.git.repos import discover, name_of
from gclane.maintenance import compact, expiry, indexes, limbo, locks, packs, refs
from gclane.maintenance.files import Usage, remove
from gclane.maintenance.order import GcOrder, GcPolicy, GcReport
from gclane.maintenance.plan import Situation, Step, explain, plan
from gclane.maintenance.recovery import recover
from gclane.maintenance.work import Moved, Work, as_failure, working_on

# These may supply what a ref lacks, so they run before the refs are checked.
_REPAIRS = (Step.CLEAR_DEBRIS, Step.CHECK_LIMBO)


def gc_one(order: GcOrder, context: Supervisor, policy: GcPolicy = GcPolicy()) -> GcReport:  # noqa: B008 (frozen)
    return run_gc(order, context, policy)


def run_gc(order: GcOrder, context: Supervisor, policy: GcPolicy, keep: str | None = None) -> GcReport:
    """`keep` is a reason to delete no object."""
    steps, inherited = list[Step](), None
    try:
        with working_on(order, policy, context) as work:
            work.shape = replace(work.shape, keeps_everything=work.shape.keeps_everything or keep)
            work.begin("inspect")
            situation = work.look()
            before = after = Usage.of_repository(work.git_dir)
            if plan(situation) or situation.survey.gc_locked:
                with locks.holding(work.git_dir, work.check) as held:
                    work.launcher.held_fds += held.fds
                    steps += [Step.CLEAR_DEBRIS] if held.cleared else []
                    situation = _act(
                        work,
                        held,
                        work.look() if held.cleared or situation.survey.limbo else situation,
                        steps,
                    )
                    inherited = held.inherited()
                after = Usage.of_repository(work.git_dir)
    except Moved as moved:
        with suppress(JobFailure):  # it was deleted, or has left the root
            recover(name_of(moved.git_dir), policy)
        raise
    if inherited and policy.root:
        _clean_forks(inherited, policy.root, policy, context)
    return GcReport(
        bytes_reclaimed=before.freed_by(after),
        bytes_before=before.total,
        bytes_after=after.total,
        steps=tuple(step.value for step in dict.fromkeys(steps)),
        notes=tuple(dict.fromkeys((*work.notes, *explain(situation)))),
    )


def _clean_forks(lock: os.stat_result, root: str, policy: GcPolicy, context: Supervisor) -> None:
    """A hard-link fork that was made during the gc has its lock and its temporary files."""
    for fork in discover(root, lambda error: None):
        with suppress(OSError, JobFailure):  # it has no such lock, or its own gc will see to it
            if os.path.samestat(os.lstat(fork.git_dir + "/objects/maintenance.lock"), lock):
                with (
                    working_on(GcOrder(fork.name), policy, context) as work,
                    locks.holding(work.git_dir, work.check),
                ):
                    _clear_debris(work, work.look())


def preview(order: GcOrder, policy: GcPolicy) -> Situation:
    """What a gc would start from, for `plan` and `explain`. Writes nothing."""
    with working_on(order, policy) as work:
        return work.look()


def _act(work: Work, held: locks.Locks, situation: Situation, done: list[Step]) -> Situation:
    refs_checked, no_space = False, None
    while step := next(iter(plan(situation)), None):
        if not refs_checked and step not in _REPAIRS:
            refs_checked = True
            situation = _check_refs(work, situation)
            continue
        work.tried.add(step)
        work.begin(step.value)
        held.begin(step)
        work.launcher.after_starving = partial(held.mop_up, step)
        try:
            _ACTIONS[step](work, situation)
        except (OSError, JobFailure) as error:
            cause = as_failure(error)
            if cause.code is ErrorCode.DAMAGED and expiry.put_back_needed(work):
                held.mop_up(step)
                work.tried.remove(step)  # a ref has landed on expired objects
                work.tried.add(Step.EXPIRE_CRUFT)
            elif cause.code is ErrorCode.BUSY:
                work.note("locked", f"{step} was skipped, because another Git process holds a lock")
            else:
                held.mop_up(step)
                if cause.code is not ErrorCode.NO_SPACE:
                    raise
                work.note("no-space", f"{step} was skipped for lack of space")
                if step in (Step.CLEAR_DEBRIS, Step.PACK_LOOSE) or (
                    step is Step.REPACK_FULL and work.order.full
                ):
                    no_space = no_space or JobFailure(cause.code, f"{step} does not fit on the disk. {cause}")
            situation = work.look()
        except BaseException:
            held.mop_up(step)
            raise
        else:
            previous, situation = situation, work.look()
            if situation.survey != previous.survey:
                done.append(step)
    if no_space:
        raise no_space
    return situation


def _check_refs(work: Work, situation: Situation) -> Situation:
    try:
        refs.check_refs(work)
    except JobFailure as error:
        if error.code is not ErrorCode.DAMAGED or not expiry.put_back_needed(work):
            raise
        refs.check_refs(work)
        return work.look()
    return situation


def _clear_debris(work: Work, situation: Situation) -> None:
    survey = situation.survey
    for path in survey.debris:
        if path.endswith(".pack") and os.path.exists(path.removesuffix("pack") + "idx"):
            _salvage(work, situation, path.removesuffix(".pack"))
    among_refs = survey.empty_ref_folders or any(not path.startswith(work.objects) for path in survey.debris)
    with refs.keeping_the_clock(work, situation) if among_refs else nullcontext():
        for path in survey.debris:
            work.check()
            remove(path)
        for folder in survey.empty_ref_folders:
            refs.remove_empty_folder(work, folder)
    for stem in survey.unindexed:
        if not (limbo.has_index(work, stem) or work.shape.precious or os.path.lexists(stem + ".keep")):
            limbo.park(work, stem)
            packs.remove_pack(stem)


def _salvage(work: Work, situation: Situation, stem: str) -> None:
    """Git reads a temporary pack that has an index, and may have dropped other copies on its strength."""
    if packs.is_sound(work, stem):
        others = [pack.stem for pack in situation.survey.packs if not pack.cruft]
        packs.retire(work, [stem], packs.Holders(work, others))
        if os.path.exists(stem + ".pack"):
            packs.drop_midx(work)
            remove(stem + ".mtimes")
            packs.install(work, stem)


_ACTIONS: dict[Step, Callable[[Work, Situation], None]] = {
    Step.CLEAR_DEBRIS: _clear_debris,
    Step.CHECK_LIMBO: expiry.check_limbo,
    Step.EXPIRE_REFLOGS: refs.expire_reflogs,
    Step.UNLINK_COPIES: compact.unlink_copies,
    Step.MEASURE_GARBAGE: compact.measure_garbage,
    Step.REPACK_FULL: compact.repack_full,
    Step.EXPIRE_CRUFT: expiry.expire_cruft,
    Step.EMPTY_LIMBO: expiry.empty_limbo,
    Step.PACK_LOOSE: compact.pack_loose,
    Step.MERGE_PACKS: compact.merge_packs,
    Step.PACK_REFS: refs.pack_refs,
    Step.WRITE_BITMAP: indexes.write_bitmap,
    Step.WRITE_COMMIT_GRAPH: indexes.write_commit_graph,
    Step.UPDATE_SERVER_INFO: indexes.update_server_info,
}
