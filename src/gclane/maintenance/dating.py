"""The dating of garbage: since when an object is unreachable, and until when it stays.

An object's grace begins at the latest time at which anything can have wanted it. A repack stores that in the
cruft pack. After the grace it moves to limbo, and after limbo's time it leaves the disk.
"""

import math
import time
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, TypeVar

from gclane.git import queries
from gclane.git.formats.ids import ObjectId, fan_out_of
from gclane.git.formats.packindex import PackIndex, read_ages
from gclane.git.queries import BEYOND_REFS
from gclane.maintenance.space import WORTH_SAYING, WORTHWHILE_SHARE
from gclane.maintenance.state import RepoState
from gclane.repo.objects.packs import VerifiedPacks
from gclane.repo.objects.reach import Reached
from gclane.repo.objects.sets import ObjectSet, loose_path
from gclane.repo.record.losses import Event
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import why_others_may_borrow, why_pushes_are_unknown
from gclane.repo.retention.tracking import has_only_refs, note_refs
from gclane.repo.survey import Pack, Survey
from gclane.util.errors import JobFailure
from gclane.util.fs import modified
from gclane.util.time import show_day

# Each date costs a walk. With more losses than this, neighbours share the latest one's.
MOST_DATES = 32

State = TypeVar("State", bound=RepoState)


class LossDate(NamedTuple):
    at: float
    is_certain: bool  # nothing else can have kept the object for longer


def loss_dates(repo: Repository) -> dict[ObjectId, LossDate]:
    """For each unreachable object that a recorded loss explains, when the last such loss happened."""
    dates: dict[ObjectId, LossDate] = {}
    with suppress(OSError, JobFailure):  # it goes from new to old, so what is found until then holds
        look = note_refs(repo)
        only_refs = {event.number: event.only_refs and has_only_refs(repo) for event in look.events}
        past_grace = time.time() - repo.grace
        gone = queries.absent(repo.git, {loss.commit for loss in look.losses if loss.at < past_grace})
        losses = [loss for loss in look.losses if loss.at >= past_grace or loss.commit not in gone]
        moments = sorted({loss.at for loss in losses}, reverse=True)
        stride = math.ceil(len(moments) / MOST_DATES) or 1
        for group in (moments[at : at + stride] for at in range(0, len(moments), stride)):
            together = [loss for loss in losses if group[-1] <= loss.at <= group[0]]
            date = LossDate(group[0], all(only_refs[loss.event] for loss in together))
            tips = {loss.commit for loss in together}
            for id in queries.objects(repo.git, *BEYOND_REFS, tips=tips).required():
                dates.setdefault(id, date)
    return dates


class Unreachable:
    """The objects that a repack leaves over, with the latest time at which each can have been wanted."""

    def __init__(self, repo: Repository, sources: list[Pack], loose: ObjectSet) -> None:
        """Read the dates of losses and the time of the last change to refs.

        Make it only after Git's walk, since a ref that went meanwhile has moved the refs' clock.
        """
        self._repo, self._sources, self._loose = repo, sources, loose
        self._lost = loss_dates(repo)
        self._refs_changed = repo.survey().refs_changed
        self.ages = array("I")  # in the order of the ids, which is that of a pack's index
        self._pack_mtimes: dict[str, float] = {}
        self._loose_mtimes: dict[ObjectId, float] = {}

    def freshened_packs(self) -> set[str]:
        """The packs whose mtime has changed since `find` read it.

        Git raises a file's mtime in place of writing an object again, which restarts its grace.
        """
        return {stem for stem, mtime in self._pack_mtimes.items() if modified(stem + ".pack") != mtime}

    def freshened_loose(self) -> set[ObjectId]:
        """The loose objects whose mtime has changed since `find` read it."""
        return {id for id, mtime in self._loose_mtimes.items() if self._loose_mtime(id) != mtime}

    def _loose_mtime(self, id: ObjectId) -> float:
        return modified(f"{self._repo.git_dir}/{loose_path(id)}")

    def _unreachable_since(self, id: ObjectId) -> float:
        """When it became unreachable at the latest: its recorded loss, or else the last change to refs."""
        date = self._lost.get(id)
        return min(date.at, self._refs_changed) if date and date.is_certain else self._refs_changed

    def find(self, holders: VerifiedPacks | Reached) -> Iterator[ObjectId]:
        """The objects that none of the holders has, sorted. Their `ages` are noted on the way."""
        now = time.time()
        indexes = [PackIndex(pack.stem, self._repo.config.id_length) for pack in self._sources]
        tables = {pack.stem: read_ages(pack.stem) for pack in self._sources if pack.cruft}
        for fan_out in self._repo.checking((ObjectSet(indexes) | self._loose).fan_outs()):
            contents = [index.ids(fan_out) for index in indexes]
            loose = self._loose.ids(fan_out)
            ages = dict.fromkeys(holders.unheld(fan_out, chain(loose, *contents)), 1.0)
            for id in filter(ages.__contains__, loose):
                self._loose_mtimes[id] = self._loose_mtime(id)
                ages[id] = max(self._loose_mtimes[id], self._unreachable_since(id), 1)
            for index, ids in zip(indexes, contents, strict=True):
                if not ages:
                    continue
                table = tables.get(index.stem)
                for position, id in zip(index.span(fan_out), ids, strict=True):
                    if id not in ages:
                        continue
                    if table is not None:
                        age = table[position] if len(table) == index.count else now
                        if date := self._lost.get(id):  # it was revived, and lost again
                            age = max(age, min(date.at, self._refs_changed))
                    else:
                        if index.stem not in self._pack_mtimes:
                            self._pack_mtimes[index.stem] = modified(index.stem + ".pack")
                        age = max(self._pack_mtimes[index.stem], self._unreachable_since(id))
                    ages[id] = max(ages[id], age)
            ordered = sorted(ages)
            self.ages.extend(int(min(ages[id], now)) for id in ordered)
            yield from ordered


def leaves_disk_at(state: RepoState, unreachable_since: float) -> float:
    """The earliest time at which an object that is not yet in limbo can be deleted."""
    return max(unreachable_since + state.grace, state.now) + state.policy.limbo


def leaves_limbo_at(state: RepoState, entered: float) -> float:
    """The earliest time at which a pack that entered limbo then can be deleted."""
    return max(entered + state.policy.limbo, state.now)


class Leaving(NamedTuple):
    """Bytes that will leave the disk, and on which day."""

    size: int
    day: str  # on which the largest part goes
    is_all: bool

    @property
    def when(self) -> str:
        return f"on {self.day}" if self.is_all else f"on several days, the largest part on {self.day}"


def with_doubts(repo: Repository, state: State, *, will_expire: bool = False) -> State:
    """Search the root for borrowers, if a report would otherwise promise that objects go."""
    if state.protections or not (will_expire or state.expired_ages or garbage_date(state)):
        return state
    # Asking the host is left to an expiry, unless that takes no call.
    if repo.policy.gitea_url:
        doubt = next((note for note in repo.notes if note.code == "host-unknown"), None)
    else:
        doubt = repo.why_cited_unknown
    return replace(state, doubt=why_pushes_are_unknown(repo) or why_others_may_borrow(repo) or doubt)


def garbage_date(state: RepoState) -> Leaving | None:
    """When cruft leaves the disk, with the losses that are worth a repack. Other garbage gets no date."""
    parts = [part for pack in state.cruft if not pack.shared for part in bytes_by_age(pack)]
    if state.repackable and not any(pack.stays_shared for pack in state.survey.packs):
        events = worthwhile_losses(state.survey, state.now)
        parts += ((min(each.at, state.survey.refs_changed), each.size) for each in events if each.only_refs)
    return _leaving((leaves_disk_at(state, since), size) for since, size in parts) if parts else None


def limbo_date(state: RepoState) -> Leaving:
    """When limbo, which must not be empty, leaves the disk."""
    return _leaving((leaves_limbo_at(state, pack.since), pack.size) for pack in state.survey.limbo)


def worthwhile_losses(survey: Survey, now: float) -> list[Event]:
    """The losses since the last look for garbage, if they are worth a repack, which then fixes their date."""
    events = [
        event for event in survey.events if event.size and survey.garbage_measured_at < event.noted <= now
    ]
    size = sum(event.size for event in events)
    return events if size > WORTH_SAYING and size >= WORTHWHILE_SHARE * survey.own_bytes else []


class TipDates:
    """Until when lost tips can be restored for certain."""

    def __init__(self, repo: Repository, state: RepoState) -> None:
        self._state = state
        self._limbo: list[tuple[PackIndex, float]] = []
        self._cruft: list[tuple[PackIndex, Sequence[int]]] = []
        with suppress(OSError, JobFailure):  # a gc has just moved them
            length = repo.config.id_length
            self._limbo = [(PackIndex(pack.stem, length), pack.since) for pack in state.survey.limbo]
            self._cruft = [(PackIndex(pack.stem, length), read_ages(pack.stem)) for pack in state.cruft]

    def needing_limbo(self, tip: ObjectId) -> float:
        """The date for a tip that is in limbo itself, or else has a part of its history there."""
        entered = min(pack.since for pack in self._state.survey.limbo)
        with suppress(OSError, IndexError):
            entered = max((since for index, since in self._limbo if tip in index), default=entered)
        return leaves_limbo_at(self._state, entered)

    def in_grace(self, tip: ObjectId, lost_at: float | None, *, is_recorded: bool) -> float:
        """The date for a tip that needs nothing from limbo.

        Only a recorded loss overrules the age that a cruft pack has for it.
        """
        since = min(lost_at or self._state.now, self._state.survey.refs_changed)
        fan_out = fan_out_of(tip)
        if not is_recorded:
            with suppress(OSError, IndexError):
                for index, ages in self._cruft:
                    if tip in (ids := index.ids(fan_out)):
                        since = min(since, ages[index.span(fan_out)[ids.index(tip)]])
        return leaves_disk_at(self._state, since)


def _leaving(parts: Iterable[tuple[float, int]]) -> Leaving:
    """Sum up pairs of a time and the bytes that leave the disk then."""
    days = Counter[str]()
    for moment, size in parts:
        days[show_day(moment)] += size
    return Leaving(size=days.total(), day=days.most_common(1)[0][0], is_all=len(days) == 1)


def bytes_by_age(pack: Pack) -> Iterator[tuple[float, int]]:
    """Each age in a cruft pack, with the bytes that the objects of that age take in it."""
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
