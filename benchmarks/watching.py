"""A server that watches: what an idle day costs, how soon it notices, and what a busy repository costs."""

import logging
import statistics
import time
from collections.abc import Callable
from datetime import datetime
from resource import RUSAGE_CHILDREN, getrusage

import psutil

from benchmarks.figures import Figure
from benchmarks.histories import commit_header, file_entry, generate, push, tidy_repositories
from benchmarks.rig import git, scratch
from gclane.db.sqlite import QUIET_AFTER, QUIET_WAIT_SECONDS
from gclane.monitoring.monitor import Monitor
from gclane.scheduling.catalogue import Catalogue
from gclane.scheduling.updates import WATCHED_SCANS, Updates
from gclane.service.digest import FIRST_LOOK_AFTER
from gclane.settings import Settings
from gclane.util.units import DAY, HOUR
from tests.support.repos import GIT, add_commit
from tests.support.servers import Server, Site
from tests.support.waiting import eventually

AUTO = {"GCLANE_AUTO": "true", "GCLANE_CHECK_EVERY": "never"}


def cpu_of(work: Callable[[], object]) -> float:
    start = time.process_time() + sum(getrusage(RUSAGE_CHILDREN)[:2])
    work()
    return time.process_time() + sum(getrusage(RUSAGE_CHILDREN)[:2]) - start


def share_of_a_cpu(server: Server, work: Callable[[], object]) -> float:
    """Of the server and its children, during the work."""
    clock = ~server.process.pid << 3 | 2  # what clock_getcpuclockid(3) gives; psutil counts whole ticks

    def used() -> float:
        return time.clock_gettime(clock) + sum(psutil.Process(server.process.pid).cpu_times()[2:4])

    start, cpu = time.monotonic(), used()
    work()
    return (used() - cpu) / (time.monotonic() - start)


def settled(site: Site) -> Server:
    server = site.serve(**AUTO)
    server.http.get("/v1/repos", timeout=600).raise_for_status()  # answers once the first scan is over
    server.http.get("/v1/report", timeout=600).raise_for_status()  # a server measures all sizes once
    time.sleep(2 * QUIET_AFTER + 2)  # a server is more wakeful after its start, or any change
    return server


def idle_day(site: Site, quick: bool) -> tuple[float, str]:
    """CPU seconds: a spell of idling, multiplied up, and the work that comes too seldom to fall into it."""
    logging.getLogger("gclane").setLevel(logging.ERROR)  # it would warn that Git's own gc is on
    server = settled(site)
    # Its hourly work first comes after a minute. In the spell of idling, it would count twelve times over.
    wait = 0.1 if quick else FIRST_LOOK_AFTER
    hourly = DAY / HOUR * wait * share_of_a_cpu(server, lambda: time.sleep(wait))
    idling = DAY * share_of_a_cpu(server, lambda: time.sleep(2 if quick else QUIET_WAIT_SECONDS + 5))
    started = time.monotonic()  # a report does all that the day's measurement of sizes does
    sizes = share_of_a_cpu(server, lambda: server.http.get("/v1/report")) * (time.monotonic() - started)
    server.stop()
    settings = Settings(git=GIT, root=str(site.root), state=site.env["GCLANE_STATE"])
    Updates(settings, catalogue := Catalogue(settings, rescanned=True), lambda: None).watcher.start_watching()
    catalogue.records_refs = True
    scan, configs = (
        statistics.median(cpu_of(work) for _ in range(5))
        for work in (catalogue.scan, Monitor(settings).check_configs)
    )
    times = DAY // (WATCHED_SCANS * settings.scan_every)
    parts = {
        "idling": idling,
        "hourly work": hourly,
        "scans": times * scan,
        "configs": times * configs,
        "sizes": sizes,
    }
    return sum(parts.values()), ", ".join(f"{seconds:.2f} s of {part}" for part, seconds in parts.items())


def idling(count: int, quick: bool) -> Figure:
    with scratch() as site:
        repos = tidy_repositories(site.root, count)
        ours, detail = idle_day(site, quick)
        peer = 10 * cpu_of(lambda: [git(repo, "gc", "--quiet") for repo in repos[::10]])
    work, detail = (
        f"CPU of an idle day beside {count:,} repositories",
        f"{ours:.1f} against {peer:.0f} s: {detail}",
    )
    return Figure(work, "one git gc of each (a tenth, multiplied)", ours / peer, "x", 0.2, 0.05, detail)


def noticing(count: int, rounds: int) -> Figure:
    with scratch() as site:
        repos, source = tidy_repositories(site.root, count), generate(site.home / "source.git", 3)
        files = (file_entry(str(number), b"%d" % number) for number in range(1500))
        git(source, "fast-import", "--quiet", "--force", stdin=commit_header(9) + b"".join(files))
        targets, delays = repos[:: count // rounds], []
        for repo in targets:
            git(repo, "config", "receive.unpackLimit", "9999")
        server = settled(site)
        for repo in targets:
            push(source, repo, "main", "large")
            pushed, asked = time.time(), {"repo": str(repo)}
            job = eventually(
                lambda a=asked: server.http.get("/v1/repos/gc", params=a).json().get("started_at")
            )
            delays.append(datetime.fromisoformat(job).timestamp() - pushed)
            server.wait(server.http.get("/v1/repos/gc", params=asked).json())
        alerts = [alert["code"] for alert in server.http.get("/v1/alerts").json()]
    detail = f"the worst of {len(delays)}; median {statistics.median(delays):.2f} s; " + (
        "scanning" if "scanning" in alerts else "watching"
    )
    work = f"From a push that crosses a threshold to its gc starting, with {count:,} repositories"
    return Figure(work, "", max(delays), "s", 10, 2, detail)


def many_refs(count: int, seconds: int) -> Figure:
    with scratch() as site:
        repo, clone = generate(site.root / "alice/refs.git", 100), generate(site.home / "clone.git", 100)
        tip = git(repo, "rev-parse", "main")
        (repo / "packed-refs").write_text("".join(f"{tip} refs/pull/{n}/head\n" for n in range(count)))
        git(repo, "gc", "--quiet")
        server = settled(site)

        def pushing() -> None:
            for _ in range(seconds):
                due = time.monotonic() + 1
                push(clone, repo, add_commit(clone))
                time.sleep(max(0, due - time.monotonic()))

        share = share_of_a_cpu(server, pushing)
        last = git(clone, "rev-parse", "main")
        eventually(lambda: last in (repo / "gclane/seen.json").read_text())
    work = f"The server's CPU beside a repository with {count:,} refs and a push a second"
    return Figure(work, "", 100 * share, "%", 5, None, f"over {seconds} pushes; the record had the last")


def run(quick: bool = False) -> list[Figure]:
    if quick:
        return [idling(50, quick), noticing(50, 1), many_refs(2000, 3)]
    return [idling(2000, quick), noticing(20_000, 5), many_refs(100_000, 60)]
