"""What LFS costs: finding pointers, checking files, and memory with a million of them."""

import os
import random
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.histories import commit_header, copy, file_entry, generate, init, push, rewound
from benchmarks.rig import described, finish, git, in_turns, median_ratio, peak_megabytes, scratch, timed
from gclane import GcPolicy
from gclane.hosts.opening import open_repository
from gclane.repo.lfs.pointers import find_pointers
from tests.support.lfs import pointer_to, upload
from tests.support.repos import GIT
from tests.support.servers import Site

PUSHES = 200


def run(quick: bool = False) -> list[Figure]:
    rounds = 1 if quick else 3
    with scratch() as site:
        rows = _finding(site, 400 if quick else 20_000, rounds)
    with scratch() as site:
        rows.append(_checking(site, 20 if quick else 2000, rounds))
    figures = [
        Figure(work, peer, median_ratio(pairs), "x", must, aim, described(pairs))
        for work, peer, pairs, must, aim in rows
    ]
    few = 100 if quick else 100_000
    peaks = [_peak_megabytes(count) for count in (10 * few, few)]
    detail = "; ".join(f"{verb}: {peaks[0][verb]:.0f} against {peaks[1][verb]:.0f} MB" for verb in peaks[0])
    worst = max(peaks[0][verb] / peaks[1][verb] for verb in peaks[0])
    return [*figures, Figure(f"Memory with {10 * few:,} files", f"{few:,}", worst, "x", 2, 1.2, detail)]


def _finding(site: Site, commits: int, rounds: int) -> list[tuple]:
    source, repo = generate(site.home / "source.git", commits, pointers=True), site.root / "alice/large.git"
    later = rewound(source, repo, PUSHES)

    def search() -> None:
        policy = GcPolicy(root=str(site.root), git=GIT)
        with open_repository("alice/large", policy) as opened, find_pointers(opened) as pointers:
            pointers.save()
            assert next(pointers.files())

    def with_record(record: Path | None) -> float:
        shutil.rmtree(repo / "gclane", ignore_errors=True)
        if record:
            copy(record, repo / "gclane")
        return timed(search)

    first = in_turns(rounds, lambda: with_record(None), lambda: timed(git, repo, "lfs", "ls-files", "--all"))
    record = copy(repo / "gclane", site.home / "record")
    for commit in later:
        push(source, repo, commit)
    again = in_turns(rounds, lambda: with_record(record), lambda: with_record(None))
    return [
        ("Finding the pointers of a large repository", "git lfs ls-files --all", first, 0.5, 0.1),
        (f"The same after {PUSHES} pushes", "the first time", again, 0.1, 0.02),
    ]


def _checking(site: Site, count: int, rounds: int) -> tuple:
    chance = random.Random(count)
    repo = _with_files(site, (chance.randbytes(1_000_000) for _ in range(count)))
    server, files = site.serve(), list(repo.glob("lfs/objects/*/*/*"))

    def from_disk(work: object) -> float:
        """gclane reads past the page cache, so neither side may have the files in it."""
        for file in files:
            with open(file, "rb") as opened:
                os.fdatasync(opened)
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return timed(work)

    def check() -> None:
        job = finish(server, server.http.post("/v1/queues/check/jobs", json={"repo": "alice/app"}).json())
        assert job["report"]["bytes_read"] >= count * 1_000_000

    def peer() -> None:
        subprocess.run(["sha256sum", *files], stdout=subprocess.DEVNULL, check=True)

    pairs = in_turns(rounds, lambda: from_disk(check), lambda: from_disk(peer))
    return f"Checking {count:,} files of 1 MB", "sha256sum", pairs, 1.2, 1.0


def _peak_megabytes(count: int) -> dict[str, float]:
    """Of the command itself, with no server. Git's own memory is not in it."""
    peaks = {}
    with scratch() as site:
        _with_files(site, (b"%d" % number for number in range(count)))
        for verb in ("check", "repos", "lfs prune --dry-run"):
            peaks[verb] = peak_megabytes(site.start(*verb.split()))
    return peaks


def _with_files(site: Site, contents: Iterable[bytes]) -> Path:
    """A repository with a commit for each thousand of these LFS files."""
    repo, stream = init(site.root / "alice/app.git"), []
    for number, data in enumerate(contents):
        if number % 1000 == 0:
            stream.append(commit_header(number))
        upload(repo, data)
        stream.append(file_entry(f"{number // 1000}/{number}.bin", pointer_to(data)))
    git(repo, "fast-import", "--quiet", stdin=b"".join(stream))
    return repo
