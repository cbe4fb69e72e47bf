"""The refs and other roots that keep objects reachable, and checks that their objects exist."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.refs import LIST_REFS, Refs, parse_refs
from gclane.git.queries import Missing, Walk
from gclane.repo.record.tidying import note_tidying
from gclane.repo.refs.cited import cited_tips
from gclane.repo.repository import Repository
from gclane.repo.survey import Survey, take_survey
from gclane.util.fs import listing, read_or_empty, read_start

ROOTS = ("--all", "--reflog", "--indexed-objects")
# Where a stopped rebase, merge, cherry-pick or revert notes commits that it will need.
_STATE_FILES = (
    *(f"rebase-merge/{name}" for name in ("autostash", "orig-head", "onto", "git-rebase-todo", "done")),
    *(f"rebase-apply/{name}" for name in ("autostash", "orig-head", "onto")),
    *("sequencer/head", "sequencer/todo", "MERGE_HEAD"),
)
# Refs outside refs/, which are files or lie in a reftable.
_STATE_REFS = ("MERGE_AUTOSTASH", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")


def extra_tips(repo: Repository, *, cited: bool = True) -> list[ObjectId]:
    """What `ROOTS` overlooks: worktrees' private refs, stopped operations, and what the host cites."""
    tips = cited_tips(repo) if cited else []
    names: list[str] = []
    checkouts = [""]
    for name, entry in listing(repo.git_dir + "/worktrees").items():
        if {"HEAD", "commondir"} <= listing(entry.path).keys():
            private = ("refs/bisect", "refs/worktree", "refs/rewritten")
            tips += parse_refs(repo.git(f"--git-dir={entry.path}", *LIST_REFS, *private).read()).values()
            checkouts.append(f"worktrees/{name}/")
    for checkout in checkouts:
        if os.path.exists(f"{repo.git_dir}/{checkout}index"):
            names += (checkout + ref for ref in _STATE_REFS)
            for file in _STATE_FILES:
                text = read_or_empty(f"{repo.git_dir}/{checkout}{file}")
                names += map(bytes.decode, re.findall(rb"\b[0-9a-f]{7,64}\b", text))
    return tips + queries.resolve_names(repo.git, names)


def unfit_tips(git: Git, refs: Refs) -> dict[str, str]:
    """The refs that name a missing object, and the branches that name no commit, each with what it names."""
    types = queries.types_of(git.urgent(), refs.values())
    return {
        name: type
        for name, (_, type) in zip(refs, types, strict=True)
        if type == "missing" or (type != "commit" and name.startswith("refs/heads/"))
    }


def head_leads_somewhere(repo: Repository, refs: Refs | None = None) -> bool:
    """With `refs` that have just been listed, the usual case takes no Git."""
    if refs and refs.get(os.fsdecode(read_start(repo.git_dir + "/HEAD", 4096)).removeprefix("ref: ").strip()):
        return True
    return repo.git.attempt("rev-parse", "--quiet", "--verify", "HEAD", idle=False).status == 0


def check_refs(repo: Repository) -> None:
    """Fail unless the tip of every ref is there. Most Git commands only warn of a broken ref."""
    queries.commits(repo.git, "--no-walk", "--all", "--quiet").required()


def walk_history(repo: Repository, tips: Iterable[str] = (), *, thorough: bool = True) -> Walk:
    """Walk from all roots and these tips. The walk is complete if every reachable object is there.

    Only a `thorough` walk takes the extra tips.
    """
    missing: Missing = "allow-promisor" if repo.config.partial else "error"
    if not thorough:
        return queries.connectivity(repo.git.urgent(), *ROOTS, tips=tips, missing=missing)
    return queries.connectivity(repo.git, *ROOTS, tips=[*extra_tips(repo), *tips], missing=missing)


def check_connectivity(repo: Repository) -> None:
    """Fail unless every reachable object is there."""
    walk_history(repo).required()


@contextmanager
def keeping_grace(repo: Repository, surveyed: Survey) -> Iterator[None]:
    """Keep tidying among the refs from restarting anybody's grace, provided that it moves no tip.

    It would otherwise, because it moves the refs' mtimes.
    """

    def tips() -> tuple[int, int]:
        commits = queries.commits(repo.git, "--no-walk", "--all", "--reflog", use_graph=True)
        return hash(commits.lines().read()), hash(repo.git.attempt("show-ref", "--head").stdout.read())

    before = tips()
    clock = repo.survey().refs_changed
    yield
    after = take_survey(repo.git_dir, time.time()).refs_changed
    if clock == surveyed.refs_changed and tips() == before:
        repo.same_refs[after] = clock  # also for a disk that has no inode left
        note_tidying(repo.git_dir, clock, after)


def remove_empty_folder(repo: Repository, folder: str) -> None:
    """Remove an empty ref folder and the parents that this empties, short of refs/heads and its like."""
    while folder.removeprefix(repo.git_dir).count("/") > 2:
        try:
            os.rmdir(folder)
        except OSError:
            return
        folder = os.path.dirname(folder)
