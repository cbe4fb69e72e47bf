"""How many bytes some refs reach, how many are worth any work, and when a disk is full."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId
from gclane.repo.debris import SIDECARS
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.policy import GcPolicy
from gclane.repo.refs.roots import ROOTS, extra_tips
from gclane.repo.repository import Repository, spare_bytes
from gclane.repo.survey import BLOCK
from gclane.util.bulk import in_batches
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import is_nearly_full, status_of
from gclane.util.usage import on_disk

# A full repack rewrites everything; it pays when it frees this share of the repository's own bytes.
WORTHWHILE_SHARE = 0.1
# A note or a repack for fewer bytes than this would only be noise.
WORTH_SAYING = 100_000
# Ids that are in memory at one time.
BATCH = 200_000
# An object's entries in a pack's two indexes; and the headers of a pack's files, with their last blocks.
INDEX_BYTES, PACK_BYTES = 32, 2 * BLOCK
# Even a full disk may lose this much to a step: the indexes of two new packs, in whole blocks.
SLACK = 32 * 1024


class WouldGrow(JobFailure):
    """What was written for a nearly full disk takes more room than what it would replace."""

    def __init__(self) -> None:
        super().__init__(ErrorCode.NO_SPACE, "It would leave less space free than there is.")


def has_little_room(folder: str, size: int, policy: GcPolicy) -> bool:
    """Whether a disk is nearly full, or could not copy a repository of that size twice, as a gc may."""
    return is_nearly_full(folder) or 2 * size > spare_bytes(folder, policy)


def pack_files(stems: Iterable[str]) -> Iterator[str]:
    return (stem + suffix for stem in stems for suffix in (".pack", *SIDECARS))


def freed_by_removing(paths: Iterable[str]) -> int:
    """The bytes that these files alone keep on the disk. One with another hard link counts for nothing."""
    return sum(on_disk(status) for status in map(status_of, paths) if status and status.st_nlink == 1)


def require_no_growth(staged: Iterable[str], going: Iterable[str]) -> None:
    """Raise `WouldGrow` if these staged packs take more room than the files that they replace."""
    if freed_by_removing(pack_files(staged)) > freed_by_removing(going) + SLACK:
        raise WouldGrow


def reached_bytes(
    repo: Repository, revisions: Sequence[str], tips: Iterable[ObjectId], within: ObjectSet | None
) -> int:
    """The bytes of what the revisions and tips reach. With `within`, only those objects count."""
    walk = queries.objects(repo.git, *revisions, tips=tips, missing="allow-any", use_graph=True).required()
    size, ids = 0, iter(walk)
    while batch := list(islice(ids, BATCH)):
        size += queries.bytes_on_disk(repo.git, within.among(batch) if within else batch)
    return size


def bytes_leaned_on(git: Git, live: Iterable[ObjectId], is_dead: Callable[[ObjectId], bool]) -> int:
    """The bytes of the dead objects that live ones are deltas of. Without those, they grow as much."""
    found, wanting = set[ObjectId](), live
    while wanting := {
        base
        for batch in in_batches(wanting, BATCH)
        for (base,) in queries.delta_bases(git, batch).values()
        if base not in found and is_dead(base)
    }:
        found.update(wanting)
    return queries.bytes_on_disk(git, found)


def garbage_leaned_on(repo: Repository) -> int:
    """`bytes_leaned_on` for all that is unreachable. It walks the history."""
    live = set(queries.objects(repo.git, *ROOTS, tips=extra_tips(repo), missing="allow-any", use_graph=True))
    return bytes_leaned_on(repo.git, live, lambda id: id not in live)
