"""The HTTP API: one route for each method of the service."""

import operator
import types
from collections.abc import Callable
from functools import reduce
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from pydantic_core import to_json

from gclane.hosts.forge import PurgePreview
from gclane.maintenance.backup.choosing import SnapshotSummary
from gclane.queue.job import Job, JobState, QueueStatus
from gclane.queue.lanes import LaneStatus
from gclane.scheduling.space import Space
from gclane.schemas import NAMED_ROUTES, BoxReport, LostPage, Page, RepoSort, RepoSummary
from gclane.tasks.gc.order import RepoPlan
from gclane.tasks.registry import TASKS
from gclane.tasks.requests import Body, Name, RepoRequest
from gclane.tasks.restore.lost import LostWork
from gclane.tasks.restore.task import Restored
from gclane.util.errors import Note
from gclane.web.access import CallersService, Offset
from gclane.web.api.document import REFUSALS

# Below the 60 seconds after which nginx gives up on an answer. A longer wait is cut to this.
LONGEST_WAIT = 55

Route = TypeVar("Route", bound=Callable[..., Any])
Limit = Annotated[int, Query(ge=1, le=1000)]  # a page of jobs is then under a megabyte


class ScanRequest(Body):
    everything: bool = False
    recover: bool = Field(
        False, description="First put back what refs need from limbo, and clear dead locks."
    )


# What FastAPI would build for each route's answer takes 13 MB, and only the OpenAPI document needs it.
ANSWERS: dict[str, Any] = {}  # by operation
# Named classes, such as GcJob, for that document.
_MODELS = {
    kind: types.new_class(f"{task.type_name()}Job", (Job[task.order_type, task.report_type],))  # type: ignore[name-defined]
    for kind, task in TASKS.items()
}
_ANY_JOB: Any = reduce(operator.or_, _MODELS.values())
router = APIRouter(prefix="/v1", responses=REFUSALS)


def _get(path: str, operation: str, model: Any) -> Callable[[Route], Route]:
    ANSWERS[operation] = model
    return router.get(path, operation_id=operation)


def _post(path: str, operation: str, model: Any, **more: Any) -> Callable[[Route], Route]:
    ANSWERS[operation] = model
    return router.post(path, operation_id=operation, **more)


def _json(value: object, is_new: bool = False) -> Response:
    """A JSON response that is not cached: 202 for a new job, otherwise 200."""
    return Response(to_json(value), 202 if is_new else 200, {"Cache-Control": "no-store"}, "application/json")


def _add_submit_route(kind: str, path: str, operation: str) -> None:
    def submit(service: CallersService, body: Body) -> Response:
        """Ask for a job. A subject that has a queued or running one answers 200 with that job."""
        return _json(*service.enqueue(kind, body))

    submit.__annotations__["body"] = TASKS[kind].request_type()
    _post(f"/{path}", operation, _MODELS[kind], responses={202: {"description": "A new job"}})(submit)


for _kind, _task in TASKS.items():
    _add_submit_route(_kind, f"queues/{_kind}/jobs", f"Jobs.Submit{_task.type_name()}")
for _kind, _route in NAMED_ROUTES.items():
    _add_submit_route(_kind, *_route)


@_get("/repos/gc", "Repos.GcStatus", _MODELS["gc"])
def gc_status(service: CallersService, repo: Name) -> Response:
    return _json(service.gc_status(repo))


@_get("/repos", "Repos.List", Page[RepoSummary])
def repos(
    service: CallersService,
    search: str = "",
    sort: RepoSort = "name",
    reverse: bool = False,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    return _json(service.repos(search=search, sort=sort, reverse=reverse, limit=limit, offset=offset))


@_get("/space", "Space.Get", Space)
def space(service: CallersService, search: str = "") -> Response:
    """The repositories' bytes together, with a hard-linked file counted once."""
    return _json(service.space(search=search))


@_post("/repos/scan", "Repos.Scan", list[str])
def scan(service: CallersService, body: ScanRequest) -> Response:
    """Look at the root afresh and name the repositories that need work, neediest first."""
    return _json(service.scan(**body.model_dump()))


@_get("/repos/plan", "Repos.Plan", RepoPlan)
def plan(service: CallersService, repo: Name, full: bool = False, grace: str | None = None) -> Response:
    """What a gc would do now, and why."""
    return _json(service.plan(repo, full=full, grace=grace))


@_post("/repos/restore", "Repos.Restore", Restored)
def restore(service: CallersService, body: RepoRequest) -> Response:
    """Put back what is in limbo. It waits for the job, and answers its report."""
    return _json(service.restore(body.repo))


@_get("/lost", "Lost.List", LostPage[LostWork])
def lost(
    service: CallersService, repo: Name | None = None, limit: Limit = 100, offset: Offset = 0
) -> Response:
    """Lost work that can be restored, newest first: of one repository, or the recorded losses of all."""
    return _json(service.lost(repo, limit=limit, offset=offset))


@_post("/lost/accept", "Lost.Accept", bool)
def accept_loss(service: CallersService, body: RepoRequest) -> Response:
    """Let what missing refs reached expire after the usual grace. False if there was nothing to accept."""
    return _json(service.accept_loss(body.repo))


@_get("/jobs", "Jobs.List", Page[_ANY_JOB])
def jobs(
    service: CallersService,
    kind: str | None = None,
    live: bool | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    return _json(service.jobs(kind=kind, live=live, limit=limit, offset=offset))


@_get("/jobs/{id}", "Jobs.Get", _ANY_JOB)
async def job(
    request: Request,
    service: CallersService,
    id: str,
    wait: Annotated[float, Query(ge=0, allow_inf_nan=False)] = 0,
) -> Response:
    """`wait` holds the answer until the job ends, for that many seconds and 55 at most."""
    return _json(await request.app.state.waiters.job(service, id, min(wait, LONGEST_WAIT)))


@_post("/jobs/{id}/cancel", "Jobs.Cancel", _ANY_JOB)
def cancel(service: CallersService, id: str) -> Response:
    return _json(service.cancel(id))


@_get("/history", "History.List", Page[_ANY_JOB])
def history(
    service: CallersService,
    repo: str | None = None,
    kind: str | None = None,
    state: JobState | None = None,
    since: Annotated[str | None, Query(max_length=100, description="Such as 7d or 2026-01-31.")] = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    return _json(service.history(repo=repo, kind=kind, state=state, since=since, limit=limit, offset=offset))


@_get("/queues/{kind}", "Queues.Get", QueueStatus)
def queue(service: CallersService, kind: str) -> Response:
    return _json(service.queue(kind))


@_post("/queues/{kind}/pause", "Queues.Pause", QueueStatus)
def pause(service: CallersService, kind: str) -> Response:
    return _json(service.pause(kind))


@_post("/queues/{kind}/resume", "Queues.Resume", QueueStatus)
def resume(service: CallersService, kind: str) -> Response:
    return _json(service.resume(kind))


@_get("/lanes", "Lanes.List", list[LaneStatus])
def lanes(service: CallersService, kind: str | None = None) -> Response:
    return _json(service.lanes(kind))


@_get("/report", "Report.Get", BoxReport)
def report(service: CallersService, since: Annotated[str, Query(max_length=100)] = "7d") -> Response:
    """What needs attention, the disk, what has grown and what was done."""
    return _json(service.report(since))


@_get("/alerts", "Alerts.List", list[Note])
def alerts(service: CallersService, repo: Name | None = None) -> Response:
    return _json(service.alerts(repo))


@_get("/accounts/purge", "Accounts.PurgePreview", PurgePreview)
def purge_preview(service: CallersService, account: Name) -> Response:
    return _json(service.purge_preview(account))


@_get("/backups", "Backups.List", Page[SnapshotSummary])
def backups(
    service: CallersService, repo: Name | None = None, limit: Limit = 100, offset: Offset = 0
) -> Response:
    """The snapshots, newest first: all, or those that have a repository."""
    return _json(service.backups(repo, limit=limit, offset=offset))
