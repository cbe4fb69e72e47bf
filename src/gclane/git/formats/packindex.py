"""A pack's index and a cruft pack's table of ages, as gitformat-pack(5) lays them out."""

import hashlib
import os
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gclane.git.formats.ids import ObjectId, fan_out_of, split_ids
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import read_at, read_start, reading
from gclane.util.units import MIB

_VERSION_2 = b"\xfftOc\0\0\0\2"
_AGES_HEADER = struct.Struct(">4sII")
# A binary search for one id takes about as long as listing this many.
_SEARCH_COST = 16
HASHES = {20: "sha1", 32: "sha256"}


class PackIndex:
    """The ids in a pack's .idx file. `stem` is that file's path without the extension.

    It is read one fan-out at a time (ids with the same first byte), so that memory stays small.
    """

    def __init__(self, stem: str, id_length: int) -> None:
        self.stem, self.id_length = stem, id_length
        with reading(stem + ".idx") as file:
            header = file.read(8 + 1024) or b""
            size = os.fstat(file.fileno()).st_size
        # Version 1 has no signature, and puts each object's offset before its id.
        fan_outs_at, self._gap = (8, 0) if header.startswith(_VERSION_2) else (0, 4)
        self._ids_at = fan_outs_at + 1024
        self._bounds = [0, *struct.unpack_from(">256I", header.ljust(8 + 1024, b"\xff"), fan_outs_at)]
        self.count: int = self._bounds[-1]
        if self._bounds != sorted(self._bounds) or size < self._ids_at + self.count * (id_length + 4):
            raise damaged_pack(stem, "has a truncated or corrupt index")

    @classmethod
    def of_any_hash(cls, stem: str) -> "PackIndex":
        """Open an index, and tell its hash from its size.

        An index of SHA-256 ids takes 40 bytes an object. One of SHA-1 ids never takes over 36.
        """
        index = cls(stem, 20)
        is_sha256 = os.stat(stem + ".idx").st_size >= index._ids_at + 40 * index.count + 64
        return cls(stem, 32) if is_sha256 else index

    def verified(self) -> "PackIndex":
        """Check the whole index against its checksum, for an answer that rests on an id being absent."""
        digest = hashlib.new(HASHES[self.id_length])
        with reading(self.stem + ".idx") as file:
            left = os.fstat(file.fileno()).st_size - self.id_length
            while data := file.read(min(left, MIB)):
                digest.update(data)
                left -= len(data)
            if file.read(self.id_length) != digest.digest():
                raise damaged_pack(self.stem, "has an index that does not match its checksum")
        return self

    def offsets(self) -> list[int]:
        """Where each object begins in the pack, in the order of the ids. Only for version 2."""
        with reading(self.stem + ".idx") as file:
            file.seek(self._ids_at + self.count * (self.id_length + 4))
            table = file.read().ljust(4 * self.count, b"\0")
        small = struct.unpack_from(f">{self.count}I", table)
        large = table[4 * self.count :]
        # The top bit marks a place in the table of 64-bit offsets.
        return [at if at < 1 << 31 else int.from_bytes(large[8 * (at - (1 << 31)) :][:8]) for at in small]

    def places(self) -> Iterator[tuple[ObjectId, int, int]]:
        """Each id with its offset and the bytes that it takes, in the order of the pack."""
        end = os.stat(self.stem + ".pack").st_size - self.id_length
        if self._gap:  # version 1, of which only the order of the ids and the average are given
            return ((id, 0, end // self.count) for id in self)
        ordered = [*sorted(zip(self.offsets(), self, strict=True)), (end, "")]
        return ((id, start, after - start) for (start, id), (after, _) in pairwise(ordered))

    def fan_outs(self) -> list[int]:
        """The first bytes that its ids have."""
        return [fan_out for fan_out, (start, end) in enumerate(pairwise(self._bounds)) if start < end]

    def span(self, fan_out: int) -> range:
        """The positions in the index of the ids with this first byte."""
        return range(self._bounds[fan_out], self._bounds[fan_out + 1])

    def ids(self, fan_out: int) -> Sequence[ObjectId]:
        table, starts = self._table(fan_out)
        if self._gap:
            table = b"".join(table[start : start + self.id_length] for start in starts)
        return split_ids(table, self.id_length)

    def __iter__(self) -> Iterator[ObjectId]:
        return (id for fan_out in self.fan_outs() for id in self.ids(fan_out))

    def __contains__(self, id: ObjectId) -> bool:
        return bool(self.holding(fan_out_of(id), {id}))

    def holding(self, fan_out: int, wanted: set[ObjectId]) -> set[ObjectId]:
        """Those of the wanted ids that are in this pack."""
        if len(wanted) * _SEARCH_COST >= len(self.span(fan_out)):
            return wanted.intersection(self.ids(fan_out))
        table, starts = self._table(fan_out)

        def id_at(start: int) -> ObjectId:
            return table[start : start + self.id_length].hex()

        return {id for id in wanted if id_at(starts[bisect_right(starts, id, key=id_at) - 1]) == id}

    def _table(self, fan_out: int) -> tuple[bytes, range]:
        """The bytes of one fan-out's entries, and where each id starts in them."""
        if not (span := self.span(fan_out)):
            return b"", span
        stride = self._gap + self.id_length
        table = read_at(self.stem + ".idx", self._ids_at + span.start * stride, len(span) * stride)
        return table, range(self._gap, len(table), stride)


def read_ages(stem: str) -> Sequence[int]:
    """A cruft pack's mtimes, in the order of its index. Empty if the table is damaged."""
    with reading(stem + ".mtimes") as file:
        table = file.read() or b""
    id_length = 32 if table[11:12] == b"\2" else 20
    body, checksum = table[:-id_length], table[-id_length:]
    if len(body) < _AGES_HEADER.size + id_length or hashlib.new(HASHES[id_length], body).digest() != checksum:
        return ()
    return struct.unpack_from(
        f">{(len(body) - _AGES_HEADER.size - id_length) // 4}I", body, _AGES_HEADER.size
    )


def write_ages(stem: str, ages: Sequence[int], id_length: int) -> None:
    """Make a staged pack a cruft pack."""
    body = _AGES_HEADER.pack(b"MTME", 1, 1 if id_length == 20 else 2)
    body += struct.pack(f">{len(ages)}I", *ages) + tail(stem + ".pack", id_length)
    with open(stem + ".mtimes", "xb") as file:
        os.fchmod(file.fileno(), os.stat(stem + ".pack").st_mode & 0o777)
        file.write(body + hashlib.new(HASHES[id_length], body).digest())
        file.flush()
        os.fsync(file.fileno())


def tail(path: str, length: int) -> bytes:
    """The last bytes of a file."""
    with reading(path) as file:
        return os.pread(file.fileno(), length, max(0, os.fstat(file.fileno()).st_size - length))


def is_index_of_pack(stem: str, id_length: int) -> bool:
    """Whether the .idx was made for the .pack beside it: it repeats that file's checksum."""
    return tail(stem + ".idx", 2 * id_length)[:id_length] == tail(stem + ".pack", id_length)


def damaged_pack(stem: str, how: str) -> JobFailure:
    remedy = "This job lost nothing. gclane check says what is damaged."
    return JobFailure(ErrorCode.DAMAGED, f"{os.path.basename(stem)}.pack {how}.", remedy)


def has_crcs(stem: str) -> bool:
    """Whether a pack has an index of version 2, by which its damaged objects can be told from the rest."""
    return read_start(stem + ".idx", 8) == _VERSION_2
