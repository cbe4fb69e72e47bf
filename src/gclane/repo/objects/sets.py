"""A set of objects, read from the files that hold them. It starts no Git."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gclane.git.formats.ids import ObjectId, fan_out_of, split_ids
from gclane.git.formats.packindex import PackIndex, tail
from gclane.repo.repository import Repository
from gclane.repo.survey import FAN_OUTS, LOOSE_NAME, LimboPack, Pack
from gclane.util.fs import listing, status_of


class ObjectSet:
    """The objects of some packs, the loose ones at one moment, or both. One that is in two comes twice."""

    def __init__(self, parts: Iterable["PackIndex | _Loose"]) -> None:
        self._parts = list(parts)
        self.count = sum(part.count for part in self._parts)

    @classmethod
    def packed(cls, repo: Repository, stems: Iterable[str]) -> "ObjectSet":
        return cls(PackIndex(stem, repo.config.id_length) for stem in stems)

    @classmethod
    def loose(cls, repo: Repository) -> "ObjectSet":
        return cls([_Loose(repo)])

    @classmethod
    def loose_and(cls, repo: Repository, packs: Iterable[Pack | LimboPack]) -> "ObjectSet":
        """The loose objects together with those of these packs."""
        return cls.loose(repo) | cls.packed(repo, (pack.stem for pack in packs))

    @classmethod
    def own(cls, repo: Repository) -> "ObjectSet":
        """All that is in its own folders, limbo included. What it borrows may be another account's."""
        survey = repo.survey()
        return cls.loose_and(repo, [*survey.packs, *(pack for pack in survey.limbo if pack.has_index)])

    def __or__(self, other: "ObjectSet") -> "ObjectSet":
        return ObjectSet([*self._parts, *other._parts])

    def __iter__(self) -> Iterator[ObjectId]:
        return (id for fan_out in self.fan_outs() for id in self.ids(fan_out))

    def fan_outs(self) -> list[int]:
        """The first bytes that its ids may have, in order."""
        return sorted({fan_out for part in self._parts for fan_out in part.fan_outs()})

    def ids(self, fan_out: int) -> list[ObjectId]:
        """Its ids whose first byte is `fan_out`."""
        return [id for part in self._parts for id in part.ids(fan_out)]

    def without(self, other: "ObjectSet") -> Iterator[ObjectId]:
        """Its ids that the other set does not list, sorted."""
        for fan_out in self.fan_outs():
            rest = set(self.ids(fan_out))
            for part in other._parts:
                rest -= part.holding(fan_out, rest)
            yield from sorted(rest)

    def among(self, ids: Iterable[ObjectId]) -> set[ObjectId]:
        """Those of the ids that are in it."""
        wanted = defaultdict[int, set[ObjectId]](set)
        for id in ids:
            wanted[fan_out_of(id)].add(id)
        return {
            id
            for fan_out, some in wanted.items()
            for part in self._parts
            for id in part.holding(fan_out, some)
        }


class _Loose:
    """The loose objects at one moment, read like a pack's index and kept as small."""

    def __init__(self, repo: Repository) -> None:
        self._length = length = repo.config.id_length
        self._tables = {}
        for fan_out in repo.checking(int(name, 16) for name in FAN_OUTS.intersection(listing(repo.objects))):
            ids = (id for id in loose_ids(repo.objects, fan_out) if len(id) == 2 * length)
            self._tables[fan_out] = bytes.fromhex("".join(ids))
        self.count = sum(map(len, self._tables.values())) // length

    def fan_outs(self) -> list[int]:
        return list(self._tables)

    def ids(self, fan_out: int) -> Sequence[ObjectId]:
        return split_ids(self._tables.get(fan_out, b""), self._length)

    def holding(self, fan_out: int, wanted: set[ObjectId]) -> set[ObjectId]:
        return wanted.intersection(self.ids(fan_out))


def loose_path(id: ObjectId) -> str:
    """The path of a loose object, below the Git folder."""
    return f"objects/{id[:2]}/{id[2:]}"


def loose_ids(objects_dir: str, fan_out: int) -> set[ObjectId]:
    prefix = f"{fan_out:02x}"
    return {prefix + name for name in listing(f"{objects_dir}/{prefix}") if LOOSE_NAME.fullmatch(name)}


def loose_bytes(repo: Repository) -> int:
    files = (status_of(f"{repo.git_dir}/{loose_path(id)}") for id in ObjectSet.loose(repo))
    return sum(file.st_size for file in files if file)


def packs_by_checksum(repo: Repository, folders: list[str]) -> dict[str, PackIndex]:
    """The packs of these object folders and of limbo, by their checksums, which a move leaves as they are."""
    length, packs = repo.config.id_length, {}
    for folder in (*(f"{each}/pack" for each in folders), repo.limbo):
        entries = listing(folder)
        for name, entry in entries.items():
            if name.endswith(".idx") and name[:-3] + "pack" in entries:
                packs[tail(entry.path, 2 * length)[:length].hex()] = PackIndex(entry.path[:-4], length)
    return packs
