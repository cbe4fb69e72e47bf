"""Reading the commits that a small push leaves loose, so that a look after it starts no Git."""

import os
import re
import zlib

from gclane.git.formats.ids import ObjectId
from gclane.repo.objects.sets import loose_path
from gclane.util.fs import read_start

# A push of more has over 100 objects, and Git keeps it as a pack.
MOST_COMMITS = 100
# The tree and some thirty parents. Compressed, with a block's table before them, they fit too.
START_BYTES = 2048
_PARENTS = re.compile(rb"commit \d+\0tree [0-9a-f]+\n((?:parent [0-9a-f]{40,64}\n)*)author ")


def show_fast_forward(git_dir: str, old: ObjectId, new: ObjectId) -> bool:
    """Whether loose commits alone show that `new` is a commit that leads to `old`. If not, Git must say."""
    pending, seen = [new], {new}
    while pending and len(seen) <= MOST_COMMITS:
        if old in (parents := _parents_of(git_dir, pending.pop())):
            return not any(os.path.lexists(f"{git_dir}/{cut}") for cut in ("shallow", "info/grafts"))
        pending += parents - seen
        seen |= parents
    return False


def _parents_of(git_dir: str, id: ObjectId) -> set[ObjectId]:
    """Empty if the object is not loose, is no commit or cannot be read."""
    try:
        start = zlib.decompressobj().decompress(
            read_start(f"{git_dir}/{loose_path(id)}", START_BYTES), START_BYTES
        )
    except (OSError, zlib.error):
        return set()
    found = _PARENTS.match(start)
    return set(found[1].decode().split()[1::2]) if found else set()
