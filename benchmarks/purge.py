"""What a large purge costs a box: `python -m benchmarks.purge [FILES]`. It needs 5 kB of disk a file."""

import os
import random
import sys
import time
from contextlib import suppress

import psutil

from benchmarks.figures import Figure, show
from benchmarks.rig import finish, scratch
from benchmarks.traffic import Traffic, p95_pair
from tests.support.servers import Server, Site

FILES, QUICK_FILES = 500_000, 2_000
REPOS = 10
# Before the purge and again after it. With less, the 95th percentile is one unlucky clone.
IDLE_SECONDS = 10
# Often enough to see a child that lives a fraction of a second, and too seldom to slow a clone.
SAMPLE_SECONDS = 0.1


def make_account(site: Site, account: str, files: int) -> None:
    """Repositories full of loose files, which a purge never reads. Every other one is a hard-linked fork."""
    for number in range(REPOS // 2):
        repos = [site.repo(f"{account}/{kind}{number}.git", commits=0) for kind in ("repo", "fork")]
        for _ in range(files // REPOS):
            name = random.randbytes(20).hex()
            original, link = (repo / "objects" / name[:2] / name[2:] for repo in repos)
            for path in (original, link):
                path.parent.mkdir(exist_ok=True)
            original.write_bytes(name.encode())
            os.link(original, link) if number % 2 else link.write_bytes(name.encode())


def purge(server: Server, account: str) -> float:
    """The peak resident megabytes of the server and its children together, while the account goes."""
    process, peak = psutil.Process(server.process.pid), 0
    job = server.http.post("/v1/accounts/purge", json={"account": account, "confirm": account}).json()
    while not job["finished_at"]:
        with suppress(psutil.NoSuchProcess):
            # A child that has not yet started its program still shows the server's memory.
            children = [child for child in process.children() if child.cmdline() != process.cmdline()]
            peak = max(peak, sum(each.memory_info().rss for each in (process, *children)))
        time.sleep(SAMPLE_SECONDS)
        job = server.job(job)
    finish(server, job)
    return peak / 1e6


def run(files: int = FILES, quick: bool = False) -> list[Figure]:
    files, idle_seconds = (QUICK_FILES, 1) if quick else (files, IDLE_SECONDS)
    with scratch() as site:
        make_account(site, "small", files // 10)
        make_account(site, "large", files)
        traffic, server = Traffic(site.home / "traffic"), site.serve(GCLANE_FORGE="plain")
        peaks = [purge(server, "small")]
        before = traffic.idle(idle_seconds)
        busy = traffic.during(lambda: peaks.append(purge(server, "large")))
        during, idle = p95_pair("clones", busy, before, traffic.idle(idle_seconds))
    small, large = peaks
    clones = (
        f"{during * 1000:.0f} against {idle * 1000:.0f} ms; "
        f"{len(busy.clones)} clones in one purge of {busy.seconds:.0f} s"
    )
    memory = f"{large:.0f} against {small:.0f} MB resident, in the server and its children together"
    work = f"a purge of {files:,} files"
    return [
        Figure(f"p95 of clones during {work}", "the idle box", during / idle, "x", 1.25, None, clones),
        Figure(f"Peak memory in {work}", "a tenth of them", large / small, "x", 1.25, None, memory),
    ]


if __name__ == "__main__":
    show(run(*map(int, sys.argv[1:2])))
