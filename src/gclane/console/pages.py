"""The console's pages. They only read; every button posts to the API."""

from typing import Annotated, Any, Literal, cast, get_args

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from pydantic import Field

from gclane.api.access import SESSION_COOKIE, CallersDesk, csrf_token
from gclane.api.routes import Name, Offset
from gclane.console import sessions
from gclane.console.render import STATIC, ErrorHandler, as_pages, render
from gclane.console.shapes import size_chart, with_gaps
from gclane.queue.job import JobState
from gclane.service.desk import Desk
from gclane.service.views import Kind, RepoSort

# A screenful or two, which is cheap to draw again every second.
ROWS = 50
# For lists that only give a taste, and link to the whole.
FEW = 8
# More runs than this cannot be told apart on a phone.
CHARTED = 100

Pin = Annotated[str, Field(pattern=r"^[0-9]{1,3}:")]
router = APIRouter()


def add_console(app: FastAPI) -> None:
    """Call it once the API's error handlers are in place."""
    app.include_router(router, include_in_schema=False)
    app.include_router(sessions.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    paths = {route.path for route in router.routes + sessions.router.routes if isinstance(route, APIRoute)}
    for error, handler in list(app.exception_handlers.items()):
        app.add_exception_handler(error, as_pages(cast(ErrorHandler, handler), paths))


@router.get("/")
def repositories(
    request: Request,
    desk: CallersDesk,
    search: str = "",
    sort: RepoSort = "name",
    offset: Offset = 0,
    pin: Annotated[list[Pin] | None, Query(max_length=ROWS)] = None,
) -> Response:
    """A `pin` is ROW:NAME. It holds a pressed row in view when its gc has changed how it sorts."""
    page = desk.repos(search=search, sort=sort, limit=ROWS, offset=offset)
    shown = {repo.name: repo for repo in page.items}
    pinned = {name: int(row) for row, _, name in (p.partition(":") for p in pin or ())}
    repos = [repo for repo in page.items if repo.name not in pinned]
    for name in sorted(pinned, key=pinned.__getitem__):
        if repo := shown.get(name) or desk.repo(name):
            repos.insert(pinned[name], repo)
    return _page(
        request,
        desk,
        "repositories",
        page=page,
        rows=[(repo, desk.newest("gc", repo.name)) for repo in repos],
        failing=[repo for repo in desk.repos(sort="urgency", limit=FEW).items if repo.failures],
        few=FEW,
        search=search,
        sort=sort,
        offset=offset,
    )


@router.get("/repo")
def repository(request: Request, desk: CallersDesk, name: Name) -> Response:
    if not (summary := desk.repo(name)):  # another spelling, made since the last scan, or none
        name = desk.plan(name).repo
        summary = desk.repo(name)
    runs = desk.history(repo=name, limit=CHARTED).items
    return _page(
        request,
        desk,
        "repository",
        name=name,
        repo=summary,
        job=desk.newest("gc", name),
        inspection=desk.newest("inspect", name),
        runs=runs,
        chart=size_chart(runs),
        few=FEW,
    )


@router.get("/repo-plan")
def repository_plan(request: Request, desk: CallersDesk, name: Name) -> Response:
    """Apart from its page, because planning starts Git and so must not happen at every poll."""
    return render(request, "plan", plan=desk.plan(name))


@router.get("/line")
def line(request: Request, desk: CallersDesk, offset: Offset = 0) -> Response:
    is_admin, lines = desk.caller.is_admin, list[dict[str, Any]]()
    for kind in get_args(Kind):
        status, start = desk.queue(kind), offset if kind == "gc" else 0
        if kind == "gc" or (
            (status.queued or status.running or status.paused) and (is_admin or kind != "purge")
        ):
            page = desk.jobs(kind=kind, live=True, limit=ROWS, offset=start)
            rows = page.items if is_admin else with_gaps(status, page, is_first=not start)
            lines.append({"status": status, "page": page, "rows": rows})
    lanes = desk.lanes() if is_admin else []
    return _page(
        request,
        desk,
        "line",
        lines=lines,
        finished=desk.jobs(live=False, limit=FEW).items,
        lanes=lanes if len({lane.lane for lane in lanes}) > 1 else [],
        this_lane=request.app.state.box.database.lane,
        offset=offset,
    )


@router.get("/history")
def history(
    request: Request,
    desk: CallersDesk,
    repo: str = "",
    state: Literal["", "done", "failed", "cancelled"] = "",
    offset: Offset = 0,
) -> Response:
    page = desk.history(
        repo=repo or None, state=JobState(state) if state else None, limit=ROWS, offset=offset
    )
    kept = request.app.state.box.settings.history
    return _page(request, desk, "history", page=page, repo=repo, state=state, offset=offset, kept=kept)


@router.get("/purge")
def purge(request: Request, desk: CallersDesk, account: str = "") -> Response:
    desk.require_admin("purge an account")
    return _page(
        request,
        desk,
        "purge",
        account=account,
        forge=request.app.state.box.settings.forge,
        purges=desk.jobs(kind="purge", limit=ROWS).items,
    )


@router.get("/purge-preview")
def purge_preview(request: Request, desk: CallersDesk, account: Name) -> Response:
    """Apart from its page, because it visits every file of the account."""
    return render(request, "purge-preview", preview=desk.purge_preview(account))


def _page(request: Request, desk: Desk, template: str, **values: Any) -> Response:
    return render(
        request,
        template,
        caller=desk.caller,
        csrf=csrf_token(request.cookies.get(SESSION_COOKIE, "")),
        gcs=desk.queue(),
        alerts=desk.alerts() if desk.caller.is_admin else [],
        page_rows=ROWS,
        **values,
    )
