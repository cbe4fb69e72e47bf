"""`gc_one`, the one implementation of a gc: inspect, plan, act, and look again after every step."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from gclane.errors import ErrorCode, JobFailure
from gclane.git.command import failure
from gclane.git.process import Supervisor
from gclane.maintenance import compact, expiry, indexes, locks, packs, refs
from gclane.maintenance.files import Usage, remove
from gclane.maintenance.order import GcOrder, GcPolicy, GcReport
from gclane.maintenance.plan import Situation, Step, explain, plan
from gclane.maintenance.work import Work, as_failure, working_on

# These may supply what a ref lacks, so they run before the refs are checked.
_REPAIRS = (Step.CLEAR_DEBRIS, Step.CHECK_LIMBO)


def gc_one(order: GcOrder, context: Supervisor, policy: GcPolicy = GcPolicy()) -> GcReport:  # noqa: B008 (frozen)
    with working_on(order, policy, context) as work:
        work.begin("inspect")
        situation, steps = work.look(), []
        before = after = Usage.of_repository(work.git_dir)
        if plan(situation) or situation.survey.gc_locked:
            with locks.holding(work.git_dir, work.check) as held:
                work.launcher.held_fds += held.fds
                steps = [Step.CLEAR_DEBRIS] if held.cleared else []
                situation = _act(work, held, work.look() if situation.survey.gc_locked else situation, steps)
            after = Usage.of_repository(work.git_dir)
    return GcReport(
        bytes_reclaimed=before.freed_by(after),
        bytes_before=before.total,
        bytes_after=after.total,
        steps=tuple(step.value for step in dict.fromkeys(steps)),
        notes=(*work.notes, *explain(situation)),
    )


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
            if cause.code is ErrorCode.BUSY:
                work.note("locked", f"{step} was skipped, because another Git process holds a lock")
            else:
                held.mop_up(step)
                if cause.code is not ErrorCode.NO_SPACE:
                    raise
                work.note("no-space", f"{step} was skipped for lack of space")
                if step is Step.PACK_LOOSE or (step is Step.REPACK_FULL and work.order.full):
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
        if error.code is not ErrorCode.DAMAGED or not expiry.put_back(work):
            raise
        refs.check_refs(work)
        expiry.note_put_back(work)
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
        if (finished := work.git.attempt("index-pack", stem + ".pack")).status == 0:
            continue
        if (error := failure("git index-pack", finished)).code is ErrorCode.NO_SPACE or finished.killed:
            raise error
        if not (work.shape.precious or os.path.lexists(stem + ".keep")):
            expiry.park(work, stem)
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
