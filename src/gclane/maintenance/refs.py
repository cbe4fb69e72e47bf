"""What keeps objects alive, whether all of that is there, and the steps that touch refs."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gclane.git.command import NO_GRAPH, failure
from gclane.git.process import Finished
from gclane.git.repos import listing
from gclane.maintenance.files import head
from gclane.maintenance.plan import Situation
from gclane.maintenance.survey import take_survey
from gclane.maintenance.work import Work

ROOTS = ("--all", "--reflog", "--indexed-objects")


def extra_tips(work: Work) -> list[bytes]:
    """What `ROOTS` overlooks: linked worktrees' private refs, and the commits that `shallow` lists."""
    tips: list[bytes] = []
    for entry in listing(work.git_dir + "/worktrees").values():
        if {"HEAD", "commondir"} <= listing(entry.path).keys():
            private = ("refs/bisect", "refs/worktree", "refs/rewritten")
            tips += work.git(f"--git-dir={entry.path}", "for-each-ref", "--format=%(objectname)", *private)
    if shallow := head(work.git_dir + "/shallow", -1):
        found = work.git("cat-file", "--batch-check=%(objectname)", stdin=[shallow])
        tips += (line for line in found if b" " not in line)
    return tips


def check_refs(work: Work) -> None:
    """Cheap, and needed: most Git commands only warn of a broken ref, and go on without it."""
    work.git("rev-list", "--no-walk", "--all", "--quiet", "--", config=NO_GRAPH)


def walk_history(work: Work) -> Finished:
    """Ends with status 0 if every reachable object is there."""
    promised = ["--missing=allow-promisor"] if work.shape.partial else []
    arguments = ("rev-list", "--objects", "--quiet", *promised, *ROOTS, "--stdin", "--")
    return work.git.attempt(*arguments, stdin=extra_tips(work), config=NO_GRAPH)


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
        work.git("reflog", "expire", "--all", idle=False)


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
