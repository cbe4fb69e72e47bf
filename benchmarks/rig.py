"""What the benchmarks share: a scratch box, Git with its defaults, and fair timing."""

import os
import re
import statistics
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path

from benchmarks.figures import Figure
from gclane.git.program import find_git
from tests.support.repos import GIT, GIT_ENV
from tests.support.servers import Server, Site

Pairs = Sequence[tuple[float, float]]
GEOMETRIC_GIT = (2, 54)


@contextmanager
def scratch() -> Iterator[Site]:
    # Not /tmp, which is often memory, where a write is free.
    with (
        tempfile.TemporaryDirectory(prefix="gclane-bench-", dir=os.getenv("TMPDIR", "/var/tmp")) as folder,
        closing(Site(Path(folder).resolve())) as site,
    ):
        site.forks = False
        yield site


def figures_of(name: str, options: dict) -> list[Figure]:
    """Run one benchmark in a worker process. An error leaves as text, since not all survive pickling."""
    try:
        return import_module(f"benchmarks.{name}").run(**options)
    except Exception:
        raise RuntimeError(traceback.format_exc()) from None


def git(folder: Path, *arguments: str | Path, stdin: bytes = b"", discard: bool = False) -> str:
    """Nothing is switched off, so that a peer does what it does for its users."""
    result = subprocess.run(
        [GIT, *arguments],
        cwd=folder,
        input=stdin,
        env=GIT_ENV,
        stdout=subprocess.DEVNULL if discard else subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    if result.returncode:
        raise RuntimeError(f"git {arguments[0]} failed in {folder}: {os.fsdecode(result.stderr)}")
    return os.fsdecode(result.stdout or b"").strip()


def gclane(site: Site, *arguments: str, **env: str) -> subprocess.CompletedProcess[str]:
    process = site.start(*arguments, **env)
    stdout, stderr = process.communicate()
    if process.returncode:
        raise RuntimeError(f"gclane {arguments[0]} failed: {stdout}{stderr}")
    return subprocess.CompletedProcess(arguments, 0, stdout, stderr)


def ended(server: Server, job: dict) -> dict:
    while job["state"] in ("queued", "running"):
        job = server.wait(job)
    return job


def finish(server: Server, job: dict) -> dict:
    """A job that did not end well gives no figure."""
    if (job := ended(server, job))["state"] != "done":
        raise RuntimeError(f"{job['id']} is {job['state']}: {job['error']}")
    return job


def maintenance_peer() -> str:
    if find_git(GIT)[1] >= GEOMETRIC_GIT:
        return "git maintenance run"
    return "git maintenance run (OLDER THAN 2.54, so a full gc and too easy a peer; set GCLANE_GIT)"


def timed(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def in_turns(rounds: int, *sides: Callable[[], object]) -> list[tuple]:
    """What each side returns, round by round. Every other round runs backwards."""
    results = []
    for turn in range(rounds):
        step = -1 if turn % 2 else 1
        results.append(tuple([side() for side in sides[::step]][::step]))
    return results


def median_ratio(pairs: Pairs) -> float:
    return statistics.median(ours / peer for ours, peer in pairs)


def described(pairs: Pairs, unit: str = "s", scale: float = 1) -> str:
    ours, peer = (statistics.median(side) * scale for side in zip(*pairs, strict=True))
    ratios = [one / other for one, other in pairs]
    return (
        f"{ours:,.2f} against {peer:,.2f} {unit}; "
        f"{len(pairs)} rounds, from {min(ratios):.2f}x to {max(ratios):.2f}x"
    )


def percentile(samples: Sequence[float], share: int) -> float:
    return sorted(samples)[len(samples) * share // 100]


def peak_megabytes(process: subprocess.Popen) -> float:
    """Wait for a command to succeed, and give its peak memory. Its rusage would count this process's too."""
    peak = 0
    while process.poll() is None:
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = int(found[1])
        time.sleep(0.02)
    assert process.returncode == 0, process.communicate()
    return peak / 1000
