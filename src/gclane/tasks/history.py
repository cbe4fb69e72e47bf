"""The history of finished jobs. The queue writes it; this reads and trims it."""

import json
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from gclane.db.conditions import subject_among
from gclane.db.database import Database
from gclane.queue.job import Job, JobState, Work, parse_job_id
from gclane.queue.kind import JobKind
from gclane.queue.store import decode
from gclane.repo.record.health import Health
from gclane.util.errors import ErrorCode, Unavailable
from gclane.util.units import HOUR

# About 250 MB. Only a script in a loop gets here within the age limit.
MOST_JOBS = 500_000
# Rows read at a time, so that a long record does not raise the server's memory.
BATCH = 2000
# The clocks of a fleet's servers agree to well within this many seconds.
CLOCK_SLACK = 60


class GcOutcomes(NamedTuple):
    """How a repository's gcs have gone."""

    ended: float = 0
    state: JobState | None = None
    done: float | None = None
    failures: int = 0
    error: str | None = None
    interrupted: bool = False
    number: int = 0  # of the last gc
    met_damage: bool = False

    def beside(self, health: Health) -> "GcOutcomes":
        """Without the failures that came of damage, if a check or a repair has since found none."""
        is_healed = self.met_damage and not health.damage and (health.checked_at or 0) > self.ended
        return self._replace(failures=0, error=None) if is_healed else self


class History:
    def __init__(
        self,
        database: Database,
        kinds: Mapping[str, type[JobKind[Any, Any]]],
        kept_seconds: float,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._database = database
        self._kinds = kinds
        self._kept_seconds = kept_seconds
        self._clock = clock
        self._trimmed_at = -math.inf
        self._records: dict[str, GcOutcomes] = {}
        self._reading = threading.Lock()
        self._read_up_to = 0  # every gc up to this number is in the records
        self._finishes: dict[str, int] = {}  # how many jobs of each kind had ended by then

    def page(
        self,
        limit: int,
        offset: int = 0,
        *,
        prefix: str = "",
        subjects: Collection[str] | None = None,
        kinds: Iterable[str] = (),
        since: float = 0,
        **equal: str | int | None,
    ) -> list[Job[Any, Any]]:
        """A page of finished jobs, newest first.

        With no `kinds`, of all kinds. `equal` names columns and the values that they must have.
        """
        wanted = {column: value for column, value in equal.items() if value is not None}
        names = {f"kind_{at}": kind for at, kind in enumerate(kinds or self._kinds)}
        # One kind's numbers are in order of time. The plus keeps SQLite off the index of all times.
        narrow = wanted.keys() & {"subject", "number"}
        age = "+finished_at" if narrow else "finished_at"
        order = "number" if narrow and len(names) == 1 else "finished_at"
        now = self._clock() + CLOCK_SLACK
        if order == "finished_at" and self._database.read(
            "SELECT 1 FROM history WHERE lane = :lane AND finished_at > :now LIMIT 1", now=now
        ):
            order = "finished_at > :now, finished_at"  # what a wrong clock dated must not hide later jobs
        kind = "kind" if narrow else "kind || ''"  # or SQLite would sort all rows of those kinds
        among, allowed = subject_among(subjects)
        rows = self._database.read(
            f"SELECT * FROM history WHERE lane = :lane AND {age} >= :horizon AND {among} "
            f"AND {kind} IN (:{', :'.join(names)}) "
            "AND substr(subject, 1, length(CAST(:prefix AS TEXT))) = :prefix "
            + "".join(f"AND {column} = :{column} " for column in wanted)
            + f"ORDER BY {order} DESC LIMIT :limit OFFSET :offset",
            horizon=max(since, self._clock() - self._kept_seconds),
            now=now,
            prefix=prefix,
            limit=limit,
            offset=offset,
            **wanted,
            **names,
            **allowed,
        )
        return [decode(self._kinds[row["kind"]], row) for row in rows]

    def work_since(self, since: float) -> list[Work]:
        """For each kind that has had jobs since then, how they ended. Dry runs are left out."""
        counts, freed, after = Counter[tuple[str, str]](), Counter[str](), since
        while rows := self._database.read(
            "SELECT kind, state, order_json, report_json, finished_at FROM history "
            f"WHERE lane = :lane AND finished_at > :after ORDER BY finished_at LIMIT {BATCH}",
            after=after,
        ):
            after = rows[-1]["finished_at"]
            for row in rows:
                if not json.loads(row["order_json"]).get("dry_run"):
                    counts[row["kind"], row["state"]] += 1
                    freed[row["kind"]] += json.loads(row["report_json"] or "{}").get("bytes_reclaimed", 0)
        work = (Work(kind, counts[kind, "done"], counts[kind, "failed"], freed[kind]) for kind in self._kinds)
        return [each for each in work if each.done or each.failed]

    def started_between(self, kind: str, subject: str, start: float, end: float) -> list[Job[Any, Any]]:
        rows = self._database.read(
            "SELECT * FROM history WHERE lane = :lane AND kind = :kind AND subject = :subject "
            "AND started_at BETWEEN :start AND :end",
            kind=kind,
            subject=subject,
            start=start,
            end=end,
        )
        return [decode(self._kinds[kind], row) for row in rows]

    def get(self, job_id: str) -> Job[Any, Any] | None:
        kind, number = parse_job_id(job_id)
        return next(iter(self.page(1, kinds=[kind], number=number)), None) if kind in self._kinds else None

    def last_done(self, kind: str) -> dict[str, float]:
        """For each subject, when its last job of this kind ended done."""
        rows = self._database.read(
            "SELECT subject, max(finished_at) AS at FROM history "
            "WHERE lane = :lane AND kind = :kind AND state = 'done' GROUP BY subject",
            kind=kind,
        )
        return {row["subject"]: row["at"] for row in rows}

    def gc_outcomes(self) -> Mapping[str, GcOutcomes]:
        """How each repository's gcs have gone.

        It goes by the jobs' numbers, which no clock can put out of order.
        """
        with self._reading:
            queues = self._database.read(
                "SELECT kind, last_finish, (SELECT min(number) FROM jobs WHERE lane = :lane AND kind = 'gc' "
                "AND finish IS NULL) AS first_live, last_number FROM lines WHERE lane = :lane ORDER BY kind"
            )
            finishes = {queue["kind"]: queue["last_finish"] for queue in queues}
            if finishes.get("purge") != self._finishes.get("purge"):  # it renames the account's rows
                self._records, self._read_up_to = {}, 0
            for queue in queues:
                if queue["kind"] == "gc" and finishes != self._finishes:
                    self._read_gcs()
                    self._read_up_to = (
                        queue["first_live"] - 1 if queue["first_live"] else queue["last_number"]
                    )
            self._finishes = finishes
            return self._records

    def _read_gcs(self) -> None:
        """Add the gcs that have ended since the last reading to their repositories' records."""
        number = self._read_up_to
        while rows := self._database.read(
            "SELECT subject, number, state, error, error_code, finished_at FROM history "
            f"WHERE lane = :lane AND kind = 'gc' AND number > :number ORDER BY number LIMIT {BATCH}",
            number=number,
        ):
            for row in rows:
                state, ended, number = JobState(row["state"]), row["finished_at"], row["number"]
                if number <= (record := self._records.get(row["subject"], GcOutcomes())).number:
                    continue
                interrupted = row["error_code"] == ErrorCode.INTERRUPTED
                record = record._replace(ended=ended, state=state, interrupted=interrupted, number=number)
                if state is JobState.DONE:
                    record = record._replace(done=ended, failures=0, error=None)
                elif state is JobState.FAILED:
                    met_damage = row["error_code"] == ErrorCode.DAMAGED
                    record = record._replace(
                        failures=record.failures + 1, error=row["error"], met_damage=met_damage
                    )
                self._records[row["subject"]] = record

    def trim_hourly(self) -> None:
        if time.monotonic() - self._trimmed_at > HOUR:  # history is bounded in days
            self._trimmed_at = time.monotonic()
            with suppress(Unavailable):
                self.trim()

    def trim(self) -> None:
        """Delete the jobs that are too old, and the oldest beyond `MOST_JOBS`."""
        self._database.execute(
            "DELETE FROM history WHERE lane = :lane AND (finished_at < :horizon OR finished_at < (SELECT "
            "finished_at FROM history WHERE lane = :lane ORDER BY finished_at DESC LIMIT 1 OFFSET :most))",
            most=MOST_JOBS - 1,
            horizon=self._clock() - self._kept_seconds,
        )
