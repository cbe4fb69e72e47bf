"""The verbs about jobs and the queue."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gclane.cli.show import (
    complain,
    outcome,
    say,
    say_nearly_full,
    show_job_or_json,
    show_json,
    show_table,
    warn,
    when,
)
from gclane.cli.target import Backend, Target, config_option, json_option, root_option
from gclane.git.program import find_git
from gclane.queue.job import Job, JobState
from gclane.repo.root.names import name_of, no_such_repo, resolve
from gclane.repo.root.walk import RootWalk
from gclane.schemas import Page
from gclane.tasks.gc.order import RepoPlan
from gclane.util.errors import Note, NotFound, Refused
from gclane.util.fs import is_nearly_full
from gclane.util.text import plural
from gclane.util.units import parse_duration, show_duration, show_size

if TYPE_CHECKING:
    from gclane.cli.follow import Follower
    from gclane.tasks.task import AnyJob

PAGE = 1000  # the most that the API gives at once
Item = TypeVar("Item")
limit_option = partial(
    click.option,
    "--limit",
    type=click.IntRange(min=0),
    show_default=True,
    help="How many to show; 0 shows all.",
)
queue_option = click.option(
    "--kind", default="gc", show_default=True, help="Which queue, by the kind of its jobs."
)


@click.command(epilog="REPO is a path below the root.")
@click.argument("repos", metavar="[REPO]...", nargs=-1)
@click.option("--full", is_flag=True, help="Repack everything.")
@click.option("--grace", metavar="DURATION", help="Keep unreachable objects this long, such as 2d.")
@click.option("--force", is_flag=True, help="Allow a grace under an hour.")
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@click.option("--no-wait", is_flag=True, help="Leave the jobs to the server.")
@json_option
@root_option
@config_option
def gc(
    repos: tuple[str, ...],
    full: bool,
    grace: str | None,
    force: bool,
    dry_run: bool,
    no_wait: bool,
    as_json: bool,
    root: str | None,
    config: str | None,
) -> None:
    """Maintain repositories, one at a time.

    With no REPO, takes all that need work; with --full or --grace too, all there are.
    """
    target = Target(root, config, repos)
    _check_grace(grace)
    if no_wait and not dry_run and not (target.server and repos):
        raise Refused("--no-wait needs a running server (gclane serve) and the names of the repositories.")
    if repos:
        names, incomplete = named(target, repos), False
    else:
        names, alerts = _plan_sweep(target, everything=full or bool(grace), dry_run=dry_run)
        _complain_of(alerts)
        incomplete = any(alert.code in ("unreadable", "damaged") for alert in alerts)
    if not names:
        if not as_json:
            _say_nothing_to_do(target, incomplete)
        raise SystemExit(1 if incomplete else 0)
    with target.following(as_json, rootless=True) as (backend, follower):
        follower.incomplete = incomplete
        for name in names:
            # A grace for the whole box does not say that one repository's main history may go.
            asked = {"repo": name, "full": full, "grace": grace, "await_refs": bool(grace and not repos)}
            submit = partial(backend.submit, "gc", **asked, force=force)
            if dry_run:
                if not _show_plan(backend, follower, asked, as_json):
                    follower.incomplete = True
            elif not repos:
                follower.add_when_idle("gc", partial(submit, only_if_idle=True))
                follower.wait()
            else:
                job = submit()
                if full and not job.order.full:
                    complain(f"{job.id} is already running, and is not full. Ask again when it has ended.")
                    follower.incomplete = True
                if no_wait:
                    show_job_or_json(job, as_json)
                else:
                    follower.add(job, submit)
        follower.wait()
        follower.total()
        if not (repos or as_json):
            _say_if_nearly_full(target)


def _check_grace(grace: str | None) -> None:
    if grace is not None and grace != "now":
        try:
            parse_duration(grace)
        except ValueError as error:
            raise Refused(f"--grace is wrong: {error}.") from None


def _complain_of(alerts: list[Note]) -> None:
    for alert in alerts:
        if alert.code == "unreadable":
            complain(f"{alert.message.rstrip('.')}, so it was left out.")
        else:
            complain(f"warning: {alert.message}")


def _say_nothing_to_do(target: Target, incomplete: bool) -> None:
    say("No other repository needs work." if incomplete else "No repository needs work.")
    _say_if_nearly_full(target)


def _say_if_nearly_full(target: Target) -> None:
    if is_nearly_full(root := target.settings.root):
        say_nearly_full(shutil.disk_usage(root or "/").free)


def named(target: Target, typed: Sequence[str]) -> list[str]:
    """Resolve what was typed to repositories' names, so that all are checked before any job is made.

    With no root, a folder stands for the repositories below it.
    """
    root = target.settings.root
    names = []
    for each in typed:
        try:
            names.append(resolve(root, target.name(each)).name)
        except NotFound:
            walk = RootWalk(os.path.realpath(each))
            found = [] if root or not each else list(walk.repositories())
            for error in walk.unreadable:
                complain(str(error))
            if not found:
                hint = Refused(f"There is no repository at or below {each!r}. Give a path, or --root.")
                raise no_such_repo(each) if root else hint from None
            names += [name_of(repo.git_dir.removesuffix("/.git")) for repo in found]
    return list(dict.fromkeys(names))


def _plan_sweep(target: Target, everything: bool, dry_run: bool) -> tuple[list[str], list[Note]]:
    """The names of what needs work, and the alerts about repositories.

    Except in a dry run, urgent repairs are done first. A sweep that finds nothing opens no state.
    """
    from gclane.scheduling.alerts import CODES, catalogue_alerts
    from gclane.scheduling.catalogue import Catalogue

    if target.server:
        with target.backend() as backend:
            names = backend.scan(everything=everything, recover=not dry_run)
            return names, [alert for alert in backend.alerts() if alert.code in CODES]
    target.require_root()
    catalogue = Catalogue(replace(target.settings, git=find_git(target.settings.git)[0]))
    if not dry_run:
        catalogue.records_refs = True
        catalogue.recover()
    return catalogue.neediest(everything=everything), catalogue_alerts(catalogue, target.settings)


def _show_plan(backend: Backend, follower: "Follower", asked: dict[str, Any], as_json: bool) -> bool:
    """Print what a gc would do. False if planning was refused."""
    try:
        # This takes its turn, and may have to say what it waits for.
        if asked["full"] or asked["grace"] is not None:
            plan = follower.report_of(backend.submit("gc-preview", **asked))
        else:
            plan = backend.plan(asked["repo"])
    except Refused as refusal:
        complain(f"{asked['repo']}: {refusal}")
        return False
    if as_json:
        show_json(plan)
        return True
    say(plan.repo if plan.steps else f"{plan.repo}  nothing to do")
    for step in plan.steps:
        say(f"    {step.step:<20}{step.reason}")
    if plan.steps:
        say(f"    space: {_describe_space(plan)}")
    for note in plan.notes:
        say(f"    note: {note.message}")
    return True


def _describe_space(plan: RepoPlan) -> str:
    if plan.frees >= 0:
        change = f"frees about {show_size(plan.frees)}"
    else:
        change = f"the disk grows by about {show_size(-plan.frees)}"
    shortage = (
        ""
        if plan.fits
        else f", WHICH IS NOT FREE (a job leaves some for pushes, and may use {show_size(plan.room)}). "
        "It would take the steps that fit, and then fail"
    )
    if not plan.fits and plan.room_needed <= plan.room:
        shortage = "; IT WOULD FAIL, since it may not take space on a nearly full disk"
    return f"{change}; needs {show_size(plan.room_needed)} of room{shortage}"


@click.command()
@click.argument("repo", required=False)
@click.option("--job", metavar="ID", help="Show this job.")
@json_option
@root_option
@config_option
def status(repo: str | None, job: str | None, as_json: bool, root: str | None, config: str | None) -> None:
    """Show the queue, a repository's newest gc, or one job."""
    if repo is not None and job is not None:
        raise Refused("Give a repository or --job, not both.")
    target = Target(root, config, [repo] if repo else ())
    if repo is None and not (job or as_json):
        _show_overview(target)
        return
    with target.backend() as backend:
        if repo is not None:
            show_job_or_json(_newest_gc_or_job(backend, target.name(repo), as_json), as_json)
        elif job:
            show_job_or_json(backend.job(job), as_json)
        else:
            for live in paged(partial(backend.jobs, live=True), 10_000):
                show_json(live)


def _newest_gc_or_job(backend: Backend, name: str, as_json: bool) -> "AnyJob":
    """A repository's newest gc, after its alerts. A name that is no repository's may be a job's id."""
    try:
        alerts = backend.alerts(name)
    except NotFound as missing:
        with suppress(NotFound):
            return backend.job(name)
        raise missing from None
    for alert in alerts:
        warn(alert.message, as_json)
    return backend.gc_status(name)


def _show_overview(target: Target) -> None:
    box = target.overview()
    state = f"{box.running} running, {box.queued:,} queued" if box.running or box.queued else "idle"
    method = "scanning" if any(code == "scanning" for code, _ in box.alerts) else "watching with inotify"
    server = f" ({method if target.server else 'no server is running'})"
    say(f"{target.settings.root}: {state}{', paused' if box.paused else ''}{server}")
    if box.jobs:
        say()
        show_table(("JOB", "SUBJECT", "STATE"), box.jobs)
    if box.has_more_jobs:
        say("... and more; --json lists them.")
    if box.lanes:
        say()
        show_table(("LANE", "QUEUE", "QUEUED", "RUNNING"), box.lanes, right=[2])
    for _, message in box.alerts:
        say(f"warning: {message}")
    if not box.has_backup:
        say("There is no backup. Set backup_dir to a folder on another disk.")


@click.command()
@click.argument("job", metavar="ID")
@json_option
@root_option
@config_option
def cancel(job: str, as_json: bool, root: str | None, config: str | None) -> None:
    """End a queued or running job."""
    with Target(root, config).backend() as backend:
        backend.cancel(job)
        show_job_or_json(backend.job(job, wait=30), as_json)  # Git is given a few seconds to stop


@click.command()
@queue_option
@click.option("--wait", is_flag=True, help="Return only when no job of any kind runs.")
@json_option
@root_option
@config_option
def pause(kind: str, wait: bool, as_json: bool, root: str | None, config: str | None) -> None:
    """Start no more jobs of one kind. The running one goes on."""
    with Target(root, config).backend() as backend:
        queue = backend.pause(kind)
        while wait and (job := _running_job(backend)):
            complain(f"Waiting for {job.id} of {job.subject}.")
            while not job.finished:
                job = backend.job(job.id, wait=30)
            queue = backend.queue(kind)
    if as_json:
        show_json(queue)
    else:
        say(f"Paused, with {queue.running} running and {queue.queued:,} queued.")


def _running_job(backend: Backend) -> Job[Any, Any] | None:
    from gclane.tasks.registry import TASKS

    firsts = (job for kind in TASKS for job in backend.jobs(kind=kind, live=True, limit=1).items)
    return next((job for job in firsts if job.state is JobState.RUNNING), None)


@click.command()
@queue_option
@json_option
@root_option
@config_option
def resume(kind: str, as_json: bool, root: str | None, config: str | None) -> None:
    """Start jobs again after a pause."""
    with Target(root, config).backend() as backend:
        queue = backend.resume(kind)
    if as_json:
        show_json(queue)
    else:
        say(f"Resumed, with {plural(queue.queued, 'job')} queued.")


@click.command()
@click.argument("repo", required=False)
@click.option("--kind", help="Only jobs of this kind, such as gc.")
@click.option("--since", metavar="WHEN", help="Only jobs that ended since, such as 7d or 2026-01-31.")
@click.option("--failed", is_flag=True, help="Only jobs that failed.")
@limit_option(default=50)
@json_option
@root_option
@config_option
def history(
    repo: str | None,
    kind: str | None,
    since: str | None,
    failed: bool,
    limit: int,
    as_json: bool,
    root: str | None,
    config: str | None,
) -> None:
    """Show what ran, newest first."""
    target = Target(root, config, [repo] if repo else ())
    with target.backend() as backend:
        read = partial(
            backend.history,
            kind=kind,
            since=since,
            repo=repo and target.name(repo),
            state=JobState.FAILED if failed else None,
        )
        jobs = list(paged(read, limit))
    if as_json:
        for job in jobs:
            show_json(job)
    elif not jobs:
        say(
            "No such job has ended."
            if since or kind
            else "No job has failed."
            if failed
            else "No job has run yet."
        )
    else:
        from gclane.tasks.formatting import about

        rows = (
            (
                when(job.finished_at),
                job.id,
                about(job),
                ", ".join(job.asked_by),
                "" if job.seconds is None else show_duration(job.seconds),
                outcome(job),
            )
            for job in jobs
        )
        show_table(("ENDED", "JOB", "SUBJECT", "ASKED BY", "TOOK", "OUTCOME"), rows, right=[4])


def paged(read: Callable[..., Page[Item]], limit: int, offset: int | None = 0) -> Iterator[Item]:
    """Yield the items from `offset` up to `limit`, read a page at a time. A limit of 0 yields all."""
    while offset is not None and (not limit or offset < limit):
        page = read(limit=min(PAGE, limit - offset) if limit else PAGE, offset=offset)
        yield from page.items
        offset = page.next_offset
