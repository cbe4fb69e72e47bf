"""True sizes: of one repository, and of the box, where a hard-linked file counts once."""

import os
import shutil
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath
from typing import Any, NamedTuple

from gclane.hosts.gitea.folders import LARGE, HostFolder, giteas_folders
from gclane.hosts.gitea.lfs_usage import GiteaUsage
from gclane.maintenance.dating import garbage_date
from gclane.maintenance.reflogs import reflogs_leave_at
from gclane.repo.lfs.store import Store
from gclane.repo.policy import GcPolicy
from gclane.repo.root.names import name_of
from gclane.tasks.gc.estimate import Model
from gclane.tasks.gc.forecast import forecast
from gclane.tasks.gc.state import GcState
from gclane.util.fs import is_nearly_full, is_within, listing
from gclane.util.units import MIB
from gclane.util.usage import Usage

_NO_LINKS: Mapping[Any, int] = {}  # one for all, since a server keeps the size of every repository


class Size(NamedTuple):
    """One repository's size, and what could be freed of it, in bytes."""

    total: int = 0  # as du counts its Git folder
    linked: Mapping[str, int] = {}  # inode: bytes, of what is also hard-linked from elsewhere
    reclaimable: int = 0
    room: int = 0
    in_limbo: int = 0
    in_grace: int = 0
    in_reflogs: int = 0  # if they have a date
    lfs: int = 0  # the content of the files in its own LFS store, which is a part of the total
    lfs_linked: Mapping[int, int] = {}  # inode: bytes, of those that are hard-linked
    lfs_in_limbo: int = 0

    @property
    def freed_later(self) -> int:
        return self.in_limbo + self.in_grace + self.in_reflogs

    @property
    def gain(self) -> float:
        """What a gc frees for each byte of room that it needs. Any gc needs a megabyte or so."""
        return self.reclaimable / (self.room + MIB)


class Others(NamedTuple):
    """What takes space beside the repositories."""

    not_git: Mapping[str, int] = {}
    host_folders: tuple[HostFolder, ...] = ()


@dataclass(frozen=True)
class Space:
    """Disk use in bytes. The sizes are those of the caller's repositories."""

    repos: int
    size: int
    reclaimable: int  # an estimate of what a sweep frees now
    in_limbo: int
    in_grace: int
    free: int  # on the root's file system
    nearly_full: bool
    not_git: dict[str, int]  # large folders and files of the root that are in no repository; for admins
    host_folders: tuple[HostFolder, ...] = ()  # Gitea's large ones; for admins
    in_reflogs: int = 0  # held by reflogs alone, until a known date
    lfs: int = 0  # in their own stores and in Gitea's, each file counted once
    lfs_in_limbo: int = 0  # which the next prunes free
    lfs_unknown: str | None = None  # why Gitea's store is not counted
    measured_at: datetime | None = None  # of the oldest figure that may have changed since


def measure_size(git_dir: str, state: GcState) -> Size:
    usage = Usage.of_repository(git_dir)
    found = forecast(Model(git_dir, state.on_disk_of(git_dir, usage.total)))
    in_limbo = in_grace = 0
    if not state.protections:
        in_limbo = sum(pack.size for pack in state.survey.limbo if pack not in state.expired_limbo)
        in_grace = garbage.size if (garbage := garbage_date(state)) else 0
    lfs, lfs_linked = 0, {}
    for _, _, status in Store.of(git_dir).files():
        lfs += status.st_size
        if status.st_nlink > 1:
            lfs_linked[status.st_ino] = status.st_size
    return Size(
        lfs=lfs,
        lfs_linked=lfs_linked or _NO_LINKS,
        lfs_in_limbo=Store.of(git_dir).bytes_in_limbo(),
        total=usage.total,
        linked=usage.linked_inodes or _NO_LINKS,
        reclaimable=max(0, found.frees),
        room=found.room,
        in_reflogs=state.survey.reflog_hold.size if reflogs_leave_at(state) else 0,
        in_limbo=in_limbo,
        in_grace=in_grace,
    )


def size_together(sizes: list[Size]) -> int:
    """With a hard-linked file counted once."""
    linked = {inode: size for each in sizes for inode, size in each.linked.items()}
    return sum(each.total - sum(each.linked.values()) for each in sizes) + sum(linked.values())


def total_space(
    settings: GcPolicy, sizes: list[Size], others: Others, gitea: GiteaUsage, names: Set[str] | None
) -> Space:
    """Add up the sizes of the repositories with these `names`, or of all. A shared file counts once."""
    lfs_linked = {inode: size for each in sizes for inode, size in each.lfs_linked.items()}
    lfs = sum(each.lfs - sum(each.lfs_linked.values()) for each in sizes) + sum(lfs_linked.values())
    lfs += gitea.of(names)
    return Space(
        repos=len(sizes),
        size=size_together(sizes),
        reclaimable=sum(each.reclaimable for each in sizes),
        in_limbo=sum(each.in_limbo for each in sizes),
        in_grace=sum(each.in_grace for each in sizes),
        in_reflogs=sum(each.in_reflogs for each in sizes),
        free=shutil.disk_usage(settings.root or "/").free,
        nearly_full=is_nearly_full(settings.root),
        not_git=dict(others.not_git),
        host_folders=others.host_folders,
        lfs=lfs,
        lfs_in_limbo=sum(each.lfs_in_limbo for each in sizes) + (gitea.in_limbo if names is None else 0),
        lfs_unknown=gitea.why_unknown if names is None else gitea.why_unknown and "Gitea's are not counted.",
    )


def measure_others(settings: GcPolicy, git_dirs: Iterable[str]) -> Others:
    return Others(other_folders(settings.root or "", git_dirs), giteas_folders(settings))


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
