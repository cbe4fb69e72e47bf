"""The record of the bytes that only reflogs hold, for figures that start no Git."""

import math
from contextlib import suppress
from typing import NamedTuple

from gclane.repo.record import files as record
from gclane.repo.record.losses import LATEST
from gclane.util.fs import remove

REFLOGS = "reflogs.json"


class ReflogHold(NamedTuple):
    size: int = 0
    expires: float = math.inf  # when the last entry that holds them can be expired


def read_reflog_hold(git_dir: str) -> ReflogHold:
    stored = record.read_json(git_dir, REFLOGS, 1000)
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        expires = float(stored["expires"])
        return ReflogHold(max(0, int(stored["size"])), expires if 0 < expires < LATEST else math.inf)
    return ReflogHold()


def write_reflog_hold(git_dir: str, hold: ReflogHold) -> None:
    if hold.size:
        record.write_json(git_dir, REFLOGS, {"size": hold.size, "expires": int(min(hold.expires, LATEST))})
    else:
        remove(f"{git_dir}/{record.RECORD}/{REFLOGS}")
