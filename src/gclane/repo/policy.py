"""The settings that apply to work in a repository: what is kept, and what may be used."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time, tzinfo

from gclane.util.units import DAY, HOUR, MIB, MINUTE

# Only the grace protects a push in flight, and a large push can take most of an hour.
SAFE_GRACE = HOUR


@dataclass(frozen=True)
class Hours:
    """A daily window."""

    start: time
    end: time
    zone: tzinfo | None  # None is the machine's own

    @classmethod
    def parse(cls, text: str) -> "Hours":
        """Read a window such as `22:00-06:00 Europe/Berlin`. Raises `ValueError`."""
        from zoneinfo import ZoneInfo

        clock = r"([01]?[0-9]|2[0-3]|24(?!:[0-9][1-9]|:[1-9]))(?::([0-5][0-9]))?"
        if not (match := re.fullmatch(rf"{clock} *[-\u2013] *{clock}(?: +(\S+))?", text)):
            raise ValueError(f"{text!r} is not a span of hours; write it like 22:00-06:00 Europe/Berlin")
        start, end = (time(int(match[group]) % 24, int(match[group + 1] or 0)) for group in (1, 3))
        if start == end:
            raise ValueError(f"{text!r} could mean always or never; leave it unset for always")
        try:
            return cls(start, end, ZoneInfo(match[5]) if match[5] else None)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{match[5]!r} is not a time zone; write it like Europe/Berlin or UTC") from None

    def include(self, moment: float) -> bool:
        """Whether a moment falls in the window, which may span midnight."""
        now = datetime.fromtimestamp(moment, self.zone).time()
        return self.start <= now < self.end if self.start < self.end else not self.end <= now < self.start


@dataclass(frozen=True, kw_only=True)
class GcPolicy:
    root: str | None = None  # without one, borrowers cannot be found, so no unreachable object is deleted
    git: str = "git"
    grace: int = 14 * DAY  # Git's own default
    limbo: int = 3 * DAY  # a mistake made on Friday can be undone on Monday
    lenders: tuple[str, ...] = ()  # patterns for repositories that have borrowers outside the root
    gitea_url: str | None = None  # with the next, what its pull requests cite is kept
    gitea_token_file: str | None = None
    gitea_config: str | None = None  # its app.ini, where that is in none of the usual places
    min_free: int = 1024 * MIB  # room for the pushes that arrive during a repack
    memory: int = 1024 * MIB  # Git's windows and caches together; what a small server can spare
    timeout: int = 12 * HOUR  # after which Git itself would call our gc.pid stale
    full_hours: Hours | None = None  # when a full repack that nobody asked for may start
    patience: int = 5 * MINUTE  # longer than a burst of clones; then a starved step runs at normal priority

    def spare_of(self, free: int) -> int:
        """What a job may write. It always gets half of what is free, since a full disk needs its gc most."""
        return free - min(self.min_free, free // 2)

    def free_needed_for(self, size: int) -> int:
        """What an admin should make free for a job to write that much, with a little to spare."""
        return size + min(size, self.min_free) + MIB // 2  # for rounding, and the jobs that come before it


def retention_of(policy: GcPolicy) -> str:
    """The settings that decide what may be deleted, to be stored with a job."""
    keys = ("grace", "limbo", "lenders", "gitea_url", "gitea_token_file")
    return json.dumps({key: getattr(policy, key) for key in keys})


def most_cautious(policy: GcPolicy, own_grace: int | None, stored: Sequence[str]) -> GcPolicy:
    """The policy that keeps whatever this process or any that asked for the job would keep."""
    asked = [json.loads(retention) for retention in stored]
    graces = [retention["grace"] for retention in asked] or [policy.grace]
    host: dict[str, str] = next(
        (retention for retention in asked if retention.get("gitea_url") and not policy.gitea_url), {}
    )
    lenders = [*policy.lenders, *(each for retention in asked for each in retention["lenders"])]
    return replace(
        policy,
        gitea_url=host.get("gitea_url", policy.gitea_url),
        gitea_token_file=host.get("gitea_token_file", policy.gitea_token_file),
        # An order's own grace skips limbo if it is below this one, and only those who asked can mean that.
        grace=max(policy.grace, *graces) if own_grace is None else min(graces),
        limbo=max([policy.limbo, *(retention["limbo"] for retention in asked)]),
        lenders=tuple(dict.fromkeys(lenders)),
    )
