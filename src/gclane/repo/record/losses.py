"""The file of lost refs in a repository's record. Its owner can write it, so every field is checked."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from gclane.git.formats.ids import is_id
from gclane.repo.record import files as record
from gclane.repo.record.files import FORMAT, RECORD
from gclane.util.fs import reading, remove
from gclane.util.units import MIB

LOST = "lost.jsonl"
SEEN = "seen.json"
PACKED_LINK = "seen-packed-refs"
GUARD = "guard.json"
# A year of a busy repository's force pushes. The largest event does not count.
MOST_EVENTS, MOST_LOSSES = 5000, 200_000

# No date is past the year 3000.
LATEST = 2**35

_REF = re.compile(r"refs/[^\0- \x7f]+")
_UNREADABLE = (OSError, OverflowError, ValueError, TypeError, KeyError, RecursionError)


class Event(NamedTuple):
    """Losses that happened together."""

    number: int
    at: float  # the latest time at which they can have happened
    noted: float
    size: int  # bytes that they made unreachable
    refs_before: int
    lost: int  # those that have not come back
    only_refs: bool  # no checkout can have kept their objects for longer
    took_most_history: bool = False  # counted only where it took a repository's one ref

    @property
    def is_mass_loss(self) -> bool:
        """Whether it took most of the refs.

        Of one or two, it takes more than a rename or an amended commit.
        """
        is_grave = self.lost > 2 or (self.lost == 2 and self.size > 0) or self.took_most_history
        return 2 * self.lost > self.refs_before and is_grave


class Guard(NamedTuple):
    """Whether missing refs keep all of a repository's objects, and what an admin has said to that."""

    since: float = 0  # 0 while they do not
    events: tuple[int, ...] = ()  # those that took the refs; none if they were missing when gclane came
    accepted_at: float = 0
    excuses_head: bool = False  # HEAD's branch has been missing ever since that was accepted
    commits: int = 0  # how many those events made unreachable
    awaited: tuple[str, ...] = ()  # tips whose refs were lost to damage, or set back by a repair

    @property
    def cause(self) -> str:
        """Why all objects are kept, as words that follow the repository's name."""
        if self.awaited:
            return "has lost refs to damage"
        return "has lost all its refs, or HEAD's branch with most of its history"


class Loss(NamedTuple):
    """A tip that a ref has lost, by being deleted or moved."""

    ref: str
    commit: str  # or a tag object
    deleted: bool  # otherwise it was moved
    at: float
    event: int


Row = TypeVar("Row", Event, Loss)


def read_events(git_dir: str) -> tuple[Event, ...]:
    """The recorded events, oldest first. It reads one line, since every survey asks."""
    with suppress(*_UNREADABLE), reading(f"{git_dir}/{RECORD}/{LOST}") as file:
        return _events(json.loads(file.readline(MIB)))
    return ()


def read_losses(git_dir: str) -> tuple[tuple[Event, ...], list[Loss]]:
    """The recorded events and losses, oldest first.

    Empty unless all can be read, since a part of it could date an object too early.
    """
    with suppress(*_UNREADABLE):
        first, *lines = record.read(git_dir, LOST).splitlines()
        events = _events(json.loads(first))
        losses = [_checked(Loss, json.loads(line)) for line in lines]
        named = all(_REF.fullmatch(loss.ref) and is_id(loss.commit) for loss in losses)
        if named and counted(events, losses) == events and sum(e.lost for e in events) == len(losses):
            return events, losses
    return (), []


def write_losses(git_dir: str, events: Sequence[Event], losses: Sequence[Loss]) -> None:
    """Write as many events and their losses as the limits allow. With none, remove the file."""
    kept = _within_limits(counted(events, losses))
    if not kept:
        remove(f"{git_dir}/{RECORD}/{LOST}")
        return
    numbers = {event.number for event in kept}
    lines = [{"format": FORMAT, "events": kept}, *(loss for loss in losses if loss.event in numbers)]
    record.update(git_dir, LOST, "".join(json.dumps(line) + "\n" for line in lines).encode())


def read_guard(git_dir: str) -> Guard:
    stored = record.read_json(git_dir, GUARD, MIB)
    with suppress(*_UNREADABLE):
        since, accepted_at = float(stored["since"]), float(stored["accepted_at"])
        if 0 <= since < LATEST and 0 <= accepted_at < LATEST:
            return Guard(
                since=since,
                events=tuple(map(int, stored["events"])),
                accepted_at=accepted_at,
                excuses_head=stored["excuses_head"] is True,
                commits=int(stored["commits"]),
                awaited=tuple(filter(is_id, stored.get("awaited", ()))),
            )
    return Guard()


def _within_limits(events: Sequence[Event]) -> list[Event]:
    """Forget the oldest events, mass losses last, and never the largest or the newest."""
    largest = max(events, key=lambda event: event.lost, default=None)
    others = [event for event in events if event is not largest]
    count = len(events)
    total = sum(event.lost for event in others)
    forgotten: set[int] = set()
    for event in sorted(others, key=lambda event: event.is_mass_loss):
        if event is not events[-1] and (count > MOST_EVENTS or total > MOST_LOSSES):
            forgotten.add(event.number)
            count -= 1
            total -= event.lost
    # A loss that is older than a forgotten one may no longer date an object.
    last_forgotten = max(forgotten, default=0)
    return [
        event._replace(only_refs=False) if event.number < last_forgotten else event
        for event in events
        if event.number not in forgotten
    ]


def counted(events: Sequence[Event], losses: Sequence[Loss]) -> tuple[Event, ...]:
    """The events that still have losses, with their number."""
    counts = Counter(loss.event for loss in losses)
    return tuple(event._replace(lost=counts[event.number]) for event in events if counts[event.number])


def _events(header: Any) -> tuple[Event, ...]:
    """The events in the file's first line. Raises if it is of another format."""
    if header["format"] != FORMAT:
        raise ValueError
    return tuple(_checked(Event, fields) for fields in header["events"])


def _checked(kind: type[Row], fields: list[object]) -> Row:
    """An event or a loss from its stored fields. Raises if a type or a date is wrong."""
    row = kind(*fields)  # type: ignore[arg-type]
    for field, wanted in zip(row, kind.__annotations__.values(), strict=True):
        if not isinstance(field, wanted) or (isinstance(field, float) and not 0 <= field < LATEST):
            raise ValueError
    return row
