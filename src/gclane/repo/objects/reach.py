"""Which objects a walk has reached, and which objects an object names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId, fan_out_of, split_ids
from gclane.git.formats.trees import SUBMODULE_MODE, tree_entries

# Objects whose content is in memory at one time.
BATCH = 5000


class Reached:
    """The ids that a walk has listed. They are kept as tables, since a set takes four times the memory."""

    def __init__(self, ids: Iterable[ObjectId], id_length: int) -> None:
        self._tables, self._id_length = defaultdict[int, bytearray](bytearray), id_length
        for id in ids:
            self._tables[fan_out_of(id)] += bytes.fromhex(id)

    def unheld(self, fan_out: int, ids: Iterable[ObjectId]) -> set[ObjectId]:
        """Those of the ids, all of one fan-out, that were not reached."""
        return set(ids).difference(split_ids(bytes(self._tables[fan_out]), self._id_length))


def links(git: Git, ids: Iterable[ObjectId], id_length: int) -> Iterator[tuple[ObjectId, list[ObjectId]]]:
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


def closure(start: Iterable[ObjectId], edges: dict[ObjectId, list[ObjectId]]) -> set[ObjectId]:
    """These ids, and all that the edges lead to from them."""
    found = set(start)
    pending = list(found)
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
