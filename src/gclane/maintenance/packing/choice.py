"""Which packs to rewrite. A dry run chooses by the same functions as a run."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate

from gclane.git.formats.packindex import PackIndex
from gclane.maintenance.state import RepoState
from gclane.repo.survey import BLOCK, LimboPack, Pack, Survey
from gclane.util.errors import JobFailure
from gclane.util.units import show_size

# Each pack at least twice the size of all smaller ones: few packs, and a byte is rewritten log(n) times.
GEOMETRIC_FACTOR = 2


# Fetches walk what the bitmap does not cover, which is cheap while that is a tenth or less.
BITMAP_COVERAGE = 0.9
# A pack that repeats others is among the fullest, and comparing each of a thousand with each takes minutes.
MOST_HOLDERS = 8


def packs_to_repack(state: RepoState) -> list[Pack]:
    """The packs that a full repack takes. A private copy of one that forks share would only fill the disk."""
    return [pack for pack in state.survey.packs if not (pack.kept or pack.stays_shared)]


def _in_bitmap(survey: Survey, pack: Pack) -> bool:
    return pack.in_midx if survey.midx_bitmap else pack.bitmap


def bitmap_coverage(survey: Survey) -> float:
    """The share of objects, outside cruft packs, that the bitmap covers."""
    packs = [pack for pack in survey.packs if not pack.cruft]
    covered = sum(pack.objects for pack in packs if _in_bitmap(survey, pack))
    total = sum(pack.objects for pack in packs) + survey.loose
    return covered / total if total else 1


def packs_to_merge(state: RepoState) -> list[Pack]:
    """The smallest packs, up to the last one that breaks the geometric progression."""
    candidates = _mergeable(state) if len(state.survey.packs) > 1 else []
    count, smaller = 0, 0
    for position, pack in enumerate(candidates, start=1):
        if pack.size < GEOMETRIC_FACTOR * smaller:
            count = position
        smaller += pack.size
    return candidates[:count]


def packs_to_absorb(state: RepoState) -> list[Pack]:
    """The packs that are small beside the loose objects. They join those in one pack, which saves a merge."""
    if state.free <= state.policy.min_free:
        return []
    candidates = _mergeable(state)
    totals = accumulate(pack.size for pack in candidates)
    return candidates[: sum(total <= state.survey.loose * BLOCK for total in totals)]


def _mergeable(state: RepoState) -> list[Pack]:
    """The packs that a merge may take, smallest first."""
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


def spare_packs(state: RepoState) -> list[Pack]:
    """The packs of which another has every object. Removing them takes no room."""
    packs = sorted((pack for pack in state.survey.packs if not pack.cruft), key=lambda pack: pack.size)
    fullest = sorted(packs, key=lambda pack: -pack.objects)[:MOST_HOLDERS]
    spare: list[Pack] = []
    with suppress(OSError, JobFailure):  # damaged, or just repacked
        indexes = {pack: PackIndex.of_any_hash(pack.stem) for pack in packs if len(packs) > 1}
        for pack, index in reversed(list(indexes.items())):
            if pack.kept or pack.shared or not state.repackable:
                continue
            # Of two with the same objects, the smaller stays.
            others = (indexes[each] for each in fullest if each != pack and each not in spare)
            if any(other.count >= index.count and _has_all(other, index) for other in others):
                spare.append(pack)
    return spare


def _has_all(holder: PackIndex, index: PackIndex) -> bool:
    wanted = ((fan_out, set(index.ids(fan_out))) for fan_out in index.fan_outs())
    return all(holder.holding(fan_out, ids) == ids for fan_out, ids in wanted)


def packs_to_sort_out(state: RepoState) -> list[Pack]:
    """The packs to repack before an expiry: the cruft, and later packs, whose objects may lead into it."""
    since = min(pack.written for pack in state.cruft)
    return state.cruft + [
        pack
        for pack in state.survey.packs
        # A pack with a bitmap holds all that its objects lead to.
        if pack.written >= since and not (pack.cruft or pack.kept or pack.shared or pack.bitmap)
    ]


def size_of(packs: Iterable[Pack | LimboPack]) -> str:
    """The total size of these packs, as text."""
    return show_size(sum(pack.size for pack in packs))
