"""Restoring Gitea itself: its files, and its database."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from gclane.git.owner import Owner
from gclane.git.process import Launcher
from gclane.hosts.gitea import dumps
from gclane.hosts.gitea.ini import AppIni
from gclane.hosts.gitea.layout import Layout
from gclane.maintenance.backup.folder import BackupFolder, damaged_backup, is_plain_path, is_sound
from gclane.maintenance.backup.snapshots import Snapshot
from gclane.maintenance.backup.trees import FILE, FOLDER, TOP, Entry, read_tree
from gclane.maintenance.backup.turns import Turns
from gclane.repo.root.names import name_of
from gclane.tasks.backup.placing import Placer
from gclane.util.errors import Conflict, ErrorCode, JobFailure, Note, Refused
from gclane.util.fs import is_within, listing, read_or_empty
from gclane.util.text import some_of

# With --to, Gitea's files go below this, each with its whole path.
APART = "gitea-files"
_USUAL = tuple(f"{folder}/{name}" for folder in ("/etc", "/var/lib") for name in ("gitea", "forgejo"))
_SYSTEM = "/bin /boot /dev /etc /lib /lib64 /proc /root /run /sbin /sys /usr /var/spool"
_NEXT_STEPS = "Start Gitea. Then run gitea admin regenerate hooks, the same for keys, and gclane install."
# How far above the root Gitea's work folder or volume can be.
LEVELS_UP = 3


def is_system_folder(path: str) -> bool:
    return path == "/" or any(is_within(path, folder) for folder in _SYSTEM.split())


class GiteaRestore:
    """Puts Gitea's files where they were, or where they belong if the root is now elsewhere."""

    def __init__(
        self, folder: BackupFolder, snapshot: Snapshot, root: str, placer: Placer, job: Turns, *, apart: bool
    ) -> None:
        assert snapshot.gitea
        self._folder, self._saved, self._root = folder, snapshot.gitea, root
        self._placer, self._job = placer, job
        self._is_apart = apart
        self._places = [*self._saved.places, self._saved.database_file]
        if not all(
            path.startswith("/") and is_plain_path(path[1:]) for path in (*self._places, snapshot.root)
        ):
            raise damaged_backup("Gitea's files have a path that is not allowed")
        # The root's old and new paths end alike, and what comes before that is the volume.
        theirs, ours = ("/", f"{root}/{APART}") if apart else (snapshot.root, root)
        while theirs != "/" and os.path.basename(theirs) == os.path.basename(ours):
            theirs, ours = os.path.dirname(theirs), os.path.dirname(ours)
        self._mapping, self._old_root = Layout("", AppIni(), "/", theirs, ours), snapshot.root
        self._is_loading = not apart and self._saved.database_type in ("postgres", "mysql")

    def check(self, *, is_resumed: bool) -> None:
        """Refuse a place that is not allowed, a file that exists, and a database that has tables."""
        for place in map(self._mapping.here, self._places):
            if not (self._is_apart or self._is_allowed(place, is_resumed)):
                raise Refused(
                    f"Nothing was restored. Gitea had files at {name_of(place)}, which is far from the root.",
                    "To allow that, make it as an empty folder. Or restore below another folder with --to.",
                )
        paths = (
            path for entry, path in self._entries() if entry.kind != FOLDER and not self._is_same(entry, path)
        )
        database = self._mapping.here(self._saved.database_file)
        existing = list(filter(os.path.lexists, (*paths, database, database + "-wal")))
        if existing and not is_resumed:
            names = some_of(list(map(name_of, existing)))
            raise Conflict(
                f"Nothing was restored, since a restore overwrites nothing, and Gitea has {names}.",
                "Stop it and move those away. For the repositories alone: gclane backup restore '*'",
                code="exists",
            )
        if self._is_loading:
            dumps.require_loaders(self._saved.database_type)
            with suppress(JobFailure):  # the restore ends by saying so
                if not is_resumed and dumps.has_tables(self._layout(), self._launcher()):
                    raise Conflict(
                        "Nothing was restored, since Gitea's database server has its tables already.",
                        "Drop that database and make it again, empty. Or restore elsewhere with --to.",
                        code="exists",
                    )

    def make_parents(self) -> None:
        """Make the folders above the root, with their old owners."""
        for entry, path in () if self._is_apart else self._entries():
            if entry.kind == FOLDER and is_within(self._root, path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                self._placer.place(entry, path)

    def restore(self, failing_code: str) -> Iterator[Note]:
        """Write the files, and then the database. A note with that code names what did not come back."""
        self._job.progress("restore-gitea")
        owner = None
        for entry, path in self._entries():
            try:
                os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
                self._placer.place(entry, path)
            except JobFailure as failure:
                if failure.code is not ErrorCode.DAMAGED:
                    raise
                yield Note(failing_code, f"{name_of(path)} was not restored. {failure.cause}")
            if "/" + entry.path == os.path.dirname(self._saved.database_file):
                owner = entry
        yield from self._restore_database(owner, failing_code)
        os.sync()
        if self._is_apart:
            yield Note("gitea", f"Gitea's own files and its database are in {name_of(self._mapping.ours)}.")
        else:
            yield Note("gitea", _NEXT_STEPS)

    def _restore_database(self, folder: Entry | None, failing_code: str) -> Iterator[Note]:
        saved = self._saved
        if not (saved.database and folder):
            yield Note(
                failing_code, "This snapshot has no database of Gitea's. Try an earlier one, with --at."
            )
            return
        if self._is_loading:
            try:
                self._load(saved.database)
            except JobFailure as failure:
                remedy = "Make the user and an empty database that app.ini names, and run this again."
                yield Note(failing_code, f"Gitea's database was not loaded. {failure.cause} {remedy}")
            return
        path = self._mapping.here(saved.database_file)
        self._placer.place(
            folder._replace(kind=FILE, mode=0o600, content=saved.database, mtime=time.time_ns()), path
        )
        if saved.database_type != dumps.SQLITE:
            yield Note(
                "gitea",
                f"Load {name_of(path)} into an empty database before you start Gitea, and then delete it.",
            )

    def _load(self, id: str) -> None:
        if not is_sound(path := self._folder.file(id), id):
            raise damaged_backup("its dump is missing or rotten")
        layout, launcher = self._layout(), self._launcher()
        if dumps.has_tables(layout, launcher):
            raise JobFailure(ErrorCode.BUSY, "The database has tables already.")
        with open(path, "rb", buffering=0) as file:
            dumps.load(layout, launcher, file)

    def _entries(self) -> Iterator[tuple[Entry, str]]:
        """The entries in its places, and the folders above those, each with its new path."""
        for entry in read_tree(self._folder, self._saved.files):
            old = "/" + entry.path
            is_above = entry.kind == FOLDER and any(
                is_within(each, old) for each in (*self._places, self._old_root)
            )
            is_mapped = is_within(old, self._mapping.theirs) or any(
                is_within(each, old) and not is_within(each, self._mapping.theirs) for each in self._places
            )
            is_inside = any(is_within(old, each) for each in self._saved.places)
            if entry.path != TOP and (is_inside or (is_above and is_mapped)):
                yield entry, self._mapping.here(old)

    def _is_allowed(self, place: str, is_resumed: bool) -> bool:
        """Whether a place is near the root, is a usual one of Gitea's, or is a folder that the admin made."""
        above = (str(folder) for folder in PurePath(self._root).parents[:LEVELS_UP] if len(folder.parts) > 2)
        near = [*above, *_USUAL, *(["/data"] if is_within(self._root, "/data") else [])]
        if any(is_within(place, folder) for folder in near):
            return True
        made = next((path for path in (place, os.path.dirname(place)) if os.path.isdir(path)), None)
        is_empty = made and not listing(made).keys() - {"lost+found"}
        return bool(made and not is_system_folder(os.path.realpath(made)) and (is_empty or is_resumed))

    def _is_same(self, entry: Entry, path: str) -> bool:
        """Whether the path has that file already, as when a config is put in place by other means."""
        return entry.kind == FILE and os.path.isfile(path) and is_sound(path, entry.content)

    def _layout(self) -> Layout:
        """How to reach the database: by app.ini as the admin may have corrected it, or as it was saved."""
        for entry in read_tree(self._folder, self._saved.files):
            if "/" + entry.path == self._saved.app_ini and entry.kind == FILE:
                path = self._mapping.here(self._saved.app_ini)
                content = read_or_empty(path) or b"".join(self._folder.content(entry.content))
                with suppress(ValueError):
                    return Layout(path, AppIni(os.fsdecode(content)), "/")
        raise damaged_backup("app.ini is missing")

    def _launcher(self) -> Launcher:
        return Launcher(
            "/", self._job.check, patience=math.inf, owner=Owner(os.geteuid(), os.getegid(), 0o077)
        )
