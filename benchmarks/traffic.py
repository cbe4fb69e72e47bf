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
from benchmarks.rig import described, finish, git, median_ratio, percentile, scratch, timed
from tests.support.repos import add_commit
from tests.support.servers import Site

GCS, PUSHES_BEFORE, PUSHES_IN_A_ROW = 10, 50, 25
PATIENCE, GIVE_UP = 2, 120  # seconds
# Work gives way to the traffic, and would take many minutes. After this it ends undisturbed.
LONGEST_SPELL = 10
# The machine's own speed drifts by a tenth from one spell to the next, which only many rounds even out.
ROUNDS, IDLE_SECONDS = 10, 6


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

    def during(self, work: Callable[[], object], longest: float = LONGEST_SPELL) -> Latencies:
        clones, pushes = [], []
        os.sync()
        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(timed, work)
            until = time.monotonic() + longest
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

    def figures(
        self,
        what: str,
        work: Callable[[], object],
        quick: bool,
        *,
        prepare: Callable[[], object] = lambda: None,
        must: float | None = 1.15,
    ) -> list[Figure]:
        """The p95 of clones and of pushes over all rounds of some work, against the idle spells between."""
        rounds, idle_seconds = (1, 0.5) if quick else (ROUNDS if must else 2, IDLE_SECONDS)
        busy, idle = [], []
        for _ in range(rounds):
            prepare()
            idle.append(self.idle(idle_seconds))
            busy.append(self.during(work))
        figures = []
        for kind in ("clones", "pushes"):
            ours, quiet = p95_of(kind, busy), p95_of(kind, idle)
            halves = [p95_of(kind, busy[at::2] or busy) / p95_of(kind, idle[at::2] or idle) for at in (0, 1)]
            count = sum(len(spell.clones) for spell in busy)
            detail = (
                f"{ours * 1000:.0f} against {quiet * 1000:.0f} ms, in {count:,} {kind}; "
                f"{halves[0]:.2f}x in the odd rounds and {halves[1]:.2f}x in the even"
            )
            title = f"p95 of {kind} during {what}"
            figures.append(Figure(title, "the idle box", ours / quiet, "x", must, must and 1.03, detail))
        return figures


def p95_of(kind: str, spells: list[Latencies]) -> float:
    return percentile([seconds for spell in spells for seconds in getattr(spell, kind)], 95)


def time_clone(repo: Path, target: Path) -> float:
    seconds = timed(git, target.parent, "clone", "--quiet", "--bare", "--no-local", repo, target)
    shutil.rmtree(target)
    return seconds


def ten_at_once(site: Site, untidy: Path, quick: bool) -> list[Figure]:
    traffic, server = Traffic(site.home / "traffic"), site.serve()
    names = [f"alice/repo{number}.git" for number in range(GCS)]

    def make_untidy() -> None:
        for name in names:
            copy(untidy, site.root / name)

    def through_gclane() -> None:
        """Only the storm's first seconds are measured, so the rest of it is cancelled."""
        jobs = [server.press(name, full=True) for name in names]
        server.http.get(f"/v1/jobs/{jobs[-1]['id']}", params={"wait": LONGEST_SPELL})
        for job in reversed(jobs):
            server.http.post(f"/v1/jobs/{job['id']}/cancel")
        if failed := [ended for job in jobs if (ended := server.wait(job))["state"] == "failed"]:
            raise RuntimeError(failed[0]["error"])

    def through_git() -> None:
        with ThreadPoolExecutor(GCS) as pool:
            list(pool.map(lambda name: git(site.root / name, "gc", "--quiet"), names))

    def one() -> None:
        notes = finish(server, server.press(names[0], full=True))["report"]["notes"]
        if all(note["code"] != "recompressed" for note in notes):
            raise RuntimeError("The full gc computed no fresh deltas, so the storm was too easy.")

    def share() -> None:
        finish(server, server.http.post("/v1/queues/share/jobs", json={}).json())

    def make_family() -> None:
        shutil.rmtree(site.root / "alice")
        for name in names[:3]:
            copy(untidy, site.root / name)

    figures = traffic.figures(
        "a storm of ten full gcs", through_gclane, quick, prepare=make_untidy, must=1.12
    )
    figures += traffic.figures("ten git gc at once", through_git, quick, prepare=make_untidy, must=None)
    make_untidy()
    pairs = [(traffic.during(one, longest=math.inf).seconds, (make_untidy(), timed(one))[1])]
    work = "Time of one full gc under traffic that never pauses"
    figures.append(Figure(work, "on the idle box", median_ratio(pairs), "x", None, None, described(pairs)))
    figures += traffic.figures("a share", share, quick, prepare=make_family)
    server.stop()
    return figures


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
    with scratch() as site:
        source, untidy = generate(site.home / "source.git", 300 if quick else 3000), site.home / "untidy.git"
        later = rewound(source, untidy, PUSHES_BEFORE)
        git(untidy, "repack", "-adfq", "--window=0")  # so that --full computes fresh deltas
        for commit in later:
            push(source, untidy, commit)
        return [*ten_at_once(site, untidy, quick), never_idle(site, untidy)]
