"""A program that picks a sample of a repository's objects, in which each byte is as likely as any other.

It is a process of its own because a loop over every object would keep a server's other threads waiting.
It reads lines of "SIZE ID PATH". It prints the bytes of all, and then the groups of the sample: for each a
line of its picks, its bytes and its number of objects, followed by their lines of "ID PATH".
"""

import sys
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import BinaryIO

# Paths that are picked, and the newest versions of each. With a few hundred objects it takes under a second.
PICKS, VERSIONS = 24, 40
# Past this many stored bytes, a group gets no more versions, so that large files do not make it slow.
GROUP_BYTES = 32 << 20


def sample_of(listed: BinaryIO) -> Iterator[bytes]:
    """The lines to print for this listing, which is read twice."""
    by_path = Counter[bytes]()
    for size, _, path in (line.split(b" ", 2) for line in listed):
        by_path[path] += int(size)
    yield b"%d\n" % by_path.total()
    picks = _picks(by_path)
    listed.seek(0)
    versions = defaultdict[bytes, list[tuple[int, bytes]]](list)
    for size, id, path in (line.split(b" ", 2) for line in listed):
        if path in picks and len(versions[path]) < VERSIONS:
            versions[path].append((int(size), id + b" " + path[-200:]))
    # Each pick stands for the same share of the repository, however many bytes it brings to the sample. So
    # only paths that bring about as many, within a factor of two, are packed and measured together. Those
    # with one version can only be deltas on each other.
    groups = defaultdict[tuple[int, bool], list[bytes]](list)
    for path, count in picks.items():
        per_pick = sum(size for size, _ in versions[path]) // count
        groups[per_pick.bit_length(), len(versions[path]) == 1].append(path)
    for paths in groups.values():
        stored, lines = 0, []
        for on_disk, line in (version for path in paths for version in versions[path]):
            if stored < GROUP_BYTES:
                stored += on_disk
                lines.append(line)
        yield b"%d %d %d\n" % (sum(picks[path] for path in paths), stored, len(lines))
        yield from lines


def _picks(by_path: Counter[bytes]) -> Counter[bytes]:
    """The paths in the middles of equal stretches of the bytes. A large one is picked several times."""
    paths, ends, total = list(by_path), list(accumulate(by_path.values())), by_path.total()
    middles = (total * (2 * pick + 1) // (2 * PICKS) for pick in range(PICKS if total else 0))
    return Counter(paths[bisect(ends, middle)] for middle in middles)


if __name__ == "__main__":
    sys.stdout.buffer.writelines(sample_of(sys.stdin.buffer))
