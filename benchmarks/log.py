"""How fast one file's history is read after a full gc."""

from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.histories import copy, generate
from benchmarks.rig import described, gclane, git, in_turns, median_ratio, scratch, timed

FILES = 10


def run(quick: bool = False, repo: str | None = None) -> list[Figure]:
    with scratch() as site:
        source = (
            Path(repo).resolve() if repo else generate(site.home / "source.git", 300 if quick else 20_000)
        )
        ours, peer = copy(source, site.root / "ours.git"), copy(source, site.home / "peer.git")
        gclane(site, "gc", "ours", "--full")
        git(peer, "gc", "--quiet")
        paths = git(peer, "ls-tree", "-r", "--name-only", "-z", "HEAD").split("\0")[:-1]

        def logs(of: Path) -> float:
            return sum(
                timed(git, of, "log", "--oneline", "--", path) for path in paths[:: len(paths) // FILES]
            )

        pairs = in_turns(1 if quick else 5, lambda: logs(ours), lambda: logs(peer))
    work = f"git log -- FILE for {FILES} files after a full gc"
    return [Figure(work, "after git gc", median_ratio(pairs), "x", 0.4, 0.2, described(pairs))]
