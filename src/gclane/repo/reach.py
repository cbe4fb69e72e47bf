"""How many bytes some refs reach."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from gclane.repo.packindex import PackIndex
from gclane.repo.packs import Loose
from gclane.repo.repository import Repository

# Ids that are in memory at one time.
BATCH = 200_000


def reached_bytes(
    repo: Repository, revisions: list[str], tips: list[bytes], sources: list[Loose | PackIndex] | None
) -> int:
    """The bytes of what the revisions reach; with `sources`, of only those objects that are in them."""
    walk = repo.git(
        "rev-list",
        "--objects",
        "--no-object-names",
        "--missing=allow-any",
        "--stdin",
        *revisions,
        "--",
        stdin=tips,
    )
    size = 0
    while lines := list(islice(walk, BATCH)):
        if sources is not None:
            found = held_by(sources, (bytes.fromhex(line.decode()) for line in lines))
            lines = [id.hex().encode() + b"\n" for id in found]
        sizes = repo.git("cat-file", "--buffer", "--batch-check=%(objectsize:disk)", stdin=lines)
        size += sum(int(line) for line in sizes if b" " not in line)
    return size


def held_by(sources: list[Loose | PackIndex], ids: Iterable[bytes]) -> set[bytes]:
    """Those of the ids that are in any of the sources."""
    wanted = defaultdict[int, set[bytes]](set)
    for id in ids:
        wanted[id[0]].add(id)
    return {
        id for fan_out, some in wanted.items() for source in sources for id in source.holding(fan_out, some)
    }
