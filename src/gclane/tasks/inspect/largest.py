"""The largest files in all of a repository's history, with their paths and what holds them."""

import heapq
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.maintenance.lfs import RepoLfs
from gclane.repo.lfs.pointers import LfsFile
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.root.names import name_of
from gclane.repo.survey import Survey

# A screenful. One that is erased makes room for the next.
LISTED = 10
# More than are listed, since some pointers are only borrowed, or in limbo.
LFS_CANDIDATES = 100 * LISTED
UNREACHABLE = "Unreachable"


@dataclass(frozen=True)
class LargeFile:
    id: str
    path: str | None  # one of its paths; None if no commit has it
    size: int  # as a checkout would have it
    held_by: str  # the label of a part, or Unreachable
    lfs_id: str | None = None  # if the object is a pointer, the file that it names


def largest_files(
    lfs: RepoLfs, survey: Survey, holders: Iterable[tuple[str, list[str], list[ObjectId]]]
) -> list[LargeFile]:
    """The largest files among its own objects, not among those that it borrows.

    Each holder is a label, revisions and more tips.
    """
    repo, commits = lfs.repo, list[ObjectId]()
    in_lfs = _largest_in_lfs(lfs)

    def blobs() -> Iterator[tuple[int, ObjectId]]:
        for id, type, size in queries.types_and_sizes(repo.git, ObjectSet.loose_and(repo, survey.packs)):
            if type == "blob":
                yield in_lfs[id].size if id in in_lfs else size, id
            elif type == "commit":
                commits.append(id)

    # One object can be in every pack, and loose too.
    sizes = {id: size for size, id in heapq.nlargest(LISTED * (len(survey.packs) + 1), blobs())}
    wanted = list(sizes)[:LISTED]
    found: dict[ObjectId, tuple[str, str]] = {}  # a path, and the label of what holds it
    walked: list[str] = []
    for label, revisions, tips in (*holders, (UNREACHABLE, [], commits)):
        if not (unfound := set(wanted).difference(found)):
            break
        walk = queries.objects(
            repo.git, *revisions, "--not", *walked, tips=tips, missing="allow-any", paths=True, use_graph=True
        )
        for id, path in walk.with_paths():
            if id in unfound:
                found.setdefault(id, (name_of(os.fsdecode(path or b"")), label))
        walked += revisions
    places = ((id, *found.get(id, ("", UNREACHABLE))) for id in wanted)
    return [
        LargeFile(id, path or None, sizes[id], label, in_lfs[id].id if id in in_lfs else None)
        for id, path, label in places
    ]


def _largest_in_lfs(lfs: RepoLfs) -> dict[ObjectId, LfsFile]:
    """The largest files that pointers name, by pointer. One that came counts by what it takes here."""
    if not lfs.is_in_use():
        return {}
    with lfs.pointers() as pointers:
        files = (
            file._replace(size=located.copies[0][1].st_size) if located.copies else file
            for file, located in lfs.located(pointers)
        )
        largest = heapq.nlargest(LFS_CANDIDATES, files, key=lambda file: file.size)
    return {pointer: file for file in largest for pointer in file.pointers}
