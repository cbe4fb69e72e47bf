"""Questions about objects and history. Only this module runs `git rev-list` and `git cat-file`.

A walk's `revisions` are arguments of rev-list, such as --all, and its `tips` go to standard input. It ignores
the commit-graph, which can vouch for a commit that is gone, unless it is told to `use_graph` for speed.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from io import BufferedReader
from itertools import chain
from typing import BinaryIO, Literal, Self, cast

from gclane.git.command import NO_GRAPH, Git
from gclane.git.failures import failure, is_transient
from gclane.git.formats.ids import ObjectId, as_lines
from gclane.git.process import Finished
from gclane.util.bulk import in_batches

# As revisions: leave out all that a ref reaches.
BEYOND_REFS = ("--not", "--all")

# For so few pairs, a Git for each is quicker than a walk that may take in the whole history.
FEW_MOVES = 3
# Following moves takes memory by the square of their number: 12 MB for so many.
MOVES_AT_ONCE = 10_000

# What a walk does at an object that is not there; see --missing in git-rev-list(1).
Missing = Literal["error", "allow-any", "allow-promisor", "print"]


class Walk:
    """What a walk has listed, to be iterated as ids. One that is not complete has listed only a part."""

    def __init__(self, finished: Finished) -> None:
        self._finished = finished
        self.is_complete = finished.status == 0
        self.complaints = finished.stderr

    def required(self) -> Self:
        """Raise `JobFailure` unless it is complete."""
        if not self.is_complete:
            raise failure("git rev-list", self._finished)
        return self

    def trusted(self) -> Self:
        """Raise `JobFailure` if it ended for a reason that says nothing of the repository."""
        return self.required() if is_transient(self._finished) else self

    def __iter__(self) -> Iterator[ObjectId]:
        return (line.split(None, 1)[0].decode() for line in self.lines() if not line.startswith(b"?"))

    def with_paths(self) -> Iterator[tuple[ObjectId, bytes | None]]:
        """Each id with its path. A commit has no path, and a root tree an empty one."""
        for line in self.lines():
            id, has_path, path = line[:-1].partition(b" ")
            if not id.startswith(b"?"):
                yield id.decode(), path if has_path else None

    def rows(self) -> Iterator[list[ObjectId]]:
        """The ids of each line, for a walk that lists several on a line."""
        return (line.decode().split() for line in self.lines())

    def missing(self) -> set[ObjectId]:
        """What a walk with `missing="print"` did not find."""
        return {line[1:-1].decode() for line in self.lines() if line.startswith(b"?")}

    def lines(self) -> BinaryIO:
        """Git's output, from its start."""
        self._finished.stdout.seek(0)
        return self._finished.stdout


def excluding(tips: Iterable[ObjectId]) -> list[str]:
    """Tips for a walk that make it leave out all that these reach."""
    return [f"^{tip}" for tip in tips]


def commits(git: Git, *revisions: str, tips: Iterable[str] = (), use_graph: bool = False) -> Walk:
    return _walk(git, [], revisions, tips, use_graph)


def commits_with_parents(git: Git, *revisions: str, tips: Iterable[str] = ()) -> Walk:
    """Walk commits, as rows of a commit and its parents. A tip that is not there is passed over."""
    return _walk(git, ["--parents", "--ignore-missing"], revisions, tips)


def commits_with_links(git: Git, *revisions: str, tips: Iterable[str] = ()) -> Walk:
    """Walk commits, as rows of a commit, its tree and its parents. Parents come before their children."""
    options = ["--no-commit-header", "--format=%H %T %P", "--topo-order", "--reverse"]
    return _walk(git, options, revisions, tips)


def childless(rows: Iterable[Sequence[ObjectId]]) -> list[ObjectId]:
    """From `commits_with_parents`, the commits that are no other's parent, in their order."""
    listed = list(rows)
    parents = {parent for row in listed for parent in row[1:]}
    return [row[0] for row in listed if row[0] not in parents]


def tips_among(git: Git, ids: Iterable[ObjectId]) -> Walk:
    """These commits alone, newest first, as rows for `childless`."""
    return commits_with_parents(git, "--no-walk", tips=ids)


def objects(
    git: Git,
    *revisions: str,
    tips: Iterable[str] = (),
    missing: Missing = "error",
    paths: bool = False,
    verify: bool = False,
    use_graph: bool = False,
) -> Walk:
    """Every object that is reached. To `verify` is to read and hash the content of files too."""
    options = ["--objects", *_object_options(missing, verify)]
    if not paths:
        options.append("--no-object-names")
    return _walk(git, options, revisions, tips, use_graph)


def connectivity(
    git: Git, *revisions: str, tips: Iterable[str] = (), missing: Missing = "error", verify: bool = False
) -> Walk:
    """A walk that lists nothing, and is complete if every object that is reached is there."""
    return _walk(git, ["--objects", "--quiet", *_object_options(missing, verify)], revisions, tips)


def count_commits(git: Git, *revisions: str, tips: Iterable[str] = ()) -> int | None:
    """The number of commits reached; None if Git cannot tell. A tip that is not there counts for nothing."""
    walk = _walk(git, ["--count", "--ignore-missing"], revisions, tips, use_graph=True)
    return int(walk.lines().read()) if walk.is_complete else None


def bytes_reached(git: Git, *revisions: str, tips: Iterable[str] = (), use_bitmap: bool = False) -> int:
    """What the objects that are reached take on the disk. A tip that is not there counts for nothing."""
    options = ["--objects", "--disk-usage", "--ignore-missing"]
    if use_bitmap:
        options.append("--use-bitmap-index")
    return int(_walk(git, options, revisions, tips, use_graph=True).required().lines().read())


def is_ancestor(git: Git, old: ObjectId, new: ObjectId) -> bool:
    """Whether `old` is `new` or one of its ancestors. False too if Git cannot tell."""
    return old == new or git.attempt("merge-base", "--is-ancestor", old, new, idle=False).status == 0


def fast_forwards(git: Git, moves: Collection[tuple[ObjectId, ObjectId]]) -> set[tuple[ObjectId, ObjectId]]:
    """Those of the pairs of an old and a new commit for which `is_ancestor` holds, in a walk or two."""
    found = {(old, new) for old, new in moves if old == new}
    # What is new nearly always shows it. Only where one ref has moved within another's history does it not.
    for only_new in (True, False):
        if len(left := set(moves) - found) <= FEW_MOVES:
            return found | {move for move in left if is_ancestor(git, *move)}
        tips = [*{new for _, new in left}, *excluding({old for old, _ in left} if only_new else ())]
        walk = _walk(
            git.urgent(), ["--parents", "--topo-order", "--ignore-missing"], (), tips, use_graph=True
        )
        for some in in_batches(left, MOVES_AT_ONCE):
            found.update(_linked(some, walk.rows()))
    return found


def _linked(
    moves: list[tuple[ObjectId, ObjectId]], rows: Iterable[list[ObjectId]]
) -> Iterator[tuple[ObjectId, ObjectId]]:
    """The moves whose new commit leads to its old one, in rows of commits that come before their parents."""
    # Each move is a bit, which starts at its new commit and is handed from child to parent.
    arriving, ending, linked = defaultdict[ObjectId, int](int), defaultdict[ObjectId, int](int), 0
    for number, (old, new) in enumerate(moves):
        arriving[new] |= 1 << number
        ending[old] |= 1 << number
    for commit, *parents in rows:
        bits = arriving.pop(commit, 0)
        for parent in parents:
            arriving[parent] |= bits
            linked |= bits & ending.get(parent, 0)
    return (move for number, move in enumerate(moves) if linked >> number & 1)


def absent(git: Git, ids: Iterable[ObjectId]) -> set[ObjectId]:
    """Those of the objects that are not there. It reads none, so a corrupt one counts as there."""
    return {line.split()[0].decode() for line in _batch_check(git, "%(objectname)", ids) if b" " in line}


def resolve_names(git: Git, names: Iterable[str]) -> list[ObjectId]:
    """The objects that these names mean, for those that mean one that is there."""
    return [line[:-1].decode() for line in _batch_check(git, "%(objectname)", names) if b" " not in line]


def types_of(git: Git, names: Iterable[str]) -> Iterator[tuple[ObjectId, str]]:
    """For each name in turn, its id and its type, or else the name and "missing"."""
    for line in _batch_check(git, "%(objectname) %(objecttype)", names):
        id, _, type = line[:-1].decode().rpartition(" ")
        yield id, type


def of_type(git: Git, ids: Iterable[ObjectId], *types: str) -> Iterator[ObjectId]:
    endings = tuple(f" {type}\n".encode() for type in types)
    lines = _batch_check(git, "%(objectname) %(objecttype)", ids)
    return (line.partition(b" ")[0].decode() for line in lines if line.endswith(endings))


def types_and_sizes(git: Git, ids: Iterable[ObjectId]) -> Iterator[tuple[ObjectId, str, int]]:
    """The id, the type and the content's size of each object that is there."""
    rows = (
        line.decode().split() for line in _batch_check(git, "%(objectname) %(objecttype) %(objectsize)", ids)
    )
    return ((row[0], row[1], int(row[2])) for row in rows if len(row) == 3)


def blobs_of_size(git: Git, ids: Collection[ObjectId], sizes: range) -> tuple[list[ObjectId], bool]:
    """The blobs among these objects whose content has such a size, and whether every object is there."""
    answer = "--batch-check=%(objecttype) %(objectsize) %(objectname)"
    answers = git("cat-file", "--buffer", answer, stdin=["\n".join(ids).encode()]).read()
    blobs = re.findall(rb"blob (\d{%d,%d}) (\w+)" % (len(str(sizes[0])), len(str(sizes[-1]))), answers)
    return [id.decode() for size, id in blobs if int(size) in sizes], b" missing\n" not in answers


def bytes_on_disk(git: Git, ids: Iterable[ObjectId]) -> int:
    return sum(int(line) for line in _batch_check(git, "%(objectsize:disk)", ids) if b" " not in line)


def delta_bases(git: Git, ids: Iterable[ObjectId]) -> dict[ObjectId, list[ObjectId]]:
    """For each object that is stored as a delta, the one that it leans on."""
    rows = (line.decode().split() for line in _batch_check(git, "%(objectname) %(deltabase)", ids))
    return {id: [base] for id, base in rows if base.strip("0") and base != "missing"}


def with_bytes_on_disk(git: Git, walk: Walk) -> BinaryIO:
    """A walk's lines as "SIZE ID PATH"."""
    answer = "--batch-check=%(objectsize:disk) %(objectname) %(rest)"
    return git("cat-file", "--buffer", answer, stdin=walk.lines())


def contents(git: Git, ids: Collection[ObjectId]) -> Iterator[tuple[ObjectId, str, bytes]]:
    """The id, the type and the content of each that is there."""
    if not ids:
        return
    answers = git("cat-file", "--buffer", "--batch", stdin=as_lines(ids))
    while header := answers.readline().decode().split():
        if len(header) == 3:
            yield header[0], header[1], answers.read(int(header[2]) + 1)[:-1]


def sha256_of_content(git: Git, blob: ObjectId) -> str:
    return hashlib.file_digest(cast(BufferedReader, git("cat-file", "blob", blob)), "sha256").hexdigest()


def every_object(git: Git) -> list[ObjectId]:
    return git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").read().decode().split()


def _object_options(missing: Missing, verify: bool) -> list[str]:
    options = ["--verify-objects"] if verify else []
    return options if missing == "error" else [*options, f"--missing={missing}"]


def _walk(
    git: Git, options: list[str], revisions: Sequence[str], tips: Iterable[str], use_graph: bool = False
) -> Walk:
    # Git reads the tips where it meets --stdin, so options go before that, and a --not after it.
    arguments = ("rev-list", *options, "--stdin", *revisions, "--")
    return Walk(git.attempt(*arguments, stdin=as_lines(tips), config={} if use_graph else NO_GRAPH))


def _batch_check(git: Git, answer: str, names: Iterable[str]) -> Iterable[bytes]:
    """One line for each name: the answer, or "NAME missing". With no names, no Git is started."""
    lines = as_lines(names)
    if (first := next(lines, None)) is None:
        return ()
    return git("cat-file", "--buffer", f"--batch-check={answer}", stdin=chain([first], lines))
