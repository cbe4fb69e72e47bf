"""Taking objects and files out of every snapshot of the backup. All else in them still comes back."""

import os
from collections import defaultdict
from collections.abc import Set
from dataclasses import replace
from functools import cache

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.maintenance.backup.expiring import free_unneeded
from gclane.maintenance.backup.family import Family
from gclane.maintenance.backup.folder import ERASED, BackupFolder, FileId
from gclane.maintenance.backup.opening import configured, writing
from gclane.maintenance.backup.snapshots import (
    Saved,
    Snapshot,
    delete_snapshot,
    read_rows,
    read_snapshot,
    read_state,
    snapshot_names,
    write_snapshot,
)
from gclane.maintenance.backup.taking.files import lfs_id_at
from gclane.maintenance.backup.taking.saving import Saving
from gclane.maintenance.backup.trees import FILE, read_tree
from gclane.maintenance.backup.turns import Turns
from gclane.queue.kind import Context
from gclane.repo.root.names import name_of
from gclane.settings import Settings
from gclane.tasks.erase.holders import Compared, tips_holding
from gclane.tasks.erase.search import Search
from gclane.tasks.erase.unnamed import UnnamedFiles
from gclane.util.fs import sync_folder


class SnapshotsHolding:
    """The saved refs that lead to some objects. Raises `JobFailure` if any snapshot cannot be read."""

    def __init__(
        self,
        folder: BackupFolder,
        search: Search,
        settings: Settings,
        context: Context,
        unnamed: UnnamedFiles | None = None,
    ) -> None:
        """The files that only those refs lead to are noted in `unnamed`, for an erase that is to follow."""
        self._folder, self._ids, self._unnamed = folder, search.ids, unnamed
        self._snapshots = [read_snapshot(folder, name) for name in snapshot_names(folder)]
        self._held = defaultdict[str, set[ObjectId]](set)  # the tips that lead to them, by family
        self.refs: set[str] = set()  # each with its repository
        states = defaultdict[str, dict[FileId, set[str]]](dict)  # untouched forks have one state
        for snapshot in self._snapshots:
            context.check()
            for row in read_rows(folder, snapshot).values():
                if row.family in search.backup_families:
                    states[row.family].setdefault(row.refs, set()).add(row.name)
        for name, whose in states.items():
            self._find(Family(folder, name), whose, settings, context)

    def _find(
        self, family: Family, whose: dict[FileId, set[str]], settings: Settings, context: Context
    ) -> None:
        states = {id: read_state(self._folder, id) for id in whose}
        ids = {id for id in self._ids if len(id) == 2 * family.id_length}
        tips = defaultdict[tuple[str, ...], set[ObjectId]](set)  # by where their history is cut off
        for state in states.values():
            tips[tuple(state.shallow)] |= state.tips
        for shallow, some in tips.items():
            with family.git(settings, context, shallow) as git:
                self._held[family.name] |= (held := tips_holding(git, some, ids, Compared()))
                if self._unnamed and held:
                    going = queries.commits(git, tips=[*held, *queries.excluding(some - held)]).required()
                    staying = queries.objects(git, tips=some - held, missing="allow-any").required()
                    name = next(min(whose[id]) for id, state in states.items() if state.tips & held)
                    self._unnamed.note(name, git, family.id_length, {*going, *ids}, staying)
        for id, state in states.items():
            names = (name for name, tip in state.refs.items() if tip in self._held[family.name])
            self.refs.update(f"{repo}: {name_of(name)}" for name in names for repo in whose[id])

    def rewrite(self) -> None:
        """Write each snapshot again without those refs and files. The folder must be locked."""
        folder, files, refs = self._folder, cache(self._without_files), cache(self._without_refs)

        def cleaned(row: Saved) -> Saved:
            new = row._replace(refs=refs(row.refs, row.family), files=files(row.files, only_lfs=True))
            return row if new == row else new._replace(stamp="")

        for old in self._snapshots:
            rows = folder.add((cleaned(row).line for row in read_rows(folder, old).values()), twice=True)
            new: Snapshot = replace(old, list=rows, root_files=files(old.root_files, only_lfs=False))
            if old.gitea:
                new = replace(new, gitea=replace(old.gitea, files=files(old.gitea.files, only_lfs=True)))
            if new != old:
                write_snapshot(folder, new)
                delete_snapshot(folder, old)
        sync_folder(folder.path + "/snapshots")

    def _without_refs(self, id: FileId, family: str) -> FileId:
        old, held = read_state(self._folder, id), self._held[family]
        new = replace(
            old,
            refs={name: tip for name, tip in old.refs.items() if tip not in held},
            cited=[tip for tip in old.cited if tip not in held],
            lfs=[file for file in old.lfs if file not in self._ids],
        )
        return id if new == old else self._folder.add(new.lines(), twice=True)

    def _without_files(self, id: FileId, *, only_lfs: bool) -> FileId:
        """A config, a hook or a key of Gitea's stays even if it is what leaked, since a restore needs it."""

        def stays(path: str, content: str, size: int) -> bool:
            return not (content in self._ids and size and (not only_lfs or lfs_id_at(path) == content))

        entries = (
            each
            for each in read_tree(self._folder, id)
            if each.kind != FILE or stays(each.path, each.content, each.size)
        )
        return self._folder.add((each.line for each in entries), twice=True)


def saved_refs_holding(search: Search, settings: Settings, context: Context) -> Set[str]:
    if not (settings.backup_dir and search.backup_families):
        return set()
    return SnapshotsHolding(BackupFolder(settings.backup_dir), search, settings, context).refs


def erase_from_backup(search: Search, settings: Settings, context: Context, unnamed: UnnamedFiles) -> None:
    """Erase from the folder and its off-site copy. Raises `JobFailure` or `Refused` if that fails."""
    folder, offsite = configured(settings)
    is_owed = search.found or os.path.exists(f"{folder.path}/{ERASED}")
    if not (folder.exists() and (search.in_backup or (offsite and is_owed))):
        return
    job = Turns(settings.lock, context, has_lock=True)
    with writing(folder, settings, job, may_wait=False):
        if offsite:  # an older copy may hold it even if the folder does not
            folder.write(ERASED, b"")
        if search.in_backup:
            # A branch leaves the snapshots whole, so its rewritten history has to be saved first.
            Saving(folder, settings, job).take()
            context.progress("rewrite-snapshots", None, None)
            SnapshotsHolding(folder, search, settings, context, unnamed).rewrite()
            free_unneeded(folder, settings, job)
        if offsite:
            offsite.upload(job, prune=True)
