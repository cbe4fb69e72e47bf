"""All that the snapshots of a backup need, for verifying it and for freeing the rest."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from gclane.git.process import Supervisor
from gclane.maintenance.backup.folder import BackupFolder, FileId
from gclane.maintenance.backup.snapshots import Snapshot, read_rows, read_snapshot, snapshot_names
from gclane.maintenance.backup.trees import FILE, read_tree
from gclane.repo.root.names import name_of
from gclane.util.bulk import scratch_table
from gclane.util.errors import JobFailure


class Needed:
    """Each part is named by the newest snapshot that has it."""

    def __init__(self, folder: BackupFolder, table: sqlite3.Connection, job: Supervisor) -> None:
        self._folder, self._table = folder, table
        # By family: each list of refs, and whose it is.
        self.states = defaultdict[str, dict[FileId, str]](dict)
        self.unreadable: list[str] = []  # a sentence for each list whose needs are not known
        self.snapshots = snapshot_names(folder)
        for done, name in enumerate(self.snapshots):
            job.progress("read-snapshots", done, len(self.snapshots))
            job.check()
            with self._reading(f"snapshot {name}"):
                self._add_snapshot(read_snapshot(folder, name))

    def __contains__(self, id: FileId) -> bool:
        return bool(self._table.execute("SELECT 1 FROM needed WHERE id = ?", (id,)).fetchone())

    def files(self) -> Iterator[tuple[FileId, bool, str]]:
        """Each file's id, whether it is a list, and what it is."""
        return iter(self._table.execute("SELECT id, is_list, what FROM needed"))

    def _add_snapshot(self, snapshot: Snapshot) -> None:
        where = f"in snapshot {snapshot.id}"
        self._add_tree(snapshot.root_files, f"the root {where}")
        if gitea := snapshot.gitea:
            self._add_tree(gitea.files, f"Gitea {where}")
            if gitea.database:
                self._add(gitea.database, f"Gitea's database {where}", is_list=False)
        if self._add(snapshot.list, f"the repositories {where}"):
            for row in read_rows(self._folder, snapshot).values():
                self._add(row.refs, f"the refs of {row.name} {where}")
                self.states[row.family].setdefault(row.refs, f"{row.name} {where}")
                self._add_tree(row.files, f"{row.name} {where}")

    def _add_tree(self, id: FileId, whose: str) -> None:
        if self._add(id, f"the files of {whose}"):
            with self._reading(whose):
                for entry in read_tree(self._folder, id):
                    if entry.kind == FILE:
                        self._add(entry.content, f"{name_of(entry.path)} of {whose}", is_list=False)

    def _add(self, id: FileId, what: str, *, is_list: bool = True) -> bool:
        """Returns whether it is new. A list is, even if somebody's file has the same content."""
        self._folder.file(id)
        added = self._table.execute("INSERT OR IGNORE INTO needed VALUES (?, ?, ?)", (id, is_list, what))
        return added.rowcount > 0

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except JobFailure as failure:
            self.unreadable.append(f"{what} cannot be restored. {failure.cause}")


@contextmanager
def all_needed(folder: BackupFolder, job: Supervisor) -> Iterator[Needed]:
    with scratch_table("needed (id, is_list, what, PRIMARY KEY (id, is_list))") as table:
        yield Needed(folder, table, job)
