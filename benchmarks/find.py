"""Searching a box for one object."""

import subprocess

from benchmarks.figures import Figure
from benchmarks.histories import tidy_repositories
from benchmarks.rig import described, finish, gclane, in_turns, median_ratio, scratch, timed
from tests.support.repos import GIT, GIT_ENV, add_commit

LOOP = 'for repo in */*.git; do "$0" --git-dir="$repo" cat-file -e "$1" && echo "$repo"; done; true'


def run(quick: bool = False) -> list[Figure]:
    count, rounds = (100, 1) if quick else (2000, 5)
    with scratch() as site:
        id = add_commit(tidy_repositories(site.root, count)[-1], "topic")

        def peer() -> None:
            subprocess.run(["sh", "-c", LOOP, GIT, id], cwd=site.root, env=GIT_ENV, stdout=subprocess.DEVNULL)

        alone = in_turns(rounds, lambda: timed(gclane, site, "find", id), lambda: timed(peer))
        (server := site.serve()).http.get("/v1/repos")

        def served() -> None:
            finish(server, server.http.post("/v1/queues/find/jobs", json={"ids": [id]}).json())

        rows = (
            ("the whole command", alone),
            ("request to done", in_turns(rounds, lambda: timed(served), lambda: timed(peer))),
        )
    return [
        Figure(
            f"Finding a commit in {count:,} repositories: {work}",
            "git cat-file -e in each",
            median_ratio(pairs),
            "x",
            0.2,
            0.05,
            described(pairs),
        )
        for work, pairs in rows
    ]
