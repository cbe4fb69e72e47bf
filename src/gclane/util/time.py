"""Moments in time, as the API and people read them."""

import time
from datetime import UTC, datetime


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def show_day(moment: float) -> str:
    return time.strftime("%-d %B %Y", time.localtime(moment))


def show_minute(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
