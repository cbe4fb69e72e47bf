"""The files of one Git folder that hold some objects, whether or not Git can see them."""

import hashlib
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from gclane.git.formats.ids import ObjectId
from gclane.git.formats.packindex import HASHES, PackIndex
from gclane.repo.record.files import RECORD
from gclane.repo.survey import FAN_OUTS, LIMBO, LOOSE_NAME
from gclane.util.errors import JobFailure
from gclane.util.fs import listing, read_start, reading
from gclane.util.units import MIB

# Git's own repack can move an object to where a reading has been already. It is seldom met twice.
READINGS = 4

_NO_PACK = re.compile(r".*\.(idx|rev|bitmap|mtimes|keep|promisor|graph|lock)|multi-pack-index")


class Copy(NamedTuple):
    """A file that holds some of the objects, or a place that could not be read."""

    file: str  # below the Git folder
    place: str
    ids: frozenset[ObjectId]
    why_unread: str | None = None

    @property
    def is_leftover(self) -> bool:
        """Whether Git takes no object from it, so that it can go whole."""
        return self.place in ("temporary file", "quarantine", "set aside", "preserved pack")


# From the path of a pack to a scratch index of it. Raises JobFailure.
Indexer = Callable[[str], PackIndex]


def copies_in(git_dir: str, ids: Collection[ObjectId], index: Indexer) -> list[Copy]:
    """The files of a Git folder that hold any of `ids`. Starts no Git, unless a pack has no usable index."""
    for _ in range(READINGS):
        before = _packs_changed(git_dir)
        copies = list(_read_folders(git_dir, ids, index))
        if _packs_changed(git_dir) == before:
            return copies
    return [*copies, Copy("objects/pack", "pack", frozenset(), "its packs keep changing")]


def _packs_changed(git_dir: str) -> int:
    """When the pack folder last changed, in nanoseconds. 0 if that cannot be read."""
    with suppress(OSError):  # reading it says why
        return os.stat(git_dir + "/objects/pack").st_mtime_ns
    return 0


def _read_folders(git_dir: str, ids: Collection[ObjectId], index: Indexer) -> Iterator[Copy]:
    pending = ["objects", LIMBO, RECORD]
    for folder in pending:
        try:
            entries = listing(f"{git_dir}/{folder}")
        except OSError as error:
            yield Copy(folder, _place(folder, False), frozenset(), error.strerror)
            continue
        prefix = folder[-2:] if folder[-3:-2] == "/" and folder[-2:] in FAN_OUTS else ""
        loose = {id[2:]: id for id in ids if id[:2] == prefix}
        for name, entry in entries.items():
            file = f"{folder}/{name}"
            if name in loose:
                yield Copy(file, _place(file, False), frozenset([loose[name]]))
            elif entry.is_dir(follow_symlinks=folder == "objects"):
                pending.append(file)
            elif _may_hold_objects(file):
                has_index = name.endswith(".pack") and name[:-4] + "idx" in entries
                if copy := _read(git_dir, file, has_index, ids, index):
                    yield copy


def _may_hold_objects(file: str) -> bool:
    """Whether a file may be a pack or a temporary loose object.

    Among the objects, any file that Git does not know may be a pack under another program's name.
    """
    folder, name = os.path.split(file)
    if name.endswith("pack") or name.startswith(("tmp_pack_", "tmp_obj_", "noz")) or name == "offered":
        return True
    return folder.startswith("objects") and not (LOOSE_NAME.fullmatch(name) or _NO_PACK.fullmatch(name))


def _read(git_dir: str, file: str, has_index: bool, ids: Collection[ObjectId], index: Indexer) -> Copy | None:
    """The file as a `Copy`, or None if it is gone or holds none of `ids`."""
    path = f"{git_dir}/{file}"
    try:
        if os.path.basename(file).startswith(("tmp_obj_", "noz")):  # the second is JGit's
            held = _ids_of_loose(path).intersection(ids)
        else:
            held = _in_pack(path, has_index, ids, index)
    except FileNotFoundError:  # a push has moved it to where it belongs
        return None
    except (OSError, JobFailure) as error:
        why = error.strerror if isinstance(error, OSError) else "it is cut off or damaged"
        return Copy(file, _place(file, has_index), frozenset(), why)
    return Copy(file, _place(file, has_index), frozenset(held)) if held else None


def _in_pack(path: str, has_index: bool, ids: Collection[ObjectId], index: Indexer) -> set[ObjectId]:
    """Those of `ids` that a pack holds. Empty if the file is no pack."""
    if has_index:
        try:
            pack = PackIndex.of_any_hash(path.removesuffix(".pack")).verified()
        except JobFailure:
            pack = index(path)
    elif read_start(path, 4) == b"PACK":
        pack = index(path)
    else:
        return set()
    return {id for id in ids if len(id) == 2 * pack.id_length and id in pack}


def _ids_of_loose(path: str) -> set[ObjectId]:
    """The ids of a loose object's file, in both hashes. A file that is cut off is no object."""
    inflater = zlib.decompressobj()
    sums = [hashlib.new(name) for name in HASHES.values()]
    with reading(path) as file, suppress(zlib.error):
        while data := inflater.unconsumed_tail or file.read(MIB):
            content = inflater.decompress(data, MIB)
            for each in sums:
                each.update(content)
    return {each.hexdigest() for each in sums}


def _place(file: str, has_index: bool) -> str:
    """The kind of place that a file is in, in the words of a report."""
    top, *below = file.split("/")
    if top != "objects":
        return "limbo" if top == LIMBO else "set aside"
    if below[:2] == ["pack", "preserved"]:
        return "preserved pack"
    if len(below) > 1 and below[0] not in (*FAN_OUTS, "pack"):
        return "quarantine"
    if below[:1] == ["pack"] and len(below) < 3:
        is_temporary = below[-1].startswith(("tmp_", ".tmp-")) and not has_index
        if len(below) == 1 or (below[1].endswith(".pack") and not is_temporary):
            return "pack"
    elif not below or below[-1] in FAN_OUTS or LOOSE_NAME.fullmatch(below[-1]):
        return "loose"
    return "temporary file"
