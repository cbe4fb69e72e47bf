"""Removing loose objects that a pack already holds."""

import hashlib
import os
import zlib
from collections.abc import Callable

from benchmarks.figures import Figure
from benchmarks.histories import commit_header, copy, file_entry, init
from benchmarks.rig import (
    described,
    gclane,
    git,
    in_turns,
    maintenance_peer,
    median_ratio,
    scratch,
    timed,
)
from tests.support.repos import count_loose


def as_loose(content: bytes) -> tuple[str, bytes]:
    """A blob's path below `objects`, and the bytes of that file."""
    framed = b"blob %d\0%s" % (len(content), content)
    name = hashlib.sha1(framed).hexdigest()
    return f"{name[:2]}/{name[2:]}", zlib.compress(framed, 1)


def measure(count: int, rounds: int) -> Figure:
    contents = [b"This is file number %d.\n" % number * 10 for number in range(count)]
    loose = sorted(map(as_loose, contents))
    with scratch() as site:
        packed, name = init(site.home / "packed.git"), "alice/copies.git"
        files = (file_entry(f"{number // 500}/{number}", text) for number, text in enumerate(contents))
        git(packed, "fast-import", "--quiet", stdin=commit_header(0) + b"".join(files))
        git(packed, "gc", "--quiet")
        repo = site.root / name

        def afresh(work: Callable[[], object]) -> float:
            objects = copy(packed, repo) / "objects"
            for fan_out in range(256):
                (objects / f"{fan_out:02x}").mkdir(exist_ok=True)
            for path, data in loose:
                with open(f"{objects}/{path}", "wb", buffering=0) as file:
                    file.write(data)
            os.sync()  # a file that has no disk block yet is much cheaper to remove
            seconds = timed(work)
            if left := count_loose(repo):
                raise RuntimeError(f"{left:,} of {count:,} loose copies were left.")
            git(repo, "rev-list", "--quiet", "--objects", "--all")
            return seconds

        pairs = in_turns(
            rounds,
            lambda: afresh(lambda: gclane(site, "gc", name)),
            lambda: afresh(lambda: git(repo, "maintenance", "run", "--quiet")),
        )
    work = f"{count:,} loose copies of packed objects, the whole command"
    detail = f"{described(pairs)}; both removed them all"
    return Figure(work, maintenance_peer(), median_ratio(pairs), "x", 0.6, 0.35, detail)


def run(quick: bool = False) -> list[Figure]:
    return [measure(3000, 1)] if quick else [measure(50_000, 3), measure(300_000, 2)]
