"""The step that expires objects where there is little room. It copies no garbage that it can do without."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from gclane.git import queries
from gclane.git.formats.ids import as_lines
from gclane.git.running import ref_writers
from gclane.maintenance.packing import leaving_out
from gclane.maintenance.packing.indexes import drop_commit_graph
from gclane.maintenance.space import WORTH_SAYING, WouldGrow, freed_by_removing, pack_files, require_no_growth
from gclane.repo.debris import SIDECARS
from gclane.repo.objects import limbo
from gclane.repo.objects.packs import (
    VerifiedPacks,
    drop_midx,
    install,
    installed_name,
    pack_objects,
    remove_pack,
    retire,
    staging,
    unlink_loose,
)
from gclane.repo.objects.sets import ObjectSet, loose_path
from gclane.repo.repository import Repository, as_failure
from gclane.repo.survey import BLOCK, EXPIRED, Pack
from gclane.tasks.gc.expiry import empty_limbo, entering_limbo, must_wait, noted_reason_to_keep
from gclane.tasks.gc.state import GcState
from gclane.tasks.gc.unreachable import Garbage, Holding
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import remove, stamp
from gclane.util.units import show_size

# On ext4 each folder takes a block: limbo's own, and some for loose objects.
LIMBO_ROOM = 8 * BLOCK


def expire_in_place(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    """Take the expired objects out of each file that holds some, starting with what needs least room.

    With a shortened grace they are deleted at once, which may make room for the files that did not fit.
    """
    while not (must_wait(repo) or noted_reason_to_keep(repo)):
        stamp(f"{repo.git_dir}/{EXPIRED}", time.time())
        this_round = _Round(repo, state)
        if this_round.make_room_for_limbo():
            state = state.refreshed(repo)
            continue
        has_moved, no_room = this_round.move_to_limbo()
        free, state = state.free, state.refreshed(repo)
        if has_moved and state.grace_shortened and state.survey.limbo:
            empty_limbo(repo, state, [])
            state = state.refreshed(repo)
        if not no_room:
            return
        if not (has_moved and state.grace_shortened and state.free > free):
            raise no_room


def in_order(holdings: list[Holding], state: GcState) -> list[Holding]:
    return sorted(holdings, key=lambda each: each.room(through_limbo=not state.grace_shortened))


class _Round:
    """One search for expired objects, and the move of as many as there is room for."""

    def __init__(self, repo: Repository, state: GcState) -> None:
        self._repo, self._state = repo, state
        self._garbage = Garbage(repo, state)
        self._through_limbo = not state.grace_shortened
        self._holdings = in_order(self._garbage.older_than(state.now - state.grace), state)

    def move_to_limbo(self) -> tuple[bool, JobFailure | None]:
        """Returns whether anything was moved, and why the first file that did not fit stays."""
        repo, state, holdings = self._repo, self._state, self._holdings
        self._note_what_stays()
        if not holdings or must_wait(repo):
            return False, None
        has_moved, no_room = False, None
        with entering_limbo(repo):
            for holding in holdings:
                try:
                    self._move(holding)
                except WouldGrow:
                    repo.note("left-out", "some expired objects stay, since moving them would fill the disk")
                except (OSError, JobFailure) as error:
                    if as_failure(error).code is not ErrorCode.NO_SPACE:
                        raise
                    no_room = no_room or as_failure(error)
                    has_moved = has_moved or os.path.isdir(repo.limbo)
                else:
                    has_moved = True
                    if state.so_far.garbage:
                        state.so_far.garbage = max(0, state.so_far.garbage - holding.expired)
        return has_moved, no_room

    def _note_what_stays(self) -> None:
        garbage, expired = self._garbage, {id for each in self._holdings for id in each.ids}
        if self._through_limbo or len(expired) == len(garbage.ages):
            return
        size = garbage.bytes_of(garbage.older_than(math.inf)) - garbage.bytes_of(self._holdings)
        if size > WORTH_SAYING:
            message = f"about {show_size(size)} became unreachable within this grace, and stay"
            self._repo.note("in-grace", message)

    def make_room_for_limbo(self) -> bool:
        """If limbo itself does not fit, delete files that have only expired objects. False if none went.

        They cannot be put back, so no push may be running, and no ref may have moved since the search began.
        A new push finds no room until the last has gone.
        """
        repo, state, dates = self._repo, self._state, self._garbage.dates
        if state.free >= LIMBO_ROOM or self._through_limbo or state.survey.cut_history:
            return False
        files = [path for path in self._garbage.files_of(self._holdings) if not path.endswith(SIDECARS)]
        if not (files and repo.wait_for_pushes()):
            return False
        files.sort(key=lambda path: -freed_by_removing([path]))
        for holding in self._holdings:
            self._drop_graph_for(holding)
        drop_midx(repo)
        has_changed = repo.survey().refs_changed != state.survey.refs_changed
        if has_changed or dates.freshened_packs() or dates.freshened_loose() or ref_writers(repo.git_dir):
            return False
        for path in files:
            if path.endswith(".pack"):
                remove_pack(path.removesuffix(".pack"))
            else:
                remove(path)
            if repo.free() >= LIMBO_ROOM:
                break
        state.so_far.garbage = None
        return True

    def _move(self, holding: Holding) -> None:
        self._repo.require_room(holding.room(through_limbo=self._through_limbo))
        if not holding.pack:
            self._move_loose(holding)
        elif holding.pack.stem in self._garbage.dates.freshened_packs():
            return  # Git has wanted one of its objects again
        elif holding.rest:
            self._split(holding, holding.pack.stem)
        else:
            self._retire(holding, holding.pack.stem, None, limbo.add(self._repo, holding.pack.stem))

    def _split(self, holding: Holding, stem: str) -> None:
        """Put a pack of its other objects in its place. Limbo gets a pack of the expired, or the old one."""
        repo, times = self._repo, leaving_out.times_of(stem)
        with staging(repo) as prefix:
            rest = leaving_out.write_rest(repo, stem, holding.ids, prefix, 0) or ""
            expired = (
                pack_objects(repo, prefix, (), as_lines(holding.ids), 0) if self._through_limbo else None
            )
            if self._state.must_not_grow:
                require_no_growth(filter(None, (rest, expired)), pack_files([stem]))
            if stem in self._garbage.dates.freshened_packs():
                return
            leaving_out.copy_ages(repo, stem, holding.ids, rest)
            leaving_out.set_times(rest, times)
            in_limbo = self._add_staged(expired) if expired else limbo.add(repo, stem)
            new = install(repo, rest)
        self._retire(holding, stem, new, in_limbo)

    def _retire(self, holding: Holding, stem: str, new: str | None, in_limbo: str) -> None:
        repo = self._repo
        leaving_out.require_rest_in(repo, stem, holding.ids, new)
        self._drop_graph_for(holding)
        repo.sound.add(in_limbo)  # just written, or the very files that are being retired
        retire(repo, [stem], VerifiedPacks(repo, filter(None, (new, in_limbo))))

    def _move_loose(self, holding: Holding) -> None:
        repo = self._repo
        if not self._through_limbo:
            self._drop_graph_for(holding)
            # In order, so that a disk with room for few more folders fills each.
            for id in sorted(holding.ids - self._garbage.dates.freshened_loose()):
                with suppress(FileNotFoundError):
                    limbo.add_loose(repo, id)
            return
        with staging(repo) as prefix:
            staged = pack_objects(repo, prefix, (), as_lines(holding.ids), 0) or ""
            if self._state.must_not_grow:
                require_no_growth([staged], (f"{repo.git_dir}/{loose_path(id)}" for id in holding.ids))
            self._drop_graph_for(holding)
            holders = VerifiedPacks(repo, [self._add_staged(staged)])
        unlink_loose(repo, ObjectSet.loose(repo), holders, self._garbage.dates.freshened_loose())

    def _add_staged(self, staged: str) -> str:
        return limbo.add(self._repo, staged, os.path.basename(installed_name(self._repo, staged)))

    def _drop_graph_for(self, holding: Holding) -> None:
        """Drop the commit-graph if commits go, since one that is missing from under it breaks fetches."""
        if any(queries.of_type(self._repo.git, holding.ids, "commit")):
            drop_commit_graph(self._repo)
