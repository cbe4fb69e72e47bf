"""What keeps an object reachable in one repository: refs, reflog entries, checkouts and the host."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId, as_lines
from gclane.git.formats.packindex import PackIndex
from gclane.git.formats.refs import Refs, parse_refs
from gclane.repo.objects import limbo
from gclane.repo.objects.reach import closure
from gclane.repo.refs.cited import cited_tips
from gclane.repo.refs.history import whole_tips
from gclane.repo.refs.reflogs import entries, moves
from gclane.repo.refs.roots import extra_tips
from gclane.repo.repository import Repository
from gclane.repo.retention.tracking import compare_refs
from gclane.repo.root.names import name_of


class Holders(NamedTuple):
    refs: Refs
    last_clean: list[ObjectId]  # the commits after which its branches and tags begin to hold them
    reflogs: dict[str, list[int]]  # the numbers of each log's entries, as in NAME@{2}
    logged: set[ObjectId]  # all that reflogs name of it, also where no entry shows that
    checkout: bool  # a detached HEAD, an index, or a stopped rebase
    cited: bool
    kinds: dict[ObjectId, str]  # the types of those objects that Git sees here
    lost: list[str]  # the names of deleted and force-pushed refs that could be restored

    @property
    def blobs(self) -> set[ObjectId]:
        return {id for id, kind in self.kinds.items() if kind == "blob"}


@dataclass
class Compared:
    """What is known of commits, for one set of objects. Forks share most of their commits."""

    tips: set[ObjectId] = field(default_factory=set)  # their whole history has been compared
    # Those that lead to any of the objects, with their parents.
    leading: dict[ObjectId, list[ObjectId]] = field(default_factory=dict)


def holders_of(repo: Repository, ids: Collection[ObjectId], compared: Compared) -> Holders:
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
    is_cut = any(os.path.exists(f"{repo.git_dir}/{name}") for name in ("shallow", "info/grafts"))
    if is_cut or repo.config.partial:
        compared = Compared()  # its commits have other parents, or lack their files
    leading = wanted | commits_leading_to(repo.git, kinds, cited | others, compared)

    # Symbolic refs too.
    named = parse_refs(repo.git("for-each-ref", "--format=%(objectname) %(refname)").read())
    held = tips_among(repo.git, set(named.values()), leading)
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
        last_clean=_last_clean(
            repo.git, {named[name] for name in named if is_branch_or_tag(name)} & held, leading, compared
        ),
        reflogs=dict(logs),
        logged=logged_ids(repo) & leading,
        checkout=checkout,
        cited=bool(cited & leading),
        kinds=kinds,
        lost=_lost_work_holding(repo, wanted, compared),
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


def is_branch_or_tag(ref: str) -> bool:
    return bool(re.match(r"(refs/namespaces/[^/]+/)*refs/(heads|tags)/", ref))


def _last_clean(git: Git, tips: set[ObjectId], leading: set[ObjectId], compared: Compared) -> list[ObjectId]:
    commits = (id for id, kind in queries.types_of(git, (f"{tip}^{{}}" for tip in tips)) if kind == "commit")
    return sorted(closure(commits, compared.leading) - leading)


def _lost_work_holding(repo: Repository, ids: set[ObjectId], compared: Compared) -> list[str]:
    if not (losses := compare_refs(repo).losses):
        return []
    with limbo.readable(repo) as git:
        held = tips_holding(git, set(whole_tips(repo, {loss.commit for loss in losses}, git)), ids, compared)
    return sorted({name_of(loss.ref or loss.commit[:10]) for loss in losses if loss.commit in held})


def tips_holding(git: Git, tips: set[ObjectId], ids: set[ObjectId], compared: Compared) -> set[ObjectId]:
    """Those of the tips that lead to any of these objects."""
    kinds = {id: kind for id, kind in queries.types_of(git, ids) if kind != "missing"}
    if not (kinds and tips):
        return set()
    return tips_among(git, tips, ids | commits_leading_to(git, kinds, tips, compared))


def commits_leading_to(
    git: Git, kinds: dict[str, str], tips: set[ObjectId], compared: Compared
) -> set[ObjectId]:
    """The commits that have one of the objects, and all their descendants. Some may be other forks'."""
    known = compared.tips - queries.absent(git, compared.tips)
    history = queries.commits_with_links(git, "--all", "--reflog", tips=[*tips, *queries.excluding(known)])
    rows = list(history.required().rows())
    leading = {*kinds, *compared.leading}
    # Not for commits, which Git would also find as a submodule's entry. That keeps nothing.
    finding = [id for id, kind in kinds.items() if kind in ("blob", "tree")]
    if finding and rows:
        # A commit that removes it is listed too, and descends from one that has it anyway.
        changes = _compare(git, (row[0] for row in rows), finding, "-t", "-s")
        leading.update(line.split()[0].decode() for line in changes)
    for commit, tree, *parents in rows:
        if not leading.isdisjoint((commit, tree, *parents)):
            leading.add(commit)
            compared.leading[commit] = parents
    if kinds:  # or it may only have lost them
        compared.tips.update(queries.childless(rows))
    return leading


def paths_in_history(git: Git, tips: Iterable[ObjectId], blobs: set[ObjectId]) -> set[tuple[ObjectId, str]]:
    """Each path at which the history of these tips has any of the blobs."""
    if not blobs:
        return set()
    commits = queries.commits(git, tips=tips).required()
    fields = _compare(git, commits, blobs, "-r", "-z", "--no-commit-id").read().split(b"\0")
    changes = zip(fields[::2], fields[1::2], strict=False)
    pairs = ((change.split()[3].decode(), os.fsdecode(path)) for change, path in changes)
    return {pair for pair in pairs if pair[0] in blobs}


def renamed_to(git: Git, tips: Iterable[ObjectId], blobs: set[ObjectId]) -> set[str]:
    """The paths to which commits have moved any of the blobs, changed or not, as far as Git can tell."""
    if not blobs:
        return set()
    options = ("-r", "-z", "--no-commit-id", "--find-renames", "--diff-filter=R")
    fields = _compare(git, queries.commits(git, tips=tips).required(), blobs, *options).read().split(b"\0")
    moves = zip(fields[::3], fields[2::3], strict=False)
    return {os.fsdecode(path) for change, path in moves if change.split()[2].decode() in blobs}


def _compare(git: Git, commits: Iterable[ObjectId], ids: Iterable[ObjectId], *options: str) -> BinaryIO:
    """The changes by which these commits add or remove any of the objects."""
    finding = (f"--find-object={id}" for id in ids)
    arguments = ("diff-tree", "--stdin", "--root", "-m", "--no-renames", *options, *finding)
    return git(*arguments, stdin=as_lines(commits))


def tips_among(git: Git, tips: set[ObjectId], leading: set[ObjectId]) -> set[ObjectId]:
    """Those tips that lead to the objects. A ref may also name a tag, a tree or a blob."""
    ordered = sorted(filter(None, tips))
    peeled = queries.types_of(git, (f"{tip}^{{}}" for tip in ordered))
    held = set()
    for tip, (id, kind) in zip(ordered, peeled, strict=True):
        inside = queries.objects(git, id).required() if kind == "tree" else ()
        if not leading.isdisjoint({tip, id, *inside}):
            held.add(tip)
    return held
