"""Output. Whatever a user or a repository wrote passes through `printable`."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from gclane.queue.job import Job, JobState
from gclane.util.text import printable
from gclane.util.units import show_duration, show_size

if TYPE_CHECKING:
    from gclane.scheduling.space import Space


def say(text: str = "") -> None:
    print(printable(text))


def complain(text: str) -> None:
    print(f"gclane: {printable(text)}", file=sys.stderr)


def show_json(value: object) -> None:
    import json

    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value)))


def outcome(job: Job[Any, Any]) -> str:
    from gclane.tasks import formatting  # it loads every kind of job

    return formatting.outcome(job)


def show_job(job: Job[Any, Any]) -> None:
    from gclane.tasks.formatting import details

    steps = getattr(job.report, "steps", ())
    took = (
        f" in {show_duration(job.seconds)}" if job.seconds is not None and job.state is JobState.DONE else ""
    )
    say(f"{job.id}  {job.subject}  {outcome(job)}{took}" + (f" ({', '.join(steps)})" if steps else ""))
    for detail in details(job):
        say(f"    {detail}")


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> None:
    """Plain columns that are never cut or wrapped, so that grep and cron mail get whole names."""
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
    return moment.astimezone().strftime("%Y-%m-%d %H:%M") if moment else "never"


def show_advice(space: "Space") -> None:
    say(f"The disk is nearly full, with {show_size(space.free)} free. More can be had:")
    for note in space.advice:
        say(f"    {note.message}")
