"""A program that picks a sample of a repository's objects, in which each byte is as likely as any other.

It is a process of its own because a loop over every object would keep a server's other threads waiting.
It reads lines of "SIZE ID PATH", and prints the bytes of all and of the sample, and then lines of "ID PATH".
"""

import sys
from bisect import bisect
from collections import Counter
from itertools import accumulate
from typing import BinaryIO

# Paths in the sample, and the newest versions of each. With a few hundred objects it takes under a second.
PATHS, VERSIONS = 24, 40
# Past this many stored bytes, no more versions are added, so that large files do not make it slow.
SAMPLE_BYTES = 32 << 20


def sample_of(listed: BinaryIO) -> list[bytes]:
    """The lines to print for this listing, which is read twice."""
    by_path = Counter[bytes]()
    for size, _, path in (line.split(b" ", 2) for line in listed):
        by_path[path] += int(size)
    paths = list(by_path)
    total = by_path.total()
    ends = list(accumulate(by_path.values()))
    versions_left = {}
    if total:
        for pick in range(PATHS):
            middle = total * (2 * pick + 1) // (2 * PATHS)  # of one of PATHS equal stretches of the bytes
            versions_left[paths[bisect(ends, middle)]] = VERSIONS
    listed.seek(0)
    stored, sample = 0, []
    for size, id, path in (line.split(b" ", 2) for line in listed):
        if versions_left.get(path) and stored < SAMPLE_BYTES:
            versions_left[path] -= 1
            stored += int(size)
            sample.append(id + b" " + path[-200:])
    return [b"%d %d\n" % (total, stored), *sample]


if __name__ == "__main__":
    sys.stdout.buffer.writelines(sample_of(sys.stdin.buffer))
