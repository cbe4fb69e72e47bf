"""The console's pages. They only read; every button posts to the API."""

import json
import time
from collections import defaultdict
from dataclasses import replace
from typing import Annotated, Any, Literal, cast

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from pydantic import Field
from pydantic_core import to_jsonable_python

from gclane.queue.job import JobState
from gclane.schemas import RepoSort
from gclane.service import Service
from gclane.tasks.registry import TASKS
from gclane.tasks.requests import Name
from gclane.util.errors import Refused
from gclane.util.time import parse_since
from gclane.util.units import MINUTE
from gclane.web.access import SESSION_COOKIE, CallersService, Offset, csrf_token
from gclane.web.console import sessions
from gclane.web.console.charts import disk_chart, size_chart, with_gaps
from gclane.web.console.render import STATIC, ErrorHandler, as_pages, render

# A screenful or two, which is cheap to draw again every second.
ROWS = 50
# For lists that only give a taste, and link to the whole.
FEW = 8
# More runs than this cannot be told apart on a phone.
CHARTED = 100

# Names that a field offers. Any other can be typed.
SUGGESTED = 500

STUCK = "No job can start or end just now, because the server cannot write its records. Tell an admin."

# The alerts that a page gives itself, with links or a button.
_SAID_BY = {
    "repositories": ("damaged", "gc-failed"),
    "repository": ("damaged", "gc-failed"),
    "queue": ("paused",),
    "space": ("disk-full",),
}

Pin = Annotated[str, Field(pattern=r"^[0-9]{1,3}:")]
router = APIRouter()


def add_console(app: FastAPI) -> None:
    """Add the console's pages and files. Call it once the API's error handlers are in place."""
    app.include_router(router, include_in_schema=False)
    app.include_router(sessions.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    paths = {route.path for route in router.routes + sessions.router.routes if isinstance(route, APIRoute)}
    for error, handler in list(app.exception_handlers.items()):
        app.add_exception_handler(error, as_pages(cast(ErrorHandler, handler), paths))


@router.get("/")
def repositories(
    request: Request,
    service: CallersService,
    search: str = "",
    sort: RepoSort = "name",
    reverse: bool = False,
    offset: Offset = 0,
    pin: Annotated[list[Pin] | None, Query(max_length=ROWS)] = None,
) -> Response:
    """The list of repositories.

    A `pin` is ROW:NAME. It holds a pressed row in view when its gc has changed how it sorts.
    """
    page = service.repos(search=search, sort=sort, reverse=reverse, limit=ROWS, offset=offset)
    shown = {repo.name: repo for repo in page.items}
    pinned = {name: int(row) for row, _, name in (p.partition(":") for p in pin or ())}
    repos = [repo for repo in page.items if repo.name not in pinned]
    for name in sorted(pinned, key=pinned.__getitem__):
        if repo := shown.get(name) or service.repo(name):
            repos.insert(pinned[name], repo)
    damaged, failing = service.in_trouble()
    return _page(
        request,
        service,
        "repositories",
        page=page,
        rows=[(repo, *service.newest_and_result("gc", repo.name)) for repo in repos],
        damaged=damaged,
        failing=failing,
        reverse=reverse,
        minute=int(time.time() // MINUTE),
        last_job=next((job.id for job in service.history(limit=1).items), ""),
        search=search,
        sort=sort,
        offset=offset,
    )


@router.get("/report")
def report(request: Request, service: CallersService) -> Response:
    """The top of the front page. Apart from it, because it adds up every repository."""
    found = service.report()
    return render(request, "report", report=found, chart=disk_chart(found))


@router.get("/repo")
def repository(request: Request, service: CallersService, name: Name) -> Response:
    if not (summary := service.repo(name)):  # another spelling, made since the last scan, or none
        name = service.plan(name).repo
        summary = service.repo(name)
    runs = service.history(repo=name, kind="gc", limit=CHARTED).items
    return _page(
        request,
        service,
        "repository",
        name=name,
        repo=summary,
        job=service.newest("gc", name),
        inspections=service.newest_and_result("inspect", name),
        buttons=[
            (task, service.newest(kind, name))
            for kind, task in TASKS.items()
            if task.button and (service.caller.is_admin or not task.is_for_admins())
        ],
        repair=service.newest("repair", name),
        detach=service.newest("detach", name),
        share=service.newest("share", f"/forks of {name[:200]}") if service.caller.is_admin else None,
        search=service.newest("lost-search", name),
        restore=service.newest("restore", name),
        as_of=service.losses_version(name),
        runs=runs,
        chart=size_chart(runs),
        few=FEW,
        lost_at_once=service.has_lost_refs(name),
        was_renamed=service.was_renamed(name),
    )


@router.get("/repo-plan")
def repository_plan(request: Request, service: CallersService, name: Name) -> Response:
    """What a gc would do. Apart from its page, because planning starts Git: too much for every poll."""
    return render(request, "plan", plan=service.plan(name))


@router.get("/lost")
def lost(request: Request, service: CallersService, name: Name | None = None, offset: Offset = 0) -> Response:
    restore = (
        service.newest("restore", name)
        if name
        else next(iter(service.jobs(kind="restore", limit=1).items), None)
    )
    search = service.newest("lost-search", name) if name else None
    values = {"name": name, "offset": offset, "as_of": service.losses_version(name)}
    return _page(request, service, "lost", restore=restore, search=search, **values)


@router.get("/lost-list")
def lost_list(
    request: Request, service: CallersService, name: Name | None = None, offset: Offset = 0
) -> Response:
    """The list of lost work. Apart from its pages, because listing starts Git."""
    page = service.lost(name, limit=ROWS, offset=offset)
    events = defaultdict(list)
    for row in page.items:
        if row.event and row.how == "deleted":
            events[row.repo, row.event].append(row)
    return render(
        request,
        "lost-list",
        sizes=service.event_sizes(events),
        page=page,
        events=events,
        name=name,
        offset=offset,
        page_rows=ROWS,
        is_admin=service.caller.is_admin,
    )


@router.get("/queue")
def queue(request: Request, service: CallersService, offset: Offset = 0) -> Response:
    is_admin = service.caller.is_admin
    queues: list[dict[str, Any]] = []
    for kind, task in TASKS.items():
        status = service.queue(kind)
        start = offset if kind == "gc" else 0
        in_use = status.queued or status.running or status.paused
        if kind == "gc" or (in_use and (is_admin or not task.is_for_admins())):
            page = service.jobs(kind=kind, live=True, limit=ROWS, offset=start)
            rows = page.items if is_admin else with_gaps(status, page, is_first=not start)
            queues.append({"status": status, "page": page, "rows": rows})
    lanes = service.lanes() if is_admin else []
    return _page(
        request,
        service,
        "queue",
        queues=queues,
        finished=service.jobs(live=False, limit=FEW).items,
        lanes=lanes if len({lane.lane for lane in lanes}) > 1 else [],
        this_lane=service.app.database.lane,
        offset=offset,
    )


@router.get("/job")
def job(request: Request, service: CallersService, id: Name) -> Response:
    found = service.job(id)
    report = json.dumps(to_jsonable_python(found.report), indent=2).splitlines() if found.report else []
    return _page(request, service, "job", job=found, report=report)


@router.get("/job-result")
def job_result(request: Request, service: CallersService, id: Name) -> Response:
    """One line on a job, for the notice that follows a press wherever the page is scrolled to."""
    return render(request, "job-result", job=service.job(id))


@router.get("/space")
def space(request: Request, service: CallersService) -> Response:
    shares = service.jobs(kind="share", limit=FEW).items
    prunes = service.jobs(kind="lfs-prune", limit=1).items
    freeing = next(iter(service.jobs(kind="space", limit=1).items), None)
    return _page(
        request, service, "space", space=service.space(), shares=shares, prunes=prunes, freeing=freeing
    )


@router.get("/backups")
def backups(request: Request, service: CallersService, offset: Offset = 0) -> Response:
    """For everybody, a branch as of a day. For an admin, also the snapshots and the deleted repositories."""
    is_admin = service.caller.is_admin
    kinds = ("backup", "backup-verify", "backup-restore") if is_admin else ()
    page = service.backups(limit=ROWS, offset=offset) if is_admin else None
    first_page = service.backups(limit=1) if page and offset else page
    return _page(
        request,
        service,
        "backups",
        settings=service.app.settings,
        page=page,
        newest=first_page.items[0] if first_page and first_page.items else None,
        offset=offset,
        jobs=[
            job
            for kind in kinds
            for job in service.jobs(kind=kind, limit=1).items or service.history(kind=kind, limit=1).items
        ],
        deleted=service.app.deleted_repos() if is_admin else [],
        names=service.names()[:SUGGESTED],
        restore=next((job for job in service.jobs(kind="restore", limit=1).items if job.order.at), None),
    )


@router.get("/history")
def history(
    request: Request,
    service: CallersService,
    repo: str = "",
    state: Literal["", "done", "failed", "cancelled"] = "",
    kind: str = "",
    since: str = "",
    offset: Offset = 0,
) -> Response:
    bad_since = ""
    try:
        parse_since(since or "0s", time.time())
    except Refused as refusal:
        bad_since = str(refusal)
    page = service.history(
        repo=repo or None,
        kind=kind or None,
        since=since if since and not bad_since else None,
        state=JobState(state) if state else None,
        limit=ROWS,
        offset=offset,
    )
    kept = service.app.settings.history
    return _page(
        request,
        service,
        "history",
        page=page,
        repo=repo,
        state=state,
        kind=kind,
        since=since,
        offset=offset,
        kept=kept,
        bad_since=bad_since,
    )


@router.get("/erase")
def erase(request: Request, service: CallersService, ids: str = "", job: str = "") -> Response:
    """Find and erase files. The page shows and offers only the job in its address."""
    service.caller.require_admin("erase an object")
    shown = service.job(job) if job.startswith("erase-") else None
    earlier = [
        each for each in service.jobs(kind="erase", limit=FEW).items if each.finished and each != shown
    ]
    is_outdated = shown and any(
        each.enqueued_at > shown.enqueued_at and not each.order.dry_run for each in earlier
    )
    return _page(request, service, "erase", ids=ids, job=shown, earlier=earlier, is_outdated=is_outdated)


@router.get("/purge")
def purge(request: Request, service: CallersService, account: str = "") -> Response:
    service.caller.require_admin("purge an account")
    return _page(
        request,
        service,
        "purge",
        account=account,
        forge=service.app.settings.forge,
        purges=service.jobs(kind="purge", limit=ROWS).items,
    )


@router.get("/purge-preview")
def purge_preview(request: Request, service: CallersService, account: Name) -> Response:
    """What a purge would delete. Apart from its page, because it visits every file of the account."""
    return render(request, "purge-preview", preview=service.purge_preview(account))


def _page(request: Request, service: Service, template: str, **values: Any) -> Response:
    """Render a whole page, with what all pages need: the caller, the CSRF token, the queues and alerts."""
    if service.caller.is_admin:
        alerts = service.alerts()
    else:
        alerts = [replace(alert, message=STUCK) for alert in service.app.stuck_alerts()]
    queues = service.app.own_queues()
    return render(
        request,
        template,
        viewer=service.caller,  # in a macro, `caller` is Jinja's own
        csrf=csrf_token(request.cookies.get(SESSION_COOKIE, "")),
        running=[queue.kind for queue in queues if queue.running],
        waiting=sum(queue.queued for queue in queues),
        is_starting=any(queue.queued and not queue.paused for queue in queues),
        paused=[queue.kind for queue in queues if queue.paused],
        alerts=[alert for alert in alerts if alert.code not in _SAID_BY.get(template, ())],
        page_rows=ROWS,
        **values,
    )
