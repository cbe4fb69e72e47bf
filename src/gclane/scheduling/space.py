"""True sizes: of one repository, and of the box, where a hard-linked file counts once."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import NamedTuple

from gclane.hosts.gitea.lfs_usage import GiteaUsage
from gclane.repo.lfs.store import Store
from gclane.repo.policy import SAFE_GRACE, GcPolicy
from gclane.repo.root.names import name_of
from gclane.tasks.gc.estimate import estimate
from gclane.tasks.gc.state import GcState
from gclane.util.errors import Note
from gclane.util.fs import is_within, listing
from gclane.util.units import HOUR, MIB, show_size
from gclane.util.usage import Usage

# A disk with less than this share free is what an admin calls full.
NEARLY_FULL = 0.1
# Smaller folders that are no repositories explain nothing about a full disk.
LARGE = MIB


class Size(NamedTuple):
    """One repository's size, and what could be freed of it, in bytes."""

    total: int = 0  # as du counts its Git folder
    linked: Mapping[str, int] = {}  # inode: bytes, of what is also hard-linked from elsewhere
    reclaimable: int = 0
    room: int = 0
    in_limbo: int = 0
    in_grace: int = 0
    lfs: int = 0  # the content of the files in its own LFS store, which is a part of the total
    lfs_linked: Mapping[int, int] = {}  # inode: bytes, of those that are hard-linked
    lfs_in_limbo: int = 0

    @property
    def gain(self) -> float:
        """What a gc frees for each byte of room that it needs. Any gc needs a megabyte or so."""
        return self.reclaimable / (self.room + MIB)


@dataclass(frozen=True)
class Space:
    """Disk use in bytes. The sizes and what more could be had are those of the caller's repositories."""

    repos: int
    size: int
    reclaimable: int  # an estimate of what a sweep frees now
    in_limbo: int
    in_grace: int
    free: int  # on the root's file system
    nearly_full: bool
    not_git: dict[str, int]  # large folders and files of the root that are in no repository; for admins
    advice: tuple[Note, ...]
    lfs: int = 0  # in their own stores and in Gitea's, each file counted once
    lfs_in_limbo: int = 0  # which the next prunes free
    lfs_unknown: str | None = None  # why Gitea's store is not counted


def measure_size(git_dir: str, state: GcState) -> Size:
    usage = Usage.of_repository(git_dir)
    frees, room = estimate(git_dir, replace(state, free=shutil.disk_usage(git_dir).free))
    in_limbo = in_grace = 0
    if not state.protections:
        in_limbo = sum(pack.size for pack in state.survey.limbo if pack not in state.expired_limbo)
        in_grace = sum(pack.size for pack in state.cruft if not pack.shared)
    lfs, lfs_linked = 0, {}
    for _, _, status in Store.of(git_dir).files():
        lfs += status.st_size
        if status.st_nlink > 1:
            lfs_linked[status.st_ino] = status.st_size
    return Size(
        lfs=lfs,
        lfs_linked=lfs_linked,
        lfs_in_limbo=Store.of(git_dir).bytes_in_limbo(),
        total=usage.total,
        linked=usage.linked_inodes,
        reclaimable=max(0, frees),
        room=room,
        in_limbo=in_limbo,
        in_grace=in_grace,
    )


def total_space(
    settings: GcPolicy, sizes: list[Size], not_git: dict[str, int], gitea: GiteaUsage, names: Set[str] | None
) -> Space:
    """Add up the sizes of the repositories with these `names`, or of all. A shared file counts once."""
    lfs_linked = {inode: size for each in sizes for inode, size in each.lfs_linked.items()}
    lfs = sum(each.lfs - sum(each.lfs_linked.values()) for each in sizes) + sum(lfs_linked.values())
    lfs += gitea.of(names)
    linked = {inode: size for each in sizes for inode, size in each.linked.items()}
    size = sum(each.total - sum(each.linked.values()) for each in sizes) + sum(linked.values())
    in_limbo = sum(each.in_limbo for each in sizes)
    in_grace = sum(each.in_grace for each in sizes)
    return Space(
        repos=len(sizes),
        size=size,
        reclaimable=sum(each.reclaimable for each in sizes),
        in_limbo=in_limbo,
        in_grace=in_grace,
        free=shutil.disk_usage(settings.root or "/").free,
        nearly_full=is_nearly_full(settings),
        not_git=not_git,
        advice=tuple(_advice(settings, in_limbo, in_grace, len(sizes), has_lfs=lfs > 0)),
        lfs=lfs,
        lfs_in_limbo=sum(each.lfs_in_limbo for each in sizes) + (gitea.in_limbo if names is None else 0),
        lfs_unknown=gitea.why_unknown if names is None else gitea.why_unknown and "Gitea's are not counted.",
    )


def _advice(settings: GcPolicy, in_limbo: int, in_grace: int, repos: int, *, has_lfs: bool) -> Iterator[Note]:
    """Ways to free more space, from what costs nothing to what cannot be undone."""
    if repos > 1:
        yield Note("share", "Forks: gclane share --dry-run shows what sharing their packs would save.")
    yield Note("recompress", "Bad deltas: gclane gc REPO --full computes them afresh where that wins.")
    if has_lfs:
        yield Note("lfs", "LFS: gclane lfs prune --dry-run shows the files that no pointer names.")
    if in_limbo:
        sooner = f"{max(settings.grace - HOUR, SAFE_GRACE) // HOUR}h"
        yield Note(
            "limbo", f"Limbo: {show_size(in_limbo)}. gclane gc --grace {sooner} deletes it now, for good."
        )
    if in_grace:
        yield Note(
            "grace",
            f"Unreachable objects: {show_size(in_grace)}. gclane gc --grace 1h deletes them for good.",
        )
    yield Note("reflogs", "Reflogs and refs/pull: gclane inspect REPO shows what they hold.")


def is_nearly_full(settings: GcPolicy) -> bool:
    disk = shutil.disk_usage(settings.root or "/")
    return disk.free < NEARLY_FULL * (disk.used + disk.free)


def other_folders(root: str, git_dirs: Iterable[str]) -> dict[str, int]:
    """What lies in the root beside the repositories, the largest first."""
    repos = {git_dir.removesuffix("/.git") for git_dir in git_dirs}
    above = {root} | {
        str(parent) for repo in repos for parent in PurePath(repo).parents if is_within(str(parent), root)
    }
    sizes = {}
    for folder in above:
        with suppress(OSError):  # reported as unreadable
            for entry in listing(folder).values():
                if entry.path not in repos and entry.path not in above:
                    size = Usage.of(entry.path, account=True).total
                    sizes[name_of(os.path.relpath(entry.path, root))] = size
    large = [(name, size) for name, size in sizes.items() if size >= LARGE]
    return dict(sorted(large, key=lambda item: -item[1]))
