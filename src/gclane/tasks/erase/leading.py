"""The unreachable trees, commits and tags that lead to an object. They must go with it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import FIRST_BYTES, ObjectId, fan_out_of, split_ids
from gclane.git.formats.trees import SUBMODULE_MODE, tree_entries
from gclane.repo.objects import limbo
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.refs.roots import ROOTS, extra_tips
from gclane.repo.repository import Repository

# Objects whose content is in memory at one time.
BATCH = 5000


def with_all_leading_to(repo: Repository, ids: set[ObjectId]) -> set[ObjectId] | None:
    """These objects, and the unreachable ones that lead to them.

    None if a ref, a reflog or a checkout still reaches one of them.
    """
    # As tables, since a set would take four times the memory.
    reached = defaultdict[int, bytearray](bytearray)
    for id in queries.objects(repo.git, *ROOTS, tips=extra_tips(repo, cited=False)).required():
        if id in ids:
            return None
        reached[fan_out_of(id)] += bytes.fromhex(id)
    survey = repo.survey()
    own = ObjectSet.loose_and(repo, [*survey.packs, *survey.limbo])
    unreachable: list[ObjectId] = []
    for fan_out in FIRST_BYTES:
        table = bytes(reached.pop(fan_out, b""))
        unreachable += set(own.ids(fan_out)).difference(split_ids(table, repo.config.id_length))

    referrers = defaultdict(list)
    candidates = {*unreachable, *ids}
    with limbo.readable(repo) as git:
        for id, named in _links(git, unreachable, repo.config.id_length):
            for each in candidates.intersection(named):
                referrers[each].append(id)
    found, pending = set(ids), list(ids)
    while pending:
        new = set(referrers.pop(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _links(git: Git, ids: list[ObjectId], id_length: int) -> Iterator[tuple[ObjectId, list[ObjectId]]]:
    """Each tree, commit and tag, with the ids that it names."""
    linking = queries.of_type(git, ids, "tree", "commit", "tag")
    while batch := list(islice(linking, BATCH)):
        for id, type, content in queries.contents(git, batch):
            if type == "tree":
                entries = tree_entries(content, id_length)
                yield id, [each.hex() for mode, _, each in entries if mode != SUBMODULE_MODE]
            else:
                header = content.partition(b"\n\n")[0]
                named = re.findall(rb"(?m)^(?:tree|parent|object) ([0-9a-f]+)$", header)
                yield id, [each.decode() for each in named]
