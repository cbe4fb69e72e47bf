"""Taking one snapshot."""

import grp
import os
import pwd
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from gclane.hosts.gitea import dumps
from gclane.hosts.gitea.home import Gitea, gitea_of
from gclane.hosts.gitea.lfs import GiteaLfs, gitea_lfs
from gclane.hosts.gitea.places import places_of
from gclane.maintenance.backup.folder import NEEDS_MENDING, BackupFolder, FileId
from gclane.maintenance.backup.snapshots import (
    Deleted,
    Saved,
    Snapshot,
    identity_of,
    number_of,
    read_rows,
    readable_snapshots,
    snapshot_names,
    still_kept,
    write_snapshot,
)
from gclane.maintenance.backup.taking import instance
from gclane.maintenance.backup.taking.files import FileSaver
from gclane.maintenance.backup.taking.lfs import MissingFiles
from gclane.maintenance.backup.taking.repository import RepoSaver
from gclane.maintenance.backup.trees import walk_tree
from gclane.maintenance.backup.turns import Turns
from gclane.maintenance.backup.verifying import mend_twins
from gclane.repo.repository import as_failure
from gclane.repo.root.names import TRASH_PREFIX, Repo, name_of
from gclane.repo.root.walk import RootWalk
from gclane.settings import Settings
from gclane.util.errors import ErrorCode, JobFailure, Note, Refused
from gclane.util.fs import is_within, modified, remove
from gclane.util.text import some_of

# A pass after the first reads only what has changed. More renames than that mean a script is at it.
PASSES = 3
DATABASE, GITEAS_FILES, OTHER_FILES = "Gitea's database", "Gitea's files", "other files of the root"


def last_rows(folder: BackupFolder) -> tuple[Snapshot | None, dict[str, Saved]]:
    """The newest snapshot that can be read, and its repositories."""
    for snapshot in readable_snapshots(folder):
        with suppress(JobFailure):
            return snapshot, read_rows(folder, snapshot)
    return None, {}


def require_same_box(root: str, names: Iterable[str], last: Snapshot | None, rows: dict[str, Saved]) -> None:
    """Refuse a root whose snapshots would push out those of the box that this backup is of."""
    if not (last and rows):
        return
    names = iter(names)
    if (first := next(names, None)) is None:
        raise Refused(
            f"{name_of(root)} has no repository, and the last backup had {len(rows):,}.",
            "Is its disk mounted? If they are lost, run gclane backup restore '*', or --all for Gitea too.",
        )
    if last.root != root and first not in rows and rows.keys().isdisjoint(names):
        cause = f"The backup is of another root, {name_of(last.root)}."
        raise Refused(cause, "Give each root a backup_dir of its own.")


class Saving:
    """One snapshot, while it is being taken."""

    def __init__(self, folder: BackupFolder, settings: Settings, job: Turns) -> None:
        assert settings.root
        self._folder, self._settings, self._root, self._job = folder, settings, settings.root, job
        self._files = FileSaver(folder, job)
        self._last, self._last_rows = last_rows(folder)
        self._rows = self._last_rows
        self._gitea = self._last.gitea if self._last else None
        self._root_files = self._last.root_files if self._last else None
        self._is_mending = bool(modified(f"{folder.path}/{NEEDS_MENDING}"))
        self._failed: dict[str, str] = {}
        self.notes: list[Note] = []

    def take(self) -> Snapshot:
        if self._is_mending:
            with self._job.turn():
                mend_twins(self._folder, self._job)
        for passes_left in reversed(range(PASSES)):
            started, self._failed, self.notes = time.time(), {}, []
            names = self._one_pass()
            # Otherwise the database may name a folder that the snapshot lacks.
            if not (moved := names - {repo.name for repo in RootWalk(self._root).repositories()}):
                break
            if not passes_left:
                self._failed |= dict.fromkeys(moved, "It was renamed or deleted during the backup.")
        snapshot = write_snapshot(self._folder, self._snapshot(started))
        remove(f"{self._folder.path}/{NEEDS_MENDING}")
        return snapshot

    def _one_pass(self) -> set[str]:
        """Save everything: the database first, since an older one works with newer repositories."""
        before = {repo.name for repo in RootWalk(self._root, check=self._job.check).repositories()}
        require_same_box(self._root, before, self._last, self._last_rows)
        gitea = gitea_of(self._settings)
        database = self._save_database(gitea) if gitea else None
        walk = RootWalk(self._root, check=self._job.check)
        repos = list(walk.repositories())
        with gitea_lfs(self._settings) as lfs:
            saver = RepoSaver(self._folder, self._settings, self._job, self._files, lfs)
            self._rows = self._save_repos(saver, repos) | self._carry_unreadable(walk)
            self._save_root_files(repos)
            if gitea:
                self._save_gitea(gitea, database, lfs)
        return before | {repo.name for repo in repos}

    def _save_repos(self, saver: RepoSaver, repos: list[Repo]) -> dict[str, Saved]:
        rows, by_identity = {}, {row.identity: row for row in self._rows.values()}
        for done, repo in enumerate(repos):
            self._job.progress("save", done, len(repos))
            self._job.check()
            old = self._rows.get(repo.name)
            if not old:
                with suppress(OSError):
                    old = by_identity.get(identity_of(repo.git_dir))
            if old:
                rows[repo.name] = old._replace(name=repo.name)
            if self._is_mending or not (old and saver.is_unchanged(repo, old)):
                with self._failing_alone(repo.name):
                    rows[repo.name] = saver.save(repo.name, old)
                    self._note_troubles(repo.name)
        return rows

    def _carry_unreadable(self, walk: RootWalk) -> dict[str, Saved]:
        """The last states of the repositories in folders that cannot be read."""
        rows: dict[str, Saved] = {}
        for error in walk.unreadable:
            folder = name_of(str(error.filename).removeprefix(self._root + "/"))
            self._failed[folder] = f"It cannot be read ({error.strerror})."
            rows |= {name: row for name, row in self._rows.items() if is_within(name, folder)}
        return rows

    def _save_root_files(self, repos: list[Repo]) -> None:
        git_dirs = {repo.git_dir.removeprefix(self._root + "/") for repo in repos}

        def skip(path: str) -> bool:
            name = path.rpartition("/")[2]
            return path in git_dirs or name == "lost+found" or name.startswith(TRASH_PREFIX)

        def walked() -> Iterator[tuple[str, os.stat_result]]:
            for path, status in walk_tree(self._root, skip, self._files.unreadable):
                if stat.S_ISLNK(status.st_mode) and _leads_out(f"{self._root}/{path}", self._root):
                    why = f"{name_of(path)} links to a folder outside the root, which is not saved"
                    self.notes.append(Note("left-out", why))
                yield path, status

        self._root_files = self._files.save(self._root, walked(), self._root_files)
        self._note_troubles(OTHER_FILES)

    def _save_database(self, gitea: Gitea) -> tuple[FileId, str] | None:
        """The dump and its type, or None if there is none."""
        with self._failing_alone(DATABASE):
            layout = gitea.require_layout()
            type = dumps.dump_type(layout, self._settings.backup_dump_command)
            return instance.save_database(self._folder, layout, self._settings, self._job), type
        return None

    def _save_gitea(self, gitea: Gitea, database: tuple[FileId, str] | None, lfs: GiteaLfs | None) -> None:
        old = self._gitea
        with self._failing_alone(GITEAS_FILES):
            layout = gitea.require_layout()
            self._job.progress("save-gitea")
            missing = MissingFiles(self._settings, self._job, lfs)
            saved = instance.save_files(self._files, layout, self._settings, old, missing.has_of_giteas)
            self._note_troubles(GITEAS_FILES)
            if lfs and (away := lfs.why_store_is_away()):
                self._failed[GITEAS_FILES] = away
            self.notes += (Note("left-out", f"not saved, since {why}") for why in places_of(layout).left_out)
            if database:
                self._gitea = replace(saved, database=database[0], database_type=database[1])
            elif old:
                self._gitea = replace(old, files=saved.files, places=saved.places)
            else:
                self._gitea = saved

    def _note_troubles(self, what: str) -> None:
        if troubles := list(self._files.troubles.values()):
            self._failed[what] = f"All is saved but this: {some_of(troubles)}."

    @contextmanager
    def _failing_alone(self, what: str) -> Iterator[None]:
        """Note why something could not be saved, and go on. A full disk ends the whole backup."""
        try:
            yield
        except Refused as refusal:
            self._failed[what] = str(refusal)
        except (JobFailure, OSError) as error:
            self._job.check()
            if as_failure(error).code is ErrorCode.NO_SPACE:
                raise
            self._failed[what] = str(as_failure(error))

    def _snapshot(self, started: float) -> Snapshot:
        last, names = self._last, snapshot_names(self._folder)
        present = {row.identity for row in self._rows.values()}
        deleted = still_kept(last.deleted, self._folder) if last else {}
        for name, row in self._last_rows.items():
            if last and row.identity not in present:
                deleted[name] = Deleted(last.id, started)
        users, groups = (dict(last.users), dict(last.groups)) if last else ({}, {})
        for uid, gid in self._files.owners:
            with suppress(KeyError):
                users[str(uid)] = pwd.getpwuid(uid).pw_name
            with suppress(KeyError):
                groups[str(gid)] = grp.getgrgid(gid).gr_name
        rows = self._folder.add((self._rows[name].line for name in sorted(self._rows)), twice=True)
        return Snapshot(
            number=number_of(names[0]) + 1 if names else 1,
            taken_at=started,
            root=self._root,
            list=rows,
            root_files=self._root_files or "",
            repositories=len(self._rows),
            added=self._folder.bytes_added,
            failed=self._failed,
            deleted={name: each for name, each in deleted.items() if name not in self._rows},
            users=users,
            groups=groups,
            gitea=self._gitea,
        )


def _leads_out(link: str, root: str) -> bool:
    return os.path.isdir(link) and not is_within(os.path.realpath(link), root)
