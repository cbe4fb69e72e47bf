"""What spans the lanes of a database: one view of them all, and a box's move into one."""

from collections.abc import Iterator
from dataclasses import dataclass

from gclane.errors import Conflict
from gclane.queue.database import Database, Query, Row

# Rows to a statement: few round trips, and far below either database's limit on parameters.
COPY_BATCH = 200
_ITS_JOBS = "FROM jobs WHERE jobs.lane = lines.lane AND jobs.kind = lines.kind"


@dataclass(frozen=True)
class LaneStatus:
    lane: str
    kind: str
    queued: int
    running: str | None  # the subject of the running job
    paused: bool


def lanes(database: Database) -> list[LaneStatus]:
    """Every line of every lane. Three index look-ups each, however many jobs wait."""
    rows = database.read(
        f"SELECT lane, kind, paused, (SELECT subject {_ITS_JOBS} AND state = 'running') AS running, "
        f"(SELECT max(ticket) {_ITS_JOBS} AND ticket IS NOT NULL) - "
        f"(SELECT min(ticket) {_ITS_JOBS} AND ticket IS NOT NULL) + 1 AS queued "
        "FROM lines ORDER BY lane, kind"
    )
    return [
        LaneStatus(row["lane"], row["kind"], row["queued"] or 0, row["running"], bool(row["paused"]))
        for row in rows
    ]


def copy_state(source: Database, target: Database) -> dict[str, int]:
    """Copy a box's SQLite state into the target's lane, all or nothing. Returns the rows for each table."""

    def copy(read: Query, write: Query) -> dict[str, int]:
        if running := read("SELECT kind, number FROM jobs WHERE state = 'running'"):
            raise Conflict(
                f"{running[0]['kind']}-{running[0]['number']} is running, so nothing was copied. Stop the "
                "server first; if it was killed, start and stop it once without GCLANE_DATABASE_URL."
            )
        # A server that has only been started has left empty lines, which the copied ones replace.
        for line in read("SELECT kind FROM lines"):
            write("DELETE FROM lines WHERE lane = :lane AND kind = :kind", kind=line["kind"])
        if write("SELECT 1 FROM jobs WHERE lane = :lane LIMIT 1"):
            raise Conflict(
                f"The lane {target.lane!r} already has jobs, so nothing was copied. "
                "Set GCLANE_LANE to a name that has not been used."
            )
        tables = read("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'migrations'")
        return {
            name: sum(_insert(write, name, rows) for rows in _batches(read, name))
            for name in (table["name"] for table in tables)
        }

    # The source's write lock keeps it still meanwhile.
    return source.write(lambda read: target.write(lambda write: copy(read, write), announce=True))


def _batches(read: Query, table: str) -> Iterator[list[Row]]:
    after = 0
    while rows := read(
        f"SELECT rowid AS row_id, * FROM {table} WHERE rowid > :after ORDER BY rowid LIMIT {COPY_BATCH}",
        after=after,
    ):
        after = rows[-1]["row_id"]
        yield [dict(row) for row in rows]


def _insert(write: Query, table: str, rows: list[Row]) -> int:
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
