"""Writing a family's base pack, and putting it into a member in place of its own copies."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.packindex import HASHES, damaged_pack
from gclane.git.formats.refs import format_refs
from gclane.maintenance.packing import indexes
from gclane.maintenance.packing.deltas import fresh_deltas_win, smaller_pack
from gclane.maintenance.packing.repack import split_off_cruft
from gclane.maintenance.space import INDEX_BYTES, PACK_BYTES
from gclane.maintenance.state import RepoState
from gclane.repo.objects.packs import (
    drop_midx,
    install,
    installed_name,
    is_sound,
    link_pack,
    pack_objects,
    staging,
    take_back,
)
from gclane.repo.objects.reach import closure
from gclane.repo.objects.scratch import git_with_objects, scratch_objects
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.repository import Repository
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import is_nearly_full, listing, remove, sync_folder

_SUFFIXES = (".idx", ".rev", ".bitmap", ".pack")


def bytes_in_and_beside(repo: Repository, tips: Sequence[ObjectId]) -> tuple[int, int]:
    """About what a base pack of all that these commits reach would take, and the rest beside it."""
    packs = [pack for pack in repo.survey().packs if not (pack.kept or (pack.cruft and pack.stays_shared))]
    in_base = set(queries.objects(repo.git, tips=tips, missing="allow-any", use_graph=True))
    own = set(ObjectSet.loose_and(repo, packs))
    bases = queries.delta_bases(repo.git, own | in_base)

    def in_one_pack(ids: set[ObjectId]) -> int:
        # An object whose delta leans on one that is not with it takes over about that one's bytes.
        return queries.bytes_on_disk(repo.git, closure(ids, bases)) + INDEX_BYTES * len(ids) + PACK_BYTES

    return in_one_pack(in_base), in_one_pack(own - in_base)


def found_family(repo: Repository, tips: Sequence[ObjectId], size: int) -> str:
    """Put a base pack in place of a repository's copies, and return its stem. A failure takes it back."""
    base = _write_base(repo, tips, size)
    try:
        drop_copies(repo, base)
    except (OSError, JobFailure):
        with suppress(OSError, JobFailure):
            take_back(repo, base)
        raise
    return base


def _write_base(repo: Repository, tips: Sequence[ObjectId], size: int) -> str:
    """Install a pack of all that these commits reach, and return its stem."""
    to_beat = fresh_deltas_win(repo, (), tips)
    has_bitmap = repo.config.bitmaps and not is_nearly_full(repo.objects)
    with scratch_objects(repo) as scratch, staging(repo) as prefix:
        # Git writes a bitmap only for all refs, so it is given a scratch repository whose refs are these.
        os.mkdir(scratch + "/refs")
        Path(scratch, "HEAD").write_text("ref: refs/heads/main\n")
        hash_name = HASHES[repo.config.id_length]
        config = f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {hash_name}\n"
        Path(scratch, "config").write_text(config)
        Path(scratch, "packed-refs").write_bytes(
            format_refs({f"refs/heads/{tip}": tip for tip in sorted(tips)})
        )
        git = git_with_objects(repo, repo.objects).with_env(
            {"GIT_DIR": os.path.relpath(scratch, repo.git_dir)}
        )
        options = ["--all", "--write-bitmap-index"] if has_bitmap else ["--all"]

        def write(fresh: list[str]) -> list[str]:
            stem = pack_objects(repo, prefix, options + fresh, (), size, git)
            return [stem] if stem else []

        (staged,) = smaller_pack(repo, to_beat, write)
        _drop_bitmaps(repo)
        return install(repo, staged)


def link_base(repo: Repository, base: str) -> str:
    """Hard-link a base pack into a repository that has all its objects already. Returns its stem there."""
    if queries.absent(repo.git, ObjectSet.packed(repo, [base])):
        raise JobFailure(ErrorCode.DAMAGED, "It lacks objects of its own history. See gclane check.")
    stem = installed_name(repo, base)
    with staging(repo) as prefix:
        suffixes = link_pack(base, prefix, _SUFFIXES)
        if not is_sound(repo, prefix):
            raise damaged_pack(base, "does not match its checksum")
        _drop_bitmaps(repo)
        remove(stem + ".mtimes")
        for suffix in suffixes:  # over a private copy of the same pack, too
            os.rename(prefix + suffix, stem + suffix)
    sync_folder(repo.objects + "/pack")
    repo.sound.add(stem)
    return stem


def drop_copies(repo: Repository, base: str) -> None:
    """Repack all else without what the base holds. No object is deleted: unreachable ones become cruft."""
    state = RepoState.of(repo)
    others = [pack for pack in state.survey.packs if pack.stem != base and not pack.kept]
    split_off_cruft(repo, state, [pack for pack in others if not (pack.cruft and pack.stays_shared)], [])
    if state.survey.server_info_written is not None:
        indexes.write_server_info(repo)


def _drop_bitmaps(repo: Repository) -> None:
    """Remove the multi-pack-index and every pack's bitmap.

    Git reads one bitmap, and warns every client of a second.
    """
    drop_midx(repo)
    for name, entry in listing(repo.objects + "/pack").items():
        if name.endswith(".bitmap") and not name.startswith("."):
            remove(entry.path)
