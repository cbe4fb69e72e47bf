"""Dumping Gitea's database with its own tools, and loading a dump into an empty one."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import BinaryIO

from gclane.git.process import Launcher
from gclane.hosts.gitea.layout import Layout
from gclane.hosts.gitea.tables import host_and_port, open_sqlite
from gclane.util.errors import ErrorCode, JobFailure, Refused

SQLITE, COMMAND = "sqlite3", "command"
# By DB_TYPE: the names that a program may have, and the Debian package with it.
_DUMPERS = {
    "postgres": (("pg_dump",), "postgresql-client"),
    "mysql": (("mariadb-dump", "mysqldump"), "mariadb-client"),
}
_LOADERS = {
    "postgres": (("pg_restore", "psql"), "postgresql-client"),
    "mysql": (("mariadb", "mysql"), "mariadb-client"),
}
_OWN_COMMAND = "Or set backup_dump_command to a command that prints a dump."


def dump_type(layout: Layout, command: str | None) -> str:
    """What a dump would be. Raises `Refused` if the program for it is missing."""
    type = COMMAND if command else layout.ini.get("database", "DB_TYPE")
    if type not in (SQLITE, COMMAND):
        if type not in _DUMPERS:
            raise Refused(f"gclane cannot dump a database of the type {type!r}.", "Set backup_dump_command.")
        _program(*_DUMPERS[type], _OWN_COMMAND)
    return type


def dump(layout: Layout, command: str | None, launcher: Launcher, path: str) -> None:
    """Write a dump to a new file. Raises `JobFailure` or `Refused`."""
    type = dump_type(layout, command)
    if type == SQLITE:
        _copy_sqlite(layout, path)
        return
    with open(path, "x+b", buffering=0) as file:
        if command:
            _run(
                launcher,
                "backup_dump_command",
                ["sh", "-c", 'eval "$DUMP"'],
                {**os.environ, "DUMP": command},
                stdout=file,
            )
        else:
            program = _program(*_DUMPERS[type])
            # Not compressed, so that restic stores only what has changed.
            options = {
                "postgres": ("--format=custom", "--compress=0"),
                "mysql": ("--single-transaction", "--no-tablespaces", "--hex-blob", "--skip-dump-date"),
            }[type]
            with _connected(layout, program, *options) as (arguments, env):
                _run(launcher, os.path.basename(program), arguments, env, stdout=file)
        if not os.fstat(file.fileno()).st_size:
            raise JobFailure(ErrorCode.CRASHED, "The dump is empty.", "Correct backup_dump_command.")


def require_loaders(type: str) -> None:
    """Refuse unless the programs that load such a dump are there."""
    names, package = _LOADERS[type]
    for each in ([name] for name in names) if type == "postgres" else [names]:
        _program(each, package)


def has_tables(layout: Layout, launcher: Launcher) -> bool:
    """Whether the database server has any of Gitea's tables. Raises `JobFailure` if it cannot be asked."""
    count = (
        "SELECT count(*) FROM information_schema.tables WHERE table_name IN ('repository', 'version') AND "
    )
    client: tuple[str, ...]
    if layout.ini.get("database", "DB_TYPE") == "postgres":
        client = ("psql", "--no-psqlrc", "-At", "--command", count + "table_catalog = current_database()")
    else:
        client = (
            _program(*_LOADERS["mysql"]),
            "--skip-column-names",
            "--execute",
            count + "table_schema = database()",
        )
    with _connected(layout, *client) as (arguments, env):
        return _run(launcher, os.path.basename(client[0]), arguments, env).read().strip() != b"0"


def load(layout: Layout, launcher: Launcher, file: BinaryIO) -> None:
    """Load a dump. Neither client, as it is run here, takes a command of its own from one."""
    client: tuple[str, ...]
    if layout.ini.get("database", "DB_TYPE") == "postgres":
        client = (
            "pg_restore",
            "--single-transaction",
            "--no-owner",
            "--no-acl",
            "--clean",
            "--if-exists",
            "--dbname=",
        )
    else:
        client = (_program(*_LOADERS["mysql"]), "--binary-mode", "--local-infile=0")
    with _connected(layout, *client) as (arguments, env):
        _run(launcher, os.path.basename(client[0]), arguments, env, stdin=file)


def _copy_sqlite(layout: Layout, path: str) -> None:
    try:
        with closing(open_sqlite(layout)) as live, closing(sqlite3.connect(path)) as copy:
            copy.execute("PRAGMA synchronous = OFF")  # without a WAL, Gitea's writes wait for this copy
            live.backup(copy)
            (verdict,) = copy.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        code = ErrorCode.NO_SPACE if error.sqlite_errorname == "SQLITE_FULL" else ErrorCode.CRASHED
        raise JobFailure(code, f"SQLite could not copy it ({error}).") from None
    if verdict != "ok":
        raise JobFailure(ErrorCode.DAMAGED, f"It is damaged ({verdict[:200]}).", "Restore an earlier one.")


@contextmanager
def _connected(layout: Layout, program: str, *options: str) -> Iterator[tuple[list[str], dict[str, str]]]:
    """A client's command and environment. The password is in neither its arguments nor a file on a disk."""
    ini = layout.ini
    name, user, password = (ini.get("database", key) for key in ("NAME", "USER", "PASSWD"))
    name = name.partition("?")[0]
    if ini.get("database", "DB_TYPE") == "postgres":
        host, port = host_and_port(layout, 5432)
        values = {"HOST": host, "PORT": str(port), "DATABASE": name, "USER": user, "PASSWORD": password}
        values |= {"SSLMODE": ini.get("database", "SSL_MODE", "disable"), "CONNECT_TIMEOUT": "20"}
        yield [program, "--no-password", *options], {f"PG{key}": value for key, value in values.items()}
        return
    host, port = host_and_port(layout, 3306)
    values = (
        {"socket": host} if host.startswith("/") else {"host": host, "port": str(port), "protocol": "tcp"}
    )
    lines = (
        f'{key}="{_quoted(value)}"\n' for key, value in {**values, "user": user, "password": password}.items()
    )
    with tempfile.NamedTemporaryFile("w", prefix="gclane-", dir="/dev/shm") as file:
        file.write("[client]\n" + "".join(lines))
        file.flush()
        yield [program, f"--defaults-file={file.name}", *options, "--", name], {}


def _quoted(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _run(
    launcher: Launcher,
    name: str,
    command: list[str],
    env: dict[str, str],
    stdin: Iterable[bytes] = (),
    stdout: BinaryIO | None = None,
) -> BinaryIO:
    finished = launcher.run(command, stdin, idle=False, env=env, stdout=stdout)
    if finished.status:
        said = " ".join(finished.stderr.split())[-300:].rstrip(".") or f"exit status {finished.status}"
        code = ErrorCode.NO_SPACE if "No space left" in said else ErrorCode.CRASHED
        raise JobFailure(code, f"{name} failed: {said}.")
    return finished.stdout


def _program(names: Sequence[str], package: str, other_remedy: str = "") -> str:
    if program := next(filter(None, map(shutil.which, names)), None):
        return program
    raise Refused(
        f"{names[0]} is missing, which Gitea's database needs.", f"Install {package}. {other_remedy}".strip()
    )
