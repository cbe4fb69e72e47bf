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
    log_bytes: int = 0  # of all reflogs then. With fewer, entries have gone and the rest is out of date.


def read_reflog_hold(git_dir: str) -> ReflogHold:
    stored = record.read_json(git_dir, REFLOGS, 1000)
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        expires = float(stored["expires"])
        size, log_bytes = max(0, int(stored["size"])), int(stored.get("log_bytes", 0))
        return ReflogHold(size, expires if 0 < expires < LATEST else math.inf, log_bytes)
    return ReflogHold()


def write_reflog_hold(git_dir: str, hold: ReflogHold) -> None:
    if hold.size:
        record.write_json(git_dir, REFLOGS, hold._replace(expires=int(min(hold.expires, LATEST)))._asdict())
    else:
        remove(f"{git_dir}/{record.RECORD}/{REFLOGS}")
