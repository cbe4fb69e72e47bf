"""Whether computing deltas afresh would make a repository smaller, judged from a sample."""

import os
import time
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gclane.git import queries
from gclane.git.failures import failure
from gclane.git.formats.ids import ObjectId
from gclane.maintenance.packing import sample
from gclane.repo.objects.packs import remove_pack
from gclane.repo.repository import Repository
from gclane.repo.survey import packs_in
from gclane.util.units import MIB, show_size

# Below this, the most that could be won is not worth a walk of the history.
SMALLEST = MIB
# Computing afresh takes many times as long as a repack, so it has to win a fifth.
WORTHWHILE = 0.8


class Win(NamedTuple):
    """The bytes that some objects take now, and about how many they would take with fresh deltas."""

    now: int
    then: int
    others: Container[ObjectId] = ()  # the repository's other objects, where a caller has found them


def fresh_deltas_win(repo: Repository, revisions: Sequence[str], tips: Iterable[ObjectId] = ()) -> int | None:
    """The bytes that these revisions' objects take now, if fresh deltas should take far fewer."""
    win = sample_fresh_deltas(repo, revisions, tips)
    return win.now if win else None


def sample_fresh_deltas(
    repo: Repository, revisions: Sequence[str], tips: Iterable[ObjectId] = ()
) -> Win | None:
    """What fresh deltas would win for these revisions' objects. None unless that is worthwhile."""
    if sum(pack.size for pack in packs_in(repo.objects, time.time())) < SMALLEST:
        return None
    walk = queries.objects(repo.git, *revisions, tips=tips, paths=True).required()
    listed = queries.with_bytes_on_disk(repo.git, walk)
    picked = repo.launcher.run_python(Path(sample.__file__), stdin=listed)
    if picked.status:
        raise failure("Sampling the objects", picked)
    total, left = int(picked.stdout.readline()), 0.0
    while heading := picked.stdout.readline():
        picks, stored, count = map(int, heading.split())
        options = ("--stdout", "-q", "--delta-base-offset", "--no-reuse-delta")
        fresh = repo.git("pack-objects", *options, stdin=islice(picked.stdout, count))
        left += picks / sample.PICKS * fresh.seek(0, os.SEEK_END) / stored
    return Win(total, int(total * left)) if 0 < left < WORTHWHILE else None


def smaller_pack(repo: Repository, to_beat: int | None, write: Callable[[list[str]], list[str]]) -> list[str]:
    """Stage packs with fresh deltas if those come out below `to_beat`, or else with the present ones.

    `write` takes more options for Git, and returns the packs that it has staged.
    """
    if to_beat:
        written = write(["--no-reuse-delta", f"--window={repo.config.window}"])
        if (size := sum(os.path.getsize(stem + ".pack") for stem in written)) < to_beat:
            repo.note(
                "recompressed",
                f"fresh deltas took its objects from {show_size(to_beat)} to {show_size(size)}",
            )
            return written
        for stem in written:
            remove_pack(stem)
    return write([])
