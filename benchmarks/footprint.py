"""The server's memory, how inspecting scales, and start-up. Memory over many jobs is in `queue`."""

import hashlib
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.histories import copy, tidy_repositories
from benchmarks.rig import described, finish, gclane, git, in_turns, median_ratio, scratch, timed
from gclane.repo.survey import take_survey
from gclane.scheduling.catalogue import Catalogue
from gclane.settings import Settings
from tests.support.servers import Site

ROUNDS = 7
ABOUT_TEN = 12
SERVER_PACKAGES = {"fastapi", "starlette", "uvicorn", "jinja2", "prometheus_client"}


def server_memory(site: Site, repos: list[Path]) -> Figure:
    server, offset, listed = site.serve(GCLANE_AUTO="true"), 0, 0
    while offset is not None:
        page = server.http.get("/v1/repos", params={"offset": offset}).raise_for_status().json()
        offset, listed = page["next_offset"], listed + len(page["items"])
    for _ in range(3):
        server.http.post("/v1/repos/scan", json={}).raise_for_status()
    server.http.get("/openapi.json").raise_for_status()
    finish(server, server.press(str(repos[0]), full=True))
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])
    server.stop()
    detail = "the peak resident size, after scans, a listing of them all, /openapi.json and a gc"
    return Figure(f"The server with {listed:,} repositories", "", peak * 1024 / 1e6, "MB", 90, 70, detail)


def tenfold(what: str, count: int, make: Callable[[int], Callable[[], object]]) -> Figure:
    many, few = make(count), make(count // 10)
    os.sync()
    pairs = in_turns(ROUNDS, lambda: timed(many), lambda: timed(few))
    work, detail = f"Inspecting {count:,} {what}", described(pairs, "ms", 1000)
    return Figure(work, f"{count // 10:,}", median_ratio(pairs), "x", ABOUT_TEN, 10, detail)


def scaling(site: Site, repos: list[Path], files: int) -> list[Figure]:
    tip = git(repos[0], "rev-parse", "HEAD")

    def sweep_of(count: int) -> Callable[[], object]:
        root = site.root
        if count != len(repos):
            tidy_repositories(root := site.home / "fewer", count)
        return Catalogue(Settings(root=str(root))).scan

    def survey_of(count: int, path_of: Callable[[str], str]) -> Callable[[], object]:
        """A survey reads names, sizes and times, so every file can hold the same."""
        repo = copy(repos[0], site.home / f"{count}.git")
        for number in range(count):
            file = repo / path_of(hashlib.sha1(b"%d" % number).hexdigest())
            file.parent.mkdir(exist_ok=True)
            file.write_text(tip + "\n")
        return lambda: take_survey(str(repo), time.time())

    return [
        tenfold("repositories", len(repos), sweep_of),
        tenfold("loose refs", files, lambda count: survey_of(count, lambda id: f"refs/heads/{id}")),
        tenfold(
            "loose objects", files, lambda count: survey_of(count, lambda id: f"objects/{id[:2]}/{id[2:]}")
        ),
    ]


def start_up(site: Site, argument: str, when: str = "") -> Figure:
    report = gclane(site, argument, PYTHONPROFILEIMPORTTIME="1").stderr
    modules = re.findall(r"^import time: +\d+ \| +\d+ \| +(\S+)", report, re.MULTILINE)
    seconds = statistics.median(timed(gclane, site, argument) for _ in range(ROUNDS))
    heavy = len(SERVER_PACKAGES.intersection(modules))
    detail = f"the command takes {seconds * 1000:.0f} ms, and imports {len(modules)} modules"
    return Figure(
        f"The server's packages that gclane {argument} imports{when}", "", heavy, "", 0, None, detail
    )


def status(site: Site) -> Figure:
    peer = [sys.executable, "-c", "import json, socket, sqlite3"]
    pairs = in_turns(3 * ROUNDS, lambda: timed(gclane, site, "status"), lambda: timed(subprocess.run, peer))
    what, detail = "Python importing json, socket and sqlite3", described(pairs, "ms", 1000)
    return Figure("gclane status through a server", what, median_ratio(pairs), "x", 8, 4, detail)


def run(quick: bool = False) -> list[Figure]:
    count, files = (200, 2000) if quick else (10_000, 30_000)
    with scratch() as site:
        repos = tidy_repositories(site.root, count)
        figures = [server_memory(site, repos), *scaling(site, repos, files)]
        figures += [start_up(site, "--help"), start_up(site, "status", ", with no server")]
        site.serve().http.get("/v1/repos").raise_for_status()  # answers once the first scan is over
        return [*figures, start_up(site, "status", ", through a server"), status(site)]
