"""A daily window, such as the hours in which full repacks may start."""

import re
from dataclasses import dataclass
from datetime import datetime, time, tzinfo


@dataclass(frozen=True)
class Hours:
    start: time
    end: time
    zone: tzinfo | None  # None is the machine's own

    @classmethod
    def parse(cls, text: str) -> "Hours":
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
        now = datetime.fromtimestamp(moment, self.zone).time()
        return self.start <= now < self.end if self.start < self.end else not self.end <= now < self.start
