"""Checking a repository's LFS files: each against its id, and none missing that was once here."""

import math
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.pointer import POINTER_SIZES, LfsId
from gclane.hosts.gitea.lfs import NOT_LOOKED_AT, UNKNOWN
from gclane.maintenance.integrity import affected
from gclane.maintenance.lfs import RepoLfs, lfs_of
from gclane.repo.lfs.pointers import BATCH, Pointers, State, pointers_among
from gclane.repo.lfs.store import Store
from gclane.repo.objects.checksums import run_verifier
from gclane.repo.record.health import MOST_LISTED, Damage
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of
from gclane.util.bulk import in_batches, scratch_table
from gclane.util.errors import Note
from gclane.util.text import plural

LFS = "lfs"  # the code of its damage
# The codes of its notes.
NEVER_CAME, GIVEN_UP, LOST_WORK = "lfs-absent", "lfs-given-up", "lfs-lost-work"
# Pointers that are read to tell that a repository with no store has any.
PROBED = 200

_REMEDY = (
    "gclane repair takes them from this box's other LFS stores, or --from a clone or a copy of the store."
)
_Copy = tuple[Store, LfsId, os.stat_result]


@dataclass
class LfsFaults:
    """What is wrong with a repository's LFS files. Each file is given with its pointers."""

    rotten: dict[tuple[Store, LfsId], list[ObjectId]] = field(default_factory=dict)
    missing: dict[LfsId, list[ObjectId]] = field(default_factory=dict)  # once here, or listed by Gitea
    damage: list[Damage] = field(default_factory=list)
    bytes_read: int = 0

    @property
    def ids(self) -> set[LfsId]:
        return {id for _, id in self.rotten}.union(self.missing)


class SoundFiles:
    """When each LFS file was last read and found sound, so that one which is shared is read once."""

    def __init__(self) -> None:
        self.since = math.inf  # what was read before this is read again
        self._opened = ExitStack()
        self._table = self._opened.enter_context(scratch_table("sound (file PRIMARY KEY, state, at)"))

    def has(self, status: os.stat_result) -> bool:
        query = "SELECT 1 FROM sound WHERE file = ? AND state = ? AND at >= ?"
        return bool(self._table.execute(query, (*_identity(status), self.since)).fetchone())

    def add(self, statuses: Iterable[os.stat_result], at: float) -> None:
        rows = ((*_identity(status), at) for status in statuses)
        self._table.executemany("INSERT OR REPLACE INTO sound VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._opened.close()


def _identity(status: os.stat_result) -> tuple[str, str]:
    return f"{status.st_dev}:{status.st_ino}", f"{status.st_size}:{status.st_ctime_ns}"


def caveat(notes: Iterable[Note]) -> str:
    """What a good verdict must add for the LFS files that these notes are about, or nothing."""
    codes = {note.code for note in notes}
    if NOT_LOOKED_AT in codes:
        return " (LFS not looked at)"
    return " (without some LFS files)" if codes & {NEVER_CAME, GIVEN_UP} else ""


def check_lfs(repo: Repository, sound: SoundFiles | None, *, probe: bool) -> LfsFaults:
    """Find the faults, and add notes on the rest. The repository's Git objects must be sound.

    To `probe` is to look for pointers in HEAD where nothing else shows LFS, as in a mirror.
    """
    faults = LfsFaults()
    outdated = (NEVER_CAME, GIVEN_UP, LOST_WORK, UNKNOWN)  # a repair checks more than once
    repo.notes[:] = [note for note in repo.notes if note.code not in outdated]
    with lfs_of(repo) as lfs:
        if not (lfs.is_in_use() or (probe and _head_has_pointers(repo))):
            return faults
        repo.begin("find-pointers")
        with lfs.pointers() as pointers:
            repo.begin("read-lfs-files")
            for copies in in_batches(_copies(lfs, pointers, faults), BATCH):
                _read(repo, copies, sound, faults)
            if rotten := {id for _, id in faults.rotten}:
                naming = {file.id: file.pointers for file in pointers.files() if file.id in rotten}
                faults.rotten = {(store, id): naming.get(id, []) for store, id in faults.rotten}
    if faults.ids:
        faults.damage += _damage(repo, faults)
    return faults


def _head_has_pointers(repo: Repository) -> bool:
    listed = repo.git.attempt("ls-tree", "-r", "--format=%(objectsize) %(objectname)", "HEAD").stdout.read()
    small = (row for row in re.findall(rb"(?m)^(\d{3,4}) (\w+)", listed) if int(row[0]) in POINTER_SIZES)
    # A pointer is nearly always among the smallest.
    smallest = sorted(small, key=lambda row: int(row[0]))[:PROBED]
    return any(pointers_among(repo.git, (id.decode() for _, id in smallest)))


def _copies(lfs: RepoLfs, pointers: Pointers, faults: LfsFaults) -> Iterator[_Copy]:
    """The files to read: all of its own store, and what it names of Gitea's. Notes those that are absent."""
    yield from ((lfs.own, file.id, file.status) for file in lfs.own.files())
    unseen = never_came = in_doubt = given_up = 0
    for file, located in lfs.located(pointers):
        yield from ((store, file.id, status) for store, status in located.copies if store.is_giteas)
        if located.is_served:
            continue
        if lfs.why_unseen:
            unseen += 1
        elif file.state is State.GIVEN_UP:
            given_up += 1
        elif file.state is State.CAME or located.is_listed:
            faults.missing[file.id] = file.pointers
        elif located.is_listed is None:
            in_doubt += 1
        else:
            never_came += 1
    repo, send = lfs.repo, "git lfs push --all from a clone sends them"
    if unseen and lfs.why_unseen:
        repo.notes.append(lfs.why_unseen)
    if never_came:
        files = plural(never_came, "LFS file")
        repo.note(
            NEVER_CAME,
            f"its pointers name {files} that never came here, as in a mirror or a pull request; {send}",
        )
    if given_up:
        repo.note(GIVEN_UP, f"the loss of {plural(given_up, 'LFS file')} was accepted; {send}")
    if in_doubt and lfs.gitea:
        repo.note(
            UNKNOWN,
            f"Gitea's store lacks {plural(in_doubt, 'LFS file')} that it may have had. "
            f"{lfs.gitea.why_unlisted} If they never came, run gclane repair with --accept-loss.",
        )


def _read(repo: Repository, copies: list[_Copy], sound: SoundFiles | None, faults: LfsFaults) -> None:
    """Hash these files, but for those that are known to be sound, and add the rotten ones to the faults."""
    started = time.time()
    if not (copies := [copy for copy in copies if not (sound and sound.has(copy[2]))]):
        return
    good = []
    for line in run_verifier(repo.launcher, "sha256", "lfs", (store.path(id) for store, id, _ in copies)):
        number, *digest = line.decode().split()
        store, id, status = copies[int(number)]
        faults.bytes_read += status.st_size
        if digest == [id]:
            good.append(status)
        else:
            faults.rotten[store, id] = []
    if sound:
        sound.add(good, started)


def _damage(repo: Repository, faults: LfsFaults) -> Iterator[Damage]:
    """One finding for the rotten files, and one for the missing ones that a ref needs."""
    blobs = {blob for each in (*faults.rotten.values(), *faults.missing.values()) for blob in each}
    walk = queries.objects(repo.git, "--all", missing="allow-any", paths=True).required()
    paths = {id: name_of(os.fsdecode(path or b""))[-200:] for id, path in walk.with_paths() if id in blobs}

    def finding(files: dict[LfsId, list[ObjectId]], fault: str) -> Damage:
        ids = ", ".join(list(files)[:2]) + (", ..." if len(files) > 2 else "")
        message = f"{plural(len(files), 'LFS file')} {'is' if len(files) == 1 else 'are'} {fault} ({ids})"
        if not (needed := {blob for each in files.values() for blob in each if blob in paths}):
            return Damage(
                LFS, "", f"{message}, which no ref needs.", "gclane repair mends or sets aside each."
            )
        refs, _ = affected.of_unreadable(repo, needed) or ((), ())
        shown = sorted({paths[blob] for blob in needed} - {""})[:MOST_LISTED]
        return Damage.of_refs(LFS, "", f"{message}.", _REMEDY, refs, shown)

    if faults.rotten:
        yield finding({id: pointers for (_, id), pointers in faults.rotten.items()}, "corrupt")
    needed = {id: each for id, each in faults.missing.items() if not paths.keys().isdisjoint(each)}
    if needed:
        yield finding(needed, "missing")
    if spare := len(faults.missing) - len(needed):
        repo.note(LOST_WORK, f"its lost work lacks {plural(spare, 'LFS file')}, which no ref needs")
