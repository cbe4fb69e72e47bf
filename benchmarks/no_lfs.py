"""What a box with no LFS pays for gclane's knowing of it. The peer is the last commit that did not."""

import subprocess
import sys
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.histories import tidy_repositories
from benchmarks.rig import described, git, in_turns, median_ratio, scratch, timed

BEFORE_LFS = "1bf5565"
SOURCE = Path(__file__).parents[1]


def run(quick: bool = False) -> list[Figure]:
    swept, checked, rounds = (40, 3, 1) if quick else (2000, 100, 7)
    figures = []
    for verb, work, count in (("gc", "A sweep", swept), ("check", "A check", checked)):
        with scratch() as site:
            tidy_repositories(site.root, count)
            git(SOURCE, "archive", "--output", archive := site.home / "before.tar", BEFORE_LFS, "src")
            subprocess.run(["tar", "-xf", archive, "-C", site.home], check=True)

            def command(source: Path, verb: str = verb) -> float:
                env = site.env | {
                    "PYTHONPATH": f"{source}/src",
                    "GCLANE_STATE": f"{site.home}/state-{source.name}",
                }
                program = [sys.executable, "-c", "from gclane.cli.main import main; main()", verb]
                return timed(lambda: subprocess.run(program, env=env, stdout=subprocess.DEVNULL, check=True))

            sides = (lambda: command(SOURCE), lambda: command(site.home))
            pairs = in_turns(1 + rounds, *sides)[1:]  # the first round writes records and bytecode
        title = f"{work} of {count:,} repositories with no LFS"
        figures.append(
            Figure(title, "gclane before LFS", median_ratio(pairs), "x", 1.05, 1.0, described(pairs))
        )
    return figures
