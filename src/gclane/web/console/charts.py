"""Data for drawing: an owner's view of a queue, and a chart of size over time."""

from dataclasses import dataclass
from datetime import datetime

from gclane.queue.job import JobState, QueueStatus
from gclane.schemas import Page
from gclane.tasks.task import AnyJob


@dataclass(frozen=True)
class Point:
    x: float  # both in hundredths of the chart, from its top left
    y: float
    size: int
    at: datetime
    job_id: str


def with_gaps(status: QueueStatus, page: Page[AnyJob], *, is_first: bool) -> list[AnyJob | int]:
    """An owner's live jobs, with a count for each stretch of other accounts' jobs around them."""
    rows: list[AnyJob | int] = []
    # Places count from the head of the queue, and the running job has the one before it.
    expected = -status.running if is_first else None
    for job in page.items:
        place = -1 if job.position is None else job.position
        if expected is not None and place > expected:
            rows.append(place - expected)
        rows.append(job)
        expected = place + 1
    if page.next_offset is None and expected is not None and status.queued > expected:
        rows.append(status.queued - expected)
    return rows


def size_chart(newest_first: list[AnyJob]) -> list[Point]:
    """Two points for each gc, before and after, on a scale that starts at zero."""
    readings = [
        (size, job.finished_at, job.id)
        for job in reversed(newest_first)
        if job.state is JobState.DONE and job.report and job.finished_at
        for size in (job.report.bytes_before, job.report.bytes_after)
    ]
    if not readings:
        return []
    largest = max(size for size, _, _ in readings) or 1
    start = readings[0][1]
    span = readings[-1][1] - start
    return [
        Point(
            x=round(100 * (at - start) / span if span else 50, 2),
            y=round(100 - 100 * size / largest, 2),
            size=size,
            at=at,
            job_id=job_id,
        )
        for size, at, job_id in readings
    ]
