"""Dropping old snapshots, and freeing what only they needed."""

import hashlib
import os
import time
from collections import defaultdict
from contextlib import suppress

from gclane.git import queries
from gclane.git.formats.ids import FIRST_BYTES, as_lines, fan_out_of, split_ids
from gclane.git.formats.packindex import PackIndex
from gclane.maintenance.backup.attention import FREEING_SHARE
from gclane.maintenance.backup.family import Family
from gclane.maintenance.backup.folder import TWIN, BackupFolder, FileId
from gclane.maintenance.backup.needed import all_needed
from gclane.maintenance.backup.snapshots import (
    Snapshot,
    delete_snapshot,
    read_state,
    readable_snapshots,
    snapshot_names,
)
from gclane.maintenance.backup.turns import Turns
from gclane.repo.objects.packs import remove_pack
from gclane.settings import Settings
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import listing, read_start, remove, sync_folder
from gclane.util.units import MIB

# It holds a byte for each snapshot that was dropped since space was last freed.
DROPPED = "dropped"
# Git looks into every pack for each object, so past this many small ones they are joined.
MOST_SMALL_PACKS, SMALL_PACK = 20, 16 * MIB


def drop_old_snapshots(folder: BackupFolder, settings: Settings, newest: Snapshot) -> int:
    """Drop those that backup_keep does not keep, and return how many.

    The newest has the last good state of every repository of the root. That of a deleted one gets the grace.
    """
    now = time.time()
    snapshots = list(readable_snapshots(folder))
    kept = {snapshots[at].id for at in settings.backup_keep.kept([each.taken_at for each in snapshots], now)}
    kept.update(each.snapshot for each in newest.deleted.values() if each.noticed_at > now - settings.grace)
    if dropped := [each for each in snapshots if each.id not in kept and each.id != newest.id]:
        for each in dropped:
            delete_snapshot(folder, each)
        sync_folder(folder.path + "/snapshots")
        with suppress(OSError):  # on a full disk, space is freed whatever the count
            folder.write(DROPPED, read_start(f"{folder.path}/{DROPPED}", MIB) + b"." * len(dropped))
    return len(dropped)


def is_worth_freeing(folder: BackupFolder) -> bool:
    dropped = len(read_start(f"{folder.path}/{DROPPED}", MIB))
    return dropped > 0 and dropped >= int(FREEING_SHARE * len(snapshot_names(folder)))


def free_unneeded(folder: BackupFolder, settings: Settings, job: Turns) -> None:
    """Delete the files and objects that no snapshot needs. Nothing goes while any list cannot be read."""
    with all_needed(folder, job) as needed:
        if needed.unreadable:
            raise JobFailure(ErrorCode.DAMAGED, needed.unreadable[0], "Run gclane backup verify.")
        job.progress("free-files")
        for fan_out in listing(folder.path + "/files").values():
            with job.turn():
                for name, entry in listing(fan_out.path).items():
                    if name.removesuffix(TWIN) not in needed:
                        remove(entry.path)
        families = listing(folder.path + "/families")
        for done, (name, entry) in enumerate(families.items()):
            job.progress("free-objects", done, len(families))
            family = Family(folder, name.removesuffix(".git"))
            with job.turn():
                if family.name in needed.states:
                    _thin(family, sorted(needed.states[family.name]), settings, job)
                else:
                    family.distrust()
                    remove(entry.path)
    remove(f"{folder.path}/{DROPPED}")


def _thin(family: Family, states: list[FileId], settings: Settings, job: Turns) -> None:
    """Write again, without the rest, the packs that hold anything which these states do not need."""

    def digest() -> bytes:
        return hashlib.sha256(ascii((states, family.packs())).encode()).hexdigest().encode()

    if not (epoch := family.epoch()) or read_start(family.path + "/thinned", 100) == digest():
        return
    tips = defaultdict[tuple[str, ...], set[str]](set)  # by where their history is cut off
    for state in (read_state(family.folder, id) for id in states):
        tips[tuple(state.shallow)] |= state.tips
    reached = defaultdict[int, bytearray](bytearray)  # a set would take four times the memory
    for shallow, some in tips.items():
        with family.git(settings, job, shallow) as store:
            walk = queries.objects(store, tips=some, missing=family.missing).trusted()
        if not walk.is_complete:  # a verify says so
            return
        for id in walk:
            reached[fan_out_of(id)] += bytes.fromhex(id)

    def needed_in(fan_out: int) -> set[str]:
        return set(split_ids(bytes(reached[fan_out]), family.id_length))

    indexes = [PackIndex(stem, family.id_length) for stem in family.stems()]
    small = {index for index in indexes if os.path.getsize(index.stem + ".pack") < SMALL_PACK}
    going = small if len(small) > MOST_SMALL_PACKS else set()
    for fan_out in FIRST_BYTES:
        needed = needed_in(fan_out)
        going.update(index for index in indexes if not needed.issuperset(index.ids(fan_out)))
    if going:
        staying = [
            id
            for fan_out in FIRST_BYTES
            for id in needed_in(fan_out).intersection(id for index in going for id in index.ids(fan_out))
        ]
        with family.git(settings, job) as store:
            new = family.add(store, store, as_lines(staying)) if staying else None
        stems = [index.stem for index in going if index.stem != new]
        family.record(epoch, without=stems)
        for stem in stems:
            remove_pack(stem)
    family.folder.write(f"families/{family.name}.git/thinned", digest())
