"""Reading Gitea's database, as its app.ini names it. Nothing here writes to it."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from gclane.git.owner import Owner, acting_as, as_root
from gclane.hosts.gitea.layout import Layout
from gclane.util.errors import Unavailable

# A database on the same machine or network answers at once, or is down.
CONNECT_SECONDS = 5
# As long as Gitea itself waits for a lock.
BUSY_SECONDS = 20

# From a statement with ? for each value, and the values, to the rows.
Query = Callable[[str, Sequence[object]], list[tuple[Any, ...]]]


@contextmanager
def reading_tables(layout: Layout) -> Iterator[Query]:
    """Connect to the database. Raises `Unavailable`, also from a query.

    Each query is a transaction of its own, since a long read makes Gitea's writes to SQLite fail.
    """
    type = layout.ini.get("database", "DB_TYPE")
    if type not in _DRIVERS:
        raise _unreadable(f"gclane cannot read {type or 'its type'}")
    with as_root():  # the owner may not be able to read Python's files
        connection, fault, mark = _DRIVERS[type](layout)

    def query(statement: str, values: Sequence[object]) -> list[tuple[Any, ...]]:
        try:
            with closing(connection.cursor()) as cursor:
                cursor.execute(statement.replace("?", mark), values)
                return list(cursor.fetchall())
        except fault as error:
            raise _unreadable(error) from None

    with closing(connection):
        yield query


# A connection, the class of its errors, and how it marks a value in a statement.
_Opened = tuple[Any, type[Exception], str]


def _sqlite(layout: Layout) -> _Opened:
    return open_sqlite(layout), sqlite3.Error, "?"


def open_sqlite(layout: Layout) -> sqlite3.Connection:
    file = layout.sqlite_file
    try:
        with acting_as(Owner.of(os.path.dirname(file))):
            # A Gitea that is stopped leaves no WAL, and SQLite would have to make one to read the file.
            is_stopped = not (os.path.exists(file + "-wal") or os.access(file, os.W_OK, effective_ids=True))
            address = f"file:{quote(file)}?mode=ro&immutable={int(is_stopped and _is_in_wal_mode(file))}"
            connection = sqlite3.connect(address, timeout=BUSY_SECONDS, uri=True)
            connection.execute("SELECT 1 FROM repository LIMIT 1").fetchall()  # opens the WAL, as the owner
    except (OSError, sqlite3.Error) as error:
        raise _unreadable(f"{file}: {getattr(error, 'strerror', error)}") from None
    return connection


def _is_in_wal_mode(file: str) -> bool:
    with open(file, "rb") as database:
        return database.read(19)[18:] == b"\2"  # the header's write version


def _postgres(layout: Layout) -> _Opened:
    try:
        import psycopg
    except ImportError:
        raise _unreadable(
            "psycopg is missing", 'In a clone of gclane, run: pip install ".[postgres]"'
        ) from None
    ini = layout.ini
    name, _, options = ini.get("database", "NAME").partition("?")
    host, port = host_and_port(layout, 5432)
    settings = {"sslmode": ini.get("database", "SSL_MODE", "disable"), **dict(parse_qsl(options))}
    try:
        connection = psycopg.connect(
            psycopg.conninfo.make_conninfo("", **settings),
            host=host,
            port=port,
            dbname=name,
            user=ini.get("database", "USER"),
            password=ini.get("database", "PASSWD"),
            connect_timeout=CONNECT_SECONDS,
            autocommit=True,
            prepare_threshold=None,  # a pooler may stand between
        )
        if schema := ini.get("database", "SCHEMA"):
            connection.execute("SELECT set_config('search_path', quote_ident(%s), false)", [schema])
    except psycopg.Error as error:
        raise _unreadable(error) from None
    return connection, psycopg.Error, "%s"


def _mysql(layout: Layout) -> _Opened:
    import pymysql

    ini = layout.ini
    host, port = host_and_port(layout, 3306)
    try:
        connection = pymysql.connect(
            **({"unix_socket": host} if host.startswith("/") else {"host": host, "port": port}),
            database=ini.get("database", "NAME").partition("?")[0],
            user=ini.get("database", "USER"),
            password=ini.get("database", "PASSWD").encode(),
            ssl_verify_identity=(verify := ini.get("database", "SSL_MODE") == "true") or None,
            ssl_verify_cert=verify or None,
            connect_timeout=CONNECT_SECONDS,
            read_timeout=BUSY_SECONDS,
            autocommit=True,
        )
    except (pymysql.Error, RuntimeError) as error:
        raise _unreadable(error) from None
    return connection, pymysql.Error, "%s"


_DRIVERS = {"sqlite3": _sqlite, "postgres": _postgres, "mysql": _mysql}


def host_and_port(layout: Layout, default_port: int) -> tuple[str, int]:
    """HOST is a name or an address, or the path of a socket, with or without a port."""
    written = layout.ini.get("database", "HOST")
    if written.startswith("/"):
        path, _, port = written.partition(":")
        return layout.here(path), int(port) if port.isdigit() else default_port
    try:
        address = urlsplit("//" + written)
        return address.hostname or "127.0.0.1", address.port or default_port
    except ValueError:
        raise _unreadable("HOST under [database] is no address") from None


def _unreadable(why: object, remedy: str = "") -> Unavailable:
    first_line = str(why).strip().partition("\n")[0][:200].rstrip(".")
    remedy = remedy or "Let gclane reach what app.ini names under [database], or run it in Gitea's network."
    return Unavailable(f"Gitea's database cannot be read ({first_line}).", remedy)
