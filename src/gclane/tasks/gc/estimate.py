"""What each step of a gc would free and how much room it needs, worked out on a model. Starts no Git."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from gclane.git.formats.ids import FIRST_BYTES, ObjectId
from gclane.git.formats.packindex import PackIndex
from gclane.maintenance.dating import bytes_by_age, worthwhile_losses
from gclane.maintenance.packing.choice import packs_to_repack
from gclane.maintenance.packing.deltas import Win
from gclane.maintenance.packing.repack import VERIFIED_PER_COPY
from gclane.maintenance.space import INDEX_BYTES, PACK_BYTES, freed_by_removing, pack_files
from gclane.repo.objects.sets import ObjectSet, loose_ids, loose_path
from gclane.repo.survey import BLOCK, FAN_OUTS, Pack
from gclane.tasks.gc.in_place import in_order
from gclane.tasks.gc.similar import Stored, share_left_by_deltas
from gclane.tasks.gc.state import GcState
from gclane.tasks.gc.unreachable import Holding
from gclane.util.errors import JobFailure
from gclane.util.fs import status_of
from gclane.util.usage import Usage, on_disk

# For each object: a multi-pack-index with its bitmap; and a commit-graph, where one in five is a commit.
BITMAP_BYTES, GRAPH_BYTES = 45, 15
# A line of packed-refs.
REF_BYTES = 80
# Listing a pack with more objects takes more memory than a server should, so it is judged by its size.
MOST_LISTED = 100_000
# The same goes for the fullest of some packs from this size on, which saves most of the time.
FULLEST_LISTED = 5000
# How far deltas are taken to fall short of the sample, when it is judged whether a pack fits.
DOUBT = 1.5


class Cost(NamedTuple):
    frees: int = 0  # negative if the disk gets fuller
    room: int = 0  # free bytes that the work needs meanwhile


class Model:
    """A repository's files. A method gives the cost of a step, and changes `state` as the step would."""

    def __init__(
        self,
        git_dir: str,
        state: GcState,
        expired: Sequence[Holding] | None = None,
        win: Win | None = None,
        leaned_on: int = 0,
    ) -> None:
        """The last three are what a walk of the history has found, if there was one."""
        so_far = replace(state.so_far, tried=set(state.so_far.tried))
        self.state = replace(state, survey=copy(state.survey), so_far=so_far)
        self._git_dir, self._survey = git_dir, self.state.survey
        self._expired, self._win, self._leaned_on = expired, win, leaned_on
        self._deleted = {id for each in expired or () for id in each.ids if state.grace_shortened}
        # By stem, the packs that it has made up: their objects as stored today, and the bytes of others.
        self._new: dict[str, tuple[dict[ObjectId, Stored], int]] = {}

    def copy(self) -> "Model":
        """A model on which a step can be tried without changing this one."""
        other = copy(self)
        other.state = replace(self.state, survey=copy(self._survey))
        other._survey = other.state.survey
        return other

    def nothing(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        yield Cost()

    def clear_debris(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        usage = Usage.of(*self._survey.debris, *self._survey.empty_ref_folders)
        yield Cost(usage.total - usage.linked)

    def empty_limbo(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        yield Cost(freed_by_removing(pack_files(pack.stem for pack in self.state.expired_limbo)))

    def expire_reflogs(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        yield Cost(room=self._survey.reflog_bytes)

    def unlink_copies(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        yield Cost(self._remove_loose(self._held_by(self._survey.packs, self._loose)))

    def drop_spare_packs(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        yield Cost(self._remove(packs))

    def measure_garbage(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        """It is taken to find what the record knows of, and the objects that are in two packs."""
        own = [pack for pack in packs_to_repack(self.state) if not pack.cruft]
        copies = sum(pack.size for pack in own) - self._distinct(own, {})[1] if len(own) > 1 else 0
        lost = sum(event.size for event in worthwhile_losses(self._survey, self.state.now))
        self.state.so_far.garbage = copies + lost
        yield Cost()

    def expire_in_place(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        through_limbo = not self.state.grace_shortened
        for holding in in_order(self._holdings(), self.state):
            yield Cost(holding.frees(through_limbo=through_limbo), holding.room(through_limbo=through_limbo))
            if not holding.pack:
                self._remove_loose(holding.ids)
            elif holding.pack in self._survey.packs:
                self._remove([holding.pack])
                if holding.rest:
                    rest = {
                        id: each
                        for id, each in self._distinct([holding.pack], {})[0].items()
                        if id not in holding.ids
                    }
                    listed = sum(each.size + INDEX_BYTES for each in rest.values()) + PACK_BYTES
                    self._add(rest, max(0, holding.rest - listed), holding.rest, ages=holding.pack.ages)
            self.state.so_far.garbage = max(0, (self.state.so_far.garbage or 0) - holding.expired)

    def repack_full(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        frees, room = self._rewrite(packs, with_loose=True, is_full=True)
        if not (self._win or (self.state.grace_shortened and self.state.expires_in_place)):
            frees, room = frees - self._leaned_on, room + self._leaned_on
        if self.state.grace_shortened and not self.state.expires_in_place:  # the garbage is copied first
            room += sum(holding.expired for holding in self._expired or ())
        if self.state.bitmappable and not self.state.must_not_grow:
            self._survey.packs[-1] = self._survey.packs[-1]._replace(bitmap=True)
            self._survey.midx_bitmap = False
        yield Cost(frees - PACK_BYTES, room + PACK_BYTES)

    def expire_cruft(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        """The old cruft goes to limbo whole, and its objects that are still in grace are copied."""
        if self.state.grace_shortened or not self.state.expired_ages:
            yield Cost()
            return
        cutoff = self.state.now - self.state.grace
        young = sum(size for pack in self.state.cruft for age, size in bytes_by_age(pack) if age > cutoff)
        yield Cost(-young, young)

    def pack_loose(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        yield self._rewrite(packs, with_loose=True)

    def merge_packs(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        yield self._rewrite(packs, with_loose=False)

    def pack_refs(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        count, status = self._survey.loose_refs, status_of(self._git_dir + "/packed-refs")
        added = count * REF_BYTES + (0 if status else BLOCK)
        frees = 0 if self._survey.reftable else count * BLOCK - added
        yield Cost(max(0, frees), added + (on_disk(status) if status else 0))

    def write_bitmap(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        size = BITMAP_BYTES * sum(pack.objects for pack in self._survey.packs)
        yield Cost(-BITMAP_BYTES * sum(pack.objects for pack in self._survey.packs if not pack.in_midx), size)

    def write_commit_graph(self, packs: Sequence[Pack]) -> Iterator[Cost]:
        since = self._survey.graph_written
        size = GRAPH_BYTES * sum(pack.objects for pack in self._survey.packs if pack.written > since)
        yield Cost(0 if since else -size, size)

    def _holdings(self) -> list[Holding]:
        """Where the expired objects are. With no walk, only those in cruft are known, by their ages."""
        if self._expired is not None:
            return list(self._expired)
        holdings, cutoff = [], self.state.now - self.state.grace
        for pack in self.state.cruft:
            old = sum(size for age, size in bytes_by_age(pack) if age <= cutoff)
            rest = pack.size - old + PACK_BYTES if max(pack.ages or [0]) > cutoff else 0
            if old and not (rest and pack.stays_shared):
                holdings.append(Holding(pack, frozenset(), old, rest, self._on_disk(pack)))
        return holdings

    def _rewrite(self, packs: Sequence[Pack], *, with_loose: bool, is_full: bool = False) -> Cost:
        """Put one pack in place of these, and perhaps of the loose objects."""
        objects, size = self._distinct(packs, self._loose if with_loose else {})
        staying = [pack for pack in self._survey.packs if pack not in packs]
        for id in self._held_by(staying, objects, however_few=is_full):
            size -= objects.pop(id).size
        listed = sum(each.size for each in objects.values())
        # With a win, the sample that found it knows better.
        share = 1 if is_full and self._win else share_left_by_deltas(list(objects.values()))
        count = len(objects) + sum(pack.objects for pack in self._too_large(packs))
        fixed = size - listed + INDEX_BYTES * count + PACK_BYTES
        removed = self._remove(packs)
        if with_loose:
            removed += self._remove_loose(list(self._loose))
            removed += sum(map(on_disk, filter(None, map(status_of, self._fan_outs))))
            self._fan_outs = []
        written = fixed + round(listed * share)
        if is_full and self._win:
            reachable = size - sum(each.size for id, each in objects.items() if id in self._win.others)
            written -= max(0, min(reachable, self._win.now) - self._win.then)
        self._add(objects, size - listed, written)
        return Cost(removed - written, fixed + round(listed * min(1, DOUBT * share + 1 / 20)))

    def _distinct(
        self, packs: Sequence[Pack], loose: dict[ObjectId, Stored]
    ) -> tuple[dict[ObjectId, Stored], int]:
        """The smallest copy of each object that stays, and the bytes of all. Large packs are not listed.

        A push completes its pack with whole copies of the objects that its deltas lean on.
        """
        objects: dict[ObjectId, Stored] = {}
        large = self._too_large(packs)
        for copies in (loose.items(), *(self._listed(pack) for pack in packs if pack not in large)):
            for id, stored in copies:
                if id not in self._deleted and (id not in objects or stored.size < objects[id].size):
                    objects[id] = stored
        for id in self._held_by(large, objects, however_few=True):
            del objects[id]
        size = sum(each.size for each in objects.values())
        size += sum(self._new[pack.stem][1] for pack in packs if pack.stem in self._new)
        for at, pack in enumerate(large):
            rest = (each.rest for each in self._expired or () if each.pack == pack and self._deleted)
            size += round(next(rest, pack.size) * _share_not_in(pack, large[:at]))
        return objects, size

    def _too_large(self, packs: Sequence[Pack]) -> list[Pack]:
        """Those of the packs that are not listed, the fullest first."""
        real = sorted((pack for pack in packs if pack.stem not in self._new), key=lambda pack: -pack.objects)
        return [
            pack for at, pack in enumerate(real) if pack.objects > (MOST_LISTED if at else FULLEST_LISTED)
        ]

    def _listed(self, pack: Pack) -> Iterable[tuple[ObjectId, Stored]]:
        if pack.stem in self._new:
            return self._new[pack.stem][0].items()
        with suppress(OSError, JobFailure):  # damaged, or just repacked
            places, file = PackIndex.of_any_hash(pack.stem).places(), pack.stem + ".pack"
            return [(id, Stored(size, file, offset)) for id, offset, size in places]
        return [("0" * 40, Stored(pack.size, pack.stem + ".pack", 0))]

    def _held_by(
        self, packs: Sequence[Pack], ids: Iterable[ObjectId], *, however_few: bool = False
    ) -> set[ObjectId]:
        """Those of the ids that a gc finds in these packs. It verifies no pack for the sake of a few."""
        held: set[ObjectId] = set()
        for pack in packs:
            if pack.cruft or pack.stem in self._new:
                continue
            with suppress(OSError, JobFailure):
                copies = ObjectSet([PackIndex.of_any_hash(pack.stem)]).among(ids)
                if however_few or len(copies) * VERIFIED_PER_COPY >= pack.size:
                    held |= copies
        return held

    @cached_property
    def _loose(self) -> dict[ObjectId, Stored]:
        ids = (id for fan_out in FIRST_BYTES for id in loose_ids(self._git_dir + "/objects", fan_out))
        paths = ((id, f"{self._git_dir}/{loose_path(id)}") for id in ids)
        return {id: Stored(status.st_size, path) for id, path in paths if (status := status_of(path))}

    @cached_property
    def _fan_outs(self) -> list[str]:
        return [f"{self._git_dir}/objects/{name}" for name in FAN_OUTS]

    def _remove_loose(self, ids: Iterable[ObjectId]) -> int:
        going = self._loose.keys() & ids
        freed = freed_by_removing(self._loose[id].file for id in going)
        self._loose = {id: stored for id, stored in self._loose.items() if id not in going}
        self._survey.loose = len(self._loose)
        return freed

    def _remove(self, packs: Sequence[Pack]) -> int:
        self._survey.packs = [pack for pack in self._survey.packs if pack not in packs]
        return sum(map(self._on_disk, packs))

    def _on_disk(self, pack: Pack) -> int:
        return pack.size if pack.stem in self._new else freed_by_removing(pack_files([pack.stem]))

    def _add(
        self, objects: dict[ObjectId, Stored], unlisted: int, size: int, ages: frozenset[int] | None = None
    ) -> None:
        pack = Pack(f"new-{len(self._new)}", size, max(1, len(objects)), written=self.state.now, ages=ages)
        self._new[pack.stem] = objects, unlisted
        self._survey.packs = [*self._survey.packs, pack]


def _share_not_in(pack: Pack, others: Sequence[Pack]) -> float:
    """The share of a large pack's objects that the others lack. Ids are random, so one fan-out tells."""
    with suppress(OSError, JobFailure, ZeroDivisionError):
        ids = set(PackIndex.of_any_hash(pack.stem).ids(0))
        return len(ids.difference(*(PackIndex.of_any_hash(other.stem).ids(0) for other in others))) / len(ids)
    return 1
