"""Immutable snapshots of a job and of a queue."""

import re
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Generic, TypeVar

from gclane.util.errors import ErrorCode

Order = TypeVar("Order")
Report = TypeVar("Report")


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Progress:
    step: str
    done: int | None = None
    total: int | None = None


@dataclass(frozen=True)
class Job(Generic[Order, Report]):
    id: str
    kind: str
    subject: str
    state: JobState
    position: int | None  # queued jobs ahead of this one; None unless queued
    order: Order
    enqueued_at: datetime
    asked_by: tuple[str, ...]
    progress: Progress | None = None
    error: str | None = None
    error_code: ErrorCode | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    report: Report | None = None
    waiting_for: str | None = None  # who holds the box lock, while that keeps the job queued

    @property
    def finished(self) -> bool:
        return self.state not in (JobState.QUEUED, JobState.RUNNING)

    @property
    def seconds(self) -> float | None:
        """How long the job ran, once it has."""
        if self.started_at is None or self.finished_at is None:
            return None
        return (self.finished_at - self.started_at).total_seconds()


@dataclass(frozen=True)
class QueueStatus:
    kind: str
    queued: int
    running: int
    paused: bool
    oldest_queued_at: datetime | None
    runs: int  # this and the peak are counted by one process, since it started
    peak_in_flight: int


def make_job_id(kind: str, number: int) -> str:
    return f"{kind}-{number}"


def parse_job_id(id: str) -> tuple[str, int]:
    """The kind and the number in an id such as gc-7. Text that is no id gives a kind that none has."""
    match = re.fullmatch(r"(.+)-([1-9][0-9]{0,17})", id)  # eighteen digits fit a BIGINT
    return (match[1], int(match[2])) if match else ("", 0)


def number_of(id: str) -> int:
    return parse_job_id(id)[1]


@dataclass(frozen=True)
class Work:
    """The jobs of one kind that ended in some time."""

    kind: str
    done: int
    failed: int
    bytes_reclaimed: int
