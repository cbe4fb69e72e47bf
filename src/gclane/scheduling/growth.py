"""Sizes over time: one measurement a day, thinned with age. docs/report.md says how much that takes."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gclane.db.database import Database, Query, Row
from gclane.util.units import DAY

_DISK = "/"  # no repository's name begins with a slash
# Up to each age, one measurement is kept in each stretch of so many days. Each stretch is a whole number of
# the one before, so that what is kept later was kept before. That makes under 200 in ten years.
THINNING = ((35 * DAY, 1), (182 * DAY, 7), (3660 * DAY, 28))
# Long enough to even out weekends, and short enough to follow a change.
TREND_SECONDS = 30 * DAY
# A trend says nothing until it spans this long, or of a day that is further off than that.
SHORTEST_TREND, FURTHEST_FORECAST = 2 * DAY, 5 * 365 * DAY
# Rows in memory at one time, of up to 5 kB each.
BATCH = 500


class Point(NamedTuple):
    at: int
    size: int


class Reading(NamedTuple):
    """A repository as it is now."""

    inode: str
    size: int


class Growth:
    def __init__(self, database: Database) -> None:
        self._database = database

    def disk(self) -> list[Point]:
        """The bytes in use on the root's file system, at each measurement that is kept."""
        return _disk(self._database.read)

    def is_due(self, now: float) -> bool:
        return all(point.at // DAY != now // DAY for point in self.disk())

    def record(self, now: float, used: int, repos: Mapping[str, Reading]) -> None:
        """Add today's measurement, unless there is one. A repository that is not among these is forgotten."""

        def write(query: Query) -> None:
            # What a wrong clock has dated would otherwise stay the newest for good.
            disk = [point for point in _disk(query) if point.at <= now + DAY]
            if disk and disk[-1].at // DAY >= now // DAY:
                return
            disk = _thinned([*disk, Point(int(now), used)], now)
            _save(query, _DISK, "", disk)
            _follow_renames(query, repos)
            times, unseen = [point.at for point in disk], dict(repos)
            for row in _rows(query):
                points, reading = _points(row), unseen.pop(row["name"])
                if (points[-1].size, row["inode"]) != (reading.size, reading.inode):
                    earlier = _changes(points, times[:-1])
                    _save(query, row["name"], reading.inode, [*earlier, Point(int(now), reading.size)])
            for name, reading in unseen.items():
                _save(query, name, reading.inode, [Point(int(now), reading.size)])

        self._database.write(write)

    def forget_account(self, account: str) -> None:
        self._database.execute(
            "DELETE FROM sizes WHERE lane = :lane "
            "AND substr(name, 1, length(CAST(:prefix AS TEXT))) = :prefix",
            prefix=account + "/",
        )

    def sizes_at(self, moment: int) -> dict[str, Reading]:
        """Each repository at one of the measurements. One that came later has the size 0."""
        rows = _rows(self._database.read)
        return {row["name"]: Reading(row["inode"], _size_at(_points(row), moment) or 0) for row in rows}


def full_at(points: Sequence[Point], free: int) -> float | None:
    """When the disk is full, if it goes on filling as it has. The last point is the present."""
    now = points[-1].at
    recent = [point for point in points if now - TREND_SECONDS <= point.at <= now]
    if now - recent[0].at < SHORTEST_TREND:
        return None
    rate = statistics.linear_regression(*zip(*recent, strict=True)).slope
    return now + free / rate if rate > 0 and free / rate < FURTHEST_FORECAST else None


def _thinned(points: Sequence[Point], now: float) -> list[Point]:
    """The oldest of the points in each stretch."""
    kept: dict[tuple[int, int], Point] = {}
    for point in points:
        if days := next((days for age, days in THINNING if now - point.at <= age), None):
            kept.setdefault((days, point.at // (days * DAY)), point)
    return list(kept.values())


def _changes(points: Sequence[Point], times: Sequence[int]) -> list[Point]:
    """The size at each of these times at which it differs from the one before."""
    changes: list[Point] = []
    rest, size = list(reversed(points)), None
    for at in times:
        while rest and rest[-1].at <= at:
            size = rest.pop().size
        if size is not None and not (changes and changes[-1].size == size):
            changes.append(Point(at, size))
    return changes


def _size_at(points: Sequence[Point], moment: int) -> int | None:
    return next((point.size for point in reversed(points) if point.at <= moment), None)


def _follow_renames(query: Query, repos: Mapping[str, Reading]) -> None:
    """Give the row of a repository that has gone to a new name with the same folder, or else delete it."""
    known = {row["name"]: row["inode"] for row in query("SELECT name, inode FROM sizes WHERE lane = :lane")}
    new = {reading.inode: name for name, reading in repos.items() if name not in known}
    for name in known.keys() - repos.keys() - {_DISK}:
        if renamed := new.pop(known[name], None):
            query("UPDATE sizes SET name = :new WHERE lane = :lane AND name = :name", name=name, new=renamed)
        else:
            query("DELETE FROM sizes WHERE lane = :lane AND name = :name", name=name)


def _disk(query: Query) -> list[Point]:
    rows = query("SELECT points_json FROM sizes WHERE lane = :lane AND name = :name", name=_DISK)
    return _points(rows[0]) if rows else []


def _rows(query: Query) -> Iterator[Row]:
    """Those of the repositories."""
    after = ""
    while rows := query(
        f"SELECT * FROM sizes WHERE lane = :lane AND name > :after ORDER BY name LIMIT {BATCH}", after=after
    ):
        after = rows[-1]["name"]
        yield from (row for row in rows if row["name"] != _DISK)


def _points(row: Row) -> list[Point]:
    return [Point(*pair) for pair in json.loads(row["points_json"])]


def _save(query: Query, name: str, inode: str, points: Sequence[Point]) -> None:
    query(
        "INSERT INTO sizes (lane, name, inode, points_json) VALUES (:lane, :name, :inode, :points) "
        "ON CONFLICT (lane, name) DO UPDATE SET inode = :inode, points_json = :points",
        name=name,
        inode=inode,
        points=json.dumps(points, separators=(",", ":")),
    )
