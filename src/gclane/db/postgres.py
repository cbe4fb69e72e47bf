"""The database of a fleet. A server keeps two connections, and one more for each queue it is running.

A server that is cut off notices within SILENCE_SECONDS and has ended its children three seconds later.
PostgreSQL keeps its lock for 30 seconds of silence, and whoever takes it next waits `handover` more.
"""

import hashlib
import logging
import os
import re
import select
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import DictRow, dict_row

from gclane.db.database import UNSTORABLE, Database, Lease, Query, Result, Row, migrate
from gclane.util.errors import Refused, Unavailable

log = logging.getLogger("gclane")
Connection = psycopg.Connection[DictRow]

# Every statement takes milliseconds, so a database that says nothing for this long is away.
SILENCE_SECONDS = 5
# How often silence is looked for, and a database that is away is tried again.
CHECK_SECONDS = 0.5
_CLIENT = (
    f"connect_timeout={SILENCE_SECONDS} tcp_user_timeout={SILENCE_SECONDS * 1000} keepalives=1 "
    "keepalives_idle=2 keepalives_interval=1 keepalives_count=3 "
    "client_encoding=UTF8 fallback_application_name=gclane"
)
_SESSION = (
    "SET tcp_user_timeout = '30s'; SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; "
    "SET tcp_keepalives_count = 4; "
    # A busy database says so before it would count as silent.
    f"SET statement_timeout = '{SILENCE_SECONDS - 1}s'; "
    # A stopped server must not keep a queue's row locked, but the session that holds a lane is always idle.
    "SET idle_in_transaction_session_timeout = '10s'; SET idle_session_timeout = 0; "
    "SET default_transaction_isolation = 'read committed'"
)
_AWAY = "The database cannot be reached. Nothing accepted is lost; try again when it is back."
# Comments and quoted text are matched so that a colon inside them is left alone.
_PLACEHOLDER = re.compile(r"--.*|'[^']*'|(?<!:):(\w+)")


@dataclass
class _LaneLease:
    held_fds: tuple[int, ...]
    lost: Callable[[], bool]


class PostgresDatabase(Database):
    locks_rows = True
    handover = SILENCE_SECONDS + 5.0  # three to end the children, two to spare

    def __init__(self, url: str, lane: str) -> None:
        super().__init__()
        self.lane = lane
        self._url = _connection_string(url)
        self._channel = f"gclane_{_key(lane):x}"
        self._sender = os.urandom(8).hex()  # tells this server's notifications from the others'
        self._closed = threading.Event()
        self._shared_lock = threading.Lock()
        self._asked_at: dict[Connection, float] = {}  # connections that wait for an answer
        self._silences = 0
        self._shared: Connection | None = None
        threading.Thread(target=self._cut_silent_connections, daemon=True).start()
        try:
            self.write(_migrate_alone)
        except Refused as error:
            self.close()
            if not isinstance(error, Unavailable):
                raise
            raise Refused(
                f"The database cannot be used ({_reason(error)}); check GCLANE_DATABASE_URL, "
                "and that PostgreSQL 14 or newer is running there."
            ) from None
        threading.Thread(target=self._listen, daemon=True).start()

    def read(self, sql: str, /, **parameters: object) -> Sequence[Row]:
        with self._shared_connection() as connection:
            return self._query(connection, sql, **parameters)

    def write(self, work: Callable[[Query], Result], *, announce: str | None = None) -> Result:
        with self._shared_connection() as connection:
            query = partial(self._query, connection)
            try:
                query("BEGIN")
                result = work(query)
                query(f"NOTIFY {self._channel}, '{self._sender}'; COMMIT" if announce else "COMMIT")
            except BaseException:
                with suppress(Unavailable):
                    query("ROLLBACK")
                raise
        if announce:
            self.changes.announce(announce)
        return result

    @contextmanager
    def lease(self, kind: str) -> Iterator[Lease | None]:
        key = _key(self.lane, kind)
        silences = self._silences
        # Those who only stand by look without opening a connection.
        if not self.read("SELECT pg_try_advisory_xact_lock(:key) AS free", key=key)[0]["free"]:
            yield None
            return
        with closing(self._connect()) as session:
            if not self._query(session, "SELECT pg_try_advisory_lock(:key) AS won", key=key)[0]["won"]:
                yield None
                return
            fd = session.fileno()
            with _kept_open_for_children(fd) as held_fd:
                # A proxy answers keepalives for a database that is gone, so other silences count too.
                lease = _LaneLease((held_fd,), lambda: self._silences > silences or _has_ended(fd))
                yield lease
            if not lease.lost():  # closing frees it too, but only a moment later
                self._query(session, "SELECT pg_advisory_unlock(:key)", key=key)

    def close(self) -> None:
        with self._shared_lock:
            self._closed.set()
            if self._shared:
                self._shared.close()

    @contextmanager
    def _shared_connection(self) -> Iterator[Connection]:
        """Take the shared connection for a while, and reconnect if it has ended."""
        if not self._shared_lock.acquire(timeout=SILENCE_SECONDS):
            raise Unavailable(_AWAY)
        try:
            if self._closed.is_set():
                raise Unavailable("The database has been closed.")
            if self._shared and not self._shared.closed and _has_ended(self._shared.fileno()):
                self._shared.close()
            if self._shared is None or self._shared.closed:
                self._shared = self._connect()
            yield self._shared
        finally:
            self._shared_lock.release()

    def _connect(self) -> Connection:
        try:
            # The driver quotes the values, so that they are typed where they are used, as in SQLite.
            connection = Connection.connect(
                self._url, autocommit=True, row_factory=dict_row, cursor_factory=psycopg.ClientCursor
            )
        except psycopg.Error as error:
            if isinstance(error, psycopg.errors.ConnectionTimeout):
                self._silences += 1
            raise Unavailable(_AWAY) from error
        try:
            self._query(connection, _SESSION)
        except BaseException:
            connection.close()
            raise
        return connection

    def _query(self, connection: Connection, sql: str, /, **parameters: object) -> Sequence[Row]:
        parameters.setdefault("lane", self.lane)
        self._asked_at[connection] = time.monotonic()
        try:
            cursor = connection.execute(_translate(sql), parameters)
            return [] if cursor.rownumber is None else cursor.fetchall()
        except psycopg.IntegrityError:
            raise
        except (psycopg.DataError, psycopg.errors.ProgramLimitExceeded, UnicodeEncodeError) as error:
            raise Refused(UNSTORABLE) from error
        except psycopg.Error as error:
            if connection.closed:
                raise Unavailable(_AWAY) from error
            raise Unavailable(f"The database refused a request ({_reason(error)}). Try again.") from error
        finally:
            del self._asked_at[connection]

    def _cut_silent_connections(self) -> None:
        """Shut down each connection that has waited too long for an answer.

        The driver would wait for ever on a frozen database, whose kernel still answers keepalives.
        """
        while not self._closed.wait(CHECK_SECONDS):
            for connection, asked_at in self._asked_at.copy().items():
                if time.monotonic() - asked_at > SILENCE_SECONDS:
                    self._silences += 1
                    with (
                        suppress(OSError, psycopg.Error),
                        socket.socket(fileno=os.dup(connection.fileno())) as duplicate,
                    ):
                        duplicate.shutdown(socket.SHUT_RDWR)

    def _listen(self) -> None:
        """Announce the changes that other servers make to this lane, until the database is closed."""
        away = False
        while not self._closed.is_set():
            try:
                with closing(self._connect()) as connection:
                    silences = self._silences
                    away = False
                    self._query(connection, f"LISTEN {self._channel}")
                    self.changes.announce()  # for whatever happened while nobody listened
                    while not self._closed.is_set() and self._silences == silences:
                        for notice in connection.notifies(timeout=CHECK_SECONDS):
                            if notice.payload != self._sender:
                                self.changes.announce()
            except (Unavailable, psycopg.Error) as error:
                if not away and not self._closed.is_set():
                    log.warning("the database is away: %s", _reason(error))
                away = True
                self._closed.wait(CHECK_SECONDS)


@contextmanager
def _kept_open_for_children(fd: int) -> Iterator[int]:
    """A pipe for children to inherit. If this process is killed, `cat` holds `fd` until the last has gone.

    They must not hold the socket themselves, since they run as the repositories' owners.
    """
    with subprocess.Popen(
        ["cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.environ.get("PATH", os.defpath)},
        pass_fds=[fd],
        start_new_session=True,
    ) as guard:
        assert guard.stdin
        try:
            yield guard.stdin.fileno()
        finally:
            guard.kill()


def _connection_string(url: str) -> str:
    """The connection string for a URL, with our timeouts.

    It refuses, without quoting it, a URL whose password could be taken for a host, a port or a name.
    """
    with suppress(psycopg.Error, UnicodeError):
        if re.fullmatch(r"postgres(ql)?://([^@/?\0]*@)?[^@\0]*", url):
            parts = conninfo_to_dict(url)
            if re.fullmatch(r"[0-9,]*", str(parts.get("port", ""))):
                return make_conninfo("", **parts | conninfo_to_dict(_CLIENT))
    raise Refused(
        "GCLANE_DATABASE_URL must read postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any @, /, ? or % in the password percent-encoded."
    )


def _migrate_alone(query: Query) -> None:
    """Migrate under a lock that keeps other servers out."""
    query("SELECT pg_advisory_xact_lock(:key)", key=_key())
    migrate(query)


def _key(*names: str) -> int:
    """A 63-bit hash of these names, for an advisory lock or a channel."""
    return int.from_bytes(hashlib.sha256(ascii(("gclane", *names)).encode()).digest()[:8]) >> 1


def _has_ended(fd: int) -> bool:
    """Whether an idle session has ended. All that it can be sent is the news of its end."""
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return bool(poll.poll(0))


def _reason(error: Exception) -> str:
    """The first line of an error's text. For `Unavailable`, that of its cause."""
    cause = error.__cause__ if isinstance(error, Unavailable) else error
    return " ".join(str(cause or error).partition("\n")[0].split())


@lru_cache(256)
def _translate(sql: str) -> str:
    """Turn `:name` parameters into the driver's `%(name)s`."""
    return _PLACEHOLDER.sub(lambda match: f"%({match[1]})s" if match[1] else match[0], sql.replace("%", "%%"))
