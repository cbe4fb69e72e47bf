"""Which of some tips still have all of their history."""

import math
from collections.abc import Iterable, Sequence, Set

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId
from gclane.git.queries import BEYOND_REFS, Missing
from gclane.repo.repository import Repository


def whole_tips(
    repo: Repository,
    tips: Iterable[ObjectId],
    git: Git | None = None,
    *,
    trust_refs: bool = True,
    verify: bool = False,
    unreadable: Set[ObjectId] = frozenset(),
    most_walks: float = math.inf,
) -> list[ObjectId]:
    """The tips from which every object is there and none is `unreadable`, sorted.

    With `trust_refs`, what a ref reaches is not walked. Tips that `most_walks` do not get to are left out.
    Only with `verify` is the content of files read.
    """
    if not (tips := set(tips)):
        return []
    git = (git or repo.git).urgent()
    walk_from = queries.objects if unreadable else queries.connectivity
    missing: Missing = "allow-promisor" if repo.config.partial else "error"

    def are_whole(some: list[str], revisions: Sequence[str]) -> bool:
        walk = walk_from(git, *revisions, tips=some, missing=missing, verify=verify).trusted()
        return walk.is_complete and "hash mismatch" not in walk.complaints and unreadable.isdisjoint(walk)

    present = sorted(queries.resolve_names(git, tips))
    revisions = BEYOND_REFS if trust_refs else ()
    if are_whole(present, revisions):
        return present
    if revisions and not are_whole([], revisions):  # a broken ref says nothing of these tips
        revisions = ()
    whole: list[ObjectId] = []
    pending = [present]
    while pending and (most_walks := most_walks - 1) >= 0:
        batch = pending.pop()
        if are_whole([*batch, *queries.excluding(whole)], revisions):
            whole += batch
        elif len(batch) > 1:
            pending += batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return sorted(whole)
