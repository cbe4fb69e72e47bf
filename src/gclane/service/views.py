"""What the doors show besides jobs. These are the API's shapes too."""

from dataclasses import dataclass
from datetime import datetime
from typing import Generic, Literal, TypeVar

from gclane.maintenance.order import Note

Item = TypeVar("Item")
Kind = Literal["gc", "purge", "inspect"]
RepoSort = Literal["name", "size", "reclaimable", "urgency", "maintained"]


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    next_offset: int | None
    total: int | None = None  # where counting is cheap

    @classmethod
    def of(cls, one_extra: list[Item], limit: int, offset: int, total: int | None = None) -> "Page[Item]":
        """From up to `limit + 1` items, the last of which only shows that there are more."""
        return cls(one_extra[:limit], offset + limit if len(one_extra) > limit else None, total)


@dataclass(frozen=True)
class RepoSummary:
    name: str
    size: int  # of its objects; loose ones are estimated
    reclaimable: int  # an estimate
    need: tuple[str, ...]  # empty if a sweep would leave it alone
    urgency: float
    excluded: bool
    maintained_at: datetime | None
    failures: int  # in a row
    error: str | None  # of the last gc, or why it cannot be read


@dataclass(frozen=True)
class PlannedStep:
    step: str
    reason: str


@dataclass(frozen=True)
class RepoPlan:
    repo: str
    steps: tuple[PlannedStep, ...]
    notes: tuple[Note, ...]
    limbo_bytes: int
