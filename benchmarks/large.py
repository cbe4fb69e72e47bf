"""A large repository after 200 pushes: how long a gc takes, and what it leaves."""

import os
from collections.abc import Callable
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.histories import copy, generate, push, rewound
from benchmarks.rig import (
    described,
    finish,
    gclane,
    git,
    in_turns,
    maintenance_peer,
    median_ratio,
    scratch,
    timed,
)
from tests.support.repos import du


def serve_clone(repo: Path) -> float:
    """The server's half of a clone, as upload-pack runs it. The client's half would hide a difference."""
    command = ("pack-objects", "--revs", "--thin", "--stdout", "--delta-base-offset", "--include-tag", "-q")
    return timed(lambda: git(repo, *command, stdin=b"refs/heads/main\n", discard=True))


def run(quick: bool = False, repo: str | None = None) -> list[Figure]:
    commits, pushes, rounds = (400, 20, 1) if quick else (20_000, 200, 9)
    with scratch() as site:
        source, untidy = site.home / "source.git", site.home / "untidy.git"
        if repo:  # pushing from a borrower leaves the original untouched, and runs none of its hooks
            git(site.home, "clone", "--quiet", "--bare", "--shared", os.path.abspath(repo), source)
        else:
            generate(source, commits)
        for commit in rewound(source, untidy, pushes):
            push(source, untidy, commit)
        server, name = site.serve(), "alice/large.git"
        ours, maintained, collected = site.root / name, site.home / "maintained.git", site.home / "gc.git"
        no_server = {"GCLANE_STATE": str(site.home / "other-state")}

        def afresh(target: Path, work: Callable[[], object]) -> Callable[[], float]:
            def side() -> float:
                copy(untidy, target)
                os.sync()
                return timed(work)

            return side

        times = in_turns(
            rounds,
            afresh(ours, lambda: finish(server, server.press(name))),
            afresh(maintained, lambda: git(maintained, "maintenance", "run", "--quiet")),
            afresh(ours, lambda: gclane(site, "gc", name, **no_server)),
        )
        git(copy(untidy, collected), "gc", "--quiet")
        git(ours, "fsck", "--connectivity-only", "--no-dangling")
        before, sizes = du(untidy), (du(ours), du(collected))
        serving = in_turns(3 * rounds, lambda: serve_clone(ours), lambda: serve_clone(collected))
        objects = git(collected, "rev-list", "--count", "--objects", "--use-bitmap-index", "main")
    what = f"{Path(repo).resolve().name if repo else 'A generated history'} after {pushes} pushes"
    served, command = [(one, peer) for one, peer, _ in times], [(one, peer) for _, peer, one in times]
    size = f"{sizes[0] / 1e6:.1f} against {sizes[1] / 1e6:.1f} MB, from {before / 1e6:.1f}; {objects} objects"
    rows = (
        ("request to done", maintenance_peer(), served, 0.9, 0.6, described(served)),
        ("the whole command, with no server", maintenance_peer(), command, 1.2, 0.9, described(command)),
        ("size afterwards", "git gc", [sizes], 1.1, 1.0, size),
        ("time to serve a clone afterwards", "git gc", serving, 1.2, 1.0, described(serving, "ms", 1000)),
    )
    return [
        Figure(f"{what}: {work}", peer, median_ratio(pairs), "x", must, aim, detail)
        for work, peer, pairs, must, aim, detail in rows
    ]
