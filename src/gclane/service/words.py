"""A job in a few words, the same in the log, the terminal and the console."""

from typing import Any

from gclane.queue.job import Job, JobState
from gclane.units import ordinal, plural, show_size


def outcome(job: Job[Any, Any]) -> str:
    match job.state:
        case JobState.QUEUED:
            return (
                f"waiting for {job.waiting_for}"
                if job.waiting_for
                else f"{ordinal((job.position or 0) + 1)} in line"
            )
        case JobState.RUNNING if job.progress and job.progress.total:
            return f"{job.progress.step} {job.progress.done or 0:,}/{job.progress.total:,}"
        case JobState.RUNNING:
            return job.progress.step if job.progress else "starting"
        case JobState.DONE:
            return _result(job.kind, job.report)
    return f"{job.state}: {job.error}" if job.error else job.state


def reclaimed(size: int) -> str:
    return f"reclaimed {show_size(size)}" if size >= 0 else f"grew by {show_size(-size)}"


def _result(kind: str, report: Any) -> str:
    if kind == "inspect":
        return f"measured {show_size(report.total)}"
    if kind == "purge":
        return f"removed {plural(report.repos_removed, 'repository')}, {reclaimed(report.bytes_reclaimed)}"
    return reclaimed(report.bytes_reclaimed) if report.steps or report.bytes_reclaimed else "nothing to do"
