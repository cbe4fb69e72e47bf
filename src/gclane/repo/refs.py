"""The refs and other roots that keep objects reachable, and checks that their objects exist."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from gclane.fs import head, listing
from gclane.git.command import NO_GRAPH, Git, failure
from gclane.git.process import Finished
from gclane.repo.cited import cited_tips
from gclane.repo.repository import Repository
from gclane.repo.survey import Survey, take_survey

ROOTS = ("--all", "--reflog", "--indexed-objects")
# Where a stopped rebase, merge, cherry-pick or revert notes commits that it will need.
_STATE_FILES = (
    *(f"rebase-merge/{name}" for name in ("autostash", "orig-head", "onto", "git-rebase-todo", "done")),
    *(f"rebase-apply/{name}" for name in ("autostash", "orig-head", "onto")),
    *("sequencer/head", "sequencer/todo", "MERGE_HEAD"),
)
# Refs outside refs/, which are files or lie in a reftable.
_STATE_REFS = ("MERGE_AUTOSTASH", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")


def extra_tips(repo: Repository, *, cited: bool = True) -> list[bytes]:
    """What `ROOTS` overlooks: worktrees' private refs, stopped operations, and what the host cites."""
    tips = cited_tips(repo) if cited else []
    names, checkouts = list[bytes](), [""]
    for name, entry in listing(repo.git_dir + "/worktrees").items():
        if {"HEAD", "commondir"} <= listing(entry.path).keys():
            private = ("refs/bisect", "refs/worktree", "refs/rewritten")
            tips += repo.git(f"--git-dir={entry.path}", "for-each-ref", "--format=%(objectname)", *private)
            checkouts.append(f"worktrees/{name}/")
    for checkout in checkouts:
        if os.path.exists(f"{repo.git_dir}/{checkout}index"):
            names += (os.fsencode(checkout + ref) for ref in _STATE_REFS)
            for file in _STATE_FILES:
                names += re.findall(rb"\b[0-9a-f]{7,64}\b", head(f"{repo.git_dir}/{checkout}{file}", -1))
    if names:
        found = repo.git("cat-file", "--batch-check=%(objectname)", stdin=(name + b"\n" for name in names))
        tips += (line for line in found if b" " not in line)
    return tips


def absent(git: Git, ids: Iterable[bytes], env: Mapping[str, str] = {}) -> set[bytes]:
    """Those of the ids, as lines for Git, that are not there."""
    answers = git("cat-file", "--buffer", "--batch-check=%(objectname)", stdin=ids, env=env)
    return {line.split()[0] + b"\n" for line in answers if b" " in line}


def unfit_tips(git: Git, refs: Mapping[str, str]) -> dict[str, str]:
    """The refs that name a missing object, and the branches that name no commit, each with what it names."""
    ids = (f"{id}\n".encode() for id in refs.values())
    answers = (
        git("cat-file", "--buffer", "--batch-check=%(objecttype)", stdin=ids, idle=False) if refs else ()
    )
    kinds = {name: line.split()[-1].decode() for name, line in zip(refs, answers, strict=True)}
    return {
        name: kind
        for name, kind in kinds.items()
        if kind == "missing" or (kind != "commit" and name.startswith("refs/heads/"))
    }


def head_leads_somewhere(repo: Repository) -> bool:
    return repo.git.attempt("rev-parse", "--quiet", "--verify", "HEAD", idle=False).status == 0


def check_refs(repo: Repository) -> None:
    """Cheap, and needed: most Git commands only warn of a broken ref, and go on without it."""
    repo.git("rev-list", "--no-walk", "--all", "--quiet", "--", config=NO_GRAPH)


def walk_history(repo: Repository, revisions: Iterable[bytes] = (), *, thorough: bool = True) -> Finished:
    """Ends with status 0 if every reachable object is there. Only a `thorough` walk takes the extra tips."""
    promised = ["--missing=allow-promisor"] if repo.config.partial else []
    tips = extra_tips(repo) if thorough else []
    arguments = ("rev-list", "--objects", "--quiet", *promised, *ROOTS, "--stdin", "--")
    return repo.git.attempt(*arguments, stdin=[*tips, *revisions], idle=thorough, config=NO_GRAPH)


def check_connectivity(repo: Repository) -> None:
    if (finished := walk_history(repo)).status != 0:
        raise failure("git rev-list", finished)


@contextmanager
def keeping_grace(repo: Repository, surveyed: Survey) -> Iterator[None]:
    """Tidying among the refs moves their mtimes. If it moved no tip, it does not restart anybody's grace."""

    def tips() -> tuple[int, int]:
        commands = ("rev-list", "--no-walk", "--all", "--reflog", "--"), ("show-ref", "--head")
        commits, refs = (hash(repo.git.attempt(*command).stdout.read()) for command in commands)
        return commits, refs

    before = tips()
    clock = repo.survey().refs_changed
    yield
    after = take_survey(repo.git_dir, time.time()).refs_changed
    if clock == surveyed.refs_changed and tips() == before:
        repo.same_refs[after] = clock


def remove_empty_folder(repo: Repository, folder: str) -> None:
    """And the parents that this empties, short of refs/heads and its like."""
    while folder.removeprefix(repo.git_dir).count("/") > 2:
        try:
            os.rmdir(folder)
        except OSError:
            return
        folder = os.path.dirname(folder)
