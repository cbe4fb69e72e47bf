"""What the stores need of a database. SQLite and PostgreSQL each provide it, and run the same SQL."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from gclane.util.errors import Refused

Row = Mapping[str, Any]
Result = TypeVar("Result")
MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
UNSTORABLE = "A name cannot be stored: it is too long, holds a NUL, or is not valid Unicode."


class Query(Protocol):
    """Runs one statement. Parameters are written `:name`, and `:lane` is always bound."""

    def __call__(self, sql: str, /, **parameters: object) -> Sequence[Row]: ...


class Lease(Protocol):
    """The right to run one queue's jobs."""

    @property
    def held_fds(self) -> tuple[int, ...]: ...

    def lost(self) -> bool: ...


EVERY_KIND = "*"


class Changes:
    """Wakes those who wait for a job or a queue to change."""

    def __init__(self) -> None:
        self.version = 0
        self.listeners: dict[Callable[[], object], str] = {}  # each with the kind of job that it follows
        self._condition = threading.Condition()

    def announce(self, kind: str = EVERY_KIND) -> None:
        with self._condition:
            self.version += 1
            self._condition.notify_all()
        for listener, followed in self.listeners.copy().items():
            if kind == followed or EVERY_KIND in (kind, followed):
                listener()

    def wait(self, seen: int, timeout: float | None = None) -> None:
        """Return once there is a change after version `seen`, which is read before looking at the jobs."""
        with self._condition:
            self._condition.wait_for(lambda: self.version != seen, timeout)


class Database(ABC):
    """Where the state is kept.

    Every method raises `Unavailable` when the database cannot be reached or written.
    """

    lane: str
    durable = True
    locks_rows = False  # if not, a transaction excludes every other writer
    # Seconds that a new holder gives the last one to notice its loss and end its children.
    handover = 0.0

    def __init__(self) -> None:
        self.changes = Changes()

    @abstractmethod
    def read(self, sql: str, /, **parameters: object) -> Sequence[Row]: ...

    @abstractmethod
    def write(self, work: Callable[[Query], Result], *, announce: str | None = None) -> Result:
        """Run `work` as one durable transaction. It may be rolled back and called again.

        To `announce` a kind of job is to wake those who follow it.
        """

    @abstractmethod
    def lease(self, kind: str) -> AbstractContextManager[Lease | None]:
        """Try to become the one process that runs this kind's jobs; None if another is."""

    @abstractmethod
    def close(self) -> None: ...

    def drop_old_values(self) -> None:  # noqa: B027 (PostgreSQL's own vacuum sees to it)
        """Clear from the disk what rows held before they were changed."""

    def keep_reserve(self, *, even_if_tight: bool = False) -> None:  # noqa: B027 (PostgreSQL has its own disk)
        """Set space aside for a full disk, which is when a gc is needed most."""

    def check(self) -> None:
        """Raise `Unavailable` unless the state can be used."""
        self.read("SELECT 1 FROM migrations LIMIT 1")

    def execute(self, sql: str, /, **parameters: object) -> Sequence[Row]:
        """Run one statement as a transaction of its own."""
        return self.write(lambda query: query(sql, **parameters))


def migrate(query: Query) -> None:
    """Bring the schema up to date, inside a transaction that excludes other migrators."""
    query("CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY)")
    applied = len(query("SELECT number FROM migrations"))
    if applied > len(MIGRATIONS):
        raise Refused(
            f"The state was written by a newer gclane (schema {applied}; this one knows {len(MIGRATIONS)}). "
            "Upgrade gclane."
        )
    for number, script in enumerate(MIGRATIONS[applied:], start=applied + 1):
        for statement in filter(str.strip, script.read_text().split(";\n")):
            query(statement, now=time.time())
        query("INSERT INTO migrations VALUES (:number)", number=number)
