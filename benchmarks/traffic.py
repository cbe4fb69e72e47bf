"""What users feel while ten full gcs are asked for at once, and a gc on a box that is never idle."""

import math
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.histories import copy, generate, push, rewound, tidy_repositories
from benchmarks.rig import described, ended, finish, gclane, git, median_ratio, scratch, timed
from benchmarks.user import User
from tests.support.servers import Site

GCS, PUSHES_BEFORE, SMALL_REPOS = 10, 50, 200
PATIENCE, GIVE_UP = 2, 120  # seconds


def ten_at_once(site: Site, untidy: Path, quick: bool) -> list[Figure]:
    user, server, jobs = User(site.home / "user"), site.serve(), []
    names = [f"alice/repo{number}.git" for number in range(GCS)]

    def make_untidy() -> None:
        for name in names:
            copy(untidy, site.root / name)

    def through_gclane() -> None:
        jobs[:] = [server.press(name, full=True) for name in names]
        for job in jobs:
            if (job := ended(server, job))["state"] == "failed":
                raise RuntimeError(job["error"])

    def cancel() -> None:
        for job in reversed(jobs):
            server.http.post(f"/v1/jobs/{job['id']}/cancel")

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

    figures = user.figures(
        "a storm of ten full gcs", through_gclane, quick, prepare=make_untidy, cut_short=cancel, must=1.12
    )
    figures += user.figures(
        "ten git gc at once", through_git, quick, prepare=make_untidy, rounds=4, must=None
    )
    make_untidy()
    pairs = [(user.time_of(one), (make_untidy(), timed(one))[1])]
    work = "Time of one full gc under traffic that never pauses"
    figures.append(Figure(work, "on the idle box", median_ratio(pairs), "x", None, None, described(pairs)))
    figures += user.figures("a share", share, quick, prepare=make_family)
    shutil.rmtree(site.root / "alice")
    tidy_repositories(site.root, 5 if quick else SMALL_REPOS)
    figures += user.figures(
        "checks of many small repositories", lambda: gclane(site, "check", "--full"), quick
    )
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
