"""A month of a box of 1,000 repositories, beside a nightly `git gc` on each.

Scaled down: a few repositories of each sort live through every day, with real pushes, and their cost is
multiplied by how many the box has. gclane takes what needs work once a day. A day passes by moving every
time on disk back. Finding the work is measured on 1,000 repositories and multiplied up, in both ways that
gclane can run: as a nightly command, and as a server that watches.
"""

import os
import resource
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from unittest import mock

from benchmarks.figures import Figure
from benchmarks.histories import copy, generate, push, rewound, tidy_repositories
from benchmarks.rig import gclane, git, scratch
from benchmarks.watching import idle_day
from gclane.app import App
from gclane.queue.job import JobState
from gclane.repo import survey
from gclane.repo.survey import Pack
from gclane.settings import Settings
from gclane.tasks.gc.order import GcOrder
from tests.support.clock import pass_days
from tests.support.repos import GIT, add_commit
from tests.support.servers import Site


class Sort(NamedTuple):
    name: str
    on_the_box: int
    measured: int
    commits: int
    pushes_a_day: int
    draft_bytes: int  # force-pushed away every day, so that there is garbage


SORTS = (
    Sort("hot", 5, 1, 5000, 20, 200_000),
    Sort("warm", 95, 2, 500, 1, 0),
    Sort("cold", 900, 4, 200, 0, 0),
)


class Bill:
    """CPU seconds and bytes written, of this process and of its children."""

    def __init__(self) -> None:
        self.cpu = self.written = 0.0

    def charge(self, work: Callable[[], object], times: float = 1) -> None:
        os.sync()  # the kernel counts a page when it becomes dirty, so not one that still is
        self._read(-times)
        work()
        self._read(times)

    def _read(self, times: float) -> None:
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN):
            usage = resource.getrusage(who)
            self.cpu += times * (usage.ru_utime + usage.ru_stime)
            self.written += times * usage.ru_oublock * 512


def never_relinked(**facts: object) -> Pack:
    """A ctime cannot be moved back. On a box with no hard links it is when the pack was written."""
    return Pack(**facts | {"relinked": facts["written"]})


def open_box(site: Site) -> App:
    paths = {key: site.env[f"GCLANE_{key.upper()}"] for key in ("root", "state", "lock")}
    return App(Settings(git=GIT, **paths), embedded=False)


def live(sort: Sort, days: int, ours: Bill, looks: Bill, peer: Bill) -> int:
    """Charge both for all the repositories of one sort. Returns how many gcs gclane ran on each."""
    with scratch() as site, open_box(site) as app, mock.patch.object(survey, "Pack", never_relinked):
        source, start = generate(site.home / "source.git", sort.commits), site.home / "start.git"
        coming = rewound(source, start, days * sort.pushes_a_day)
        mine, theirs = (
            [copy(start, root / f"alice/repo{number}.git") for number in range(sort.measured)]
            for root in (site.root, site.home / "peer")
        )

        def work_off() -> None:
            for name in app.catalogue.neediest():
                if (
                    job := app.env.queues["gc"].wait(app.env.queues["gc"].enqueue(GcOrder(name)).id)
                ).state is not JobState.DONE:
                    raise RuntimeError(f"{job.id} is {job.state}: {job.error}")

        for day in range(days):
            today = coming[day * sort.pushes_a_day :][: sort.pushes_a_day]
            draft = sort.draft_bytes and add_commit(source, f"draft{day}", sort.draft_bytes)
            weight = sort.on_the_box / sort.measured
            for repo in (*mine, *theirs):
                for commit, branch in [(each, "main") for each in today] + [(draft, "draft")] * bool(draft):
                    push(source, repo, commit, branch)
                    if repo in mine:  # a server looks once after each push
                        looks.charge(partial(app.catalogue.refresh, str(repo)), weight)
            app.catalogue.scan()  # charged with the other scans
            ours.charge(work_off, weight)
            if today or day == 0:  # a server measures what has changed, once a day
                looks.charge(partial(app.sizes.of, app.catalogue.entries), weight)
            peer.charge(lambda: [git(repo, "gc", "--quiet") for repo in theirs], weight)
            for repo in (*mine, *theirs):
                pass_days(repo, 1)
        git(mine[0], "fsck", "--connectivity-only", "--no-dangling")
        return app.env.queues["gc"].runs // sort.measured


def sweeping(repos: int, days: int) -> float:
    """The CPU seconds of a nightly `gclane gc` that finds nothing to do."""
    with scratch() as site:
        tidy_repositories(site.root, repos)
        bill = Bill()
        for _ in range(days):
            bill.charge(lambda: gclane(site, "gc"))
    return bill.cpu


def watching(repos: int, days: int, quick: bool) -> tuple[float, str]:
    """The CPU seconds of a server that finds nothing to do."""
    with scratch() as site:
        tidy_repositories(site.root, repos)
        seconds, detail = idle_day(site, quick)
    return days * seconds, f"each day {detail}"


def run(quick: bool = False) -> list[Figure]:
    days, ours, looks, peer, parts = 7 if quick else 30, Bill(), Bill(), Bill(), []
    for sort in SORTS:
        sort = sort._replace(measured=1, commits=200) if quick else sort
        before = ours.cpu, peer.cpu
        gcs = live(sort, days, ours, looks, peer)
        parts.append(
            f"{sort.on_the_box} {sort.name} ({sort.measured} measured, {sort.commits:,} commits, "
            f"{sort.pushes_a_day} pushes a day, {gcs} gcs each): "
            f"{ours.cpu - before[0]:,.0f} against {peer.cpu - before[1]:,.0f} s"
        )
    repos = sum(sort.on_the_box for sort in SORTS)
    sweeps = sweeping(repos, days)
    watch, watched = watching(repos, days, quick)
    nightly = f"{ours.cpu + sweeps:,.0f} against {peer.cpu:,.0f} s, with {sweeps:,.0f} s of finding the work"
    serving = (
        f"{ours.cpu + watch + looks.cpu:,.0f} against {peer.cpu:,.0f} s, with {looks.cpu:,.0f} s of looks "
        f"after pushes and of measuring, and {watched}"
    )
    written = f"{ours.written / 1e6:,.0f} against {peer.written / 1e6:,.0f} MB, with the queue's own writes"
    rows = (
        ("total CPU of a nightly gclane gc", (ours.cpu + sweeps) / peer.cpu, 0.1, 0.02, nightly),
        ("total CPU of a server", (ours.cpu + watch + looks.cpu) / peer.cpu, 0.1, 0.05, serving),
        ("CPU of the gcs alone", ours.cpu / peer.cpu, None, None, "; ".join(parts)),
        ("bytes written", ours.written / peer.written, 0.1, 0.02, written),
    )
    return [
        Figure(f"{days} days of {repos:,} repositories: {work}", "nightly git gc on each", ratio, "x", *rest)
        for work, ratio, *rest in rows
    ]
