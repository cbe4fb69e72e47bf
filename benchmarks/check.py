"""What a check costs, beside `git fsck`, and what users feel during a round."""

import shutil
import time
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.histories import copy, generate, push, rewound
from benchmarks.rig import described, finish, git, in_turns, median_ratio, scratch, timed
from benchmarks.user import User
from tests.support.repos import try_git

PUSHES, FORKS = 200, 20


def run(quick: bool = False, repo: str | None = None) -> list[Figure]:
    commits, rounds = (400, 1) if quick else (20_000, 7)
    with scratch() as site:
        source = Path(repo).resolve() if repo else generate(site.home / "source.git", commits)
        parent, server = site.root / "alice/large.git", site.serve()
        later = rewound(source, parent, PUSHES)

        def check(*repos: Path, **options: object) -> None:
            body = {"read_since": time.time(), **options}
            asked = [
                server.http.post("/v1/queues/check/jobs", json={"repo": str(each), **body}) for each in repos
            ]
            for answer in asked:
                finish(server, answer.json())

        def fsck(*repos: Path) -> float:
            return sum(timed(try_git, each, "fsck", "--no-dangling") for each in repos)

        def with_record(record: Path | None) -> float:
            shutil.rmtree(parent / "gclane", ignore_errors=True)
            if record:
                copy(record, parent / "gclane")
            return timed(check, parent)

        rows = [
            ("A first check", in_turns(rounds, lambda: with_record(None), lambda: fsck(parent)), 1.0, 0.6)
        ]
        record = copy(parent / "gclane", site.home / "record")
        again = (lambda: with_record(record), lambda: fsck(parent))
        rows.append(("A later check, unchanged", in_turns(rounds, *again), 0.2, 0.05))
        for commit in later:
            push(source, parent, commit)
        rows.append((f"A later check, after {PUSHES} pushes", in_turns(rounds, *again), 0.2, 0.05))

        git(parent, "repack", "-dq")
        family = [parent, *(site.root / f"forks/{number}.git" for number in range(FORKS))]
        for fork in family[1:]:
            git(site.root, "clone", "-q", "--bare", parent, fork)
        # The forks are alike, so each gets the record that its own first check would write.
        check(parent, family[1])
        for fork in family[2:]:
            copy(family[1] / "gclane", fork / "gclane")
        pairs = in_turns(rounds, lambda: timed(check, *family), lambda: fsck(family[1]) * len(family))
        rows.append(
            (f"A later round over a parent and {FORKS} forks (one fsck, multiplied)", pairs, 0.05, 0.01)
        )
        figures = [
            Figure(work, "git fsck", median_ratio(pairs), "x", must, aim, described(pairs))
            for work, pairs, must, aim in rows
        ]
        return figures + User(site.home / "user").figures(
            "a full check and a round", lambda: (check(parent, full=True), check(*family)), quick
        )
