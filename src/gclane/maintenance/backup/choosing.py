"""Choosing a snapshot: by what somebody typed after --at, and by the repository that it must have."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from datetime import time as clock

from gclane.maintenance.backup.folder import BackupFolder
from gclane.maintenance.backup.snapshots import (
    Saved,
    Snapshot,
    id_of,
    number_of,
    read_rows,
    read_snapshot,
    readable_snapshots,
    snapshot_names,
)
from gclane.util.errors import JobFailure, NotFound, Refused
from gclane.util.units import parse_duration


def snapshots_at(folder: BackupFolder, at: str | None) -> Iterator[Snapshot]:
    """The one that `at` names, or else those that were taken until then, newest first."""
    if at is None:
        return readable_snapshots(folder)
    at = at.strip()
    if re.fullmatch(r"\d{1,6}|\d{6,}-[-\w]+", at, re.ASCII):
        for name in snapshot_names(folder):
            if at in (name, id_of(name)) or (at.isdigit() and int(at) == number_of(name)):
                return iter([read_snapshot(folder, name)])
        raise NotFound(f"There is no snapshot {at[:40]}. gclane backup list shows them.", code="no-snapshot")
    until = parse_moment(at, time.time())
    return (snapshot for snapshot in readable_snapshots(folder) if snapshot.taken_at <= until)


def parse_moment(text: str, now: float) -> float:
    """The moment that a date, a time or an age means. A day means its end, and the zone is the machine's."""
    words, today = text.strip().lower(), date.fromtimestamp(now)
    days = {"today": today, "yesterday": today - timedelta(1)}
    with suppress(ValueError, OverflowError):
        if words in days or re.fullmatch(r"\d{4}-\d\d-\d\d", words):
            return datetime.combine(days.get(words) or date.fromisoformat(words), clock.max).timestamp()
        # To the end of the minute or second, so that the time that a list shows finds its snapshot.
        rest = 1 if re.search(r"[ t]\d\d:\d\d:\d|^\d+:\d\d:", words) else 60
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", words):
            at = datetime.combine(today, clock.fromisoformat(words.zfill(5 if rest == 60 else 8)))
            return (at if at.timestamp() <= now else at - timedelta(1)).timestamp() + rest - 1e-6
        if re.match(r"\d{4}-\d\d-\d\d[ t]", words):
            at = datetime.fromisoformat(words.upper())
            return at.timestamp() + (1e-6 if at.microsecond else rest - 1e-6)
        return now - parse_duration(words.removesuffix("ago"))
    raise Refused(
        f"{text[:80]!r} is no snapshot and no time.",
        'Give an id from gclane backup list, 2027-01-31, "2027-01-31 14:00", yesterday or 3d.',
    )


def newest_state(
    folder: BackupFolder, at: str | None, pick: Callable[[dict[str, Saved]], Saved | None]
) -> tuple[Snapshot, Saved] | None:
    """The newest of `snapshots_at` in which `pick` finds a repository."""
    for snapshot in snapshots_at(folder, at):
        with suppress(JobFailure):  # a verify names it
            if row := pick(read_rows(folder, snapshot)):
                return snapshot, row
    return None


def by_name(typed: str, rows: dict[str, Saved]) -> Saved | None:
    """The row that a typed name means, with or without .git. Gitea stores names in lower case."""
    name = typed.strip("/")
    return next(
        (rows[each + end] for each in (name, name.lower()) for end in ("", ".git") if each + end in rows),
        None,
    )


@dataclass(frozen=True)
class SnapshotSummary:
    id: str
    taken_at: datetime
    repositories: int
    added: int  # bytes
    failed: tuple[str, ...]  # what it has in an older state, or lacks


def summaries(folder: BackupFolder, repo: str | None) -> Iterator[SnapshotSummary]:
    """The snapshots that can be read, newest first: all, or those that have a repository."""
    for each in readable_snapshots(folder):
        with suppress(JobFailure):
            if repo is None or by_name(repo, read_rows(folder, each)):
                taken_at = datetime.fromtimestamp(each.taken_at, UTC)
                yield SnapshotSummary(each.id, taken_at, each.repositories, each.added, tuple(each.failed))
