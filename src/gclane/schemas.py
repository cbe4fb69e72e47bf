"""The API's answers other than jobs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Generic, Literal, TypeVar

from gclane.queue.job import Work
from gclane.repo.record.health import Damage
from gclane.util.errors import Note

Item = TypeVar("Item")
# Kinds with a second route, beside POST /v1/queues/KIND/jobs: its path, and its operation.
NAMED_ROUTES = {
    "gc": ("repos/gc", "Repos.Gc"),
    "inspect": ("repos/inspect", "Repos.Inspect"),
    "purge": ("accounts/purge", "Accounts.Purge"),
}
RepoSort = Literal["name", "size", "reclaimable", "later", "urgency", "maintained"]


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    next_offset: int | None
    total: int | None = None  # where counting is cheap

    @classmethod
    def of(cls, one_extra: list[Item], limit: int, offset: int, total: int | None = None) -> "Page[Item]":
        """A page from up to `limit + 1` items, the last of which only shows that there are more."""
        return cls(one_extra[:limit], offset + limit if len(one_extra) > limit else None, total)


@dataclass(frozen=True)
class LostPage(Page[Item]):
    needs_search: bool = False  # it is too large to search in a request, and a lost-search job may find more


@dataclass(frozen=True)
class RepoSummary:
    name: str
    size: int  # of its Git folder on the disk, with what it shares
    reclaimable: int  # an estimate of what a gc frees now; what only enters limbo does not count
    need: tuple[str, ...]  # empty if a sweep would leave it alone
    urgency: float
    excluded: bool
    maintained_at: datetime | None
    failures: int  # in a row
    error: str | None  # of the last gc, or why it cannot be read
    damage: tuple[Damage, ...] = ()  # stays until a check or a repair finds it whole
    checked_at: datetime | None = None
    shared: int = 0  # the part of its size that is hard-linked from elsewhere
    freed_later: int = 0  # in grace or in limbo
    refs_missing: bool = False  # it loses no object until they are restored, or the loss is accepted
    borrows: bool = False  # through alternates
    lfs: int | None = 0  # in its own store, and what it may read of Gitea's; None if that is not known
    measured_at: datetime | None = None  # when these sizes were read
    changed_at: datetime | None = None  # when its refs or its objects last changed


@dataclass(frozen=True)
class Named:
    name: str
    bytes: int


@dataclass(frozen=True)
class DiskUse:
    at: datetime
    used: int


@dataclass(frozen=True)
class BoxReport:
    """The box in one look."""

    since: datetime
    attention: tuple[Note, ...]
    free: int  # on the root's file system
    used: int  # there, by all that is on it
    full_on: datetime | None  # if it goes on filling as in the last 30 days
    disk: tuple[DiskUse, ...]  # oldest first; the last is the present
    last_backup_at: datetime | None
    has_backup: bool  # whether one is set up
    repositories: int
    size: int  # of those, with a hard-linked file counted once
    accounts: tuple[
        Named, ...
    ]  # with their LFS files; largest first. Repositories in the root itself are "/".
    growth: tuple[Named, ...]  # the repositories that have grown, fastest first
    growth_since: datetime | None  # the measurement that they are compared with; None if this is the first
    work: tuple[Work, ...]
