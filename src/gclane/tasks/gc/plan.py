"""The planner: pure functions from a survey to the steps that a gc takes, each with its reason."""

import time
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import accumulate

from gclane.errors import Note
from gclane.repo.config import RepoConfig
from gclane.repo.keeping import is_partial, protections
from gclane.repo.losses import Event
from gclane.repo.policy import GcPolicy
from gclane.repo.repository import Repository
from gclane.repo.survey import BLOCK, LimboPack, Pack, Survey
from gclane.tasks.gc.order import GcOrder
from gclane.units import DAY, plural, show_day, show_size

# Measuring garbage walks the whole history, so it is done no more often than Gitaly repacks.
MEASURE_EVERY = 5 * DAY
# A full repack rewrites everything; it pays when it frees this share of the repository's own bytes.
WORTHWHILE_SHARE = 0.1
# Each pack at least twice the size of all smaller ones: few packs, and a byte is rewritten log(n) times.
GEOMETRIC_FACTOR = 2
# Fetches walk what the bitmap does not cover, which is cheap while that is a tenth or less.
BITMAP_COVERAGE = 0.9
# Git's shorter default for reflog entries; before that, nothing would expire.
REFLOG_AGE = 30 * DAY
# A note or a repack for fewer bytes than this would only be noise.
WORTH_SAYING = 100_000


class Step(StrEnum):
    """In the order in which they run."""

    CHECK_FORK = "check-fork"
    CLEAR_DEBRIS = "clear-debris"
    CHECK_LIMBO = "check-limbo"
    EXPIRE_REFLOGS = "expire-reflogs"
    UNLINK_COPIES = "unlink-copies"
    MEASURE_GARBAGE = "measure-garbage"
    REPACK_FULL = "repack-full"
    EXPIRE_CRUFT = "expire-cruft"
    EMPTY_LIMBO = "empty-limbo"
    PACK_LOOSE = "pack-loose"
    MERGE_PACKS = "merge-packs"
    PACK_REFS = "pack-refs"  # after anything that reads the refs' clock, because it restarts it
    WRITE_BITMAP = "write-bitmap"
    WRITE_COMMIT_GRAPH = "write-commit-graph"
    UPDATE_SERVER_INFO = "update-server-info"


@dataclass
class SoFar:
    """What a running gc has done and learnt."""

    tried: set[Step] = field(default_factory=set)
    garbage: int | None = None  # bytes that a full repack would free, once measured
    sorted_out: bool = False  # all that is reachable has been moved out of the cruft


@dataclass(frozen=True)
class PlanInput:
    survey: Survey
    config: RepoConfig
    order: GcOrder
    policy: GcPolicy
    now: float
    so_far: SoFar = field(default_factory=SoFar)
    loan: Note | None = None  # only for reports; a gc that deletes searches afresh

    @classmethod
    def of(cls, repo: Repository, order: GcOrder) -> "PlanInput":
        return cls(repo.survey(), repo.config, replace(order, repo=repo.name), repo.policy, time.time())

    def refreshed(self, repo: Repository) -> "PlanInput":
        return replace(self, survey=repo.survey(), now=time.time())

    @property
    def protections(self) -> list[Note]:
        accepted = self.order.grace is not None
        return [
            *protections(self.order.repo, self.survey, self.config, self.policy, loss_accepted=accepted),
            *filter(None, [self.loan]),
        ]

    @property
    def grace(self) -> float:
        return max(self.policy.grace if self.order.grace is None else self.order.grace, self.config.own_grace)

    @property
    def grace_shortened(self) -> bool:
        """An admin shortened the grace, which says that something should be gone now."""
        return self.order.grace is not None and self.order.grace < self.policy.grace

    @property
    def in_full_hours(self) -> bool:
        return self.policy.full_hours is None or self.policy.full_hours.include(self.now)

    @property
    def partial(self) -> bool:
        return is_partial(self.survey, self.config)

    @property
    def repackable(self) -> bool:
        return not (self.partial or self.config.precious)

    @property
    def bitmappable(self) -> bool:
        survey = self.survey
        return (
            self.config.bitmaps
            and survey.has_refs
            and not (survey.borrows or survey.cut_history or self.partial)
        )

    @property
    def rewrites_graph(self) -> bool:
        """After a full repack, and after an expiry that had to drop the commit-graph."""
        dropped = Step.EXPIRE_CRUFT in self.so_far.tried and not self.survey.graph_written
        return self.order.full or Step.REPACK_FULL in self.so_far.tried or dropped

    @property
    def cruft(self) -> list[Pack]:
        return [pack for pack in self.survey.packs if pack.cruft and not pack.kept]

    @property
    def expired_ages(self) -> list[int]:
        return [age for pack in self.cruft for age in pack.ages or () if age <= self.now - self.grace]

    @property
    def expired_limbo(self) -> list[LimboPack]:
        return [
            pack
            for pack in self.survey.limbo
            if self.grace_shortened or pack.since <= self.now - self.policy.limbo
        ]


def plan(state: PlanInput) -> dict[Step, str]:
    """The steps still to try, in order, each with its reason."""
    untried = (step for step in Step if step not in state.so_far.tried)
    return {step: reason for step in untried if (reason := _REASONS[step](state))}


def _why_check_fork(state: PlanInput) -> str | None:
    reason = "it was forked while its parent's files were being moved, and may lack objects"
    return reason if state.survey.fork_unchecked else None


def _why_clear_debris(state: PlanInput) -> str | None:
    count = len(state.survey.debris) + len(state.survey.empty_ref_folders) + len(state.survey.unindexed)
    return f"{plural(count, 'leftover')} that no live process can own" if count else None


def _why_check_limbo(state: PlanInput) -> str | None:
    if state.survey.limbo_unchecked:
        return "no gc has finished checking that the refs need nothing in limbo"
    moved = state.survey.moved_since_limbo_check
    return "refs have moved, and may need objects that are in limbo" if moved else None


def _why_expire_reflogs(state: PlanInput) -> str | None:
    if state.config.reflog_expiry is None:
        return None
    if state.survey.oldest_reflog < state.now - REFLOG_AGE and (_writes_packs(state) or _why_measure(state)):
        return f"the reflogs go back to {show_day(state.survey.oldest_reflog)}"
    walking = state.survey.reftable and (_why_full(state) or _why_measure(state))
    return "a reftable does not show how old its reflogs are" if walking else None


def _why_unlink_copies(state: PlanInput) -> str | None:
    both = state.survey.loose and state.survey.packs
    return "a pack may already hold some of the loose objects" if both else None


def _why_measure(state: PlanInput) -> str | None:
    due = state.repackable and state.in_full_hours and is_measuring_due(state.survey, state.now)
    why = "refs were lost" if worthwhile_losses(state.survey, state.now) else "nobody has looked for 5 days"
    reason = f"{why}; a full repack follows if it would free a tenth"
    return reason if due and not _why_full(state) else None


def _why_full(state: PlanInput) -> str | None:
    survey, garbage = state.survey, state.so_far.garbage
    anything = survey.loose or packs_to_repack(survey)
    if Step.REPACK_FULL in state.so_far.tried or not (anything and state.repackable):
        return None
    if state.order.full or state.grace_shortened:
        return "asked for" if state.order.full else "the grace was shortened"
    worthwhile = garbage and garbage >= WORTHWHILE_SHARE * own_bytes(survey)
    return f"it would free about {show_size(garbage or 0)}" if worthwhile else None


def _why_expire_cruft(state: PlanInput) -> str | None:
    if state.protections:
        return None
    if state.expired_ages:
        return "unreachable objects have outlived their grace"
    return _why_full(state) and "if the repack finds unreachable objects that have outlived their grace"


def _why_empty_limbo(state: PlanInput) -> str | None:
    due = state.expired_limbo and not state.protections
    return f"{size_of(state.expired_limbo)} in limbo can go for good" if due else None


def _why_pack_loose(state: PlanInput) -> str | None:
    if not state.survey.loose or _why_full(state):
        return None
    absorbed = len(packs_to_absorb(state))
    return plural(state.survey.loose, "loose object") + f", with {plural(absorbed, 'small pack')}" * bool(
        absorbed
    )


def _why_merge_packs(state: PlanInput) -> str | None:
    packs = [] if _why_full(state) else packs_to_merge(state)
    absorbed = packs_to_absorb(state) if packs and Step.PACK_LOOSE not in state.so_far.tried else []
    reason = f"{plural(len(packs), 'pack')} of similar size, {size_of(packs)} in all"
    return reason if len(packs) > len(absorbed) else None


def _why_pack_refs(state: PlanInput) -> str | None:
    return (
        plural(state.survey.loose_refs, "loose ref")
        if state.survey.loose_refs > 0 and state.config.pack_refs
        else None
    )


def _why_write_bitmap(state: PlanInput) -> str | None:
    coverage = bitmap_coverage(state.survey)
    if not state.bitmappable or coverage >= BITMAP_COVERAGE or _why_full(state):
        return None
    return f"the bitmap covers {coverage:.0%} of the objects" if coverage else "no bitmap"


def _why_write_commit_graph(state: PlanInput) -> str | None:
    survey = state.survey
    # A borrower reads its lender's graph; one of its own would break whenever that one is rewritten.
    if not (state.config.commit_graph and survey.has_refs) or survey.borrows or survey.cut_history:
        return None
    if state.rewrites_graph and not state.partial:
        return "every commit gets a changed-path filter"
    reason = "new commits are not in it" if survey.graph_written else "no commit-graph"
    return reason if _is_outdated(state, survey.graph_written) else None


def _why_update_server_info(state: PlanInput) -> str | None:
    if (written := state.survey.server_info_written) is None:
        return None
    due = _is_outdated(state, written) or state.order.full or Step.EXPIRE_CRUFT in state.so_far.tried
    return "dumb HTTP clients read the list of packs" if due else None


_REASONS = {
    Step.CHECK_FORK: _why_check_fork,
    Step.CLEAR_DEBRIS: _why_clear_debris,
    Step.CHECK_LIMBO: _why_check_limbo,
    Step.EXPIRE_REFLOGS: _why_expire_reflogs,
    Step.UNLINK_COPIES: _why_unlink_copies,
    Step.MEASURE_GARBAGE: _why_measure,
    Step.REPACK_FULL: _why_full,
    Step.EXPIRE_CRUFT: _why_expire_cruft,
    Step.EMPTY_LIMBO: _why_empty_limbo,
    Step.PACK_LOOSE: _why_pack_loose,
    Step.MERGE_PACKS: _why_merge_packs,
    Step.PACK_REFS: _why_pack_refs,
    Step.WRITE_BITMAP: _why_write_bitmap,
    Step.WRITE_COMMIT_GRAPH: _why_write_commit_graph,
    Step.UPDATE_SERVER_INFO: _why_update_server_info,
}


def _writes_packs(state: PlanInput) -> bool:
    return bool(state.survey.loose or _why_full(state) or packs_to_merge(state))


def _is_outdated(state: PlanInput, written: float) -> bool:
    return _writes_packs(state) or any(pack.written > written for pack in state.survey.packs)


def packs_to_repack(survey: Survey) -> list[Pack]:
    """A private copy of a pack that forks share would only fill the disk."""
    return [pack for pack in survey.packs if not (pack.kept or pack.stays_shared)]


def own_bytes(survey: Survey) -> int:
    """What a full repack would give up, for the pack that it writes."""
    return sum(pack.size for pack in survey.packs if not (pack.kept or pack.shared or pack.cruft))


def worthwhile_losses(survey: Survey, now: float) -> list[Event]:
    """Those since the last look for garbage, if they are worth a repack, which then fixes their date."""
    events = [event for event in survey.events if event.size and survey.looked < event.noted <= now]
    size = sum(event.size for event in events)
    return events if size > WORTH_SAYING and size >= WORTHWHILE_SHARE * own_bytes(survey) else []


def is_measuring_due(survey: Survey, now: float) -> bool:
    if survey.events and worthwhile_losses(survey, now):
        return True
    packs = [pack for pack in survey.packs if not (pack.kept or pack.cruft or pack.promisor)]
    oldest = min([survey.loose_since, *(pack.written for pack in packs)])
    changed = max([survey.refs_changed, *(pack.relinked for pack in packs)])
    return oldest <= now - MEASURE_EVERY and survey.looked <= now - MEASURE_EVERY and changed > survey.looked


def _in_bitmap(survey: Survey, pack: Pack) -> bool:
    return pack.in_midx if survey.midx_bitmap else pack.bitmap


def bitmap_coverage(survey: Survey) -> float:
    packs = [pack for pack in survey.packs if not pack.cruft]
    covered = sum(pack.objects for pack in packs if _in_bitmap(survey, pack))
    total = sum(pack.objects for pack in packs) + survey.loose
    return covered / total if total else 1


def packs_to_merge(state: PlanInput) -> list[Pack]:
    """The smallest packs, up to the last one that breaks the geometric progression."""
    candidates = _mergeable(state) if len(state.survey.packs) > 1 else []
    count, smaller = 0, 0
    for position, pack in enumerate(candidates, start=1):
        if pack.size < GEOMETRIC_FACTOR * smaller:
            count = position
        smaller += pack.size
    return candidates[:count]


def packs_to_absorb(state: PlanInput) -> list[Pack]:
    """Packs that are small beside the loose objects go into the same new pack, which saves a merge."""
    candidates = _mergeable(state)
    totals = accumulate(pack.size for pack in candidates)
    return candidates[: sum(total <= state.survey.loose * BLOCK for total in totals)]


def _mergeable(state: PlanInput) -> list[Pack]:
    """Smallest first."""
    survey = state.survey
    if state.config.precious:
        return []
    bitmap_is_good = bitmap_coverage(survey) >= BITMAP_COVERAGE
    return [
        pack
        for pack in sorted(survey.packs, key=lambda pack: pack.size)
        if not (pack.kept or pack.cruft or pack.promisor or pack.stays_shared)
        and not 0 < state.config.pack_size_limit < GEOMETRIC_FACTOR * pack.size
        and not (bitmap_is_good and _in_bitmap(survey, pack))
    ]


def packs_to_sort_out(state: PlanInput) -> list[Pack]:
    """Before an expiry: the cruft, and the packs that came after it, whose objects may lead into it."""
    since = min(pack.written for pack in state.cruft)
    return state.cruft + [
        pack
        for pack in state.survey.packs
        # A pack with a bitmap holds all that its objects lead to.
        if pack.written >= since and not (pack.cruft or pack.kept or pack.shared or pack.bitmap)
    ]


def size_of(packs: list[Pack] | list[LimboPack]) -> str:
    return show_size(sum(pack.size for pack in packs))
