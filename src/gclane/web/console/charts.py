"""Data for drawing: an owner's view of a queue, and charts of size over time."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gclane.queue.job import JobState, QueueStatus
from gclane.schemas import BoxReport, Page
from gclane.tasks.task import AnyJob

# A year shows the seasons, and under half a day shows nothing.
CHARTED_PAST, SHORTEST_CHART = timedelta(days=366), timedelta(hours=12)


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


@dataclass(frozen=True)
class DiskChart:
    """Coordinates are in hundredths of the chart, from its top left. The top is a full disk."""

    past: list[tuple[float, float]]
    end_y: float | None  # of the trend, at the right edge
    end: datetime


def disk_chart(report: BoxReport) -> DiskChart | None:
    """The disk's use over the last year, and its trend for at most as long again."""
    now = report.disk[-1].at
    shown = [point for point in report.disk if now - point.at <= CHARTED_PAST]
    if (past := now - shown[0].at) < SHORTEST_CHART:
        return None
    ahead = min(report.full_on - now, past) if report.full_on else timedelta(0)
    capacity = max(report.used + report.free, *(point.used for point in shown)) or 1
    points = [
        (
            round(100 * ((point.at - shown[0].at) / (past + ahead)), 2),
            round(100 - 100 * point.used / capacity, 2),
        )
        for point in shown
    ]
    share = ahead / (report.full_on - now) if report.full_on and report.full_on > now else None
    return DiskChart(points, None if share is None else round(points[-1][1] * (1 - share), 2), now + ahead)
