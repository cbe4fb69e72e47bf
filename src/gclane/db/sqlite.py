"""The default database: one SQLite file that several processes may share, or memory."""

import fcntl
import os
import re
import shutil
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from gclane.db.database import UNSTORABLE, Database, Lease, Query, Result, Row, migrate
from gclane.db.sqlite_files import BUSY_SECONDS, SqliteFiles, is_damage
from gclane.util.errors import Refused, Unavailable
from gclane.util.fs import is_nearly_full, status_of
from gclane.util.loop import Loop
from gclane.util.units import MIB, MINUTE
from gclane.util.watch import Watch

# The first with RETURNING.
OLDEST_SQLITE = (3, 35)
# Room for the write-ahead log at its largest (1 MiB, set below) and some thousands of jobs.
RESERVE_BYTES = 4 * MIB
# Unless half the disk is free, it takes no more than this share of what is. A job may need the rest.
RESERVE_SHARE = 0.02
# A smaller one would not record a dozen jobs.
SMALLEST_RESERVE = MIB // 4
# SQLite cannot tell one process of another's commit. Asking costs microseconds.
WATCH_SECONDS = 0.25
# Waking costs more than asking. When all has been quiet for longer than a commit takes, it waits for inotify,
QUIET_AFTER, QUIET_WAIT_SECONDS = 10.0, 5 * MINUTE
# or, where there is none, asks less often.
QUIET_WATCH_SECONDS = 2.0
_MAYBE_FULL = re.compile("disk is full|disk I/O|unable to open|No space|quota")


class _LocalLease:
    held_fds = ()  # children must not keep it, or nobody could take over from a killed server

    def lost(self) -> bool:
        return False


class SqliteDatabase(Database):
    lane = ""  # a file serves one box, whatever that is called today

    def __init__(self, path: Path | str | None = None) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise Refused(
                f"This Python has SQLite {sqlite3.sqlite_version}, and gclane needs 3.35 or newer. "
                "Upgrade the system's SQLite, or use a Python that brings its own."
            )
        super().__init__()
        self._path = Path(path) if path else None
        self.durable = self._path is not None
        self._watcher = Loop("watch on the state", self._watch, WATCH_SECONDS)
        self._announced = -1  # the last version of `changes` that the watch has seen
        self._quiet_at = 0.0
        self._writing = self._reading = threading.Lock()
        self._files: SqliteFiles | None = None
        self._writes: Watch[str] | None = None
        self._writer = self._reader = self._with_reserve(self._connect)
        if self._path:
            self._files = self._with_reserve(partial(SqliteFiles, self._path))
        self.write(migrate)
        if self._path:
            # With a connection of their own, readers never wait for a commit's fsync.
            self._reading = threading.Lock()
            self._reader = self._with_reserve(self._connect)
            self.keep_reserve()
            self._seen_version = self._data_version()
            self._watcher.start()

    def read(self, sql: str, /, **parameters: object) -> Sequence[Row]:
        with self._reading:
            return self._with_reserve(lambda: self._query(self._reader, sql, **parameters))

    def write(self, work: Callable[[Query], Result], *, announce: str | None = None) -> Result:
        def transaction() -> Result:
            turn = self._files.write_turn() if self._files else nullcontext()
            with turn, self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                result = work(partial(self._query, self._writer))
                self._writer.execute("COMMIT")  # the connection's own would be parsed anew each time
            return result

        with self._writing:
            result = self._with_reserve(transaction)
        if announce:
            self.changes.announce(announce)
        return result

    def drop_old_values(self) -> None:
        with self._writing:
            self._with_reserve(lambda: self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall())

    def check(self) -> None:
        if self._files:
            self._with_reserve(self._files.inspect)
        super().check()

    @contextmanager
    def lease(self, kind: str) -> Iterator[Lease | None]:
        if self._path is None:
            yield _LocalLease()
            return
        with self._with_reserve(partial(open, f"{self._path}.{kind}.worker", "a")) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield None
            else:
                yield _LocalLease()

    def keep_reserve(self, *, even_if_tight: bool = False) -> None:
        with suppress(OSError):
            if self._path and (size := _reserve_size(str(self._path.parent), even_if_tight)):
                with open(f"{self._path}.reserve", "ab") as reserve:
                    os.posix_fallocate(reserve.fileno(), 0, size)

    def close(self) -> None:
        self._watcher.stop(wait=False)
        for lock, connection in ((self._reading, self._reader), (self._writing, self._writer)):
            with lock:
                connection.close()
        if self._files:
            self._files.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, connection.close)
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA secure_delete = ON")  # for drop_old_values; Debian's is built so anyway
        connection.execute("PRAGMA temp_store = MEMORY")  # the disk may be full
        if self._path:
            # Switching to WAL ignores the busy timeout, so processes that start together take turns.
            with open(f"{self._path}.opening", "a") as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                # A commit changes a few dozen bytes in each of four pages, and writes the pages whole.
                connection.execute("PRAGMA page_size = 1024")
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA schema_version")  # opens the log
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA wal_autocheckpoint = 1024")
        return connection

    def _query(self, connection: sqlite3.Connection, sql: str, /, **parameters: object) -> Sequence[Row]:
        parameters.setdefault("lane", self.lane)
        return connection.execute(sql, parameters).fetchall()

    def _with_reserve(self, action: Callable[[], Result]) -> Result:
        """Run `action`. If the disk may be full, free the reserve and run it again.

        Other errors of SQLite or the disk become `Unavailable`, except that of a broken constraint.
        """
        try:
            return action()
        except UnicodeEncodeError as error:
            raise Refused(UNSTORABLE) from error
        except (sqlite3.DatabaseError, OSError) as error:
            if isinstance(error, sqlite3.IntegrityError):
                raise
            if self._files and is_damage(error):
                self._files.mark_unusable(f"is damaged ({error})")
            reserve = Path(f"{self._path}.reserve")
            if self._path and _MAYBE_FULL.search(str(error)) and os.path.exists(reserve):
                reserve.unlink(missing_ok=True)
                return self._with_reserve(action)
            raise Unavailable(
                f"The state cannot be read or written ({error}). "
                "Check the free space and the permissions of the state folder; a few MB are enough. "
                "To make room meanwhile, run gclane with GCLANE_STATE set to a folder on another disk."
            ) from error

    def _data_version(self) -> int:
        """A number that changes when another connection commits."""
        with self._writing:
            return int(self._writer.execute("PRAGMA data_version").fetchone()[0])

    def _watch(self) -> float:
        """Announce other processes' commits, and check the files. Returns the seconds until the next look."""
        if not (reserve := status_of(f"{self._path}.reserve")) or reserve.st_size < RESERVE_BYTES:
            self.keep_reserve()
        with suppress(sqlite3.Error, OSError, Unavailable):
            if (version := self._data_version()) != self._seen_version:
                self._seen_version = version
                self.changes.announce()
            if self._files:
                self._files.inspect()
        if self._announced != self.changes.version:
            self._announced = self.changes.version
            self._quiet_at = time.monotonic() + QUIET_AFTER
        if time.monotonic() < self._quiet_at:
            return WATCH_SECONDS
        try:
            self._wait_for_a_write()
        except OSError:
            self._writes = None
            return QUIET_WATCH_SECONDS
        return 0

    def _wait_for_a_write(self) -> None:
        """Wait until inotify reports a write in the state folder, for QUIET_WAIT_SECONDS at most.

        A write to the log comes before its commit can be read, so asking goes on for a while after it.
        """
        assert self._path
        is_new = self._writes is None
        if self._writes is None:
            self._writes = Watch(str(self._path))
            self._writes.add(os.path.realpath(self._path.parent), "state", writes=True)
        if is_new or (self._writes.wait(QUIET_WAIT_SECONDS) and list(self._writes.changes())):
            self._quiet_at = time.monotonic() + QUIET_AFTER


def _reserve_size(folder: str, even_if_tight: bool) -> int:
    """What the disk can spare. A command that is to free space takes none from a tight one."""
    disk = shutil.disk_usage(folder)
    size = RESERVE_BYTES if disk.free >= disk.used else min(RESERVE_BYTES, int(RESERVE_SHARE * disk.free))
    is_spare = even_if_tight or not is_nearly_full(folder, after_taking=size)
    return size if is_spare and size >= SMALLEST_RESERVE else 0
