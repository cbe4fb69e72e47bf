"""How many bytes some refs reach."""

from collections import defaultdict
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
            wanted = defaultdict[int, set[bytes]](set)
            for id in (bytes.fromhex(line.decode()) for line in lines):
                wanted[id[0]].add(id)
            found = {
                id for fan_out, ids in wanted.items() for each in sources for id in each.holding(fan_out, ids)
            }
            lines = [id.hex().encode() + b"\n" for id in found]
        sizes = repo.git("cat-file", "--buffer", "--batch-check=%(objectsize:disk)", stdin=lines)
        size += sum(int(line) for line in sizes if b" " not in line)
    return size
