"""The queues of every lane of a database, in one view."""

from dataclasses import dataclass

from gclane.db.database import Database

_ITS_JOBS = "FROM jobs WHERE jobs.lane = lines.lane AND jobs.kind = lines.kind"


@dataclass(frozen=True)
class LaneStatus:
    lane: str
    kind: str
    queued: int
    running: str | None  # the subject of the running job
    paused: bool


def lanes(database: Database) -> list[LaneStatus]:
    """Every queue of every lane. Three index look-ups each, however many jobs wait."""
    rows = database.read(
        f"SELECT lane, kind, paused, (SELECT subject {_ITS_JOBS} AND state = 'running') AS running, "
        f"(SELECT max(ticket) {_ITS_JOBS} AND ticket IS NOT NULL) - "
        f"(SELECT min(ticket) {_ITS_JOBS} AND ticket IS NOT NULL) + 1 AS queued "
        "FROM lines ORDER BY lane, kind"
    )
    return [
        LaneStatus(
            lane=row["lane"],
            kind=row["kind"],
            queued=row["queued"] or 0,
            running=row["running"],
            paused=bool(row["paused"]),
        )
        for row in rows
    ]
