"""Working through millions of items in little memory."""

import errno
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
# Some 50,000 rows. More spill into a temporary file.
CACHE_KIB = 8192


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


@contextmanager
def scratch_table(definition: str) -> Iterator[sqlite3.Connection]:
    """A private SQLite database with one table, given as NAME (COLUMNS). A full disk raises `OSError`."""
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.executescript(
            f"PRAGMA cache_size = -{CACHE_KIB}; PRAGMA journal_mode = OFF; "
            f"CREATE TABLE {definition} WITHOUT ROWID"
        )
        try:
            yield database
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname not in ("SQLITE_FULL", "SQLITE_CANTOPEN"):
                raise
            raise OSError(errno.ENOSPC, "There is no room for a temporary file in TMPDIR") from None
