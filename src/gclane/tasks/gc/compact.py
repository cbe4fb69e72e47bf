"""The steps that move objects between files. None of them deletes an object."""

import os
import re
import time
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from gclane.fs import modified, stamp
from gclane.repo import refs
from gclane.repo.keeping import search
from gclane.repo.loans import lenders_of
from gclane.repo.packindex import PackIndex, damaged_pack, read_ages, write_ages
from gclane.repo.packs import (
    Holders,
    Loose,
    id_lines,
    install,
    installed_name,
    loose_path,
    pack_objects,
    pack_within_limit,
    retire,
    staging,
    unlink_loose,
)
from gclane.repo.repository import Repository
from gclane.repo.survey import FAN_OUTS, LOOKED, Pack, packs_in
from gclane.repo.tracking import LossDate, loss_dates
from gclane.tasks.gc.deltas import fresh_deltas_win, smaller_pack
from gclane.tasks.gc.garbage import note_holders
from gclane.tasks.gc.plan import PlanInput, own_bytes, packs_to_absorb, packs_to_merge, packs_to_repack
from gclane.units import MIB

# Verifying this much of a pack costs about what one second copy of an object does: it is packed again, and
# every clone has to compute afresh the deltas that lean on it.
VERIFIED_PER_COPY = 4 * MIB
# Past this many objects, finding their names here would take more memory than a server should.
MOST_NAMED = 200_000
# Git follows alternates no deeper.
ALTERNATES_DEPTH = 5


def unlink_copies(repo: Repository, state: PlanInput) -> None:
    loose = Loose(repo)
    if holders := _holders_of_copies(repo, state, [loose]):
        unlink_loose(repo, loose, Holders(repo, holders))


def _holders_of_copies(repo: Repository, state: PlanInput, sources: Sequence[Loose | PackIndex]) -> list[str]:
    """The other packs that hold enough of the sources' objects to be worth verifying."""
    leaving = {source.stem for source in sources if isinstance(source, PackIndex)}
    places = [f"{repo.objects}/{name}" for name in FAN_OUTS] + [stem + ".pack" for stem in leaving]
    newest = min(max(map(modified, places)), state.now)
    indexes = {
        pack: PackIndex(pack.stem, repo.config.id_length)
        for pack in state.survey.packs
        if not pack.cruft and pack.stem not in leaving
    }
    copies, holders = dict.fromkeys(indexes, 0), []
    for fan_out in range(256):
        undecided = [pack for pack in indexes if copies[pack] * VERIFIED_PER_COPY < pack.size]
        if undecided and (ids := {id for source in sources for id in source.ids(fan_out)}):
            for pack in undecided:
                copies[pack] += len(indexes[pack].holding(fan_out, ids))
    for pack in filter(copies.get, indexes):
        with suppress(PermissionError):
            if modified(pack.stem + ".pack") < newest:  # the pack inherits the grace of the fresher copy
                os.utime(pack.stem + ".pack", (newest, newest))
            if copies[pack] * VERIFIED_PER_COPY >= pack.size:
                holders.append(pack.stem)
    return holders


def pack_loose(repo: Repository, state: PlanInput) -> None:
    roomy = repo.free() > repo.policy.min_free
    _pack_together(repo, state, packs_to_absorb(state) if roomy else [], Loose(repo))


def merge_packs(repo: Repository, state: PlanInput) -> None:
    _pack_together(repo, state, packs_to_merge(state), None)


def _pack_together(repo: Repository, state: PlanInput, packs: list[Pack], loose: Loose | None) -> None:
    """One new pack in place of these packs and loose objects, reachable or not."""
    sources: list[Loose | PackIndex] = [PackIndex(pack.stem, repo.config.id_length) for pack in packs]
    sources += [loose] if loose else []
    # A push completes its thin pack with copies of the objects that its deltas lean on.
    staying = _holders_of_copies(repo, state, sources) if packs else []
    options, lines = list[str](), id_lines(sources, Holders(repo, staying))
    if sum(source.count for source in sources) <= MOST_NAMED:
        lines = _with_names(repo, state, lines)
    elif not loose:
        options, lines = ["--stdin-packs"], (os.fsencode(pack.name) + b"\n" for pack in packs)
    with staging(repo) as prefix:
        # How far loose objects shrink is anybody's guess, so only the floor stops those.
        written = pack_within_limit(repo, prefix, options, lines, sum(pack.size for pack in packs))
        holders = Holders(repo, [install(repo, staged) for staged in written] + staying)
    retire(repo, [pack.stem for pack in packs], holders)
    if loose:
        unlink_loose(repo, loose, holders)


def _with_names(repo: Repository, state: PlanInput, lines: Iterable[bytes]) -> Iterator[bytes]:
    """The same ids in history's order and with their paths, by which Git finds good deltas."""
    wanted = dict.fromkeys(line[:-1] for line in lines)
    # Their commits are nearly always the newest, and asking for those is cheaper than asking for each type.
    newest = repo.git.attempt("rev-list", "--all", f"--max-count={len(wanted)}", "--")
    commits = (line for line in newest.stdout if line[:-1] in wanted)
    walk = repo.git.attempt("rev-list", "--objects", "--no-walk", "--missing=print", "--stdin", stdin=commits)
    whole, width = newest.status == walk.status == 0, 2 * repo.config.id_length
    for line in walk.stdout:
        whole = whole and not line.startswith(b"?")
        if (id := line[:width]) in wanted:
            del wanted[id]
            yield id + b" " + line[width + 1 : -1][-200:] + b"\n"  # only the end of a path counts
    if not whole and not state.partial:
        refs.check_connectivity(repo)
    yield from (id + b"\n" for id in wanted)


def repack_full(repo: Repository, state: PlanInput) -> None:
    stamp(f"{repo.git_dir}/{LOOKED}", time.time())
    sources = packs_to_repack(state.survey)
    # A pack's own bitmap needs all reachable objects in that pack.
    alone = not any(pack.stays_shared and not pack.cruft for pack in state.survey.packs)
    options = ["--write-bitmap-index"] * (state.bitmappable and alone)
    worth_sampling = (
        state.order.full and own_bytes(state.survey) > sum(p.size for p in state.survey.packs) / 2
    )
    split(repo, state, sources, options, fresh_deltas_win(repo, refs.ROOTS) if worth_sampling else None)
    note_holders(repo, state)


def split(
    repo: Repository, state: PlanInput, sources: list[Pack], options: list[str], to_beat: int | None = None
) -> None:
    """Turn these packs and the loose objects into a pack of the reachable and one of cruft.

    Given a size `to_beat`, deltas are computed afresh, and that is kept if it comes out smaller.
    """
    loose, stems = Loose(repo), [pack.stem for pack in sources]
    staying = [pack for pack in state.survey.packs if pack.stem not in stems and not pack.cruft]
    borrowed = [pack for folder in _lenders_in_use(repo) for pack in packs_in(folder, state.now)]
    options = [*options, *refs.ROOTS, "--keep-true-parents", "--local", "--honor-pack-keep"]
    options += (f"--keep-pack={pack.name}" for pack in staying if not pack.kept)
    others = [pack.stem for pack in staying + borrowed if not pack.cruft]
    # Neither new pack is installed until both are written, so that a failed attempt leaves nothing.
    with staging(repo) as prefix, staging(repo) as cruft_prefix:
        size = sum(pack.size for pack in sources)
        written = smaller_pack(
            repo,
            to_beat,
            lambda fresh: pack_within_limit(repo, prefix, options + fresh, refs.extra_tips(repo), size),
        )
        repo.sound.update(written)
        same = [installed_name(repo, staged) for staged in written]  # Git may write the very same pack again
        sources = [pack for pack in sources if pack.stem not in same]
        # Read only now: a ref that went while Git was walking has moved the clock.
        leftovers = _Leftovers(repo, sources, loose, loss_dates(repo), repo.survey().refs_changed)
        lines = list(leftovers.find(Holders(repo, written + others)))
        if ages := leftovers.ages:
            cruft = pack_objects(repo, cruft_prefix, (), lines, size=0)
            if not cruft or PackIndex(cruft, repo.config.id_length).count != len(ages):
                raise damaged_pack(cruft_prefix, "lacks objects that Git was told to put in it")
            if leftovers.freshened_packs():  # which of its objects was wanted, nobody can tell
                ages = array("I", [int(time.time())]) * len(ages)
            write_ages(cruft, ages, repo.config.id_length)
            written.append(cruft)
        held = Holders(repo, [install(repo, staged) for staged in written] + others)
    freshened, spared = leftovers.freshened_packs(), leftovers.freshened_loose()
    retire(repo, [pack.stem for pack in sources if pack.stem not in freshened], held)
    unlink_loose(repo, loose, held, spared)
    state.so_far.sorted_out = not spared and all(stem in held for stem in freshened)


def _lenders_in_use(repo: Repository) -> list[str]:
    """The lenders whose copy of an object can stand in for ours.

    Git must read them, also on behalf of those who borrow from this repository.
    """
    if not (lenders := lenders_of(repo.objects)):
        return []
    if any(
        len(lenders_of(each + "/objects")) > ALTERNATES_DEPTH
        for each in search(repo).borrowers_of(repo.objects)
    ):
        return []
    counted = repo.git("count-objects", "-v", config={"core.quotePath": "false"}).read()
    read_by_git = {
        os.path.realpath(os.path.join(repo.git_dir, os.fsdecode(path)))
        for path in re.findall(rb"(?m)^alternate: (.*)", counted)
    }
    return [lender for lender in lenders if lender in read_by_git]


class _Leftovers:
    """What only the sources hold, with the latest time at which each object can have been wanted."""

    def __init__(
        self,
        repo: Repository,
        sources: list[Pack],
        loose: Loose,
        lost: dict[bytes, LossDate],
        refs_changed: float,
    ) -> None:
        self._repo, self._sources, self._loose = repo, sources, loose
        self._lost, self._refs_changed = lost, refs_changed
        self.ages = array("I")  # in the order of the ids, which is that of a pack's index
        self._pack_mtimes: dict[str, float] = {}
        self._loose_mtimes: dict[bytes, float] = {}

    def freshened_packs(self) -> set[str]:
        """Git raises a file's mtime in place of writing an object again, which restarts its grace."""
        return {stem for stem, mtime in self._pack_mtimes.items() if modified(stem + ".pack") != mtime}

    def freshened_loose(self) -> set[bytes]:
        return {id for id, mtime in self._loose_mtimes.items() if self._loose_mtime(id) != mtime}

    def _loose_mtime(self, id: bytes) -> float:
        return modified(f"{self._repo.git_dir}/{loose_path(id)}")

    def _unreachable_since(self, id: bytes) -> float:
        """At the latest: its recorded loss, or else the last change to any ref."""
        date = self._lost.get(id)
        return min(date.at, self._refs_changed) if date and date.is_certain else self._refs_changed

    def find(self, holders: Holders) -> Iterator[bytes]:
        """Their ids as lines for Git, a fan-out at a time."""
        now = time.time()
        indexes = [PackIndex(pack.stem, self._repo.config.id_length) for pack in self._sources]
        tables = {pack.stem: read_ages(pack.stem) for pack in self._sources if pack.cruft}
        for fan_out in range(256):
            self._repo.check()
            contents, loose = [index.ids(fan_out) for index in indexes], self._loose.ids(fan_out)
            ages = dict.fromkeys(holders.unheld(fan_out, chain(loose, *contents)), 1.0)
            for id in filter(ages.__contains__, loose):
                self._loose_mtimes[id] = self._loose_mtime(id)
                ages[id] = max(self._loose_mtimes[id], self._unreachable_since(id), 1)
            for index, ids in zip(indexes, contents, strict=True):
                table = tables.get(index.stem)
                for position, id in zip(index.span(fan_out), ids, strict=True) if ages else ():
                    if id not in ages:
                        continue
                    if table is not None:
                        age = table[position] if len(table) == index.count else now
                        if date := self._lost.get(id):  # it was revived, and lost again
                            age = max(age, min(date.at, self._refs_changed))
                    else:
                        if index.stem not in self._pack_mtimes:
                            self._pack_mtimes[index.stem] = modified(index.stem + ".pack")
                        age = max(self._pack_mtimes[index.stem], self._unreachable_since(id))
                    ages[id] = max(ages[id], age)
            ordered = sorted(ages)
            self.ages.extend(int(min(ages[id], now)) for id in ordered)
            yield b"".join(id.hex().encode() + b"\n" for id in ordered)
