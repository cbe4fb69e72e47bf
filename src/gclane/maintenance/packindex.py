"""A pack's index and a cruft pack's table of ages, as gitformat-pack(5) lays them out."""

import hashlib
import os
import struct
from collections.abc import Sequence

from gclane.errors import ErrorCode, JobFailure
from gclane.maintenance.files import reading

_VERSION_2 = b"\xfftOc\0\0\0\2"
_AGES_HEADER = struct.Struct(">4sII")
HASHES = {20: "sha1", 32: "sha256"}


class PackIndex:
    """Read one fan-out at a time (ids with the same first byte), so that memory stays small."""

    def __init__(self, stem: str, id_length: int) -> None:
        self.stem, self._id_length = stem, id_length
        with reading(stem + ".idx") as file:
            header = file.read(8 + 1024) or b""
            size = os.fstat(file.fileno()).st_size
        # Version 1 has no signature, and puts each object's offset before its id.
        table, self._gap = (8, 0) if header.startswith(_VERSION_2) else (0, 4)
        self._fan_outs = bytes(4) + header[table : table + 1024]
        self._ids_at = table + 1024
        if len(self._fan_outs) < 1028 or size < self._ids_at + self.span(255).stop * (id_length + 4):
            raise damaged_pack(stem, "has a truncated or corrupt index")

    def span(self, fan_out: int) -> range:
        return range(*struct.unpack_from(">II", self._fan_outs, 4 * fan_out))

    def ids(self, fan_out: int) -> Sequence[bytes]:
        if not (span := self.span(fan_out)):
            return ()
        stride = self._gap + self._id_length
        with reading(self.stem + ".idx") as file:
            table = os.pread(
                file.fileno(), min(len(span) * stride, 1 << 30), self._ids_at + span.start * stride
            )
        return [table[at : at + self._id_length] for at in range(self._gap, len(table), stride)]


def read_ages(stem: str) -> Sequence[int]:
    """A cruft pack's mtimes, in the order of its index. Empty if the table is damaged."""
    with reading(stem + ".mtimes") as file:
        table = file.read() or b""
    id_length = 32 if table[11:12] == b"\2" else 20
    body, checksum = table[:-id_length], table[-id_length:]
    if hashlib.new(HASHES[id_length], body).digest() != checksum:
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
    with reading(path) as file:
        return os.pread(file.fileno(), length, max(0, os.fstat(file.fileno()).st_size - length))


def damaged_pack(stem: str, how: str) -> JobFailure:
    return JobFailure(
        ErrorCode.DAMAGED,
        f"{os.path.basename(stem)}.pack {how}. Every other copy of its objects was kept; see git fsck --full.",
    )
