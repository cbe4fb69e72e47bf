"""How far deltas would shrink some stored objects, judged from the starts of a few. Starts no Git."""

import os
import zlib
from bisect import bisect
from contextlib import suppress
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from gclane.util.fs import reading

# Deltas among fewer bytes than this change no figure that anybody reads.
WORTH_SAMPLING = 256 * 1024
# Git finds a file's other versions by its name. Here they are sought among this many of the next in size.
SAMPLES, NEIGHBOURS = 48, 60
# A glance picks the best neighbour, and a longer look says how much of it is the same.
GLANCE, LOOK = 4 * 1024, 128 * 1024
# In the first byte of a pack's entry; see gitformat-pack(5).
_DELTA_TYPES = (6, 7)


class Stored(NamedTuple):
    """One copy of an object."""

    size: int
    file: str
    offset: int | None = None  # none if it is loose


def share_left_by_deltas(objects: list[Stored]) -> float:
    """The share of these objects' bytes that one pack of them would take."""
    objects = sorted(objects, key=lambda each: each.size)
    ends = list(accumulate(each.size for each in objects))
    if not ends or ends[-1] <= WORTH_SAMPLING:
        return 1
    glance = cache(lambda each: _lines(_start_of(each, GLANCE)))

    @cache
    def share(at: int) -> float:
        own = objects[at]
        # Git takes the objects of one pack to have been compared already.
        others = [each for each in objects[at + 1 : at + 1 + NEIGHBOURS] if each.file != own.file]
        best = min(others, key=lambda other: _new_share(glance(own), glance(other)), default=None)
        if not best or _new_share(glance(own), glance(best)) == 1:
            return _share_when_packed(own)
        return _new_share(_lines(_start_of(own, LOOK)), _lines(_start_of(best, LOOK)))

    picks = (bisect(ends, ends[-1] * (2 * pick + 1) // (2 * SAMPLES)) for pick in range(SAMPLES))
    return sum(map(share, picks)) / SAMPLES


def _new_share(own: set[bytes], other: set[bytes]) -> float:
    """The share of the bytes of `own` that `other` lacks. Git takes no delta that saves under half."""
    share = (sum(map(len, own - other)) + 1) / (sum(map(len, own)) + 1)
    return share if share <= 0.5 else 1


def _share_when_packed(stored: Stored) -> float:
    """The share that a whole copy takes in a pack. Git compresses a loose object less, for speed."""
    if stored.offset is not None or not (start := _start_of(stored, 4 * GLANCE)):
        return 1
    return min(1, len(zlib.compress(start)) / len(zlib.compress(start, zlib.Z_BEST_SPEED)))


def _lines(content: bytes) -> set[bytes]:
    return set(content.split(b"\n"))


def _start_of(stored: Stored, most: int) -> bytes:
    """The start of an object's content. Empty if it is a delta, or cannot be read."""
    with suppress(OSError, zlib.error, IndexError, StopIteration), reading(stored.file) as file:
        data = os.pread(file.fileno(), min(most, stored.size), stored.offset or 0)
        if stored.offset is not None:
            if data[0] >> 4 & 7 in _DELTA_TYPES:
                return b""
            data = data[next(at for at, byte in enumerate(data) if byte < 0x80) + 1 :]
        content = zlib.decompressobj().decompress(data, most)
        return content.partition(b"\0")[2] if stored.offset is None else content
    return b""
