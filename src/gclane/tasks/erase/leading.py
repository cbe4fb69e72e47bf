"""The unreachable trees, commits and tags that lead to an object. They must go with it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

from gclane.git.command import NO_GRAPH
from gclane.repo import limbo, refs
from gclane.repo.packindex import PackIndex
from gclane.repo.packs import Loose
from gclane.repo.repository import Repository

# Objects whose content is in memory at one time.
BATCH = 5000


def with_all_leading_to(repo: Repository, ids: set[bytes]) -> set[bytes] | None:
    """None if a ref, a reflog or a checkout still reaches one of them."""
    length, reached = repo.config.id_length, defaultdict[int, bytearray](bytearray)
    options = ("--objects", "--no-object-names", *refs.ROOTS, "--stdin", "--")
    for line in repo.git("rev-list", *options, stdin=refs.extra_tips(repo, cited=False), config=NO_GRAPH):
        if (id := bytes.fromhex(line.decode())) in ids:
            return None
        reached[id[0]] += id
    survey = repo.survey()
    stems = [pack.stem for pack in survey.packs] + [pack.stem for pack in survey.limbo]
    sources: list[Loose | PackIndex] = [Loose(repo), *(PackIndex(stem, length) for stem in stems)]
    unreachable: list[bytes] = []
    for fan_out in range(256):
        table = bytes(reached.pop(fan_out, b""))
        own = {id for source in sources for id in source.ids(fan_out)}
        own.difference_update(table[at : at + length] for at in range(0, len(table), length))
        unreachable += own

    referrers, candidates = defaultdict(list), {*unreachable, *ids}
    with limbo.readable(repo) as env:
        for id, named in _links(repo, unreachable, env):
            for each in candidates.intersection(named):
                referrers[each].append(id)
    found, pending = set(ids), list(ids)
    while pending:
        new = set(referrers.pop(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _links(repo: Repository, ids: list[bytes], env: Mapping[str, str]) -> Iterator[tuple[bytes, list[bytes]]]:
    """Each tree, commit and tag, with the ids that it names."""
    asked = (id.hex().encode() + b"\n" for id in ids)
    kinds = repo.git(
        "cat-file", "--buffer", "--batch-check=%(objecttype) %(objectname)", stdin=asked, env=env
    )
    linking = (line.split()[1] + b"\n" for line in kinds if line.startswith((b"tree ", b"commit ", b"tag ")))
    # A submodule's entry, mode 160000, names a commit of another repository.
    entry = re.compile(rb"(?s)(\d+) [^\0]*\0(.{%d})" % repo.config.id_length)
    while batch := list(islice(linking, BATCH)):
        objects = repo.git("cat-file", "--buffer", "--batch", stdin=batch, env=env)
        while header := objects.readline():
            id, kind, size = header.decode().split()
            content = objects.read(int(size) + 1)
            if kind == "tree":
                named = [each for mode, each in entry.findall(content) if mode != b"160000"]
            else:
                fields = re.findall(
                    rb"(?m)^(?:tree|parent|object) ([0-9a-f]+)$", content.partition(b"\n\n")[0]
                )
                named = [bytes.fromhex(each.decode()) for each in fields]
            yield bytes.fromhex(id), named
