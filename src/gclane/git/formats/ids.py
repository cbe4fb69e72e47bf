"""The id of an object."""

import re
from collections.abc import Iterable, Iterator

# In lower-case hex, as Git prints it.
ObjectId = str
# Pack indexes and loose objects are sorted by an id's first byte. Reading one at a time keeps memory small.
FIRST_BYTES = range(256)


def fan_out_of(id: ObjectId) -> int:
    """The id's first byte, as a number."""
    return int(id[:2], 16)


def split_ids(joined: bytes, id_length: int) -> list[ObjectId]:
    """The ids in a table of them, as Git's files store it."""
    return joined.hex(" ", id_length).split()


def as_lines(names: Iterable[str]) -> Iterator[bytes]:
    """The names as lines for Git's standard input."""
    return (f"{name}\n".encode(errors="surrogateescape") for name in names)


def is_id(text: str) -> bool:
    """Whether it is a whole id, of SHA-1 or of SHA-256."""
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text))
