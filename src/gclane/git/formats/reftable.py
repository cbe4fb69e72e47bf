"""A reftable's stack of tables. Only a table's footer has a checksum; see Git's technical/reftable.txt."""

import hashlib
import os
import re
import zlib

from gclane.util.fs import listing, read_or_empty, read_start

# By the format's version; see Git's technical/reftable.txt. A footer repeats the header, and ends with a CRC.
_HEADER_BYTES = {b"REFT\1": 24, b"REFT\2": 28}
_FOOTER_FIELDS = 44
# With a reftable, the file HEAD is only this mark, and HEAD itself is in the tables.
REFTABLE_HEAD = b"ref: refs/heads/.invalid\n"


def has_reftable(git_dir: str) -> bool:
    """Whether the refs are in a reftable, judged by the files, since the config that says so may be lost."""
    if os.path.isdir(git_dir + "/refs/heads"):
        return False
    return bool(listing(git_dir + "/reftable")) or read_start(git_dir + "/HEAD", 64) == REFTABLE_HEAD


def last_update(git_dir: str) -> int:
    """The number of the stack's newest change, which Git only ever raises. 0 if there is no stack."""
    numbers = re.findall(
        rb"(?m)^0x[0-9a-f]+-0x([0-9a-f]+)-", read_or_empty(git_dir + "/reftable/tables.list")
    )
    return max((int(number, 16) for number in numbers), default=0)


def table_digests(git_dir: str) -> dict[str, str | None]:
    """The SHA-256 of each table of the stack, or None for one that is missing or malformed."""
    while True:
        listed = read_or_empty(git_dir + "/reftable/tables.list")
        names = os.fsdecode(listed).replace("\0", "?").splitlines()
        digests = {name[:255]: _digest(f"{git_dir}/reftable/{name[:255]}") for name in names}
        if listed == read_or_empty(git_dir + "/reftable/tables.list"):  # or a push has compacted the stack
            return digests


def _digest(path: str) -> str | None:
    table = read_or_empty(path)
    header = _HEADER_BYTES.get(table[:5], 0)
    footer = table[-header - _FOOTER_FIELDS :]
    sound = (
        header and footer[:header] == table[:header] and zlib.crc32(footer[:-4]).to_bytes(4) == footer[-4:]
    )
    return hashlib.sha256(table).hexdigest() if sound else None
