"""What an admin must be told of the backup, and which repositories only it still has."""

import os
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from gclane.maintenance.backup.folder import NEEDS_MENDING, BackupFolder
from gclane.maintenance.backup.snapshots import (
    Snapshot,
    identity_of,
    read_rows,
    readable_snapshots,
    snapshot_names,
    still_kept,
)
from gclane.settings import Settings
from gclane.util.errors import JobFailure, Note, Refused
from gclane.util.fs import modified
from gclane.util.text import some_of
from gclane.util.time import show_day
from gclane.util.units import DAY, HOUR, show_duration

# At most this on top of backup_every, for a backup that waits its turn and takes its time.
LATE_SECONDS = 6 * HOUR
# People delete repositories on purpose too. A week covers whoever looks only on Mondays.
DELETED_ALERT_SECONDS = 7 * DAY
# Freeing reads every list, so it waits until this share of the snapshots has been dropped.
FREEING_SHARE = 0.25
# Each off-site copy has every snapshot. Older ones are for a folder that was damaged, and then copied.
OFF_SITE_DAYS = 7


class DeletedRepo(NamedTuple):
    name: str
    snapshot: str  # the last that has it
    noticed_at: float | None  # None until a backup has seen it gone


def newest(settings: Settings) -> tuple[Snapshot, dict[str, str]] | None:
    """The newest snapshot that can be read, with the identities of its repositories by name."""
    if not (settings.backup_dir and BackupFolder(settings.backup_dir).exists()):
        return None
    return _newest(settings.backup_dir, tuple(snapshot_names(BackupFolder(settings.backup_dir))[:1]))


@lru_cache(1)
def _newest(path: str, last_name: tuple[str, ...]) -> tuple[Snapshot, dict[str, str]] | None:
    """Remembered until there is another snapshot, since every page asks."""
    for snapshot in readable_snapshots(folder := BackupFolder(path)):
        with suppress(JobFailure):
            return snapshot, {name: row.identity for name, row in read_rows(folder, snapshot).items()}
    return None


def deleted_repos(settings: Settings, git_dirs: Mapping[str, str]) -> list[DeletedRepo]:
    """Those that the backup has and the root, with these Git folders by name, has not. Newest first."""
    with suppress(Refused, OSError):  # an alert says so
        if found := newest(settings):
            snapshot, identities = found
            gone = {name: identity for name, identity in identities.items() if name not in git_dirs}
            renamed = set()
            for name in git_dirs.keys() - identities.keys() if gone else ():
                with suppress(OSError):
                    renamed.add(identity_of(git_dirs[name]))
            kept = still_kept(snapshot.deleted, BackupFolder(settings.backup_dir or ""))
            earlier = sorted(kept.items(), key=lambda item: -item[1].noticed_at)
            return [
                *(DeletedRepo(name, snapshot.id, None) for name in gone if gone[name] not in renamed),
                *(
                    DeletedRepo(name, each.snapshot, each.noticed_at)
                    for name, each in earlier
                    if name not in git_dirs
                ),
            ]
    return []


def deletion_alerts(deleted: list[DeletedRepo]) -> Iterator[Note]:
    since = time.time() - DELETED_ALERT_SECONDS
    if names := [each.name for each in deleted if (each.noticed_at or time.time()) > since]:
        command = f"gclane backup restore {shlex.quote(names[0]) if len(names) == 1 else 'REPO'}"
        yield Note("repo-deleted", f"Deleted: {some_of(names)}. {command} brings it back.")


def backup_alerts(settings: Settings) -> Iterator[Note]:
    """What the folder shows: a backup that is overdue, incomplete, damaged or on the root's own disk."""
    if not (settings.root and (path := settings.backup_dir)):
        return
    try:
        found = newest(settings)
    except (Refused, OSError) as error:
        yield Note("backup-failed", str(error))
        return
    if not found:
        yield Note(
            "backup-overdue", f"There is no snapshot in {path}. Is its disk mounted? Run gclane backup."
        )
        return
    snapshot = found[0]
    if (age := time.time() - snapshot.taken_at) > settings.backup_every + min(
        settings.backup_every, LATE_SECONDS
    ):
        day = show_day(snapshot.taken_at)
        yield Note(
            "backup-overdue", f"The last backup is {show_duration(age)} old, from {day}. Run gclane backup."
        )
    if snapshot.failed:
        names = some_of(list(snapshot.failed))
        yield Note(
            "backup-failed", f"The last backup could not save {names}. gclane history --kind backup says why."
        )
    if modified(f"{path}/{NEEDS_MENDING}"):
        yield Note("backup-failed", "The backup is damaged. gclane backup mends what the box still has.")
    if is_on_roots_disk(settings):
        remedy = "Set backup_dir to a folder on another disk, or restic_repository to a place off the box."
        yield Note("backup-same-disk", f"The backup is on the same disk as the repositories. {remedy}")


def is_on_roots_disk(settings: Settings) -> bool:
    """Whether the backup, and its off-site copy if there is one, are on the root's file system."""
    copy = settings.restic_repository
    if copy and not os.path.isabs(copy):
        return False
    with suppress(OSError):
        return len({os.stat(path).st_dev for path in (settings.root, settings.backup_dir, copy) if path}) == 1
    return False


def last_day_kept(settings: Settings) -> float:
    """Until when the backup can hold what leaves the root now, while backups go on as they are set."""
    kept = max(settings.backup_keep.longest(settings.backup_every), settings.grace + settings.backup_every)
    off_site = (OFF_SITE_DAYS * DAY + 2 * settings.backup_every) if settings.restic_repository else 0
    return time.time() + (1 + FREEING_SHARE) * kept + off_site
