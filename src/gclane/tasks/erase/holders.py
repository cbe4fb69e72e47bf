"""What keeps an object reachable in one repository: refs, reflog entries, checkouts and the host."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from gclane.git.command import NO_GRAPH
from gclane.repo import refs
from gclane.repo.cited import cited_tips
from gclane.repo.packindex import PackIndex
from gclane.repo.ref_list import Refs, parse_refs
from gclane.repo.repository import Repository
from gclane.tasks.restore.reflogs import entries, moves


class Holders(NamedTuple):
    refs: Refs
    reflogs: dict[str, list[int]]  # the numbers of each log's entries, as in NAME@{2}
    logged: set[str]  # all that reflogs name of it, also where no entry shows that
    checkout: bool  # a detached HEAD, an index, or a stopped rebase
    cited: bool
    kinds: set[str]  # the types of those objects that Git sees here


def holders_of(repo: Repository, ids: Collection[bytes]) -> Holders:
    """It compares each commit with its parents, so it costs about what `git log --raw` does."""
    for pack in repo.survey().packs:  # Git would miss an object whose entry is rotten, and what holds it
        with suppress(FileNotFoundError):
            PackIndex(pack.stem, repo.config.id_length).verified()
    wanted = {id.hex() for id in ids if len(id) == repo.config.id_length}
    cited, others = _ids(cited_tips(repo)), _ids(refs.extra_tips(repo, cited=False))
    typed = repo.git("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=_lines(wanted))
    kinds = {id: kind for id, kind in (line.decode().split() for line in typed) if kind != "missing"}
    leading = wanted | _commits_leading_to(repo, kinds, cited | others)
    named = parse_refs(
        repo.git("for-each-ref", "--format=%(objectname) %(refname)").read()
    )  # symbolic ones too
    held = _tips_among(repo, set(named.values()), leading)

    logs = defaultdict(list)
    for id, log, number in entries(repo, "--all"):
        if id in leading:
            logs[log].append(int(number))
    for move in moves(repo):  # a log's first entry also names what came before it
        if move.old in leading:
            logs.setdefault(move.ref, [])

    # Every worktree's HEAD and index, apart from what refs reach.
    walk = ("--objects", "--no-object-names", "--missing=allow-any", "--all", "--indexed-objects", "--stdin")
    beyond_refs = repo.git(
        "rev-list", *walk, "--not", "--glob=refs/*", "--", stdin=_lines(others), config=NO_GRAPH
    )
    checkout = any(line[:-1].decode() in leading for line in beyond_refs)
    return Holders(
        {name: id for name, id in named.items() if id in held},
        dict(logs),
        logged_ids(repo) & leading,
        checkout,
        bool(cited & leading),
        set(kinds.values()),
    )


def drop_reflog_entries(repo: Repository, holders: Holders) -> None:
    """Rewriting sets each entry's old id from the entry before it, and in files clears the first one's."""
    for log, numbers in holders.reflogs.items():
        named = [f"{log}@{{{number}}}" for number in sorted(numbers, reverse=True)]
        command = (
            ["delete", *named] if named else ["expire", "--expire=never", "--expire-unreachable=never", log]
        )
        repo.git("reflog", command[0], "--rewrite", *command[1:], idle=False)
    if holders.logged & logged_ids(repo):  # in a reftable, or a worktree's log
        for log, oldest in {log: int(number) for _, log, number in entries(repo, "--all")}.items():
            before = repo.git.attempt("rev-parse", "--quiet", "--verify", f"{log}@{{{oldest + 1}}}")
            if holders.logged & _ids(before.stdout):
                repo.git("reflog", "delete", f"{log}@{{{oldest}}}", idle=False)


def logged_ids(repo: Repository) -> set[str]:
    return _ids(repo.git("rev-list", "--no-walk", "--reflog", "--stdin", "--", config=NO_GRAPH))


def _commits_leading_to(repo: Repository, kinds: dict[str, str], tips: set[str]) -> set[str]:
    """Of the reachable commits, those that have one of the objects and all their descendants."""
    order = ("--topo-order", "--reverse", "--all", "--reflog", "--stdin", "--")
    history = repo.git(
        "rev-list", "--no-commit-header", "--format=%H %T %P", *order, stdin=_lines(tips), config=NO_GRAPH
    )
    leading = set(kinds)
    # Not for commits, which Git would also find as a submodule's entry. That keeps nothing.
    if finding := [f"--find-object={id}" for id, kind in kinds.items() if kind in ("blob", "tree")]:
        # A commit that removes it is listed too, and descends from one that has it anyway.
        options = ("--stdin", "--root", "-m", "-t", "-s", "--no-renames", *finding)
        changes = repo.git("diff-tree", *options, stdin=(line.split()[0] + b"\n" for line in history))
        leading.update(line.split()[0].decode() for line in changes)
        history.seek(0)
    for commit, *tree_and_parents in (line.decode().split() for line in history):
        if not leading.isdisjoint(tree_and_parents):
            leading.add(commit)
    return leading


def _tips_among(repo: Repository, tips: set[str], leading: set[str]) -> set[str]:
    """A ref may also name a tag, a tree or a blob."""
    ordered = sorted(filter(None, tips))
    asked = _lines(f"{tip}^{{}}" for tip in ordered)
    peeled = repo.git("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype)", stdin=asked)
    held = set()
    for tip, (id, kind) in zip(ordered, (line.decode().split() for line in peeled), strict=True):
        inside = repo.git("rev-list", "--objects", "--no-object-names", id) if kind == "tree" else ()
        if not leading.isdisjoint({tip, id, *_ids(inside)}):
            held.add(tip)
    return held


def _ids(lines: Iterable[bytes]) -> set[str]:
    return {line.decode().strip() for line in lines}


def _lines(ids: Iterable[str]) -> list[bytes]:
    return [f"{id}\n".encode() for id in ids]
