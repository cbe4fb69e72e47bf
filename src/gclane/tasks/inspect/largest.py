"""The largest files in all of a repository's history, with their paths and what holds them."""

import heapq
import os
from collections.abc import Iterable
from dataclasses import dataclass

from gclane.repo.names import name_of
from gclane.repo.packindex import PackIndex
from gclane.repo.packs import Loose, id_lines
from gclane.repo.repository import Repository
from gclane.repo.survey import Survey

# A screenful. One that is erased makes room for the next.
LISTED = 10
UNREACHABLE = "Unreachable"


@dataclass(frozen=True)
class LargeFile:
    id: str
    path: str | None  # one of its paths; None if no commit has it
    size: int  # as a checkout would have it
    held_by: str  # the label of a part, or Unreachable


def largest_files(
    repo: Repository, survey: Survey, holders: Iterable[tuple[str, list[str], list[bytes]]]
) -> list[LargeFile]:
    """Of its own objects, not of those that it borrows. Each holder is a label, revisions and more tips."""
    sources: list[Loose | PackIndex] = [
        Loose(repo),
        *(PackIndex(p.stem, repo.config.id_length) for p in survey.packs),
    ]
    format = "--batch-check=%(objecttype) %(objectsize) %(objectname)"
    listed = repo.git("cat-file", "--buffer", format, stdin=id_lines(sources))
    blobs = (
        (int(size), id) for _, size, id in (line.split() for line in listed if line.startswith(b"blob "))
    )
    sizes = {id: size for size, id in heapq.nlargest(LISTED * len(sources), blobs)}
    wanted, found, walked = set(list(sizes)[:LISTED]), dict[bytes, tuple[str, str]](), list[str]()
    listed.seek(0)
    commits = (line.split()[2] + b"\n" for line in listed if line.startswith(b"commit "))
    for label, revisions, tips in (*holders, (UNREACHABLE, [], commits)):
        if wanted.issubset(found):
            break
        options = ("--objects", "--missing=allow-any", "--stdin", *revisions, "--not", *walked, "--")
        for line in repo.git.attempt("rev-list", *options, stdin=tips).stdout:
            id, _, path = line[:-1].partition(b" ")
            if id in wanted:
                found.setdefault(id, (name_of(os.fsdecode(path)), label))
        walked += revisions
    places = ((id, *found.get(id, ("", UNREACHABLE))) for id in list(sizes)[:LISTED])
    return [LargeFile(id.decode(), path or None, sizes[id], label) for id, path, label in places]
