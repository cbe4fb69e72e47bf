"""The day on which space comes back. `inspect`, a gc's notes and the console all take it from here."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gclane.errors import JobFailure
from gclane.repo.keeping import possible_loan
from gclane.repo.packindex import PackIndex, read_ages
from gclane.repo.repository import Repository
from gclane.repo.survey import Pack
from gclane.tasks.gc.plan import PlanInput, Step, plan, worthwhile_losses
from gclane.units import show_day


class Leaving(NamedTuple):
    size: int
    day: str  # on which the largest part goes
    is_all: bool

    @property
    def when(self) -> str:
        return f"on {self.day}" if self.is_all else f"on several days, the largest part on {self.day}"


def with_loan(repo: Repository, state: PlanInput) -> PlanInput:
    """Search the root for borrowers, if a report would otherwise promise that objects go."""
    promises = not state.protections and (garbage_date(state) or Step.EXPIRE_CRUFT in plan(state))
    if not promises:
        return state
    # Asking the host is left to an expiry, unless that takes no call.
    doubt = next((note for note in repo.notes if note.code == "host-unknown"), None)
    doubt = doubt if repo.policy.gitea_url else repo.why_cited_unknown
    return replace(state, loan=possible_loan(repo) or doubt)


def garbage_date(state: PlanInput) -> Leaving | None:
    """For cruft, and for losses that are worth a repack. Other garbage is promised no date."""
    parts = [part for pack in state.cruft if not pack.shared for part in _bytes_by_age(pack)]
    if state.repackable and not any(pack.stays_shared for pack in state.survey.packs):
        events = worthwhile_losses(state.survey, state.now)
        parts += ((min(each.at, state.survey.refs_changed), each.size) for each in events if each.only_refs)
    ends = ((max(age + state.grace, state.now) + state.policy.limbo, size) for age, size in parts)
    return _leaving(ends) if parts else None


def limbo_date(state: PlanInput) -> Leaving:
    return _leaving(
        (max(pack.since + state.policy.limbo, state.now), pack.size) for pack in state.survey.limbo
    )


def _leaving(parts: Iterable[tuple[float, int]]) -> Leaving:
    days = Counter[str]()
    for moment, size in parts:
        days[show_day(moment)] += size
    return Leaving(days.total(), days.most_common(1)[0][0], len(days) == 1)


def _bytes_by_age(pack: Pack) -> Iterator[tuple[float, int]]:
    if len(pack.ages or ()) <= 1:
        yield from ((age, pack.size) for age in pack.ages or ())
        return
    sizes = Counter[int]()
    with suppress(OSError, JobFailure):  # it has just been repacked
        offsets = PackIndex.of_any_hash(pack.stem).offsets()
        by_place = sorted(zip(offsets, read_ages(pack.stem), strict=False))
        for (start, age), (end, _) in zip(by_place, [*by_place[1:], (pack.size, 0)], strict=False):
            sizes[age] += end - start
    yield from sizes.items()
