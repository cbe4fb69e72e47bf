"""The backup_keep setting: which of some dated things stay."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from gclane.util.units import DAY, HOUR

# How each period is told from the next, and how long it can be.
_PERIODS = {
    "hourly": ("%F %H", HOUR),
    "daily": ("%F", DAY),
    "weekly": ("%G %V", 7 * DAY),
    "monthly": ("%Y %m", 31 * DAY),
    "yearly": ("%Y", 366 * DAY),
}


@dataclass(frozen=True)
class Keep:
    """The newest of each of the last so many hours, days, weeks, months and years that have any."""

    counts: tuple[tuple[str, int], ...]

    @classmethod
    def parse(cls, text: str) -> "Keep":
        """Read a rule such as `14 daily, 8 weekly`. Raises `ValueError`."""
        term = rf"([1-9][0-9]{{0,4}}) *(last|{'|'.join(_PERIODS)})"
        terms = re.findall(term, text.lower())
        if (
            not terms
            or re.sub(term, "", text.lower()).strip(", ")
            or len({period for _, period in terms}) < len(terms)
        ):
            raise ValueError(f"{text!r} is not a rule; write it like 14 daily, 8 weekly, 6 monthly")
        return cls(tuple((period, int(count)) for count, period in terms))

    def kept(self, moments: Sequence[float], now: float) -> set[int]:
        """The positions of those that stay, in a list that has the newest first. That one always stays."""
        counts = dict(self.counts)
        if "last" in counts:
            kept = set(range(min(counts.pop("last"), len(moments))))
        else:  # one that was taken by hand must not push out that morning's
            kept = {at for at, moment in enumerate(moments) if not at or moment > now - DAY}
        for period, count in counts.items():
            newest: dict[str, int] = {}
            for at, moment in enumerate(moments):
                newest.setdefault(time.strftime(_PERIODS[period][0], time.localtime(moment)), at)
            kept.update(list(newest.values())[:count])
        return kept

    def longest(self, every: float) -> float:
        """The most seconds that one stays, while another is taken `every` so many seconds."""
        spans = (count * max(every, _PERIODS.get(period, ("", 0))[1]) for period, count in self.counts)
        return max(DAY, *spans) + every
