"""The verbs about jobs and the queue."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypeVar

import typer

from gclane.cli.show import complain, outcome, say, show_advice, show_job, show_json, show_table, when
from gclane.cli.target import Backend, Config, Json, Root, Target
from gclane.git.program import find_git
from gclane.queue.job import Job, JobState
from gclane.repo.root.names import name_of, no_such_repo, resolve
from gclane.repo.root.walk import RootWalk
from gclane.schemas import Page
from gclane.util.errors import Note, NotFound, Refused
from gclane.util.text import plural
from gclane.util.units import parse_duration, show_duration, show_size

Item = TypeVar("Item")
Kind = Annotated[str, typer.Option(help="Which queue, by the kind of its jobs.")]
Limit = Annotated[int, typer.Option(min=0, help="How many to show; 0 shows all.")]


def gc(
    repos: Annotated[list[str] | None, typer.Argument(metavar="REPO", help="A path below the root.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Repack everything.")] = False,
    grace: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Keep unreachable objects this long, such as 2d.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Allow a grace under an hour.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")] = False,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Leave the jobs to the server.")] = False,
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
) -> None:
    """Maintain repositories, one at a time.

    With no REPO, takes all that need work; with --full or --grace too, all there are.
    """
    target = Target(root, config, repos or ())
    if grace not in (None, "now"):
        try:
            parse_duration(grace or "")
        except ValueError as error:
            raise Refused(f"--grace is wrong: {error}.") from None
    if no_wait and not dry_run and not (target.server and repos):
        raise Refused("--no-wait needs a running server (gclane serve) and the names of the repositories.")
    names, alerts = (named(target, repos), []) if repos else _sweep(target, full or bool(grace), dry_run)
    for alert in alerts:
        left_out = f"{alert.message.rstrip('.')}, so it was left out."
        complain(left_out if alert.code == "unreadable" else f"warning: {alert.message}")
    incomplete = any(alert.code in ("unreadable", "damaged") for alert in alerts)
    if not names:
        if not as_json:
            say("No other repository needs work." if incomplete else "No repository needs work.")
            if _is_nearly_full(target):
                with target.backend() as backend:
                    show_advice(backend.space())
        raise typer.Exit(1 if incomplete else 0)
    with target.following(as_json, rootless=True) as (backend, follower):
        follower.incomplete = incomplete
        for name in names:
            submit = partial(backend.submit, "gc", repo=name, full=full, grace=grace, force=force)
            if dry_run:
                follower.incomplete |= not _show_plan(backend, name, full, grace, as_json)
            elif not repos:
                follower.add_when_idle("gc", partial(submit, only_if_idle=True))
                follower.wait()
            else:
                job = submit()
                if full and not job.order.full:
                    complain(f"{job.id} is already running, and is not full. Ask again when it has ended.")
                    follower.incomplete = True
                (show_json if as_json else show_job)(job) if no_wait else follower.add(job, submit)
        follower.wait()
        follower.total()
        if not (repos or as_json) and _is_nearly_full(target):
            show_advice(backend.space())


def _is_nearly_full(target: Target) -> bool:
    from gclane.scheduling.space import is_nearly_full

    return is_nearly_full(target.settings)


def named(target: Target, typed: list[str]) -> list[str]:
    """Every name is checked before any job is made."""
    names, root = [], target.settings.root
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


def _sweep(target: Target, everything: bool, dry_run: bool) -> tuple[list[str], list[Note]]:
    """What needs work, and the alerts about repositories. A sweep that finds nothing opens no state."""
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


def _show_plan(backend: Backend, name: str, full: bool, grace: str | None, as_json: bool) -> bool:
    try:
        plan = backend.plan(name, full=full, grace=grace)
    except Refused as refusal:
        complain(f"{name}: {refusal}")
        return False
    if as_json:
        show_json(plan)
        return True
    say(plan.repo if plan.steps else f"{plan.repo}  nothing to do")
    for step in plan.steps:
        say(f"    {step.step:<20}{step.reason}")
    if plan.steps:
        change = (
            f"frees about {show_size(plan.frees)}"
            if plan.frees >= 0
            else f"the disk grows by about {show_size(-plan.frees)}"
        )
        say(
            f"    space: {change}; needs {show_size(plan.room_needed)} of room"
            + ", WHICH IS NOT FREE" * (not plan.fits)
        )
    for note in plan.notes:
        say(f"    note: {note.message}")
    return True


def status(
    repo: Annotated[str | None, typer.Argument(metavar="REPO")] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="Show this job.")] = None,
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
) -> None:
    """Show the queue, a repository's newest gc, or one job."""
    if repo is not None and job is not None:
        raise Refused("Give a repository or --job, not both.")
    target = Target(root, config, [repo] if repo else ())
    with target.backend() as backend:
        if repo is not None or job:
            for alert in [] if repo is None else backend.alerts(target.name(repo)):
                (complain if as_json else say)(f"warning: {alert.message}")
            (show_json if as_json else show_job)(
                backend.job(job) if job else backend.gc_status(target.name(repo or ""))
            )
        elif as_json:
            for live in paged(partial(backend.jobs, live=True), 10_000):
                show_json(live)
        else:
            _show_queue(backend, target)


def _show_queue(backend: Backend, target: Target) -> None:
    queue = backend.queue()
    state = f"{queue.running} running, {queue.queued:,} queued" if queue.running or queue.queued else "idle"
    alerts = backend.alerts()
    method = "scanning" if any(alert.code == "scanning" for alert in alerts) else "watching with inotify"
    server = f" ({method if target.server else 'no server is running'})"
    say(f"{target.settings.root}: {state}{', paused' if queue.paused else ''}{server}")
    live, ended = (
        backend.jobs(live=True, limit=20),
        backend.history(limit=5).items,
    )
    if jobs := [*reversed(ended), *live.items]:
        say()
        show_table(("JOB", "SUBJECT", "STATE"), ((job.id, job.subject, outcome(job)) for job in jobs))
    if live.next_offset:
        say("... and more; --json lists them.")
    if lanes := [
        lane for lane in backend.lanes() if lane.lane and (lane.kind == "gc" or lane.running or lane.queued)
    ]:
        say()
        rows = (
            (lane.lane, lane.kind + ", paused" * lane.paused, f"{lane.queued:,}", lane.running or "")
            for lane in lanes
        )
        show_table(("LANE", "QUEUE", "QUEUED", "RUNNING"), rows, right=[2])
    for alert in alerts:
        say(f"warning: {alert.message}")


def cancel(
    job: Annotated[str, typer.Argument(metavar="ID")],
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
) -> None:
    """End a queued or running job."""
    with Target(root, config).backend() as backend:
        backend.cancel(job)
        (show_json if as_json else show_job)(backend.job(job, wait=30))  # Git is given a few seconds to stop


def pause(
    kind: Kind = "gc",
    wait: Annotated[bool, typer.Option("--wait", help="Return only when no job of any kind runs.")] = False,
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
) -> None:
    """Start no more jobs of one kind. The running one goes on."""
    with Target(root, config).backend() as backend:
        queue = backend.pause(kind)
        while wait and (job := _running_job(backend)):
            complain(f"Waiting for {job.id} of {job.subject}.")
            while not job.finished:
                job = backend.job(job.id, wait=30)
            queue = backend.queue(kind)
    show_json(queue) if as_json else say(f"Paused, with {queue.running} running and {queue.queued:,} queued.")


def _running_job(backend: Backend) -> Job[Any, Any] | None:
    from gclane.tasks.registry import TASKS

    firsts = (job for kind in TASKS for job in backend.jobs(kind=kind, live=True, limit=1).items)
    return next((job for job in firsts if job.state is JobState.RUNNING), None)


def resume(kind: Kind = "gc", as_json: Json = False, root: Root = None, config: Config = None) -> None:
    """Start jobs again after a pause."""
    with Target(root, config).backend() as backend:
        queue = backend.resume(kind)
    show_json(queue) if as_json else say(f"Resumed, with {plural(queue.queued, 'job')} queued.")


def history(
    repo: Annotated[str | None, typer.Argument(metavar="REPO")] = None,
    kind: Annotated[str | None, typer.Option(help="Only jobs of this kind, such as gc.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only jobs that failed.")] = False,
    limit: Limit = 50,
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
) -> None:
    """Show what ran, newest first."""
    target = Target(root, config, [repo] if repo else ())
    with target.backend() as backend:
        read = partial(
            backend.history,
            kind=kind,
            repo=repo and target.name(repo),
            state=JobState.FAILED if failed else None,
        )
        jobs = list(paged(read, limit))
    if as_json:
        for job in jobs:
            show_json(job)
    elif not jobs:
        say("No job has failed." if failed else "No job has run yet.")
    else:
        rows = (
            (
                when(job.finished_at),
                job.id,
                job.subject,
                ", ".join(job.asked_by),
                "" if job.seconds is None else show_duration(job.seconds),
                outcome(job),
            )
            for job in jobs
        )
        show_table(("ENDED", "JOB", "SUBJECT", "ASKED BY", "TOOK", "OUTCOME"), rows, right=[4])


def paged(read: Callable[..., Page[Item]], limit: int) -> Iterator[Item]:
    offset: int | None = 0
    while offset is not None and (not limit or offset < limit):
        page = read(limit=min(1000, limit - offset) if limit else 1000, offset=offset)
        yield from page.items
        offset = page.next_offset
