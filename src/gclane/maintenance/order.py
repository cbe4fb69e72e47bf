"""What a gc is asked, what it is allowed, and what it answers."""

from dataclasses import dataclass

from gclane.maintenance.hours import Hours
from gclane.units import DAY, HOUR, MIB, MINUTE

# Only the grace protects a push in flight, and a large push can take most of an hour.
SAFE_GRACE = HOUR


@dataclass(frozen=True)
class GcOrder:
    repo: str
    full: bool = False
    grace: int | None = None  # seconds, in place of the policy's


@dataclass(frozen=True, kw_only=True)
class GcPolicy:
    root: str | None = None  # without one, borrowers cannot be found, so no unreachable object is deleted
    git: str = "git"
    grace: int = 14 * DAY  # Git's own default
    limbo: int = 3 * DAY  # a mistake made on Friday can be undone on Monday
    lenders: tuple[str, ...] = ()  # patterns for repositories that have borrowers outside the root
    min_free: int = 1024 * MIB  # room for the pushes that arrive during a repack
    memory: int = 1024 * MIB  # Git's windows and caches together; what a small server can spare
    timeout: int = 12 * HOUR  # after which Git itself would call our gc.pid stale
    full_hours: Hours | None = None  # when a full repack that nobody asked for may start
    patience: int = 5 * MINUTE  # longer than a burst of clones; then a starved step runs at normal priority


@dataclass(frozen=True)
class Note:
    code: str
    message: str


@dataclass(frozen=True)
class GcReport:
    bytes_reclaimed: int
    bytes_before: int = 0
    bytes_after: int = 0
    steps: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
