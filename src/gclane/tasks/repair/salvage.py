"""Repairing a repository's object files from what it still has."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress

from gclane.git import queries
from gclane.git.failures import failure, is_transient
from gclane.git.formats.ids import as_lines
from gclane.git.formats.packindex import PackIndex, has_crcs, tail
from gclane.maintenance.integrity.diagnosis import pack_names
from gclane.repo.debris import SIDECARS
from gclane.repo.objects.checksums import checksummed_files, unreadable_ids
from gclane.repo.objects.limbo import has_index
from gclane.repo.objects.packs import (
    install,
    installed_name,
    link_if_possible,
    pack_objects,
    remove_pack,
    staging,
)
from gclane.repo.objects.scratch import git_with_objects, scratch_objects
from gclane.repo.record.files import RECORD, set_aside
from gclane.repo.repository import Repository
from gclane.util.text import plural


def salvage_files(repo: Repository, bad: Sequence[str], salvaged: dict[int, str]) -> None:
    """Keep what is readable, and set the bad files aside. Forks reuse the packs in `salvaged`, by inode."""
    packs = [file for file in bad if file.endswith(".pack")]
    indexes = [file for file in bad if file.endswith(".idx") and file[:-3] + "pack" in packs]
    others = [file for file in bad if file not in packs and file not in indexes]
    # Both name objects that may be about to go, and Git would believe them.
    set_aside(repo.git_dir, [*others, *derived_files(repo)])
    for file in packs:
        stem = f"{repo.git_dir}/{file[:-5]}"
        inode = os.stat(f"{repo.git_dir}/{file}").st_ino
        with staging(repo) as prefix, scratch_objects(repo) as scratch:
            staged = link_if_possible(salvaged.get(inode), prefix) or _salvage(
                repo, stem, file[:-4] + "idx" in bad, prefix, scratch
            )
            if staged and os.path.exists(stem + ".promisor"):
                shutil.copy(stem + ".promisor", staged + ".promisor")
            names = [file[:-5] + suffix for suffix in (".pack", *SIDECARS)]
            same_name = bool(staged and installed_name(repo, staged) == stem)
            set_aside(repo.git_dir, names, keep_in_place=True)
            if staged:
                salvaged[inode] = install(repo, staged)
                if os.path.exists(stem + ".keep") and not same_name:
                    os.rename(stem + ".keep", salvaged[inode] + ".keep")
            if not same_name:
                remove_pack(stem)
    for name in pack_names(repo):
        with suppress(FileNotFoundError):
            if not os.path.exists(f"{repo.git_dir}/{name[:-4]}idx"):
                has_index(repo, f"{repo.git_dir}/{name[:-5]}")
    if bad:
        repo.note(
            "set-aside",
            f"{plural(len(bad), 'damaged file')} went to {RECORD}/damaged, and what was readable was kept",
        )


def derived_files(repo: Repository) -> list[str]:
    """The multi-pack-index and the commit-graph, each with the file that Git reads first at the front."""
    files = [file for file in checksummed_files(repo) if "multi-pack-index" in file or "graph" in file]
    chains = [
        "objects/info/commit-graphs/commit-graph-chain",
        "objects/pack/multi-pack-index.d/multi-pack-index-chain",
    ]
    return chains + sorted(files, key=len)


def _salvage(repo: Repository, stem: str, bad_index: bool, prefix: str, scratch: str) -> str | None:
    """A staged pack of the objects that can still be read from a damaged one."""
    length, size = repo.config.id_length, os.path.getsize(stem + ".pack")
    git = git_with_objects(repo, scratch)
    if bad_index or not has_crcs(stem):
        with open(stem + ".pack", "rb", buffering=0) as pack, repo.room_for(size):
            unpacked = git.attempt("unpack-objects", "-r", "-q", stdin=pack)
        # A garbled size is no lack of memory.
        if unpacked.killed or (is_transient(unpacked) and "alloc" not in unpacked.stderr):
            raise failure("git unpack-objects", unpacked)
        ids = queries.every_object(git)
    else:
        index = PackIndex(stem, length)
        lost, end = unreadable_ids(repo, stem)
        ids = [id for id in index if id not in lost]
        # Git refuses a pack whose header or trailer is wrong, so it is given a copy with both put right.
        with repo.room_for(2 * size):
            shutil.copyfile(stem + ".idx", scratch + "/pack/pack-damaged.idx")
            with open(shutil.copyfile(stem + ".pack", scratch + "/pack/pack-damaged.pack"), "r+b") as copy:
                copy.write(b"PACK\0\0\0\2" + index.count.to_bytes(4))
                copy.seek(copy.truncate(end))
                copy.write(tail(stem + ".idx", 2 * length)[:length])
    return pack_objects(repo, prefix, (), as_lines(ids), size, git) if ids else None
