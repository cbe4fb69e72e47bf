"""Restoring repositories, or all that a snapshot has. It needs no state, no root and no running host."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gclane.maintenance.backup.choosing import by_name, newest_state, snapshots_at
from gclane.maintenance.backup.folder import BackupFolder
from gclane.maintenance.backup.snapshots import (
    Saved,
    Snapshot,
    State,
    read_rows,
    read_state,
    snapshot_names,
    still_kept,
)
from gclane.maintenance.backup.trees import FOLDER, TOP, read_tree
from gclane.maintenance.backup.turns import Turns
from gclane.repo.repository import as_failure
from gclane.repo.root.names import matches, name_of, path_of
from gclane.settings import Settings
from gclane.tasks.backup.adopting import tell_gitea
from gclane.tasks.backup.instance_back import GiteaRestore, is_system_folder
from gclane.tasks.backup.placing import STAGING, Placer, git_dir_of
from gclane.util.errors import Conflict, ErrorCode, JobFailure, Note, NotFound, Refused
from gclane.util.fs import is_within, listing, read_start, remove
from gclane.util.text import some_of
from gclane.util.time import show_minute

NOT_RESTORED = "not-restored"
# In the target, while everything is being restored. It names the snapshot, so that a second run goes on.
UNDER_WAY = STAGING + "-all"


@dataclass(frozen=True)
class BackupRestored:
    snapshots: tuple[str, ...]
    repositories: int
    folder: str
    notes: tuple[Note, ...] = ()

    @property
    def is_complete(self) -> bool:
        return all(note.code != NOT_RESTORED for note in self.notes)


class Restoring:
    """One restore. Whatever is `Refused` is so before anything is written."""

    def __init__(
        self, folder: BackupFolder, settings: Settings, job: Turns, at: str | None, to: str | None
    ) -> None:
        self._folder, self._settings, self._job, self._at, self._to = folder, settings, job, at, to
        self._notes: list[Note] = []
        self._restored: list[Saved] = []

    def repositories(self, typed: Sequence[str]) -> BackupRestored:
        """Restore these, each with its wiki. A folder or a pattern stands for the repositories in it."""
        chosen = self.choose(typed)
        target = self._target(chosen[0][0])
        for snapshot in dict.fromkeys(snapshot.id for snapshot, _ in chosen):
            pairs = [pair for pair in chosen if pair[0].id == snapshot]
            self._restore(pairs[0][0], [row for _, row in pairs], target, everything=False)
        if not self._to:
            for row in self._restored:
                with self._failing_alone(f"{row.name} is back on the disk, but Gitea could not be told"):
                    self._notes += tell_gitea(self._folder, row, self._settings, self._job)
        return self._report([snapshot for snapshot, _ in chosen], target)

    def choose(self, typed: Sequence[str]) -> list[tuple[Snapshot, Saved]]:
        """The states that these names mean. Raises `Refused` if there is none, or one is in the way."""
        chosen: dict[str, tuple[Snapshot, Saved]] = {}
        for each in typed:
            name = each.removeprefix(f"{self._settings.root}/")
            found = newest_state(self._folder, self._at, partial(_first_named, name))
            if not found:
                raise self._nothing(f" that has {each[:200]!r}")
            rows = read_rows(self._folder, found[0])
            for row in _named(name, rows):
                chosen[row.name] = found[0], row
                wiki = rows.get(row.name.removesuffix(".git") + ".wiki.git")
                if wiki and not self._exists(wiki, self._target(found[0])):
                    chosen.setdefault(wiki.name, (found[0], wiki))
        _refuse_existing(
            [row.name for snapshot, row in chosen.values() if self._exists(row, self._target(snapshot))]
        )
        return list(chosen.values())

    def everything(self) -> BackupRestored:
        """Restore the newest snapshot whole. After a kill, it goes on where it was."""
        if not (snapshot := next(snapshots_at(self._folder, self._at), None)):
            raise self._nothing("")
        if self._at is None and (newest := snapshot_names(self._folder)[0]) != snapshot.name:
            self._notes.append(
                Note(NOT_RESTORED, f"The newest snapshot, {newest}, is rotten, so this is an older one.")
            )
        target, rows = self._target(snapshot), list(read_rows(self._folder, snapshot).values())
        placer = Placer(self._folder, snapshot, self._settings, self._job)
        gitea = (
            GiteaRestore(self._folder, snapshot, target, placer, self._job, apart=bool(self._to))
            if snapshot.gitea
            else None
        )
        is_resumed = read_start(marker := f"{target}/{UNDER_WAY}", 100) == snapshot.id.encode()
        if not is_resumed:
            others = (
                f"{target}/{each.path}"
                for each in read_tree(self._folder, snapshot.root_files)
                if each.kind != FOLDER
            )
            _refuse_existing(
                [
                    *(row.name for row in rows if self._exists(row, target)),
                    *map(name_of, filter(os.path.lexists, others)),
                ]
            )
        if gitea:
            gitea.check(is_resumed=is_resumed)
            gitea.make_parents()
        self._make_target(snapshot, target, placer)
        Path(marker).write_text(snapshot.id)
        self._restore(snapshot, rows, target, everything=True)
        if gitea:
            with self._failing_alone("Gitea was not restored whole"):
                self._notes += gitea.restore(NOT_RESTORED)
        if names := list(still_kept(snapshot.deleted, self._folder)):
            self._notes.append(
                Note("deleted", f"These had been deleted by then, and come back by name: {some_of(names)}.")
            )
        if self._report([snapshot], target).is_complete:
            remove(marker)
        self._notes += _what_had_failed(snapshot, rows)
        return self._report([snapshot], target)

    def _restore(self, snapshot: Snapshot, rows: list[Saved], target: str, *, everything: bool) -> None:
        """Restore these rows, with the root's other files: all, or the folders and work trees of the rows."""
        placer = Placer(self._folder, snapshot, self._settings, self._job)
        self._make_target(snapshot, target, placer)
        paths = {path_of(row.name) for row in rows}
        parents = {str(parent) for path in paths for parent in Path(path).parents}
        for entry in read_tree(self._folder, snapshot.root_files):
            is_in_work_tree = not paths.isdisjoint((entry.path, *map(str, Path(entry.path).parents)))
            if entry.path != TOP and (
                everything or is_in_work_tree or (entry.path in parents and entry.kind == FOLDER)
            ):
                with self._failing_alone(f"{name_of(entry.path)} was not restored"):
                    placer.place(entry, _inside(target, entry.path))
        for done, row in enumerate(rows):
            self._job.progress("restore", done, len(rows))
            with self._failing_alone(f"{row.name} was not restored"):
                if not self._exists(row, target):
                    lacking = placer.repository(row, _inside(target, path_of(row.name)))
                    self._notes += (Note(NOT_RESTORED, f"{row.name}: {each}") for each in lacking)
                    if self._to and snapshot.gitea and not everything:
                        placer.giteas_lfs_files(row, f"{target}/{path_of(row.name)}")
                self._restored.append(row)
                if not everything:
                    self._notes += _lacking_branches(row.name, read_state(self._folder, row.refs))
                if row.name in snapshot.failed and not everything:
                    self._notes.append(_older(row, snapshot))
        os.sync()

    def _make_target(self, snapshot: Snapshot, target: str, placer: Placer) -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        top = next(read_tree(self._folder, snapshot.root_files))
        if os.path.isdir(target) and not self._to and not listing(target).keys() - {"lost+found"}:
            with suppress(PermissionError):
                placer.hand_over(top, target)  # the mount point of a new disk
        placer.place(top, target)

    def _target(self, snapshot: Snapshot) -> str:
        if given := self._to or self._settings.root:
            return given
        if not os.path.isabs(snapshot.root) or is_system_folder(root := os.path.realpath(snapshot.root)):
            raise Refused(
                f"The backup is of {name_of(snapshot.root)[:200]}.",
                "To restore it there, give that as --root.",
            )
        return root

    def _exists(self, row: Saved, target: str) -> bool:
        if not os.path.lexists(folder := f"{target}/{path_of(row.name)}"):
            return False
        with suppress(JobFailure):
            folder = git_dir_of(read_state(self._folder, row.refs), folder)
        is_empty_folder = os.path.isdir(folder) and not os.path.islink(folder) and not listing(folder)
        return os.path.lexists(folder) and not is_empty_folder

    def _nothing(self, which: str) -> NotFound:
        until = f" from {self._at[:40]} or before" if self._at else ""
        return NotFound(
            f"There is no snapshot{until}{which}.", "gclane backup list shows them.", code="no-snapshot"
        )

    def _report(self, snapshots: list[Snapshot], target: str) -> BackupRestored:
        ids = tuple(dict.fromkeys(snapshot.id for snapshot in snapshots))
        return BackupRestored(ids, len(self._restored), name_of(target), tuple(self._notes))

    @contextmanager
    def _failing_alone(self, what: str) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            self._notes.append(Note(NOT_RESTORED, f"{what}. {refusal}"))
        except (JobFailure, OSError) as error:
            self._job.check()
            if as_failure(error).code is ErrorCode.NO_SPACE:
                remedy = "Make room there, and ask again. What is back already stays."
                raise JobFailure(ErrorCode.NO_SPACE, f"{what}, since the disk is full.", remedy) from None
            self._notes.append(Note(NOT_RESTORED, f"{what}. {as_failure(error)}"))


def _what_had_failed(snapshot: Snapshot, rows: list[Saved]) -> Iterator[Note]:
    """A note for each part that the snapshot has in an older state, or lacks."""
    by_name = {row.name: row for row in rows}
    for name, why in snapshot.failed.items():
        if row := by_name.get(name):
            yield _older(row, snapshot)
        else:
            yield Note(NOT_RESTORED, f"{name} could not be saved whole at that time. {why}")


def _older(row: Saved, snapshot: Snapshot) -> Note:
    moment = show_minute(row.saved_at)
    return Note("older", f"{row.name} is as of {moment}. The backup said: {snapshot.failed[row.name]}")


def _named(typed: str, rows: dict[str, Saved]) -> list[Saved]:
    if row := by_name(typed, rows):
        return [row]
    return [row for name, row in rows.items() if matches(name, (typed.strip("/"),))]


def _first_named(typed: str, rows: dict[str, Saved]) -> Saved | None:
    return next(iter(_named(typed, rows)), None)


def _inside(target: str, path: str) -> str:
    """A path below the target. Raises `Refused` if a link on the way leads out of it."""
    if not is_within(os.path.realpath(os.path.dirname(full := f"{target}/{path}")), os.path.realpath(target)):
        raise Refused(f"A link on its way leads outside {name_of(target)}.")
    return full


def _refuse_existing(names: list[str]) -> None:
    if names:
        raise Conflict(
            f"Nothing was restored, since a restore overwrites nothing, and these exist: {some_of(names)}.",
            "Move them away, or restore below another folder with --to. "
            "For one branch: gclane restore REPO --ref NAME --at TIME",
            code="exists",
        )


def _lacking_branches(name: str, state: State) -> Iterator[Note]:
    if not state.refs:
        why = "It was empty, or an erase has taken out all that held the file"
        yield Note("no-refs", f"{name} HAS NO BRANCH OR TAG in that snapshot. {why}.")
    elif (head := state.symbolic.get("HEAD")) and head not in state.refs:
        why = "It was missing then, or an erase has taken it out"
        yield Note("no-refs", f"{name} lacks its default branch {name_of(head)} in that snapshot. {why}.")
