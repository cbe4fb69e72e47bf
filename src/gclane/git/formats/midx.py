"""The multi-pack-index; see gitformat-pack(5)."""

import os
import struct

from gclane.util.fs import read_start


def midx_packs(path: str) -> frozenset[str]:
    """The packs that a multi-pack-index covers, as its first chunk, PNAM, names them."""
    header = read_start(path, 36)
    if len(header) < 36 or header[12:16] != b"PNAM":
        return frozenset()
    start, end = struct.unpack(">16xQ4xQ", header)
    return frozenset(os.fsdecode(read_start(path, min(end, 1 << 24))[start:]).split("\0"))
