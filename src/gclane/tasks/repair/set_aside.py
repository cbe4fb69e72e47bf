"""The damaged files that were set aside: their bytes, and deleting them once all is whole."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from gclane.git.owner import Owner, acting_as
from gclane.hosts.gitea.lfs import gitea_lfs
from gclane.maintenance.lfs import stores_of_box
from gclane.maintenance.space import WORTH_SAYING
from gclane.maintenance.ways import Tally
from gclane.repo.lfs.store import DAMAGED
from gclane.repo.policy import GcPolicy
from gclane.repo.record.files import RECORD
from gclane.repo.record.health import read_health
from gclane.repo.record.losses import read_guard
from gclane.repo.root.walk import readable_repositories
from gclane.util.errors import Note
from gclane.util.fs import listing, remove
from gclane.util.units import show_size
from gclane.util.usage import Usage, on_disk, walk

CODE = "set-aside"


class _Folder(NamedTuple):
    place: str
    path: str
    home: str  # whose owner it belongs to
    is_needed: bool  # damage is not yet mended, or has cost refs, and these files may still help


def count(policy: GcPolicy, tally: Tally) -> None:
    for folder in _folders(policy):
        size = _share_of(folder.path)
        if not folder.is_needed:
            tally.add(CODE, folder.place, size)
        elif size > WORTH_SAYING:
            why = "until it is repaired, and any loss of refs is accepted"
            tally.notes.append(Note(CODE, f"{folder.place} keeps {show_size(size)} of damaged files {why}"))


def delete(policy: GcPolicy, before: float, tally: Tally) -> None:
    for folder in _folders(policy):
        if folder.is_needed:
            continue
        try:
            with acting_as(Owner.of(folder.home)):
                for entry in listing(folder.path).values():
                    if entry.stat(follow_symlinks=False).st_ctime <= before:
                        usage = Usage.of(entry.path)
                        remove(entry.path)
                        tally.add(CODE, folder.place, usage.total - usage.linked)
        except OSError as error:
            tally.fell_short(folder.place, f"its damaged files could not be deleted ({error.strerror})")


def _share_of(folder: str) -> int:
    """Its bytes, with those of a file that forks have set aside too divided among them."""
    return sum(on_disk(each) // (1 if stat.S_ISDIR(each.st_mode) else each.st_nlink) for each in walk(folder))


def _folders(policy: GcPolicy) -> Iterator[_Folder]:
    repos = list(readable_repositories(policy.root))
    needy = {name for name, git_dir in repos if read_health(git_dir).damage or read_guard(git_dir).awaited}
    found = [_Folder(name, f"{git_dir}/{RECORD}/damaged", git_dir, name in needy) for name, git_dir in repos]
    with gitea_lfs(policy) as gitea:
        for store, name in stores_of_box(repos, gitea).items():
            is_needed = bool(needy) if store.is_giteas else name in needy
            found.append(_Folder(name, f"{store.top}/{DAMAGED}", store.home, is_needed))
    # A link in its place leads to files that are not ours.
    return (each for each in found if os.path.isdir(each.path) and not os.path.islink(each.path))
