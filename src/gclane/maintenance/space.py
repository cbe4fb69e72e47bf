"""How many bytes some refs reach, and how many are worth any work."""

from collections.abc import Iterable, Sequence
from itertools import islice

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.repository import Repository

# A full repack rewrites everything; it pays when it frees this share of the repository's own bytes.
WORTHWHILE_SHARE = 0.1
# A note or a repack for fewer bytes than this would only be noise.
WORTH_SAYING = 100_000
# Ids that are in memory at one time.
BATCH = 200_000


def reached_bytes(
    repo: Repository, revisions: Sequence[str], tips: Iterable[ObjectId], within: ObjectSet | None
) -> int:
    """The bytes of what the revisions and tips reach. With `within`, only those objects count."""
    walk = queries.objects(repo.git, *revisions, tips=tips, missing="allow-any", use_graph=True).required()
    size, ids = 0, iter(walk)
    while batch := list(islice(ids, BATCH)):
        size += queries.bytes_on_disk(repo.git, within.among(batch) if within else batch)
    return size
