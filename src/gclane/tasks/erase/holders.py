"""What keeps an object reachable in one repository: refs, reflog entries, checkouts and the host."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from gclane.git import queries
from gclane.git.formats.ids import ObjectId, as_lines
from gclane.git.formats.packindex import PackIndex
from gclane.git.formats.refs import Refs, parse_refs
from gclane.repo.refs.cited import cited_tips
from gclane.repo.refs.reflogs import entries, moves
from gclane.repo.refs.roots import extra_tips
from gclane.repo.repository import Repository


class Holders(NamedTuple):
    refs: Refs
    reflogs: dict[str, list[int]]  # the numbers of each log's entries, as in NAME@{2}
    logged: set[ObjectId]  # all that reflogs name of it, also where no entry shows that
    checkout: bool  # a detached HEAD, an index, or a stopped rebase
    cited: bool
    kinds: set[str]  # the types of those objects that Git sees here


def holders_of(repo: Repository, ids: Collection[ObjectId]) -> Holders:
    """Find what keeps any of these objects reachable.

    It compares each commit with its parents, so it costs about what `git log --raw` does.
    """
    for pack in repo.survey().packs:  # Git would miss an object whose entry is rotten, and what holds it
        with suppress(FileNotFoundError):
            PackIndex(pack.stem, repo.config.id_length).verified()
    wanted = {id for id in ids if len(id) == 2 * repo.config.id_length}
    cited = set(cited_tips(repo))
    others = set(extra_tips(repo, cited=False))
    kinds = {id: kind for id, kind in queries.types_of(repo.git, wanted) if kind != "missing"}
    leading = wanted | _commits_leading_to(repo, kinds, cited | others)

    # Symbolic refs too.
    named = parse_refs(repo.git("for-each-ref", "--format=%(objectname) %(refname)").read())
    held = _tips_among(repo, set(named.values()), leading)
    logs = defaultdict(list)
    for id, log, number in entries(repo, "--all"):
        if id in leading:
            logs[log].append(int(number))
    for move in moves(repo):  # a log's first entry also names what came before it
        if move.old in leading:
            logs.setdefault(move.ref, [])

    # Every worktree's HEAD and index, apart from what refs reach.
    checkouts = ("--all", "--indexed-objects", "--not", "--glob=refs/*")
    beyond_refs = queries.objects(repo.git, *checkouts, tips=others, missing="allow-any").required()
    checkout = not leading.isdisjoint(beyond_refs)
    return Holders(
        refs={name: id for name, id in named.items() if id in held},
        reflogs=dict(logs),
        logged=logged_ids(repo) & leading,
        checkout=checkout,
        cited=bool(cited & leading),
        kinds=set(kinds.values()),
    )


def drop_reflog_entries(repo: Repository, holders: Holders) -> None:
    """Delete the reflog entries that hold the objects.

    Rewriting sets each entry's old id from the entry before it, and in files clears the first one's.
    """
    for log, numbers in holders.reflogs.items():
        named = [f"{log}@{{{number}}}" for number in sorted(numbers, reverse=True)]
        if named:
            repo.git("reflog", "delete", "--rewrite", *named, idle=False)
        else:
            never = ("--expire=never", "--expire-unreachable=never")
            repo.git("reflog", "expire", "--rewrite", *never, log, idle=False)
    if holders.logged & logged_ids(repo):  # in a reftable, or a worktree's log
        for log, oldest in {log: int(number) for _, log, number in entries(repo, "--all")}.items():
            before = repo.git.attempt("rev-parse", "--quiet", "--verify", f"{log}@{{{oldest + 1}}}")
            if before.stdout.read().decode().strip() in holders.logged:
                repo.git("reflog", "delete", f"{log}@{{{oldest}}}", idle=False)


def logged_ids(repo: Repository) -> set[ObjectId]:
    """The commits that any reflog names."""
    return set(queries.commits(repo.git, "--no-walk", "--reflog").required())


def _commits_leading_to(repo: Repository, kinds: dict[str, str], tips: set[ObjectId]) -> set[ObjectId]:
    """Of the reachable commits, those that have one of the objects and all their descendants."""
    history = queries.commits_with_links(repo.git, "--all", "--reflog", tips=tips).required()
    leading = set(kinds)
    # Not for commits, which Git would also find as a submodule's entry. That keeps nothing.
    if finding := [f"--find-object={id}" for id, kind in kinds.items() if kind in ("blob", "tree")]:
        # A commit that removes it is listed too, and descends from one that has it anyway.
        options = ("--stdin", "--root", "-m", "-t", "-s", "--no-renames", *finding)
        changes = repo.git("diff-tree", *options, stdin=as_lines(history))
        leading.update(line.split()[0].decode() for line in changes)
    for commit, *tree_and_parents in history.rows():
        if not leading.isdisjoint(tree_and_parents):
            leading.add(commit)
    return leading


def _tips_among(repo: Repository, tips: set[ObjectId], leading: set[ObjectId]) -> set[ObjectId]:
    """Those tips that lead to the objects. A ref may also name a tag, a tree or a blob."""
    ordered = sorted(filter(None, tips))
    peeled = queries.types_of(repo.git, (f"{tip}^{{}}" for tip in ordered))
    held = set()
    for tip, (id, kind) in zip(ordered, peeled, strict=True):
        inside = queries.objects(repo.git, id).required() if kind == "tree" else ()
        if not leading.isdisjoint({tip, id, *inside}):
            held.add(tip)
    return held
