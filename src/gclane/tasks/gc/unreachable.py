"""Finding the unreachable objects where they lie, and what it takes to get the expired ones out."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.packindex import PackIndex
from gclane.maintenance.dating import Unreachable
from gclane.maintenance.space import INDEX_BYTES, PACK_BYTES, freed_by_removing, pack_files
from gclane.maintenance.state import RepoState
from gclane.repo.objects.reach import Reached, closure, links
from gclane.repo.objects.sets import ObjectSet, loose_path
from gclane.repo.refs.roots import ROOTS, extra_tips
from gclane.repo.repository import Repository
from gclane.repo.survey import Pack
from gclane.tasks.gc.similar import Stored, share_left_by_deltas
from gclane.util.fs import status_of


class Holding(NamedTuple):
    """A pack that holds expired objects, or else the loose ones that have expired."""

    pack: Pack | None
    ids: frozenset[ObjectId]  # the expired ones
    expired: int  # the bytes that they take in a pack
    rest: int  # the bytes of a pack of its other objects; 0 if there are none
    on_disk: int  # what its files alone keep on the disk

    def room(self, *, through_limbo: bool) -> int:
        """What has to be written. Limbo keeps only packs, and none that has other objects too."""
        is_ready = self.pack and not self.rest
        return self.rest + (self.expired + PACK_BYTES if through_limbo and not is_ready else 0)

    def frees(self, *, through_limbo: bool) -> int:
        room = self.room(through_limbo=through_limbo)
        return 0 if through_limbo and not room else self.on_disk - room


class Garbage:
    """The unreachable objects in the files that a gc may remove, with their ages. It walks the history."""

    def __init__(
        self, repo: Repository, state: RepoState, *, with_shared: bool = False, roots: Sequence[str] = ROOTS
    ) -> None:
        self._repo = repo
        # One fork's own copy of the rest of a shared pack would only fill the disk.
        self._packs = [
            pack
            for pack in state.survey.packs
            if not pack.kept and (with_shared or pack.cruft or not pack.stays_shared)
        ]
        self._loose = ObjectSet.loose(repo)  # before the walk, so that nothing newer is taken for unreachable
        walk = queries.objects(repo.git, *roots, tips=extra_tips(repo)).required()
        self.dates = Unreachable(repo, self._packs, self._loose)
        ids = list(self.dates.find(Reached(walk, repo.config.id_length)))
        self.ages = dict(zip(ids, self.dates.ages, strict=True))

    def older_than(self, cutoff: float) -> list[Holding]:
        """Where the objects lie that are `expired_by` then."""
        if not (expired := self.expired_by(cutoff)):
            return []
        found = [self._in_pack(pack, expired) for pack in self._packs]
        return [each for each in (*found, self._among_loose(expired)) if each]

    def expired_by(self, cutoff: float) -> set[ObjectId]:
        """The objects that were unreachable by then, apart from those that a younger one needs."""
        young = [id for id, age in self.ages.items() if age > cutoff]
        if len(young) == len(self.ages):
            return set()
        return self.ages.keys() - (closure(young, self._links) if young else ())

    def files_of(self, holdings: list[Holding]) -> Iterator[str]:
        """The files that hold nothing but those objects."""
        for holding in holdings:
            if not holding.pack:
                yield from (f"{self._repo.git_dir}/{loose_path(id)}" for id in holding.ids)
            elif not holding.rest:
                yield from pack_files([holding.pack.stem])

    def bytes_of(self, holdings: list[Holding]) -> int:
        """What deleting those objects frees, once a gc has packed the loose ones."""
        size = 0
        for holding in holdings:
            if holding.pack:
                size += max(0, holding.frees(through_limbo=False))
            elif holding.on_disk:
                paths = self.files_of([holding])
                files = [Stored(status.st_size, path) for path in paths if (status := status_of(path))]
                size += round(min(holding.expired, holding.on_disk) * share_left_by_deltas(files))
        return size

    @cached_property
    def _links(self) -> dict[ObjectId, list[ObjectId]]:
        named = links(self._repo.git, self.ages, self._repo.config.id_length)
        return {id: [each for each in others if each in self.ages] for id, others in named}

    def _in_pack(self, pack: Pack, expired: set[ObjectId]) -> Holding | None:
        objects = ObjectSet.packed(self._repo, [pack.stem])
        ids = objects.among(expired)
        if not ids or (pack.stays_shared and len(ids) < objects.count):
            return None
        return holding_of(self._repo, pack, ids)

    def _among_loose(self, expired: set[ObjectId]) -> Holding | None:
        if not (ids := self._loose.among(expired)):
            return None
        paths = [f"{self._repo.git_dir}/{loose_path(id)}" for id in ids]
        size = sum(status.st_size + INDEX_BYTES for status in map(status_of, paths) if status)
        return Holding(None, frozenset(ids), size, 0, freed_by_removing(paths))


def holding_of(repo: Repository, pack: Pack, ids: set[ObjectId]) -> Holding:
    """The sizes of a pack's two parts: these objects, and the rest."""
    index, rest, size = PackIndex(pack.stem, repo.config.id_length), 0, pack.size
    if len(ids) < index.count:
        # An object whose delta leans on an expired one takes over about its bytes.
        staying = closure((id for id in index if id not in ids), queries.delta_bases(repo.git, index))
        rest, size = PACK_BYTES, 0
        for id, _, length in index.places():
            rest += length + INDEX_BYTES if id in staying else 0
            size += length + INDEX_BYTES if id in ids else 0
    return Holding(pack, frozenset(ids), size, rest, freed_by_removing(pack_files([pack.stem])))
