"""Moments in time, as the API and people read them."""

import time
from contextlib import suppress
from datetime import UTC, datetime

from gclane.util.errors import Refused
from gclane.util.units import parse_duration


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def show_day(moment: float) -> str:
    return time.strftime("%-d %B %Y", time.localtime(moment))


def show_minute(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def parse_since(text: str, now: float) -> float:
    """The moment that `7d` or `2027-01-31` means. A day means its start. Raises `Refused`."""
    with suppress(ValueError):
        return max(0, now - parse_duration(text))
    with suppress(ValueError, OverflowError, OSError):
        if (at := datetime.fromisoformat(text.strip().upper()).timestamp()) <= now:
            return max(0, at)
    raise Refused(f"{text[:80]!r} is not a period or a past date.", "Write it like 7d, 12h or 2026-01-31.")
