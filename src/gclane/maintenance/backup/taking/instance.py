"""Saving Gitea itself: its database, and its files beside the repositories."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import PurePath

from gclane.git.process import Launcher
from gclane.hosts.gitea import dumps
from gclane.hosts.gitea.layout import Layout
from gclane.hosts.gitea.places import places_of
from gclane.maintenance.backup.folder import BackupFolder, FileId, chunks_of
from gclane.maintenance.backup.snapshots import SavedGitea
from gclane.maintenance.backup.taking.files import FileSaver, LfsPart
from gclane.maintenance.backup.trees import TOP, order_of, walk_tree
from gclane.maintenance.backup.turns import Turns
from gclane.settings import Settings
from gclane.util.fs import is_within, remove

DUMP_NAME = "gitea-database.dump"


def save_database(folder: BackupFolder, layout: Layout, settings: Settings, job: Turns) -> FileId:
    path = folder.new_path()
    try:
        with job.turn():
            job.progress("dump-database")
            launcher = Launcher.for_job(os.path.dirname(path), job, patience=math.inf)
            dumps.dump(layout, settings.backup_dump_command, launcher, path)
            with open(path, "rb") as file:
                return folder.add(chunks_of(file))
    finally:
        remove(path)


def save_files(
    files: FileSaver,
    layout: Layout,
    settings: Settings,
    old: SavedGitea | None,
    is_needed: Callable[[FileId], bool],
) -> SavedGitea:
    """Save its files. The result has no database yet."""
    places, root = places_of(layout), settings.root or ""
    ours = {root, settings.state, settings.backup_dir, settings.restic_repository}
    skipped = {path.lstrip("/") for path in places.skipped | ours if path}
    real_skipped = {os.path.realpath(path) for path in ours if path}
    # The root's own list has what is inside it.
    saved = [path for path in places.saved if not is_within(os.path.realpath(path), root)]
    type, store = layout.lfs_storage
    lfs_store = store if type == "local" else None
    if old and lfs_store in set(old.places) - set(saved):  # its files may stay though it has gone
        saved.append(store)
    database_file = layout.sqlite_file
    if dumps.dump_type(layout, settings.backup_dump_command) != dumps.SQLITE:
        database_file = f"{layout.here(layout.data)}/{DUMP_NAME}"
    parents = {str(parent) for path in (*saved, root, database_file) for parent in PurePath(path).parents}
    starts = dict.fromkeys(saved, True) | {
        path: False for path in parents if not any(is_within(path, each) for each in saved)
    }

    def skip(path: str) -> bool:
        # The root may have another name here, through a link. It is never deep below a place.
        is_near = any(path.count("/") <= each.count("/") + 1 for each in saved if is_within("/" + path, each))
        return path in skipped or (is_near and os.path.realpath("/" + path) in real_skipped)

    def walked() -> Iterator[tuple[str, os.stat_result]]:
        followed = {path.lstrip("/") for path in places.followed}
        for path in sorted(starts, key=lambda path: order_of(path.lstrip("/") or TOP)):
            if starts[path]:
                yield from walk_tree("", skip, files.unreadable, followed, path.lstrip("/"))
            else:
                yield path.lstrip("/") or TOP, os.stat(path)

    lfs = LfsPart(lfs_store.lstrip("/"), is_needed) if lfs_store else None
    id = files.save("", walked(), old.files if old else None, lfs)
    return SavedGitea(id, saved, layout.app_ini, lfs_store, None, "", database_file)
