"""Plan: pure functions from what was found to what should be done, and why."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate
from typing import NamedTuple

from gclane.git.repos import matches
from gclane.maintenance.order import GcOrder, GcPolicy, Note
from gclane.maintenance.shape import Shape
from gclane.maintenance.survey import BLOCK, Pack, Parked, Survey
from gclane.units import DAY, plural, show_day, show_size

# Measuring garbage walks the whole history, so it is done no more often than Gitaly repacks.
LOOK_EVERY = 5 * DAY
# A full repack rewrites everything; it pays when it frees this share of the repository's own bytes.
WORTHWHILE_SHARE = 0.1
# Each pack at least twice the size of all smaller ones: few packs, and a byte is rewritten log(n) times.
GEOMETRIC_FACTOR = 2
# Fetches walk what the bitmap does not cover, which is cheap while that is a tenth or less.
BITMAP_COVERAGE = 0.9
# Below this, a private copy of a hard-linked pack costs less than looking into one more pack.
WORTH_SHARING = 100_000
# Git's shorter default for reflog entries; before that, nothing would expire.
REFLOG_AGE = 30 * DAY
# For sweeps: where lookups and ref listings begin to slow measurably. Gitaly's figures are alike.
SWEEP_LOOSE, SWEEP_PACKS, SWEEP_REFS = 1000, 8, 250
# A loose object fills whole disk blocks, and is a delta in a pack, which saves about this share.
LOOSE_WASTE = 0.85


class Step(StrEnum):
    """In the order in which they run."""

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


@dataclass(frozen=True)
class Situation:
    survey: Survey
    shape: Shape
    order: GcOrder
    policy: GcPolicy
    now: float
    tried: frozenset[Step] = frozenset()
    garbage: int | None = None  # bytes that a full repack would free, once measured

    @property
    def grace(self) -> float:
        return max(self.policy.grace if self.order.grace is None else self.order.grace, self.shape.own_grace)

    @property
    def hurried(self) -> bool:
        """An admin shortened the grace, which says that something should be gone now."""
        return self.order.grace is not None and self.order.grace < self.policy.grace

    @property
    def in_full_hours(self) -> bool:
        return self.policy.full_hours is None or self.policy.full_hours.include(self.now)

    @property
    def partial(self) -> bool:
        return self.shape.partial or any(pack.promisor for pack in self.survey.packs)

    @property
    def repackable(self) -> bool:
        return not (self.partial or self.shape.precious)

    @property
    def bitmappable(self) -> bool:
        survey = self.survey
        return (
            self.shape.bitmaps
            and survey.has_refs
            and not (survey.borrows or survey.cut_history or self.partial)
        )

    @property
    def cruft(self) -> list[Pack]:
        return [pack for pack in self.survey.packs if pack.cruft and not pack.kept]

    @property
    def expired_ages(self) -> list[int]:
        return [age for pack in self.cruft for age in pack.ages or () if age <= self.now - self.grace]

    @property
    def limbo_ends(self) -> float:
        return max(pack.since for pack in self.survey.limbo) + self.policy.limbo

    @property
    def limbo_of_age(self) -> list[Parked]:
        return [
            pack for pack in self.survey.limbo if self.hurried or pack.since <= self.now - self.policy.limbo
        ]


class Need(NamedTuple):
    reasons: tuple[str, ...]
    reclaimable: int  # an estimate, in bytes
    urgency: float  # 1 is a threshold just reached


def plan(situation: Situation) -> dict[Step, str]:
    """The steps still to try, in order, each with its reason."""
    reasons = dict(_wanted(situation))
    return {step: reasons[step] for step in Step if step in reasons and step not in situation.tried}


def _wanted(situation: Situation) -> Iterator[tuple[Step, str]]:
    survey, order, now = situation.survey, situation.order, situation.now
    full = _why_full(situation) if Step.REPACK_FULL not in situation.tried else None
    measuring = not full and situation.repackable and situation.in_full_hours and is_look_due(survey, now)
    merging = [] if full else packs_to_merge(situation)
    writing_packs = bool(full or merging or survey.loose)
    newest_pack = max((pack.written for pack in survey.packs), default=0)

    if leftovers := len(survey.debris) + len(survey.empty_ref_folders) + len(survey.unindexed):
        yield Step.CLEAR_DEBRIS, f"{plural(leftovers, 'leftover')} that no live process can own"
    if survey.limbo_unchecked:
        yield Step.CHECK_LIMBO, "no gc has finished checking that the refs need nothing in limbo"
    elif survey.moved_since_limbo_check:
        yield Step.CHECK_LIMBO, "refs have moved, and may need objects that are in limbo"
    if situation.shape.reflog_expiry is None:
        pass
    elif (writing_packs or measuring) and survey.oldest_reflog < now - REFLOG_AGE:
        yield Step.EXPIRE_REFLOGS, f"the reflogs go back to {show_day(survey.oldest_reflog)}"
    elif survey.reftable and (full or measuring):
        yield Step.EXPIRE_REFLOGS, "a reftable does not show how old its reflogs are"
    if survey.loose and survey.packs:
        yield Step.UNLINK_COPIES, "a pack may already hold some of the loose objects"
    if measuring:
        yield (
            Step.MEASURE_GARBAGE,
            "nobody has looked for 5 days; a full repack follows if it would free a tenth",
        )
    if full:
        yield Step.REPACK_FULL, full
    if not protection(situation):
        if situation.expired_ages:
            yield Step.EXPIRE_CRUFT, "unreachable objects have outlived their grace"
        elif full:
            yield Step.EXPIRE_CRUFT, "if the repack finds unreachable objects that have outlived their grace"
        if situation.limbo_of_age:
            yield Step.EMPTY_LIMBO, f"{_bytes(situation.limbo_of_age)} in limbo can go for good"
    if survey.loose and not full:
        absorbed = [] if Step.PACK_LOOSE in situation.tried else packs_to_absorb(situation)
        also = f", with {plural(len(absorbed), 'small pack')}" if absorbed else ""
        yield Step.PACK_LOOSE, plural(survey.loose, "loose object") + also
        merging = merging if len(merging) > len(absorbed) else []
    if merging:
        yield Step.MERGE_PACKS, f"{plural(len(merging), 'pack')} of similar size, {_bytes(merging)} in all"
    if survey.loose_refs > 0:
        yield Step.PACK_REFS, plural(survey.loose_refs, "loose ref")
    if situation.bitmappable and not full and (coverage := bitmap_coverage(survey)) < BITMAP_COVERAGE:
        yield (
            Step.WRITE_BITMAP,
            f"the bitmap covers {coverage:.0%} of the objects" if coverage else "no bitmap",
        )
    # A borrower reads its lender's graph; one of its own would break whenever that one is rewritten.
    graphable = (
        situation.shape.commit_graph and survey.has_refs and not (survey.borrows or survey.cut_history)
    )
    if graphable and (writing_packs or survey.graph_written < newest_pack):
        yield (
            Step.WRITE_COMMIT_GRAPH,
            "new commits are not in it" if survey.graph_written else "no commit-graph",
        )
    if survey.server_info_written is not None and (
        writing_packs
        or order.full
        or survey.server_info_written < newest_pack
        or Step.EXPIRE_CRUFT in situation.tried
    ):
        yield Step.UPDATE_SERVER_INFO, "dumb HTTP clients read the list of packs"


def _why_full(situation: Situation) -> str | None:
    survey = situation.survey
    if not situation.repackable or not (survey.loose or any(not pack.kept for pack in survey.packs)):
        return None
    if situation.order.full or situation.hurried:
        return "asked for" if situation.order.full else "the grace was shortened"
    if situation.garbage and situation.garbage >= WORTHWHILE_SHARE * own_bytes(survey):
        return f"it would free about {show_size(situation.garbage)}"
    return None


def own_bytes(survey: Survey) -> int:
    """What a full repack would give up, for the pack that it writes."""
    return sum(pack.size for pack in survey.packs if not (pack.kept or pack.shared or pack.cruft))


def is_look_due(survey: Survey, now: float) -> bool:
    packs = [pack for pack in survey.packs if not (pack.kept or pack.cruft or pack.promisor)]
    oldest = min([survey.loose_since, *(pack.written for pack in packs)])
    changed = max([survey.refs_changed, *(pack.relinked for pack in packs)])
    return oldest <= now - LOOK_EVERY and survey.looked <= now - LOOK_EVERY and changed > survey.looked


def _in_bitmap(survey: Survey, pack: Pack) -> bool:
    return pack.in_midx if survey.midx_bitmap else pack.bitmap


def bitmap_coverage(survey: Survey) -> float:
    packs = [pack for pack in survey.packs if not pack.cruft]
    covered = sum(pack.objects for pack in packs if _in_bitmap(survey, pack))
    total = sum(pack.objects for pack in packs) + survey.loose
    return covered / total if total else 1


def packs_to_merge(situation: Situation) -> list[Pack]:
    """The smallest packs, up to the last one that breaks the geometric progression."""
    candidates = _mergeable(situation) if len(situation.survey.packs) > 1 else []
    count, smaller = 0, 0
    for position, pack in enumerate(candidates, start=1):
        if pack.size < GEOMETRIC_FACTOR * smaller:
            count = position
        smaller += pack.size
    return candidates[:count]


def packs_to_absorb(situation: Situation) -> list[Pack]:
    """Packs that are small beside the loose objects go into the same new pack, which saves a merge."""
    candidates = _mergeable(situation)
    totals = accumulate(pack.size for pack in candidates)
    return candidates[: sum(total <= situation.survey.loose * BLOCK for total in totals)]


def _mergeable(situation: Situation) -> list[Pack]:
    """Smallest first."""
    survey = situation.survey
    if situation.shape.precious:
        return []
    bitmap_is_good = bitmap_coverage(survey) >= BITMAP_COVERAGE
    return [
        pack
        for pack in sorted(survey.packs, key=lambda pack: pack.size)
        if not (pack.kept or pack.cruft or pack.promisor or (pack.shared and pack.size > WORTH_SHARING))
        and not (bitmap_is_good and _in_bitmap(survey, pack))
    ]


def packs_to_sort_out(situation: Situation) -> list[Pack]:
    """Before an expiry: the cruft, and the packs that came after it, whose objects may lead into it."""
    since = min(pack.written for pack in situation.cruft)
    return situation.cruft + [
        pack
        for pack in situation.survey.packs
        # A pack with a bitmap holds all that its objects lead to.
        if pack.written >= since and not (pack.cruft or pack.kept or pack.shared or pack.bitmap)
    ]


def protection(situation: Situation) -> Note | None:
    return next(_protections(situation), None)


def _protections(situation: Situation) -> Iterator[Note]:
    """Why no unreachable object may be deleted, where that is known without a search for borrowers."""
    if situation.policy.root is None:
        yield Note("no-root", "with no root, borrowers cannot be found, so no unreachable object is deleted")
    if situation.shape.precious:
        yield Note("precious", "extensions.preciousObjects is set, so no pack is merged or deleted")
    if situation.partial:
        yield Note("partial", "it is a partial clone, so it is not fully repacked and no object is deleted")
    if setting := situation.shape.keeps_everything:
        yield Note("never-pruned", f"no unreachable object is deleted, because {setting}")
    if situation.survey.refs_outside:
        yield Note(
            "never-pruned", "no unreachable object is deleted, because refs lie outside the Git folder"
        )
    if matches(situation.order.repo, situation.policy.lenders):
        yield Note("lends", "the lenders setting lists it, so no unreachable object is deleted")


def explain(situation: Situation) -> Iterator[Note]:
    """Why bytes are still there."""
    survey = situation.survey
    if protections := list(_protections(situation)):
        yield from protections
    elif not situation.expired_ages and (
        ages := [age for pack in situation.cruft for age in pack.ages or ()]
    ):
        until = show_day(max(ages) + situation.grace)
        yield Note("in-grace", f"{_bytes(situation.cruft)} of unreachable objects are kept until {until}")
    if survey.limbo:
        until = show_day(situation.limbo_ends)
        yield Note("in-limbo", f"{_bytes(survey.limbo)} of expired objects can be restored until {until}")
    if kept := [pack for pack in survey.packs if pack.kept]:
        yield Note("kept", f"{_bytes(kept)} are in packs that a .keep file protects")
    if shared := [pack for pack in survey.packs if pack.shared and pack.size > WORTH_SHARING]:
        yield Note("shared", f"{_bytes(shared)} are in packs that a fork hard-links, and stay shared")
    if situation.garbage and situation.garbage > WORTH_SHARING and Step.REPACK_FULL not in situation.tried:
        size = show_size(situation.garbage)
        yield Note(
            "not-worthwhile", f"about {size} is unreachable: too little for a full repack, unless asked"
        )


def assess(situation: Situation, debris_bytes: int) -> Need:
    """Whether a sweep should pick this repository. A job does all that is planned; a sweep has thresholds."""
    survey, now = situation.survey, situation.now
    pressing = {}
    if survey.loose >= SWEEP_LOOSE:
        pressing[f"about {plural(survey.loose, 'loose object')}"] = survey.loose / SWEEP_LOOSE
    if len(survey.packs) >= SWEEP_PACKS and (count := len(packs_to_merge(situation))) >= SWEEP_PACKS:
        pressing[f"{count:,} small packs"] = count / SWEEP_PACKS
    if survey.loose_refs >= SWEEP_REFS:
        pressing[plural(survey.loose_refs, "loose ref")] = survey.loose_refs / SWEEP_REFS
    if survey.debris or survey.unindexed or survey.gc_locked:
        pressing["debris"] = 1
    if survey.limbo_unchecked:
        pressing["limbo to check"] = 1000  # it may lack an object until it is checked
    if is_look_due(survey, now) and situation.in_full_hours:
        pressing["a look for garbage"] = 0.1  # routine, so it yields to everything else
    reclaimable = int(survey.loose * survey.loose_size * LOOSE_WASTE) + debris_bytes
    if (situation.cruft or survey.limbo) and not protection(situation):
        # What a gc has already left in place, for a borrower say, is tried again only now and then.
        since = survey.expired if survey.expired > now - LOOK_EVERY else 0
        if any(age + situation.grace > since for age in situation.expired_ages):
            pressing["expired objects"] = 1
            reclaimable += sum(pack.size for pack in situation.cruft if not pack.shared)
        if any(pack.since + situation.policy.limbo > since for pack in situation.limbo_of_age):
            pressing["limbo to empty"] = 1
            reclaimable += sum(pack.size for pack in situation.limbo_of_age)
    return Need(tuple(pressing), reclaimable, sum(pressing.values()))


def _bytes(packs: list[Pack] | list[Parked]) -> str:
    return show_size(sum(pack.size for pack in packs))
