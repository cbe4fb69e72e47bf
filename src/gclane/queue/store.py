"""One queue of jobs in a database, whose table `lines` has a row for each queue.

Each method is one statement or one transaction.
"""

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any, Generic

from pydantic import TypeAdapter

from gclane.db.conditions import subject_among
from gclane.db.database import Database, Query, Result, Row
from gclane.queue.job import Job, JobState, Order, Progress, Report, make_job_id, number_of, parse_job_id
from gclane.queue.kind import JobKind
from gclane.util.errors import Conflict, ErrorCode, Forbidden, Refused, TooMany
from gclane.util.time import moment

# Long enough for a poller that was away to read its job; the count keeps a quiet box's last jobs.
FINISHED_RETENTION = timedelta(minutes=10)
FINISHED_KEPT = 256

HISTORY_COLUMNS = (
    "lane, kind, number, subject, state, order_json, asked_by_json, report_json, error, error_code, "
    "enqueued_at, started_at, finished_at"
)
_QUEUE = "lane = :lane AND kind = :kind"
_JOB = f"{_QUEUE} AND number = :number"
_QUEUED = f"{_QUEUE} AND ticket IS NOT NULL"
_HEAD = f"(SELECT min(ticket) FROM jobs WHERE {_QUEUED})"
_TAIL = f"(SELECT max(ticket) FROM jobs WHERE {_QUEUED})"
_RUNNING = f"(SELECT count(*) FROM jobs WHERE {_QUEUE} AND state = 'running')"
_FORGOTTEN = (
    "finish IS NOT NULL AND finished_at < :horizon "
    f"AND finish <= (SELECT last_finish FROM lines WHERE {_QUEUE}) - :kept"
)
_SELECT = f"SELECT *, ticket - {_HEAD} AS position FROM jobs WHERE {_QUEUE}"
_JOINABLE = "finish IS NULL AND cancelling = 0"
_ANY_RUNNING = f"SELECT 1 FROM jobs WHERE {_QUEUE} AND state = 'running'"
_READ_QUEUE = (
    f"SELECT *, {_HEAD} AS head, {_TAIL} AS tail, (SELECT max(number) FROM jobs WHERE {_QUEUE}) AS newest "
    f"FROM lines WHERE {_QUEUE}"
)
_INSERT = (
    "INSERT INTO jobs (lane, kind, number, subject, state, ticket, order_json, asked_by_json, terms_json, "
    "enqueued_at) "
    "VALUES (:lane, :kind, :number, :subject, 'queued', :ticket, :order, :asked_by, :terms, :now) "
    f"ON CONFLICT (lane, kind, subject) WHERE {_JOINABLE} DO NOTHING RETURNING 1"
)
_QUEUED_BY = (
    "SELECT count(*) AS count FROM jobs WHERE lane = :lane AND ticket IS NOT NULL "
    "AND substr(asked_by_json, 1, length(CAST(:first AS TEXT))) = :first"
)
_MATCHES = "substr(subject, 1, length(CAST(:prefix AS TEXT))) = :prefix"
_LATER = "Ask again when some have run."

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
_askers = TypeAdapter(tuple[str, ...])


class JobStore(Generic[Order, Report]):
    def __init__(self, kind: JobKind[Order, Report], database: Database, clock: Callable[[], float]) -> None:
        self.kind, self.database, self._clock = kind, database, clock
        self._orders: TypeAdapter[Order] = _adapter(kind.order_type)
        self._reports: TypeAdapter[Report] = _adapter(kind.report_type)
        if not self._read(f"SELECT 1 FROM lines WHERE {_QUEUE}"):
            database.execute(
                "INSERT INTO lines (lane, kind) VALUES (:lane, :kind) ON CONFLICT DO NOTHING", kind=kind.name
            )

    def add(
        self, order: Order, asker: str, cap: int, only_if_idle: bool, asker_cap: int | None
    ) -> tuple[Job[Order, Report], bool]:
        """Queue a job, or join the live one for the order's subject. Returns it, and whether it is new."""
        kind = self.kind.name
        try:  # an order that could not be read back would block the queue
            order_json = self._orders.serializer.to_json(order, warnings=False).decode()
            order = self._orders.validator.validate_json(order_json)
        except ValueError as error:
            raise Refused(f"That is not a valid {self.kind.order_type.__name__}: {error}") from error
        subject = self.kind.subject(order)
        asked_by = _askers.serializer.to_json((asker,)).decode()
        yields_to = {kind, *self.kind.peers} if only_if_idle else set()

        def insert(query: Query) -> tuple[Job[Order, Report], bool]:
            queue = self._lock_queue(query)
            now = self._clock()
            ahead = _count_queued(queue)
            number = max(queue["newest"] or 0, queue["last_number"]) + 1
            if only_if_idle and (ahead or any(_is_busy(query, each) for each in yields_to)):
                raise Conflict("Background work is queued only when no job runs or waits.", code="not-idle")
            inserted = query(
                _INSERT,
                kind=kind,
                number=number,
                subject=subject,
                ticket=(queue["tail"] or 0) + 1,
                order=order_json,
                asked_by=asked_by,
                terms=self.kind.retention and json.dumps([self.kind.retention]),
                now=now,
            )
            if not inserted:
                return self._join(partial(query, kind=kind), subject, order, asker), False
            if ahead >= cap:
                raise TooMany(f"The queue is full with {cap:,} jobs. {_LATER}", code="queue-full")
            if asker_cap and query(_QUEUED_BY, first=asked_by[:-1])[0]["count"] > asker_cap:
                raise TooMany(
                    f"You have {asker_cap} jobs queued, the most there can be. {_LATER}", code="owner-limit"
                )
            job: Job[Order, Report] = Job(
                id=make_job_id(kind, number),
                kind=kind,
                subject=subject,
                state=JobState.QUEUED,
                position=ahead,
                order=order,
                enqueued_at=datetime.fromtimestamp(now, UTC),
                asked_by=(asker,),
            )
            return job, True

        return self.database.write(insert, announce=kind)

    def _join(self, query: Query, subject: str, order: Order, asker: str) -> Job[Order, Report]:
        """Add an asker and our retention to the subject's live job. Only a queued job's order changes."""
        select = partial(query, f"{_SELECT} AND subject = :subject AND {_JOINABLE}", subject=subject)
        row = select()[0]
        live = decode(self.kind, row)
        if row["terms_json"]:
            retentions = json.loads(row["terms_json"])
            if self.kind.retention not in (None, *retentions):
                joined = json.dumps([*retentions, self.kind.retention])
                query(f"UPDATE jobs SET terms_json = :terms WHERE {_JOB}", number=row["number"], terms=joined)
        merged = self.kind.merge(live, order)
        if live.state is JobState.RUNNING:
            merged = live.order
        if merged == live.order and asker in live.asked_by:
            return live
        query(
            f"UPDATE jobs SET order_json = :order, asked_by_json = :asked_by WHERE {_JOB}",
            number=number_of(live.id),
            order=self._orders.dump_json(merged).decode(),
            asked_by=_askers.dump_json(tuple(dict.fromkeys([*live.asked_by, asker]))).decode(),
        )
        return decode(self.kind, select()[0])

    def get(self, job_id: str) -> Job[Order, Report] | None:
        kind, number = parse_job_id(job_id)
        if kind != self.kind.name:
            return None
        return self._first(f"AND number = :number AND NOT ({_FORGOTTEN})", number=number)

    def live_among(self, job_ids: Iterable[str]) -> set[str]:
        """Those of these ids whose jobs are queued or running."""
        numbers = ", ".join(str(number_of(id)) for id in job_ids)
        rows = self._read(f"SELECT number, finish FROM jobs WHERE {_QUEUE} AND number IN ({numbers})")
        return {make_job_id(self.kind.name, row["number"]) for row in rows if row["finish"] is None}

    def newest(self, subject: str) -> Job[Order, Report] | None:
        """The subject's live job, or else its last finished one that is still kept."""
        finished = f"finish IS NOT NULL AND NOT ({_FORGOTTEN})"
        for which in (_JOINABLE, "cancelling = 1", finished):  # each has an index of its own
            if job := self._first(
                f"AND subject = :subject AND {which} ORDER BY number DESC LIMIT 1", subject=subject
            ):
                return job
        return None

    def page(
        self, prefix: str, live: bool | None, limit: int, offset: int, subjects: Collection[str] | None
    ) -> list[Job[Order, Report]]:
        """Live jobs in the order they run; finished ones, or all, newest first."""
        which = {
            True: "AND finish IS NULL ORDER BY number",
            False: "AND finish IS NOT NULL ORDER BY finish DESC",
            None: "ORDER BY number DESC",
        }[live]
        among, names = subject_among(subjects)
        clause = f"AND {_MATCHES} AND {among} AND NOT ({_FORGOTTEN}) {which} LIMIT :limit OFFSET :offset"
        return self._select(clause, prefix=prefix, limit=limit, offset=offset, **names)

    def counts(self) -> tuple[int, int, bool, datetime | None]:
        """Queued, running, paused, and when the first queued job was asked for."""
        (queue,) = self._read(
            f"SELECT paused, {_HEAD} AS head, {_TAIL} AS tail, {_RUNNING} AS running, (SELECT enqueued_at "
            f"FROM jobs WHERE {_QUEUED} ORDER BY ticket LIMIT 1) AS oldest FROM lines WHERE {_QUEUE}"
        )
        return _count_queued(queue), queue["running"], bool(queue["paused"]), moment(queue["oldest"])

    def set_paused(self, paused: bool) -> None:
        self._change(lambda query, _: query(f"UPDATE lines SET paused = :on WHERE {_QUEUE}", on=int(paused)))

    def has_work(self, last_number: float) -> bool:
        """Whether a job is running, being cancelled, or ready to start. One look, since it is taken often."""
        (queue,) = self._read(
            f"SELECT paused, {_RUNNING} + (SELECT count(*) FROM jobs WHERE {_QUEUE} AND cancelling = 1) "
            f"AS begun, (SELECT number FROM jobs WHERE {_QUEUED} ORDER BY ticket LIMIT 1) AS head "
            f"FROM lines WHERE {_QUEUE}"
        )
        may_start = not queue["paused"] and queue["head"] and queue["head"] <= last_number
        return bool(queue["begun"] or may_start)

    def running(self) -> Job[Order, Report] | None:
        return self._first("AND state = 'running'")

    def cancelling(self) -> list[Job[Order, Report]]:
        return self._select("AND cancelling = 1")

    def next_up(self) -> Job[Order, Report] | None:
        """The first queued job that is not being cancelled. None while the queue is paused."""
        return self._first(
            f"AND ticket IS NOT NULL AND cancelling = 0 AND (SELECT paused FROM lines WHERE {_QUEUE}) = 0 "
            "ORDER BY ticket LIMIT 1"
        )

    def start(self, job_id: str) -> tuple[Job[Order, Report], tuple[str, ...]] | None:
        """Turn a queued job into the running one, with its retentions. None if it was cancelled or paused."""

        def claim(query: Query, queue: Row) -> tuple[Job[Order, Report], tuple[str, ...]] | None:
            rows = query(f"SELECT ticket FROM jobs WHERE {_JOB} AND ticket IS NOT NULL AND cancelling = 0")
            if queue["paused"] or not rows or query(_ANY_RUNNING):
                return None
            started = query(
                "UPDATE jobs SET state = 'running', ticket = NULL, waiting_for = NULL, started_at = :now "
                f"WHERE {_JOB} RETURNING *",
                now=self._clock(),
            )
            _close_gap(query, queue, rows[0]["ticket"])
            return decode(self.kind, started[0]), tuple(json.loads(started[0]["terms_json"] or "[]"))

        return self._change(claim, number=number_of(job_id))

    def note(self, job_id: str, *, progress: Progress | None = None, waiting_for: str | None = None) -> None:
        """Save a live job's progress and what it waits for. Whichever is not given is cleared."""
        self.database.execute(
            f"UPDATE jobs SET progress_json = :progress, waiting_for = :waiting_for WHERE {_JOB} "
            "AND finish IS NULL",
            kind=self.kind.name,
            number=number_of(job_id),
            progress=progress and json.dumps(asdict(progress)),
            waiting_for=waiting_for,
        )

    def ask_to_cancel(self, job_id: str, sole_asker: str | None) -> Job[Order, Report] | None:
        """Mark a live job, and return it if this call was the one that marked it."""

        def mark(query: Query, _: Row) -> Job[Order, Report] | None:
            rows = query(
                f"UPDATE jobs SET cancelling = 1 WHERE {_JOB} AND finish IS NULL AND cancelling = 0 "
                "RETURNING *"
            )
            job = decode(self.kind, rows[0]) if rows else None
            if job and sole_asker is not None and job.asked_by != (sole_asker,):
                raise Forbidden(f"Somebody else asked for {job_id} too, so only an admin can cancel it.")
            return job

        return self._change(mark, number=number_of(job_id))

    def encode_report(self, report: Report) -> str:
        return self._reports.dump_json(self._reports.validate_python(report), warnings="error").decode()

    def finish(
        self, job_id: str, state: JobState, report_json: str | None, error: str | None, code: ErrorCode | None
    ) -> Job[Order, Report] | None:
        """End a live job. None if somebody else has ended it."""

        def end(query: Query, queue: Row) -> Job[Order, Report] | None:
            live = query(f"SELECT ticket FROM jobs WHERE {_JOB} AND finish IS NULL")
            if not live:
                return None
            ended = query(
                "UPDATE jobs SET state = :state, ticket = NULL, cancelling = 0, progress_json = NULL, "
                "waiting_for = NULL, report_json = :report, error = :error, error_code = :code, "
                f"finished_at = :now, finish = :finish WHERE {_JOB} RETURNING *",
                state=state.value,
                report=report_json,
                error=error,
                code=code and code.value,
                now=self._clock(),
                finish=queue["last_finish"] + 1,
            )
            if live[0]["ticket"] is not None:
                _close_gap(query, queue, live[0]["ticket"])
            query(
                f"UPDATE lines SET last_finish = last_finish + 1, last_number = :last WHERE {_QUEUE}",
                last=max(queue["newest"], queue["last_number"]),
            )
            if self.database.durable:
                query(
                    f"INSERT INTO history ({HISTORY_COLUMNS}) SELECT {HISTORY_COLUMNS} FROM jobs WHERE {_JOB}"
                )
            query(f"DELETE FROM jobs WHERE {_QUEUE} AND {_FORGOTTEN}", **self._forgetting_limits())
            return decode(self.kind, ended[0])

        return self._change(end, number=number_of(job_id))

    def _forgetting_limits(self) -> dict[str, float]:
        """The parameters of _FORGOTTEN, which say how long finished jobs are kept."""
        return {"horizon": self._clock() - FINISHED_RETENTION.total_seconds(), "kept": FINISHED_KEPT}

    def _read(self, sql: str, **parameters: object) -> list[Row]:
        return list(self.database.read(sql, kind=self.kind.name, **self._forgetting_limits(), **parameters))

    def _select(self, clause: str, **parameters: object) -> list[Job[Order, Report]]:
        return [decode(self.kind, row) for row in self._read(f"{_SELECT} {clause}", **parameters)]

    def _first(self, clause: str, **parameters: object) -> Job[Order, Report] | None:
        return next(iter(self._select(clause, **parameters)), None)

    def _change(self, work: Callable[[Query, Row], Result], **bound: object) -> Result:
        """Run `work` in one transaction with the queue locked. Its statements get the `bound` parameters."""

        def transaction(query: Query) -> Result:
            queue = self._lock_queue(query)
            return work(partial(query, kind=self.kind.name, **bound), queue)

        return self.database.write(transaction, announce=self.kind.name)

    def _lock_queue(self, query: Query) -> Row:
        """Lock the queue's row, and return it with the first and last tickets and the newest number."""
        # Lock, then read: PostgreSQL's statements see only what was committed when they began.
        if self.database.locks_rows:
            query(f"SELECT 1 FROM lines WHERE {_QUEUE} FOR UPDATE", kind=self.kind.name)
        return query(_READ_QUEUE, kind=self.kind.name)[0]


def decode(kind: JobKind[Order, Report] | type[JobKind[Order, Report]], stored: Row) -> Job[Order, Report]:
    """A job from a row of `jobs` or of `history`."""
    row = dict(stored)
    progress, report = row.get("progress_json"), row["report_json"]
    return Job(
        id=make_job_id(kind.name, row["number"]),
        kind=kind.name,
        subject=row["subject"],
        state=JobState(row["state"]),
        position=row.get("position"),
        order=_adapter(kind.order_type).validate_json(row["order_json"]),
        progress=Progress(**json.loads(progress)) if progress else None,
        error=row["error"],
        error_code=row["error_code"] and ErrorCode(row["error_code"]),
        enqueued_at=datetime.fromtimestamp(row["enqueued_at"], UTC),
        started_at=moment(row["started_at"]),
        finished_at=moment(row["finished_at"]),
        report=_adapter(kind.report_type).validate_json(report) if report else None,
        asked_by=_askers.validate_json(row["asked_by_json"]),
        waiting_for=row.get("waiting_for"),
    )


def _count_queued(queue: Row) -> int:
    return 0 if queue["head"] is None else int(queue["tail"] - queue["head"] + 1)


def _is_busy(query: Query, kind: str) -> bool:
    """Whether a job of this kind runs, or waits in a queue that is not paused."""
    waiting = f"SELECT 1 FROM lines WHERE {_QUEUE} AND paused = 0 AND {_HEAD} IS NOT NULL"
    return bool(query(f"{_ANY_RUNNING} UNION ALL {waiting}", kind=kind))


def _close_gap(query: Query, queue: Row, ticket: int) -> None:
    """Keep tickets consecutive after one left the queue, by moving the shorter side."""
    if ticket - queue["head"] <= queue["tail"] - ticket:
        query(f"UPDATE jobs SET ticket = ticket + 1 WHERE {_QUEUED} AND ticket < :gap", gap=ticket)
    else:
        query(f"UPDATE jobs SET ticket = ticket - 1 WHERE {_QUEUED} AND ticket > :gap", gap=ticket)
