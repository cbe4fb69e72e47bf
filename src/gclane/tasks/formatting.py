"""A job in a few words, the same in the log, the terminal and the console."""

from gclane.queue.job import JobState
from gclane.tasks.registry import TASKS
from gclane.tasks.task import AnyJob, Task
from gclane.util.errors import ErrorCode
from gclane.util.text import ordinal


def outcome(job: AnyJob) -> str:
    """Where a job stands, or how it ended, in a few words."""
    match job.state:
        case JobState.QUEUED if job.waiting_for:
            return f"waiting for {job.waiting_for}"
        case JobState.QUEUED:
            return f"{ordinal((job.position or 0) + 1)} in the queue"
        case JobState.RUNNING if job.progress and job.progress.total:
            return f"{job.progress.step} {job.progress.done or 0:,}/{job.progress.total:,}"
        case JobState.RUNNING:
            return job.progress.step if job.progress else "starting"
        case JobState.DONE:
            return TASKS.get(job.kind, Task).summary(job.report)
    if job.error_code is ErrorCode.INCOMPLETE:
        return f"incomplete: {job.error}"
    return f"{job.state}: {job.error}" if job.error else job.state


def details(job: AnyJob) -> list[str]:
    return TASKS.get(job.kind, Task).details(job.report) if job.report else []


def tags(job: AnyJob) -> list[str]:
    return TASKS.get(job.kind, Task).tags(job.order)
