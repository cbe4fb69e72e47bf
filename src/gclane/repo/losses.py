"""The file of lost refs in a repository's record. Its owner can write it, so every field is checked."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from gclane.fs import reading, remove
from gclane.repo import record
from gclane.repo.record import FORMAT, RECORD
from gclane.units import MIB

LOST, SEEN = "lost.jsonl", "seen.json"
# A year of a busy repository's force pushes. Beyond either, the oldest events are forgotten.
MOST_EVENTS, MOST_LOSSES = 5000, 200_000
# Fewer refs than this are no mass loss, however few the repository had.
FEWEST_IN_MASS_LOSS = 3
_REF, _ID = re.compile(r"refs/[^\0- \x7f]+"), re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_UNREADABLE = (OSError, ValueError, TypeError, KeyError, RecursionError)


class Event(NamedTuple):
    """Losses that happened together."""

    number: int
    at: float  # the latest time at which they can have happened
    noted: float
    size: int  # bytes that they made unreachable
    refs_before: int
    lost: int  # those that have not come back
    only_refs: bool  # no checkout can have kept their objects for longer

    @property
    def is_mass_loss(self) -> bool:
        return self.lost >= FEWEST_IN_MASS_LOSS and 2 * self.lost > self.refs_before


class Loss(NamedTuple):
    ref: str
    commit: str  # or a tag object
    deleted: bool  # otherwise it was moved
    at: float
    event: int


Row = TypeVar("Row", Event, Loss)


def read_events(git_dir: str) -> tuple[Event, ...]:
    """Oldest first. It reads one line, since every survey asks."""
    with suppress(*_UNREADABLE), reading(f"{git_dir}/{RECORD}/{LOST}") as file:
        return _events(json.loads(file.readline(MIB)))
    return ()


def read_losses(git_dir: str) -> tuple[tuple[Event, ...], list[Loss]]:
    """Oldest first. Empty unless all can be read, since a part of it could date an object too early."""
    with suppress(*_UNREADABLE):
        first, *lines = record.read(git_dir, LOST).splitlines()
        events, losses = _events(json.loads(first)), [_checked(Loss, json.loads(line)) for line in lines]
        named = all(_REF.fullmatch(loss.ref) and _ID.fullmatch(loss.commit) for loss in losses)
        if named and _counted(events, losses) == list(events) and sum(e.lost for e in events) == len(losses):
            return events, losses
    return (), []


def write_losses(git_dir: str, events: Sequence[Event], losses: Sequence[Loss]) -> None:
    kept = _counted(events, losses)[-MOST_EVENTS:]
    total = sum(event.lost for event in kept)
    while total > MOST_LOSSES and len(kept) > 1:
        total -= kept.pop(0).lost
    if not kept:
        return remove(f"{git_dir}/{RECORD}/{LOST}")
    lines = [{"format": FORMAT, "events": kept}, *(loss for loss in losses if loss.event >= kept[0].number)]
    return record.update(git_dir, LOST, "".join(json.dumps(line) + "\n" for line in lines).encode())


def _counted(events: Sequence[Event], losses: Sequence[Loss]) -> list[Event]:
    counts = Counter(loss.event for loss in losses)
    return [event._replace(lost=counts[event.number]) for event in events if counts[event.number]]


def _events(header: Any) -> tuple[Event, ...]:
    if header["format"] != FORMAT:
        raise ValueError
    return tuple(_checked(Event, fields) for fields in header["events"])


def _checked(kind: type[Row], fields: list[object]) -> Row:
    for field, wanted in zip(fields, kind.__annotations__.values(), strict=True):
        # No date is past the year 3000.
        if not isinstance(field, wanted) or (isinstance(field, float) and not 0 <= field < 2**35):
            raise ValueError
    return kind._make(fields)
