"""What a large purge costs a box. It needs 5 kB of disk a file."""

import os
import random
import time
from contextlib import suppress

import psutil

from benchmarks.figures import Figure
from benchmarks.rig import finish, scratch
from benchmarks.user import User
from tests.support.servers import Server, Site

FILES, QUICK_FILES = 500_000, 2_000
REPOS = 10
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


def ask(server: Server, account: str) -> dict:
    return server.http.post("/v1/accounts/purge", json={"account": account, "confirm": account}).json()


def purge(server: Server, account: str) -> float:
    """The peak resident megabytes of the server and its children together, while the account goes."""
    process, peak = psutil.Process(server.process.pid), 0
    job = ask(server, account)
    while not job["finished_at"]:
        with suppress(psutil.NoSuchProcess):
            # A child that has not yet started its program still shows the server's memory.
            children = [child for child in process.children() if child.cmdline() != process.cmdline()]
            peak = max(peak, sum(each.memory_info().rss for each in (process, *children)))
        time.sleep(SAMPLE_SECONDS)
        job = server.job(job)
    finish(server, job)
    return peak / 1e6


def run(quick: bool = False) -> list[Figure]:
    files = QUICK_FILES if quick else FILES
    with scratch() as site:
        make_account(site, "small", files // 10)
        make_account(site, "large", files)
        user, server = User(site.home / "user"), site.serve(GCLANE_FORGE="plain")
        small, large = purge(server, "small"), purge(server, "large")
        figures = user.figures(
            f"a purge of {files // 10:,} files",
            lambda: finish(server, ask(server, "small")),
            quick,
            prepare=lambda: make_account(site, "small", files // 10),
        )
    memory = f"{large:.0f} against {small:.0f} MB resident, in the server and its children together"
    work = f"Peak memory in a purge of {files:,} files"
    return [*figures, Figure(work, "a tenth of them", large / small, "x", 1.25, None, memory)]
