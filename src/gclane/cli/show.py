"""Output. Whatever a user or a repository wrote passes through `printable`."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from gclane.queue.job import Job, JobState
from gclane.util.text import printable
from gclane.util.units import show_duration, show_size


def say(text: str = "") -> None:
    print(printable(text))


def complain(text: str) -> None:
    """Print a line on standard error."""
    print(f"gclane: {printable(text)}", file=sys.stderr)


def warn(text: str, as_json: bool) -> None:
    """Print a warning: on standard error with --json, which allows nothing else on standard output."""
    if as_json:
        complain(f"warning: {text}")
    else:
        say(f"warning: {text}")


def show_json(value: object) -> None:
    import json

    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value)))


def outcome(job: Job[Any, Any]) -> str:
    """A job's state or result, in a few words."""
    from gclane.tasks import formatting  # it loads every kind of job

    return formatting.outcome(job)


def show_job(job: Job[Any, Any]) -> None:
    from gclane.tasks.formatting import about, details

    steps = getattr(job.report, "steps", ())
    line = f"{job.id}  {about(job)}  {outcome(job)}"
    if job.seconds is not None and job.state is JobState.DONE:
        line += f" (took {show_duration(job.seconds)}{': ' if steps else ''}{', '.join(steps)})"
    elif steps:
        line += f" ({', '.join(steps)})"
    say(line)
    for detail in details(job):
        say(f"    {detail}")


def show_job_or_json(job: Job[Any, Any], as_json: bool) -> None:
    if as_json:
        show_json(job)
    else:
        show_job(job)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> None:
    """Print columns, aligning those numbered in `right` to the right.

    Nothing is cut or wrapped, so that grep and cron mail get whole names.
    """
    from rich.cells import cell_len

    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = (" " * (width - cell_len(cell)) for width, cell in zip(widths, line, strict=True))
        cells = (
            gap + cell if at in right else cell + gap
            for at, (gap, cell) in enumerate(zip(gaps, line, strict=True))
        )
        print("  ".join(cells).rstrip())


def when(moment: datetime | None) -> str:
    """A time to the minute in the local zone, or `never`."""
    return moment.astimezone().strftime("%Y-%m-%d %H:%M") if moment else "never"


def say_nearly_full(free: int) -> None:
    say(f"The disk is nearly full, with {show_size(free)} free. gclane space lists the ways to get more.")
