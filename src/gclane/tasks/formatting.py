"""A job in a few words, the same in the log, the terminal and the console."""

import re

from gclane.queue.job import JobState
from gclane.tasks.registry import TASKS
from gclane.tasks.steps import doing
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
            return f"{doing(job.progress.step)}, {job.progress.done or 0:,} of {job.progress.total:,}"
        case JobState.RUNNING:
            return doing(job.progress.step) if job.progress else "starting"
        case JobState.DONE:
            return TASKS.get(job.kind, Task).summary(job.report)
    if job.error_code is ErrorCode.INCOMPLETE:
        return f"incomplete: {job.error}"
    return f"{job.state}: {job.error}" if job.error else job.state


def about(job: AnyJob) -> str:
    """What a job is about. The subject of one on the whole box is a key, and not meant for people."""
    if not job.subject.startswith("/"):
        return job.subject
    topic = job.subject[1:].removesuffix(" (dropping refs)").replace("(dry run)", "(preview)")
    topic = re.sub(
        r" and more \([0-9a-f]{8}\)", " and others", re.sub(r"^objects \w+", "objects by id", topic)
    )
    if topic == "all":
        return "The whole box"
    return topic if job.kind == "backup-restore" else topic[:1].upper() + topic[1:]


def is_good_news(job: AnyJob) -> bool:
    return job.state is JobState.DONE and TASKS.get(job.kind, Task).is_good_news(job.report)


def details(job: AnyJob) -> list[str]:
    return TASKS.get(job.kind, Task).details(job.report) if job.report else []


def tags(job: AnyJob) -> list[str]:
    return TASKS.get(job.kind, Task).tags(job.order)
