"""Copying a box's SQLite state into a lane of PostgreSQL."""

from collections.abc import Iterator

from gclane.db.database import EVERY_KIND, Database, Query, Row
from gclane.util.errors import Conflict

# Rows to a statement: few round trips, and far below either database's limit on parameters.
COPY_BATCH = 200


def copy_state(source: Database, target: Database) -> dict[str, int]:
    """Copy a box's SQLite state into the target's lane, all or nothing. Returns the rows for each table."""

    def copy(read: Query, write: Query) -> dict[str, int]:
        if running := read("SELECT kind, number FROM jobs WHERE state = 'running'"):
            raise Conflict(
                f"{running[0]['kind']}-{running[0]['number']} is running, so nothing was copied. Stop the "
                "server first; if it was killed, start and stop it once without GCLANE_DATABASE_URL."
            )
        # A server that has only been started has left empty queues, which the copied ones replace.
        for queue in read("SELECT kind FROM lines"):
            write("DELETE FROM lines WHERE lane = :lane AND kind = :kind", kind=queue["kind"])
        if write("SELECT 1 FROM jobs WHERE lane = :lane LIMIT 1"):
            raise Conflict(
                f"The lane {target.lane!r} already has jobs, so nothing was copied. "
                "Set GCLANE_LANE to a name that has not been used."
            )
        tables = read("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'migrations'")
        copied = {}
        for table in tables:
            name = table["name"]
            copied[name] = sum(_insert(write, name, rows) for rows in _batches(read, name))
        return copied

    # The source's write lock keeps it still meanwhile.
    return source.write(lambda read: target.write(lambda write: copy(read, write), announce=EVERY_KIND))


def _batches(read: Query, table: str) -> Iterator[list[Row]]:
    after = 0
    while rows := read(
        f"SELECT rowid AS row_id, * FROM {table} WHERE rowid > :after ORDER BY rowid LIMIT {COPY_BATCH}",
        after=after,
    ):
        after = rows[-1]["row_id"]
        yield [dict(row) for row in rows]


def _insert(write: Query, table: str, rows: list[Row]) -> int:
    """Insert rows into the target's lane, and return how many. Raises `Conflict` if any is already there."""
    columns = [column for column in rows[0] if column not in ("row_id", "lane")]
    values = ", ".join(
        f"(:lane, {', '.join(f':{column}_{index}' for column in columns)})" for index in range(len(rows))
    )
    inserted = write(
        f"INSERT INTO {table} (lane, {', '.join(columns)}) VALUES {values} "
        "ON CONFLICT DO NOTHING RETURNING lane",
        **{f"{column}_{index}": row[column] for index, row in enumerate(rows) for column in columns},
    )
    if len(inserted) < len(rows):
        raise Conflict(f"The database already holds some of this box's {table}, so nothing was copied.")
    return len(rows)
