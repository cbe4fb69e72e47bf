"""What finding a file by its path costs, beside git log in each repository."""

from benchmarks.figures import Figure
from benchmarks.histories import generate
from benchmarks.rig import described, finish, git, in_turns, median_ratio, scratch, timed
from tests.support.repos import add_commit
from tests.tasks.erase.rig import put

FORKS, PATH = 20, "config/.env"


def run(quick: bool = False) -> list[Figure]:
    commits, rounds = (400, 1) if quick else (20_000, 3)
    with scratch() as site:
        family = [parent := generate(site.root / "alice/large.git", commits)]
        for number in range(3):
            put(parent, b"KEY=%d\n" % number, path=PATH)
        git(parent, "gc", "--quiet")
        for number in range(FORKS):
            git(site.root, "clone", "-q", "--bare", parent, fork := site.root / f"user{number}/large.git")
            git(fork, "commit-graph", "write", "--reachable")
            add_commit(fork, "theirs")
            family.append(fork)
        server = site.serve()

        def find() -> None:
            asked = server.http.post("/v1/queues/find/jobs", json={"path": PATH, "repo": "alice/large"})
            report = finish(server, asked.json())["report"]
            assert (report["version_count"], len(report["found"])) == (3, len(family))

        def peer() -> None:
            for repo in family:
                git(repo, "log", "--all", "--reflog", "--", PATH, discard=True)

        pairs = in_turns(rounds, lambda: timed(find), lambda: timed(peer))
    work = f"find --path in a parent and {FORKS} forks"
    return [
        Figure(work, "git log --all --reflog in each", median_ratio(pairs), "x", 0.3, 0.1, described(pairs))
    ]
