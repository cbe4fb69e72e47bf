"""The files of an open SQLite database: whether they are there and sound, and whose turn it is to write.

SQLite goes on writing to a file that was deleted, and reads from its cache what was overwritten.
"""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from gclane.util.errors import Unavailable

# Another process holds the write lock for one commit; only a stalled disk makes that long.
BUSY_SECONDS = 30
# About as long as a commit takes.
POLL_SECONDS = 0.001
# Reading every page takes at most this share of the time: a second's pause for a small state.
INSPECTION_SHARE = 0.002


def is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class SqliteFiles:
    """Checks an open database's files, and has processes take turns to write.

    Nothing here opens the database but SQLite: closing any other descriptor would drop its locks.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._uri = path.absolute().as_uri()
        self._opened = [os.stat(file) for file in (path, f"{path}-wal")]
        self._turn = open(f"{path}.writing", "a")  # noqa: SIM115 (closed with the database)
        self._fault: str | None = None
        self._header_read_at: int | None = None  # the database's mtime then
        self._inspected_at: list[int] = []  # both files' mtimes then
        self._next_inspection = 0.0

    @contextmanager
    def write_turn(self) -> Iterator[None]:
        """Keep other processes from writing, through a commit and the checkpoint after it.

        Before 3.51.3, SQLite can lose a transaction if one process writes while another checkpoints.
        """
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(self._turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise Unavailable("Another gclane process is stuck while it writes the state. Stop it.")
            time.sleep(POLL_SECONDS)
        try:
            self._verify()
            yield
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)

    def inspect(self) -> None:
        """Raise `Unavailable` if the files are gone or damaged. After a change it may read them whole."""
        mtimes = self._verify()
        started = time.monotonic()
        if mtimes == self._inspected_at or started < self._next_inspection:
            return
        self._next_inspection = started + BUSY_SECONDS
        if (verdict := self._ask("mode=ro", "PRAGMA quick_check(1)")) != "ok":
            self.mark_unusable(f"is damaged ({verdict})")
        self._inspected_at = mtimes
        self._next_inspection = started + (time.monotonic() - started) / INSPECTION_SHARE

    def mark_unusable(self, fault: str) -> NoReturn:
        """Raise `Unavailable` with the first fault that was found. From now on nothing is written."""
        self._fault = self._fault or fault
        raise Unavailable(
            f"The state {self._path} {self._fault}, so no job is accepted. Stop gclane, put back a backup of "
            "its folder or move that away, and start it again."
        )

    def close(self) -> None:
        self._turn.close()

    def _verify(self) -> list[int]:
        """Check that the files are still those that were opened, and return both their mtimes.

        This is the quick check that comes before every write.
        """
        if self._fault:
            self.mark_unusable(self._fault)
        try:
            now = [os.stat(file) for file in (self._path, f"{self._path}-wal")]
        except FileNotFoundError:
            self.mark_unusable("has been deleted")
        if not all(map(os.path.samestat, now, self._opened)) or now[0].st_size == 0:
            self.mark_unusable("has been replaced")
        if now[0].st_mtime_ns != self._header_read_at:
            # Past the write-ahead log. A checkpoint may be under way, so only the header counts.
            if "not a database" in self._ask("immutable=1", "PRAGMA schema_version"):
                self.mark_unusable("has been overwritten")
            self._header_read_at = now[0].st_mtime_ns
        return [status.st_mtime_ns for status in now]

    def _ask(self, options: str, pragma: str) -> str:
        """Run a pragma on a new connection, which has no cache.

        Returns the answer, or what damage kept SQLite from giving one.
        """
        uri = f"{self._uri}?{options}"
        try:
            with closing(sqlite3.connect(uri, timeout=BUSY_SECONDS, uri=True)) as connection:
                return str(connection.execute(pragma).fetchone()[0])
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise
            return str(error)
