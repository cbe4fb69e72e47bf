"""Writing a family's base pack, and putting it into a member in place of its own copies."""

import os
from collections.abc import Sequence
from pathlib import Path

from gclane.errors import ErrorCode, JobFailure
from gclane.fs import listing, remove, sync_folder
from gclane.repo.packindex import HASHES, PackIndex, damaged_pack
from gclane.repo.packs import drop_midx, id_lines, install, installed_name, is_sound, pack_objects, staging
from gclane.repo.refs import absent
from gclane.repo.repository import Repository
from gclane.repo.scratch import object_env, scratch_objects
from gclane.tasks.gc import compact, indexes
from gclane.tasks.gc.deltas import fresh_deltas_win, smaller_pack
from gclane.tasks.gc.order import GcOrder
from gclane.tasks.gc.plan import PlanInput

_SUFFIXES = (".idx", ".rev", ".bitmap", ".pack")


def write_base(repo: Repository, tips: Sequence[bytes], size: int) -> str:
    """Install a pack of all that these commits reach, and return its stem."""
    to_beat = fresh_deltas_win(repo, (), tips)
    with scratch_objects(repo) as scratch, staging(repo) as prefix:
        # Git writes a bitmap only for all refs, so it is given a scratch repository whose refs are these.
        os.mkdir(scratch + "/refs")
        Path(scratch, "HEAD").write_text("ref: refs/heads/main\n")
        hash_name = HASHES[repo.config.id_length]
        config = f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {hash_name}\n"
        Path(scratch, "config").write_text(config)
        Path(scratch, "packed-refs").write_bytes(
            b"".join(tip[:-1] + b" refs/heads/" + tip for tip in sorted(tips))
        )
        env = {"GIT_DIR": os.path.relpath(scratch, repo.git_dir), **object_env(repo, repo.objects)}
        options = ["--all", *["--write-bitmap-index"] * repo.config.bitmaps]

        def write(fresh: list[str]) -> list[str]:
            return list(filter(None, [pack_objects(repo, prefix, options + fresh, (), size, env)]))

        (staged,) = smaller_pack(repo, to_beat, write)
        _drop_bitmaps(repo)
        return install(repo, staged)


def link_base(repo: Repository, base: str) -> str:
    """Hard-link a base pack into a repository that has all its objects already. Returns its stem there."""
    if absent(repo.git, id_lines([PackIndex(base, repo.config.id_length)])):
        raise JobFailure(ErrorCode.DAMAGED, "It lacks objects of its own history. See gclane check.")
    stem = installed_name(repo, base)
    with staging(repo) as prefix:
        suffixes = [suffix for suffix in _SUFFIXES if os.path.exists(base + suffix)]
        for suffix in suffixes:
            os.link(base + suffix, prefix + suffix)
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
    state = PlanInput.of(repo, GcOrder(repo.name))
    others = [pack for pack in state.survey.packs if pack.stem != base and not pack.kept]
    compact.split(repo, state, [pack for pack in others if not (pack.cruft and pack.stays_shared)], [])
    if state.survey.server_info_written is not None:
        indexes.update_server_info(repo, state)


def _drop_bitmaps(repo: Repository) -> None:
    """Git reads one bitmap, and warns every client of a second."""
    drop_midx(repo)
    for name, entry in listing(repo.objects + "/pack").items():
        if name.endswith(".bitmap") and not name.startswith("."):
            remove(entry.path)
