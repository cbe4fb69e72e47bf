"""What keeps objects alive, whether all of that is there, and the steps that touch refs."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gclane.git.command import NO_GRAPH, failure
from gclane.git.process import Finished
from gclane.git.repos import listing
from gclane.maintenance.files import head
from gclane.maintenance.plan import Situation
from gclane.maintenance.survey import take_survey
from gclane.maintenance.work import Work

ROOTS = ("--all", "--reflog", "--indexed-objects")
# Where a stopped rebase, merge, cherry-pick or revert notes commits that it will need.
_STATE_FILES = (
    *(f"rebase-merge/{name}" for name in ("autostash", "orig-head", "onto", "git-rebase-todo", "done")),
    *(f"rebase-apply/{name}" for name in ("autostash", "orig-head", "onto")),
    *("sequencer/head", "sequencer/todo", "MERGE_HEAD"),
)
# Refs outside refs/, which are files or lie in a reftable.
_STATE_REFS = ("MERGE_AUTOSTASH", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")


def extra_tips(work: Work) -> list[bytes]:
    """What `ROOTS` overlooks: worktrees' private refs, stopped operations, and what `shallow` lists."""
    tips: list[bytes] = []
    names, checkouts = head(work.git_dir + "/shallow", -1).split(), [""]
    for name, entry in listing(work.git_dir + "/worktrees").items():
        if {"HEAD", "commondir"} <= listing(entry.path).keys():
            private = ("refs/bisect", "refs/worktree", "refs/rewritten")
            tips += work.git(f"--git-dir={entry.path}", "for-each-ref", "--format=%(objectname)", *private)
            checkouts.append(f"worktrees/{name}/")
    for checkout in checkouts:
        if os.path.exists(f"{work.git_dir}/{checkout}index"):
            names += (os.fsencode(checkout + ref) for ref in _STATE_REFS)
            for file in _STATE_FILES:
                names += re.findall(rb"\b[0-9a-f]{7,64}\b", head(f"{work.git_dir}/{checkout}{file}", -1))
    if names:
        found = work.git("cat-file", "--batch-check=%(objectname)", stdin=(name + b"\n" for name in names))
        tips += (line for line in found if b" " not in line)
    return tips


def check_refs(work: Work) -> None:
    """Cheap, and needed: most Git commands only warn of a broken ref, and go on without it."""
    work.git("rev-list", "--no-walk", "--all", "--quiet", "--", config=NO_GRAPH)


def walk_history(work: Work, revisions: Iterable[bytes] = (), *, thorough: bool = True) -> Finished:
    """Ends with status 0 if every reachable object is there. Only a `thorough` walk goes beyond the refs."""
    promised = ["--missing=allow-promisor"] if work.shape.partial else []
    roots, tips = (ROOTS, extra_tips(work)) if thorough else (("--all",), [])
    arguments = ("rev-list", "--objects", "--quiet", *promised, *roots, "--stdin", "--")
    return work.git.attempt(*arguments, stdin=[*tips, *revisions], idle=thorough, config=NO_GRAPH)


def check_connectivity(work: Work) -> None:
    if (finished := walk_history(work)).status != 0:
        raise failure("git rev-list", finished)


@contextmanager
def keeping_the_clock(work: Work, situation: Situation) -> Iterator[None]:
    """Tidying among the refs moves their mtimes. If it moved no tip, it does not restart anybody's grace."""

    def tips() -> tuple[int, int]:
        commands = ("rev-list", "--no-walk", "--all", "--reflog", "--"), ("show-ref", "--head")
        commits, refs = (hash(work.git.attempt(*command).stdout.read()) for command in commands)
        return commits, refs

    before = tips()
    clock = work.look().survey.refs_changed
    yield
    after = take_survey(work.git_dir, time.time()).refs_changed
    if clock == situation.survey.refs_changed and tips() == before:
        work.same_refs[after] = clock


def expire_reflogs(work: Work, situation: Situation) -> None:
    with keeping_the_clock(work, situation):
        work.git("reflog", "expire", "--all", idle=False, config=work.shape.reflog_expiry or {})


def pack_refs(work: Work, situation: Situation) -> None:
    work.git("pack-refs", "--all", "--prune", idle=False)


def remove_empty_folder(work: Work, folder: str) -> None:
    """And the parents that this empties, short of refs/heads and its like."""
    while folder.removeprefix(work.git_dir).count("/") > 2:
        try:
            os.rmdir(folder)
        except OSError:
            return
        folder = os.path.dirname(folder)
