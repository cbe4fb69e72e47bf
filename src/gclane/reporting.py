"""The report in sentences, the same in the terminal, the console and the weekly digest."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from gclane.queue.job import Work
from gclane.scheduling.growth import SHORTEST_TREND, TREND_SECONDS
from gclane.schemas import BoxReport, Named
from gclane.tasks.registry import TASKS
from gclane.util.text import plural
from gclane.util.time import show_day, show_minute
from gclane.util.units import show_size

# Of the accounts, and of the repositories that grew. JSON has more.
SHOWN = 5


def day_of(moment: datetime) -> str:
    return show_day(moment.timestamp())


def has_trend(report: BoxReport) -> bool:
    """Whether the disk has been measured for long enough to tell when it will be full."""
    ages = ((report.disk[-1].at - point.at).total_seconds() for point in report.disk)
    return any(SHORTEST_TREND <= age <= TREND_SECONDS for age in ages)


def disk_sentence(report: BoxReport) -> str:
    now = f"{show_size(report.free)} free of {show_size(report.used + report.free)}."
    if report.full_on:
        return f"{now} If it goes on filling as it has, it is full on {day_of(report.full_on)}."
    return now


def backup_sentence(report: BoxReport) -> str:
    if report.last_backup_at:
        return f"The last was taken at {show_minute(report.last_backup_at.timestamp())}."
    return "None has been taken yet." if report.has_backup else "None is set up."


def work_sentence(report: BoxReport) -> str:
    if not report.work:
        return f"No job has run since {day_of(report.since)}."
    freed = sum(each.bytes_reclaimed for each in report.work)
    jobs = f"{', '.join(map(counted, report.work))} since {day_of(report.since)}"
    return f"{jobs}. Together they freed {show_size(freed)}." if freed > 0 else f"{jobs}."


def counted(work: Work) -> str:
    count, task = work.done + work.failed, TASKS[work.kind]
    jobs = plural(count, task.noun or f"{work.kind} job")
    return f"{jobs} ({work.failed:,} failed)" if work.failed else jobs


def why_no_growth(report: BoxReport) -> str:
    if report.growth_since:
        return f"No repository has grown since {day_of(report.growth_since)}."
    return "Sizes have just been measured for the first time. The next report shows what has grown."


def report_lines(report: BoxReport) -> Iterator[str]:
    yield "Needs attention:" if report.attention else "Nothing needs attention."
    yield from (f"  - {note.message}" for note in report.attention)
    yield ""
    yield f"Disk:    {disk_sentence(report)}"
    yield f"Size:    {show_size(report.size)} in {plural(report.repositories, 'repository')}."
    yield f"Backup:  {backup_sentence(report)}"
    yield f"Work:    {work_sentence(report)}"
    yield ""
    if report.growth and report.growth_since:
        yield f"Grew most since {day_of(report.growth_since)}:"
        yield from _ranked(report.growth, "+")
    else:
        yield why_no_growth(report)
    if report.accounts:
        yield ""
        yield "Largest accounts (a file that forks share counts for each):"
        yield from _ranked(report.accounts, "")


def _ranked(rows: Sequence[Named], sign: str) -> Iterator[str]:
    yield from (f"  {sign + show_size(row.bytes):>10}  {account_name(row.name)}" for row in rows[:SHOWN])
    if more := len(rows[SHOWN:]):
        yield f"  {'':10}  and {more:,} more"


def account_name(name: str) -> str:
    return "(in no account's folder)" if name == "/" else name
