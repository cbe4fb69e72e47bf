"""Mending LFS files from the box's other stores, the backup, and a given clone or copy of a store."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from typing import BinaryIO

from gclane.git.formats.pointer import LfsId
from gclane.git.owner import as_root
from gclane.maintenance.backup.source import saved_copies
from gclane.maintenance.integrity.lfs import LfsFaults, SoundFiles
from gclane.maintenance.lfs import RepoLfs, lfs_of, stores_of_box
from gclane.repo.lfs.pointers import State
from gclane.repo.lfs.store import Store
from gclane.repo.repository import Repository
from gclane.repo.root.walk import readable_repositories
from gclane.util.fs import reading
from gclane.util.text import plural


def stores_at(folder: str) -> list[Store]:
    """The stores that a folder may be or hold: a copy of Gitea's, of `lfs/objects`, or of `lfs`."""
    stores = [Store(folder, is_giteas=True), Store(folder), Store(folder + "/objects")]
    with suppress(OSError):
        return [store for store in stores if next(store.files(), None)]
    return []


class LfsRepair:
    """Puts sound files in the place of rotten and missing ones, in one job."""

    def __init__(self, given: Sequence[Store], backup_dir: str | None) -> None:
        self._given, self._backup_dir = given, backup_dir
        self.sound = SoundFiles()
        self.sound.since = time.time()  # the job reads each file once
        self.found = 0  # files, in all repositories

    def mend(self, repo: Repository, faults: LfsFaults, *, accept_loss: bool) -> bool:
        """Mend what a check has found, and take what the given source has. False if nothing has changed."""
        if not (faults.ids or self._given or accept_loss):
            return False
        with lfs_of(repo) as lfs:
            if not lfs.is_in_use():
                return False
            repo.begin("find-lfs-files")
            before = self.found
            with as_root():
                box = list(stores_of_box(readable_repositories(repo.policy.root), lfs.gitea) or lfs.stores)
            self._replace_rotten(lfs, faults, box)
            given_up = self._fill_in_missing(lfs, box, accept_loss=accept_loss)
        if self.found > before:
            repo.note("lfs-found", f"{plural(self.found - before, 'LFS file')} came from elsewhere")
        return bool(faults.rotten or given_up or self.found > before)

    def _replace_rotten(self, lfs: RepoLfs, faults: LfsFaults, box: list[Store]) -> None:
        """Replace each rotten file, or else set it aside: a push heals a missing file, and no rotten one."""
        aside = 0
        for store, id in faults.rotten:
            others = [each for each in (*box, *self._given) if each != store]
            copies = chain(_copies(lfs.repo, id, others), saved_copies(self._backup_dir, id))
            if any(store.receive(id, file) for file in copies):
                self.found += 1
            else:
                store.set_aside(id)
                aside += 1
        if aside:
            lfs.repo.note("lfs-set-aside", f"{plural(aside, 'corrupt LFS file')} went to gclane-damaged")

    def _fill_in_missing(self, lfs: RepoLfs, box: list[Store], *, accept_loss: bool) -> int:
        """Find the files that its pointers lack. Returns how many were given up."""
        lost = []
        with lfs.pointers() as pointers:
            for file, located in () if lfs.why_unseen else lfs.located(pointers):
                if located.is_served:
                    continue
                # Anyone who may push can name another account's file, so one that never came is not sought.
                was_here = file.state is not State.NEVER_CAME or located.is_listed
                copies = _copies(lfs.repo, file.id, [*box, *self._given] if was_here else self._given)
                if was_here:
                    copies = chain(copies, saved_copies(self._backup_dir, file.id))
                if any(lfs.install(file.id, located, copy) for copy in copies):
                    self.found += 1
                elif accept_loss and (was_here or located.is_listed is None):
                    lost.append(file.id)
            pointers.mark(lost, State.GIVEN_UP)
            pointers.save()
        return len(lost)


def _copies(repo: Repository, id: LfsId, stores: Sequence[Store]) -> Iterator[BinaryIO]:
    """What these stores have under that id, each opened with the rights of its store's owner."""
    for store in stores:
        repo.check()
        for path in (store.path(id), f"{store.limbo}/{id}"):
            with ExitStack() as opened:
                file = None
                with suppress(OSError), as_root(), store.as_owner():
                    file = opened.enter_context(reading(path)) if os.path.isfile(path) else None
                if file:
                    yield file
