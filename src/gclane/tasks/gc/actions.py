"""What the steps of a gc do, apart from expiry, measuring garbage and checking a fork."""

import os
import time
from collections.abc import Sequence
from contextlib import nullcontext

from gclane.git.failures import UnexplainedFailure
from gclane.hosts.cgit import keeping_idle_time
from gclane.maintenance.packing import indexes, repack
from gclane.maintenance.packing.deltas import fresh_deltas_win
from gclane.repo import locks
from gclane.repo.objects import limbo
from gclane.repo.objects.packs import remove_pack, remove_temporary
from gclane.repo.refs.roots import ROOTS, keeping_grace, remove_empty_folder, walk_history
from gclane.repo.repository import Repository
from gclane.repo.survey import GARBAGE_MEASURED, Pack
from gclane.tasks.gc.garbage import note_holders
from gclane.tasks.gc.state import GcState
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import stamp
from gclane.util.units import MIB


def clear_debris(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    """Remove leftover files and empty ref folders. Index each unindexed pack, or move it to limbo."""
    survey = state.survey
    among_refs = survey.empty_ref_folders or any(not path.startswith(repo.objects) for path in survey.debris)
    with keeping_grace(repo, survey) if among_refs else nullcontext():
        spared = locks.may_be_held(repo.git_dir, survey.debris)
        if not set(survey.packless).isdisjoint(survey.debris) and not walk_history(repo).is_complete:
            spared.update(survey.packless)  # it is the only sign of a pack that is needed
        remove_temporary(repo, [path for path in survey.debris if path not in spared])
        for folder in survey.empty_ref_folders:
            remove_empty_folder(repo, folder)
    for stem in survey.unindexed:
        if not (limbo.has_index(repo, stem) or repo.config.precious or os.path.lexists(stem + ".keep")):
            limbo.add(repo, stem)
            remove_pack(stem)


def expire_reflogs(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    with keeping_grace(repo, state.survey):
        try:
            repo.git("reflog", "expire", "--all", idle=False, config=repo.config.reflog_expiry or {})
        except UnexplainedFailure as failure:
            if failure.is_wordless and repo.free() < MIB:  # as when it cannot write a reftable
                raise JobFailure(
                    ErrorCode.NO_SPACE, failure.cause, "Free some space and ask again."
                ) from None
            raise


def pack_refs(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    # With room, a repack gives garbage its date, and this is not worth four more Gits.
    with (
        keeping_grace(repo, state.survey) if state.is_tight else nullcontext(),
        keeping_idle_time(repo.git_dir),
    ):
        repo.git("pack-refs", "--all", "--prune", idle=False)


def unlink_copies(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    """Remove the loose objects that a pack holds too."""
    repack.unlink_copies(repo, state)


def repack_full(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    """Repack the reachable objects together, and the unreachable ones as cruft."""
    stamp(f"{repo.git_dir}/{GARBAGE_MEASURED}", time.time())
    survey = state.survey
    # A pack's own bitmap needs all reachable objects in that pack.
    alone = not any(pack.stays_shared and not pack.cruft for pack in survey.packs)
    options = ["--write-bitmap-index"] if state.bitmappable and alone and not state.must_not_grow else []
    to_beat = fresh_deltas_win(repo, ROOTS) if is_worth_sampling(state) else None
    state.so_far.cruft_is_unreachable = repack.split_off_cruft(repo, state, packs, options, to_beat)
    note_holders(repo, state)


def is_worth_sampling(state: GcState) -> bool:
    """Whether fresh deltas are tried: when a full gc was asked for, and most of the packs are its own."""
    return state.full and state.survey.own_bytes > sum(pack.size for pack in state.survey.packs) / 2


def pack_loose(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    repack.pack_together(repo, state, packs, with_loose=True)


def merge_packs(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    repack.pack_together(repo, state, packs, with_loose=False)


def write_bitmap(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    indexes.write_bitmap(repo, state)


def update_server_info(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    indexes.write_server_info(repo)
