"""How time and memory grow with a repository, beside Git's own."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.figures import Figure
from benchmarks.histories import commit_header, copy, file_entry, init
from benchmarks.rig import git, scratch
from tests.support.repos import GIT, GIT_ENV

FILES_A_COMMIT = 17  # with its two trees, twenty objects


def with_objects(repo: Path, count: int) -> Path:
    """Many tiny objects, so that what is kept for each object is all that counts."""
    stream = []
    for number in range(count // (FILES_A_COMMIT + 3)):
        stream.append(commit_header(number))
        stream += (file_entry(f"{number % 50}/{at}", b"%d %d" % (number, at)) for at in range(FILES_A_COMMIT))
    git(init(repo), "fast-import", "--quiet", stdin=b"".join(stream))
    git(repo, "gc", "--quiet")
    return repo


def cost(process: subprocess.Popen) -> tuple[float, float]:
    """Its seconds, and the peak megabytes of it and its children, with files in memory and without caches."""
    start, leader, peak = time.perf_counter(), psutil.Process(process.pid), 0
    while process.poll() is None:
        with suppress(psutil.Error, OSError):
            used = [each.memory_info() for each in (leader, *leader.children(recursive=True))]
            files = (fd for fd in Path(f"/proc/{leader.pid}/fd").iterdir() if "memfd:" in str(fd.readlink()))
            peak = max(
                peak, sum(each.rss - each.shared for each in used) + sum(fd.stat().st_size for fd in files)
            )
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{process.args} failed: {process.communicate()}")
    return time.perf_counter() - start, peak / 1e6


def run(quick: bool = False) -> list[Figure]:
    counts = (40_000, 4000) if quick else (2_000_000, 200_000)
    works = {"gc --full": "gc --quiet", "check": "fsck --no-progress"}
    costs = {}
    with scratch() as site:
        for count in counts:
            source = with_objects(site.home / f"{count}.git", count)
            for ours, peer in works.items():
                repo = copy(source, site.root / "alice/app.git")
                costs[ours, count] = cost(site.start(*ours.split(), "alice/app"))
                costs[peer, count] = cost(
                    subprocess.Popen([GIT, *peer.split()], cwd=copy(source, repo), env=GIT_ENV)
                )
    figures = []
    for ours, peer in works.items():
        for at, (what, unit) in enumerate((("time", "s"), ("memory", "MB"))):
            (many, few), (gits_many, gits_few) = (
                [costs[each, count][at] for count in counts] for each in (ours, peer)
            )
            detail = f"from {few:.1f} to {many:.1f} {unit}, and Git from {gits_few:.1f} to {gits_many:.1f}"
            work = f"Growth in the {what} of {ours}, from {counts[1]:,} to {counts[0]:,} objects"
            growth = many / few / (gits_many / gits_few) if gits_few and gits_many else 0
            figures.append(Figure(work, f"that of git {peer.split()[0]}", growth, "x", 1.0, None, detail))
    return figures
