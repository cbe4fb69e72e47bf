"""What users feel while ten full gcs are asked for at once, and a gc on a box that is never idle."""

import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figure
from benchmarks.histories import copy, generate, push, rewound
from benchmarks.rig import described, finish, git, in_turns, median_ratio, percentile, scratch, timed
from tests.support.repos import add_commit
from tests.support.servers import Site

GCS, PUSHES_BEFORE, PUSHES_IN_A_ROW = 10, 50, 25
PATIENCE, GIVE_UP = 2, 120  # seconds
# Work gives way to the traffic, and would take many minutes. After this it ends undisturbed.
LONGEST_SPELL = 15


class Latencies(NamedTuple):
    clones: list[float]
    pushes: list[float]
    seconds: float  # how long the work beside them took


class Traffic:
    """One user who clones and pushes without a pause, through Git's real transport."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._served = generate(folder / "served.git", 300)
        git(self._served, "gc", "--quiet")

    def during(self, work: Callable[[], object]) -> Latencies:
        clones, pushes = [], []
        os.sync()
        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(timed, work)
            until = time.monotonic() + LONGEST_SPELL
            while not (clones and (working.done() or time.monotonic() > until)):
                if len(pushes) % PUSHES_IN_A_ROW == 0:  # or a long spell would pay for its own earlier pushes
                    mine, theirs = (
                        copy(self._served, self._folder / name) for name in ("mine.git", "theirs.git")
                    )
                clones.append(time_clone(self._served, self._folder / "clone.git"))
                pushes.append(timed(push, mine, theirs, add_commit(mine, "topic", 5000), "topic"))
        return Latencies(clones, pushes, working.result())

    def idle(self, seconds: float) -> Latencies:
        return self.during(lambda: time.sleep(seconds))


def time_clone(repo: Path, target: Path) -> float:
    seconds = timed(git, target.parent, "clone", "--quiet", "--bare", "--no-local", repo, target)
    shutil.rmtree(target)
    return seconds


def p95_pair(kind: str, busy: Latencies, *idle: Latencies) -> tuple[float, float]:
    """The p95 of "clones" or "pushes" when busy, and over all the idle spells together."""
    quiet = [seconds for spell in idle for seconds in getattr(spell, kind)]
    return percentile(getattr(busy, kind), 95), percentile(quiet, 95)


def ten_at_once(site: Site, untidy: Path, rounds: int, idle_seconds: float) -> list[Figure]:
    traffic, server = Traffic(site.home / "traffic"), site.serve()
    names = [f"alice/repo{number}.git" for number in range(GCS)]
    spells = [traffic.idle(idle_seconds)]

    def through_gclane() -> None:
        for job in [server.press(name, full=True) for name in names]:
            finish(server, job)

    def through_git() -> None:
        with ThreadPoolExecutor(GCS) as pool:
            list(pool.map(lambda name: git(site.root / name, "gc", "--quiet"), names))

    def between_idle_spells(work: Callable[[], None]) -> tuple[Latencies, ...]:
        for name in names:
            copy(untidy, site.root / name)
        busy = traffic.during(work)
        spells.append(traffic.idle(idle_seconds))
        return busy, *spells[-2:]

    results = in_turns(
        rounds, lambda: between_idle_spells(through_gclane), lambda: between_idle_spells(through_git)
    )
    server.stop()
    figures = []
    sides = (("ten full gcs are asked for", 1.25, 1.05), ("ten git gc run", None, None))
    for side, (work, must, aim) in enumerate(sides):
        for kind in ("clones", "pushes"):
            pairs = [p95_pair(kind, *result[side]) for result in results]
            fewest = min(len(result[side][0].clones) for result in results)
            detail = f"{described(pairs, 'ms', 1000)}; {fewest} or more {kind} a round"
            title = f"p95 of {kind} while {work} at once"
            figures.append(Figure(title, "the idle box", median_ratio(pairs), "x", must, aim, detail))
    pairs = [(ours[0].seconds, peer[0].seconds) for ours, peer in results]
    title = "Time until all ten are done, under that traffic"
    return [
        *figures,
        Figure(title, "ten git gc at once", median_ratio(pairs), "x", None, None, described(pairs)),
    ]


def never_idle(site: Site, untidy: Path) -> Figure:
    server, name = site.serve(GCLANE_PATIENCE=f"{PATIENCE}s"), "alice/starved.git"
    spinners = 2 * len(os.sched_getaffinity(0))

    def full_gc() -> float:
        start, job = time.perf_counter(), server.press(name, full=True)
        while not server.wait(job)["finished_at"]:
            if time.perf_counter() - start > GIVE_UP:
                return math.inf
        finish(server, job)
        return time.perf_counter() - start

    copy(untidy, site.root / name)
    alone = full_gc()
    copy(untidy, site.root / name)
    with ExitStack() as stack:
        for _ in range(spinners):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"])).kill)
        crowded = full_gc()
    detail = (
        f"beside {spinners} endless loops, with GCLANE_PATIENCE shortened to {PATIENCE} s; "
        f"{alone:.1f} s on the idle box"
    )
    return Figure("A full gc on a box that is never idle", "", crowded, "s", GIVE_UP, None, detail)


def run(quick: bool = False) -> list[Figure]:
    commits, rounds, idle_seconds = (300, 1, 1) if quick else (15_000, 7, 8)
    with scratch() as site:
        source, untidy = generate(site.home / "source.git", commits), site.home / "untidy.git"
        for commit in rewound(source, untidy, PUSHES_BEFORE):
            push(source, untidy, commit)
        return [*ten_at_once(site, untidy, rounds, idle_seconds), never_idle(site, untidy)]
