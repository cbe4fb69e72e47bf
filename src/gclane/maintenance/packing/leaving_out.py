"""Writing a pack again without some of its objects. The rest keeps its grace."""

import os
import time
from collections.abc import Iterable, Set
from contextlib import suppress

from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId, as_lines
from gclane.git.formats.packindex import PackIndex, read_ages, write_ages
from gclane.repo.objects.packs import VerifiedPacks, pack_objects
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.repository import Repository
from gclane.util.errors import ErrorCode, JobFailure


def write_rest(
    repo: Repository, stem: str, without: Set[ObjectId], prefix: str, size: int, git: Git | None = None
) -> str | None:
    """Stage a pack of all else that the old one holds, of about that size. None if it would be empty.

    It keeps their order. Git reuses the deltas, but for those that leaned on an object that is left out.
    """
    ordered = (id for id, _, _ in PackIndex(stem, repo.config.id_length).places())
    lines = as_lines(id for id in ordered if id not in without)
    return pack_objects(repo, prefix, ["--threads=1"], lines, size, git)


def copy_ages(repo: Repository, stem: str, without: Set[ObjectId], staged: str) -> None:
    """If the old pack is cruft, give the staged one the ages that its objects had there."""
    if not os.path.exists(stem + ".mtimes"):
        return
    index, ages = PackIndex(stem, repo.config.id_length), read_ages(stem)
    if len(ages) != index.count:
        ages = [int(time.time())] * index.count
    write_ages(
        staged, [age for id, age in zip(index, ages, strict=True) if id not in without], index.id_length
    )


def times_of(stem: str) -> tuple[float, float]:
    """The mtimes of a pack and its index, which date its objects."""
    return os.stat(stem + ".pack").st_mtime, os.stat(stem + ".idx").st_mtime


def set_times(stem: str, times: Iterable[float]) -> None:
    for suffix, moment in zip((".pack", ".idx"), times, strict=True):
        with suppress(PermissionError):
            os.utime(stem + suffix, (moment, moment))


def require_rest_in(repo: Repository, stem: str, without: Set[ObjectId], new: str | None) -> None:
    """Fail unless the `new` pack has every other object of the old one."""
    holders = VerifiedPacks(repo, [new] if new else [])
    if not all(id in without for id in holders.lacking(ObjectSet.packed(repo, [stem]))):
        raise JobFailure(ErrorCode.CRASHED, "Git left other objects out of a new pack, so the old one stays.")
