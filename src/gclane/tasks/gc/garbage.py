"""Measuring garbage, and saying what holds the bytes that no ref reaches."""

import os
import time
from collections.abc import Sequence

from gclane.git import queries
from gclane.maintenance.space import WORTH_SAYING, reached_bytes
from gclane.repo.objects.sets import ObjectSet, loose_bytes
from gclane.repo.refs.roots import ROOTS, extra_tips
from gclane.repo.repository import Repository
from gclane.repo.root.names import LONGEST_NAME
from gclane.repo.survey import GARBAGE_MEASURED, Pack
from gclane.tasks.gc.state import GcState
from gclane.util.fs import listing, read_start, stamp
from gclane.util.units import show_size


def measure_garbage(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    """Work out how many bytes a full repack would free, and keep that in `state.so_far`."""
    # First, so that one which fails is not tried in a loop.
    stamp(f"{repo.git_dir}/{GARBAGE_MEASURED}", time.time())
    survey = state.survey
    own = survey.own_bytes + loose_bytes(repo)
    if survey.borrows:  # Git would count the lender's bytes too; a borrower's own are few
        state.so_far.garbage = 0 if any(pack.shared for pack in survey.packs) else own
        return
    if any(pack.shared or pack.kept for pack in survey.packs):
        private = [pack for pack in survey.packs if not (pack.shared or pack.kept or pack.cruft)]
        reachable = reached_bytes(repo, ROOTS, extra_tips(repo), ObjectSet.loose_and(repo, private))
    else:
        reachable = queries.bytes_reached(repo.git, *ROOTS, tips=extra_tips(repo), use_bitmap=True)
    state.so_far.garbage = max(0, own - len(survey.packs) * (12 + repo.config.id_length) - reachable)
    note_holders(repo, state)


def note_holders(repo: Repository, state: GcState) -> None:
    """Add notes on what a repack keeps though no ref needs it, with the command that lets it go."""

    def note(code: str, size: int, message: str) -> None:
        if size > WORTH_SAYING:
            repo.note(code, f"about {show_size(size)} {message}")

    worktrees = (
        read_start(entry.path + "/gitdir", LONGEST_NAME).strip()
        for entry in listing(repo.git_dir + "/worktrees").values()
    )
    if any(path[:1] == b"/" and not os.path.exists(path.partition(b"\0")[0]) for path in worktrees):
        size = queries.bytes_reached(
            repo.git, "--all", "--indexed-objects", "--not", "--glob=refs/*", use_bitmap=True
        )
        note(
            "worktrees",
            size,
            "are held only by worktrees, and one has vanished; git worktree prune forgets it",
        )
    if shared := [pack for pack in state.survey.packs if pack.stays_shared and not pack.cruft]:
        objects = ObjectSet.packed(repo, (pack.stem for pack in shared))
        size = sum(pack.size for pack in shared) - reached_bytes(repo, ROOTS, [], objects)
        note(
            "shared-garbage",
            size,
            "of its shared packs are unreachable here; gclane space says how much of it no fork needs",
        )
