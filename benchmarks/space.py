"""Disk: forks that share, fresh deltas, and how true the estimate is."""

import subprocess
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.histories import copy, generate, push, rewound
from benchmarks.rig import described, gclane, git, in_turns, median_ratio, scratch, timed
from benchmarks.user import time_clone
from tests.scheduling.test_space import loose_copies, loose_versions, old_garbage, repeated_packs
from tests.support.repos import GIT, GIT_ENV, add_commit, du

FORKS, MB = 20, 1_000_000


def sharing(source: Path, rounds: int) -> list[Figure]:
    with scratch() as site:
        git(
            site.root,
            "clone",
            "-q",
            "--bare",
            "--no-local",
            "--template=",
            source,
            parent := site.root / "parent.git",
        )
        family = [parent, *(site.root / f"forks/{number}.git" for number in range(FORKS))]
        for fork in family[1:]:
            git(site.root, "clone", "-q", "--bare", "--template=", parent, fork)
        for repo in family:
            for _ in range(5):
                add_commit(repo, "own", 2000)
            git(repo, "gc", "-q")
        apart, collected = du(site.root), copy(family[1], site.home / "collected.git")
        seconds = timed(gclane, site, "share")
        gclane(site, "gc", "--full")
        shared, clone = du(site.root), site.home / "clone.git"
        pairs = in_turns(rounds, lambda: time_clone(family[1], clone), lambda: time_clone(collected, clone))
    detail = f"{shared / MB:.0f} against {apart / MB:.0f} MB; sharing took {seconds:.0f} s"
    return [
        Figure(
            f"Disk for {FORKS} diverged forks and their parent",
            "git gc on each",
            shared / apart,
            "x",
            0.25,
            0.1,
            detail,
        ),
        Figure(
            "A clone of such a fork", "after git gc", median_ratio(pairs), "x", 1.2, 1.0, described(pairs)
        ),
    ]


def recompressing(source: Path) -> Figure:
    with scratch() as site:
        git(site.root, "init", "-q", "--bare", "--template=", repo := site.root / "import.git")
        exported = subprocess.run(
            [GIT, "fast-export", "--all", "--signed-tags=strip", "--reencode=yes"],
            cwd=source,
            env=GIT_ENV,
            capture_output=True,
            check=True,
        )
        git(repo, "fast-import", "--quiet", stdin=exported.stdout)
        before, peer = du(repo), copy(repo, site.home / "peer.git")
        git(peer, "gc", "-q", "--aggressive")
        gclane(site, "gc", "import", "--full")
        detail = f"from {before / MB:.1f} MB to {du(repo) / MB:.1f}, against {du(peer) / MB:.1f}"
        return Figure(
            "A fast-import after --full", "git gc --aggressive", du(repo) / du(peer), "x", 1.15, 1.0, detail
        )


def estimates(source: Path, pushes: int) -> Figure:
    with scratch() as site:
        for make in (loose_versions, loose_copies, repeated_packs, old_garbage):
            make(site.repo(f"{make.__name__}.git"))
        for commit in rewound(source, pushed := site.root / "pushed.git", pushes):
            push(source, pushed, commit)
        said = {row["name"]: row["reclaimable"] for row in site.json("repos")}
        freed = {job["subject"]: job["report"]["bytes_reclaimed"] for job in site.json("gc", *said)}
    pairs = {name: sorted((said[name], max(0, freed[name]))) for name in said}
    worst = max((high / max(low, 1) for low, high in pairs.values() if high > MB), default=1)
    detail = "; ".join(f"{name} {said[name] / MB:.1f} for {freed[name] / MB:.1f} MB" for name in said)
    return Figure("The worst estimate over 1 MB", "what the gc then freed", worst, "x", 1.33, 1.2, detail)


def run(quick: bool = False, repo: str | None = None) -> list[Figure]:
    commits, rounds = (300, 1) if quick else (3000, 9)
    with scratch() as site:
        source = Path(repo).resolve() if repo else generate(site.home / "source.git", commits)
        return [*sharing(source, rounds), recompressing(source), estimates(source, 200)]
