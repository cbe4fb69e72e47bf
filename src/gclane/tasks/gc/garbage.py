"""Measuring garbage, and saying what holds the bytes that no ref reaches."""

import os
import time
from collections.abc import Iterable

from gclane.fs import head, listing, stamp
from gclane.repo import refs
from gclane.repo.names import LONGEST_NAME
from gclane.repo.packindex import PackIndex
from gclane.repo.packs import Loose, loose_bytes
from gclane.repo.reach import reached_bytes
from gclane.repo.repository import Repository
from gclane.repo.survey import LOOKED
from gclane.tasks.gc.plan import WORTH_SAYING, PlanInput, own_bytes
from gclane.units import show_size


def measure_garbage(repo: Repository, state: PlanInput) -> None:
    stamp(f"{repo.git_dir}/{LOOKED}", time.time())  # first, so that one which fails is not tried in a loop
    survey = state.survey
    own = own_bytes(survey) + loose_bytes(repo)
    if survey.borrows:  # Git would count the lender's bytes too; a borrower's own are few
        state.so_far.garbage = 0 if any(pack.shared for pack in survey.packs) else own
        return
    if any(pack.shared or pack.kept for pack in survey.packs):
        private = [pack for pack in survey.packs if not (pack.shared or pack.kept or pack.cruft)]
        sources: list[Loose | PackIndex] = [PackIndex(pack.stem, repo.config.id_length) for pack in private]
        reachable = reached_bytes(repo, list(refs.ROOTS), refs.extra_tips(repo), [Loose(repo), *sources])
    else:
        reachable = _disk_usage(repo, *refs.ROOTS, stdin=refs.extra_tips(repo))
    state.so_far.garbage = max(0, own - len(survey.packs) * (12 + repo.config.id_length) - reachable)
    note_holders(repo, state)


def note_holders(repo: Repository, state: PlanInput) -> None:
    """What a repack keeps though no ref needs it, with the command that lets it go."""

    def note(code: str, size: int, message: str) -> None:
        if size > WORTH_SAYING:
            repo.note(code, f"about {show_size(size)} {message}")

    if state.survey.reflog_bytes or state.survey.reftable:
        size = _disk_usage(repo, "--reflog", "--not", "--all")
        note("reflogs", size, "are held only by reflogs; git reflog expire --expire=now --all lets them go")
    worktrees = (
        head(entry.path + "/gitdir", LONGEST_NAME).strip()
        for entry in listing(repo.git_dir + "/worktrees").values()
    )
    if any(path[:1] == b"/" and not os.path.exists(path.partition(b"\0")[0]) for path in worktrees):
        size = _disk_usage(repo, "--all", "--indexed-objects", "--not", "--glob=refs/*")
        note(
            "worktrees",
            size,
            "are held only by worktrees, and one has vanished; git worktree prune forgets it",
        )
    if shared := [pack for pack in state.survey.packs if pack.stays_shared and not pack.cruft]:
        sources: list[Loose | PackIndex] = [PackIndex(pack.stem, repo.config.id_length) for pack in shared]
        size = sum(pack.size for pack in shared) - reached_bytes(repo, list(refs.ROOTS), [], sources)
        note(
            "shared-garbage",
            size,
            "of its shared packs are unreachable here, and stay while a fork links them",
        )


def _disk_usage(repo: Repository, *revisions: str, stdin: Iterable[bytes] = ()) -> int:
    options = ("--objects", "--disk-usage", "--use-bitmap-index")
    return int(repo.git("rev-list", *options, "--stdin", *revisions, "--", stdin=stdin).read())
