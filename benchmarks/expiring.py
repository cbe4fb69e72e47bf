"""A sweep that has something to expire in every repository."""

import os
import shutil

from benchmarks.figures import Figure
from benchmarks.rig import git, scratch, timed
from tests.support.repos import add_commit, backdate


def seconds_for(count: int) -> tuple[float, float]:
    """Of gclane, and of `git gc` on each. That is timed on a tenth, half before and half after."""
    with scratch() as site:
        add_commit(model := site.repo("../model.git"), "doomed")
        git(model, "update-ref", "-d", "refs/heads/doomed")
        backdate(model, 30)
        git(model, "gc", "-q", "--cruft", "--prune=never")
        backdate(model, 30)
        for number in range(count):
            shutil.copytree(model, site.root / f"account{number // 20}/{number}.git")
        theirs = [shutil.copytree(model, site.home / f"peer/{number}.git") for number in range(count // 10)]
        os.sync()
        peer = sum(timed(git, repo, "gc", "--quiet") for repo in theirs[::2])
        ours = timed(site.start("gc").communicate)
        peer += sum(timed(git, repo, "gc", "--quiet") for repo in theirs[1::2])
        if len(list(site.root.glob("*/*/gclane-limbo"))) != count:
            raise RuntimeError("The sweep did not expire everywhere.")
        return ours, 10 * peer


def run(quick: bool = False) -> list[Figure]:
    count = 100 if quick else 2000
    (few, _), (many, peer) = seconds_for(count // 10), seconds_for(count)
    work = f"A sweep that expires in {count:,} repositories"
    return [
        Figure(work, "git gc on each", many / peer, "x", 2, 1, f"{many:.0f} against {peer:.0f} s"),
        Figure(work, f"in {count // 10}", many / few, "x", 12, 10, f"{many:.0f} against {few:.0f} s"),
    ]
