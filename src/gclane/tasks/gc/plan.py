"""The steps of a gc, in the table `STEPS`, and the functions that say why each is needed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gclane.maintenance.dating import worthwhile_losses
from gclane.maintenance.packing import indexes, repack
from gclane.maintenance.packing.choice import (
    bitmap_coverage,
    packs_to_absorb,
    packs_to_merge,
    packs_to_repack,
    size_of,
    spare_packs,
)
from gclane.maintenance.packing.indexes import lacks_bitmap
from gclane.maintenance.space import WORTHWHILE_SHARE
from gclane.repo.locks import Locking
from gclane.repo.repository import Repository
from gclane.repo.survey import Pack
from gclane.tasks.gc import actions, expiry
from gclane.tasks.gc.estimate import Cost, Model
from gclane.tasks.gc.fork import check_fork
from gclane.tasks.gc.garbage import measure_garbage
from gclane.tasks.gc.in_place import expire_in_place
from gclane.tasks.gc.state import GcState
from gclane.util.text import plural
from gclane.util.time import show_day
from gclane.util.units import DAY, show_size

# Git's shorter default for reflog entries; before that, nothing would expire.
REFLOG_AGE = 30 * DAY


Action = Callable[[Repository, GcState, Sequence[Pack]], None]


@dataclass(frozen=True)
class Step:
    """A row of `STEPS`."""

    name: str
    reason: Callable[[GcState], str | None]  # why it is needed now; None if it is not
    action: Action  # it is given the packs that were chosen
    packs: Callable[[GcState], list[Pack]] = lambda state: []  # chooses those that it rewrites
    cost: Callable[[Model, Sequence[Pack]], Iterator[Cost]] = Model.nothing  # one for each of its parts
    locking: Locking = Locking.NOTHING
    is_essential: Callable[[GcState], bool] = lambda state: False  # if it is skipped, the gc fails
    heals: bool = False  # it may supply what a ref lacks, so it runs before the refs are checked
    walks_history: bool = False
    is_optional: bool = False  # it frees nothing, so it is left out on a nearly full disk


class Planned(NamedTuple):
    """A step that is needed, with its reason and the packs that it rewrites."""

    step: Step
    reason: str
    packs: list[Pack]


def plan(state: GcState) -> list[Planned]:
    """The steps that are still to be tried, in order."""
    untried = (step for step in STEPS if step.name not in state.so_far.tried)
    return [Planned(step, reason, step.packs(state)) for step in untried if (reason := step.reason(state))]


def _why_check_fork(state: GcState) -> str | None:
    reason = "it was forked while its parent's files were being moved, and may lack objects"
    return reason if state.survey.fork_unchecked else None


def _why_clear_debris(state: GcState) -> str | None:
    count = len(state.survey.debris) + len(state.survey.empty_ref_folders) + len(state.survey.unindexed)
    return f"{plural(count, 'file')} left by Git commands that were interrupted" if count else None


def _why_check_limbo(state: GcState) -> str | None:
    if state.survey.limbo_unchecked:
        return "no gc has finished checking that the refs need nothing in limbo"
    moved = state.survey.moved_since_limbo_check
    return "refs have moved, and may need objects that are in limbo" if moved else None


def _why_expire_reflogs(state: GcState) -> str | None:
    if state.config.reflog_expiry is None:
        return None
    if state.are_reflogs_due:
        return f"entries that hold {show_size(state.survey.reflog_hold.size)} are old enough"
    if state.survey.oldest_reflog < state.now - REFLOG_AGE and (_writes_packs(state) or _why_measure(state)):
        return f"the reflogs go back to {show_day(state.survey.oldest_reflog)}"
    walking = state.survey.reftable and (_why_full(state) or _why_measure(state))
    return "a reftable does not show how old its reflogs are" if walking else None


def _why_unlink_copies(state: GcState) -> str | None:
    both = state.survey.loose and state.survey.packs
    return "a pack may already hold some of the loose objects" if both else None


def _why_drop_spare_packs(state: GcState) -> str | None:
    packs = spare_packs(state) if state.is_tight else []
    return f"other packs hold all of {plural(len(packs), 'pack')}, {size_of(packs)} in all" if packs else None


def _why_measure(state: GcState) -> str | None:
    due = state.repackable and state.in_full_hours and state.is_measuring_due
    if worthwhile_losses(state.survey, state.now):
        why = "branches or tags were deleted or force-pushed"
    elif state.are_reflogs_due or state.survey.garbage_seen_at > state.survey.garbage_measured_at:
        why = "many objects are unreachable"
    else:
        why = "the last search was over 5 days ago"
    reason = f"{why}; a full repack follows if it would free a tenth"
    return reason if due and not _why_full(state) else None


def _why_full(state: GcState) -> str | None:
    survey, garbage = state.survey, state.so_far.garbage
    anything = survey.loose or packs_to_repack(state)
    if REPACK_FULL.name in state.so_far.tried or not (anything and state.repackable):
        return None
    if is_full_asked(state):
        return "asked for" if state.full else "the grace was shortened"
    return f"about {show_size(garbage or 0)} are unreachable or spare" if _has_much_garbage(state) else None


def is_full_asked(state: GcState) -> bool:
    return state.full or (state.grace_shortened and not state.expires_in_place)


def _has_much_garbage(state: GcState) -> bool:
    garbage = state.so_far.garbage
    return bool(garbage and garbage >= WORTHWHILE_SHARE * state.survey.own_bytes)


def _why_expire_in_place(state: GcState) -> str | None:
    if not (state.expires_in_place and (state.survey.packs or state.survey.loose)) or state.protections:
        return None
    if state.grace_shortened:
        return "the grace was shortened"
    if state.expired_ages:
        return "unreachable objects have outlived their grace"
    return (
        "if unreachable objects have outlived their grace" if state.full or _has_much_garbage(state) else None
    )


def _why_expire_cruft(state: GcState) -> str | None:
    if state.protections or state.expires_in_place:
        return None
    if state.expired_ages:
        return "unreachable objects have outlived their grace"
    if _why_full(state):
        return "if the repack finds unreachable objects that have outlived their grace"
    return None


def _why_empty_limbo(state: GcState) -> str | None:
    due = state.expired_limbo and not state.protections
    return f"{size_of(state.expired_limbo)} in limbo can go for good" if due else None


def _why_pack_loose(state: GcState) -> str | None:
    if not state.survey.loose or _why_full(state):
        return None
    loose = plural(state.survey.loose, "loose object")
    absorbed = packs_to_absorb(state)
    return f"{loose}, with {plural(len(absorbed), 'small pack')}" if absorbed else loose


def _why_merge_packs(state: GcState) -> str | None:
    packs = [] if _why_full(state) else packs_to_merge(state)
    absorbed = packs_to_absorb(state) if packs and PACK_LOOSE.name not in state.so_far.tried else []
    reason = f"{plural(len(packs), 'pack')} of similar size, {size_of(packs)} in all"
    return reason if len(packs) > len(absorbed) else None


def _why_pack_refs(state: GcState) -> str | None:
    count = state.survey.loose_refs
    return plural(count, "loose ref") if count > 0 and state.config.pack_refs else None


def _why_write_bitmap(state: GcState) -> str | None:
    if not lacks_bitmap(state) or _why_full(state):
        return None
    coverage = bitmap_coverage(state.survey)
    return f"the bitmap covers {coverage:.0%} of the objects" if coverage else "no bitmap"


def _why_write_commit_graph(state: GcState) -> str | None:
    survey = state.survey
    if not state.takes_commit_graph:
        return None
    if _rewrites_graph(state) and not state.partial:
        return "every commit gets a changed-path filter"
    reason = "new commits are not in it" if survey.graph_written else "no commit-graph"
    return reason if _is_outdated(state, survey.graph_written) else None


def _why_update_server_info(state: GcState) -> str | None:
    if (written := state.survey.server_info_written) is None:
        return None
    due = _is_outdated(state, written) or state.full or _has_expired(state)
    return "dumb HTTP clients read the list of packs" if due else None


def _has_expired(state: GcState) -> bool:
    return any(step.name in state.so_far.tried for step in EXPIRING)


def _writes_packs(state: GcState) -> bool:
    return bool(state.survey.loose or _why_full(state) or packs_to_merge(state))


def _is_outdated(state: GcState, written: float) -> bool:
    """Whether a file from the time `written` is older than a pack, or will be after this gc."""
    return _writes_packs(state) or any(pack.written > written for pack in state.survey.packs)


def _rewrites_graph(state: GcState) -> bool:
    """Whether to write the commit-graph afresh: after a full repack, or an expiry that had to drop it."""
    dropped = _has_expired(state) and not state.survey.graph_written
    return state.full or REPACK_FULL.name in state.so_far.tried or dropped


def _write_commit_graph(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    indexes.write_commit_graph(repo, state, replace=_rewrites_graph(state))


def _always(state: GcState) -> bool:
    return True


def _expire_cruft(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    expiry.expire_cruft(repo, state, packs)
    state.so_far.tried.discard(EMPTY_LIMBO.name)  # what has just entered may be due at once


# In the order in which they run. What frees space and needs none comes first.
STEPS = (
    Step("check-fork", _why_check_fork, check_fork, heals=True, is_essential=_always),
    CLEAR_DEBRIS := Step(
        "clear-debris",
        _why_clear_debris,
        actions.clear_debris,
        cost=Model.clear_debris,
        heals=True,
        is_essential=_always,
    ),
    Step("check-limbo", _why_check_limbo, expiry.check_limbo, heals=True),
    EMPTY_LIMBO := Step("empty-limbo", _why_empty_limbo, expiry.empty_limbo, cost=Model.empty_limbo),
    Step("unlink-copies", _why_unlink_copies, actions.unlink_copies, cost=Model.unlink_copies),
    Step(
        "drop-spare-packs",
        _why_drop_spare_packs,
        repack.drop_spare_packs,
        spare_packs,
        Model.drop_spare_packs,
    ),
    EXPIRE_REFLOGS := Step(
        "expire-reflogs",
        _why_expire_reflogs,
        actions.expire_reflogs,
        cost=Model.expire_reflogs,
        locking=Locking.REFS,
    ),
    Step("measure-garbage", _why_measure, measure_garbage, cost=Model.measure_garbage, walks_history=True),
    EXPIRE_IN_PLACE := Step(
        "expire-in-place",
        _why_expire_in_place,
        expire_in_place,
        cost=Model.expire_in_place,
        is_essential=lambda state: state.grace_shortened or bool(state.expired_ages),
        walks_history=True,
    ),
    REPACK_FULL := Step(
        "repack-full",
        _why_full,
        actions.repack_full,
        packs_to_repack,
        Model.repack_full,
        is_essential=is_full_asked,
        walks_history=True,
    ),
    EXPIRE_CRUFT := Step(
        "expire-cruft",
        _why_expire_cruft,
        _expire_cruft,
        cost=Model.expire_cruft,
        is_essential=lambda state: state.grace_shortened,
    ),
    PACK_LOOSE := Step(
        "pack-loose",
        _why_pack_loose,
        actions.pack_loose,
        packs_to_absorb,
        Model.pack_loose,
        is_essential=_always,
    ),
    Step("merge-packs", _why_merge_packs, actions.merge_packs, packs_to_merge, Model.merge_packs),
    # After all that reads the refs' clock, because it restarts that.
    Step("pack-refs", _why_pack_refs, actions.pack_refs, cost=Model.pack_refs, locking=Locking.REFS),
    Step(
        "write-bitmap",
        _why_write_bitmap,
        actions.write_bitmap,
        cost=Model.write_bitmap,
        locking=Locking.INDEXES,
        is_optional=True,
    ),
    Step(
        "write-commit-graph",
        _why_write_commit_graph,
        _write_commit_graph,
        cost=Model.write_commit_graph,
        locking=Locking.INDEXES,
        is_optional=True,
    ),
    Step("update-server-info", _why_update_server_info, actions.update_server_info),
)
EXPIRING = (EXPIRE_IN_PLACE, EXPIRE_CRUFT)
