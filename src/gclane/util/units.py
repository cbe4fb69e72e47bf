"""Sizes, durations and names, as people write and read them."""

import re

from gclane.util.text import plural

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MIB = 1 << 20

_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
        365 * DAY: "y year years",
    }.items()
    for spelling in spellings.split()
}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
# Twelve digits hold any sane value and keep the arithmetic finite.
_QUANTITY = r"(\d{1,12}(?:\.\d{1,12})?) *([a-z]*)"


def parse_duration(text: str) -> int:
    """Seconds in `14d`, `2 weeks` or `1h30m`. A bare number other than 0 has no unit, so it is refused."""
    words = text.strip().lower()
    if words == "0":
        return 0
    parts = re.findall(_QUANTITY, words)
    if not parts or re.sub(_QUANTITY, "", words).strip() or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration; write a number and a unit, such as 90s, 12h or 14d")
    return round(sum(float(number) * _SECONDS[unit] for number, unit in parts))


def parse_size(text: str) -> int:
    match = re.fullmatch(_QUANTITY, text.strip().lower())
    if not match or match[2] not in _BYTES:
        raise ValueError(f"{text!r} is not a size; write it like 500MB or 2GiB")
    return round(float(match[1]) * _BYTES[match[2]])


def show_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(size) < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def reclaimed(size: int) -> str:
    """Bytes freed as "reclaimed 1.2 MB", or as "grew by 1.2 MB" if they are negative."""
    return f"reclaimed {show_size(size)}" if size >= 0 else f"grew by {show_size(-size)}"


def show_duration(seconds: float) -> str:
    for unit, length in (("day", DAY), ("hour", HOUR), ("minute", MINUTE)):
        if seconds >= 2 * length:
            return plural(round(seconds / length), unit)
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
