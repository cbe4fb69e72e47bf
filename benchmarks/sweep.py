"""Finding out that nothing needs doing."""

import os
import shutil

from benchmarks.figures import Figure
from benchmarks.histories import tidy_repositories
from benchmarks.rig import described, gclane, git, in_turns, median_ratio, scratch, timed


def run(quick: bool = False) -> list[Figure]:
    count, rounds = (100, 1) if quick else (2000, 5)
    with scratch() as site:
        listed = site.home / "repos.config"
        listed.write_text(
            "[bench]\n" + "".join(f'repo = "{repo}"\n' for repo in tidy_repositories(site.root, count))
        )
        os.sync()

        def ours() -> float:
            shutil.rmtree(site.env["GCLANE_STATE"], ignore_errors=True)
            return timed(gclane, site, "gc")

        def peer() -> float:
            # The list is in a repository of its own, so that the children do not each parse it.
            command = ["for-each-repo", "--config=bench.repo", "gc", "--auto"]
            return timed(git, site.home / "lister", *command)

        git(site.home, "init", "--quiet", "lister")
        git(site.home / "lister", "config", "include.path", listed)
        if len(git(site.home / "lister", "config", "--get-all", "bench.repo").splitlines()) != count:
            raise RuntimeError("Git does not see every repository.")
        if jobs := gclane(site, "gc", "--json").stdout:
            raise RuntimeError(f"The sweep found work: {jobs[:300]}")
        pairs = in_turns(rounds, ours, peer)
    work = f"Finding that {count:,} repositories need nothing, whole command, fresh state"
    return [
        Figure(work, "git for-each-repo gc --auto", median_ratio(pairs), "x", 0.05, 0.02, described(pairs))
    ]
