"""The HTTP API: one thin route for each thing that a desk does."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from gclane.api.access import CallersDesk
from gclane.api.problems import MEDIA_TYPE, Problem
from gclane.forges.forge import PurgeOrder, PurgePreview, PurgeReport
from gclane.git.repos import LONGEST_NAME
from gclane.inspect_queue import InspectOrder
from gclane.maintenance.breakdown import Breakdown
from gclane.maintenance.expiry import Restored
from gclane.maintenance.order import GcOrder, GcReport, Note
from gclane.queue.job import Job, JobState, QueueStatus
from gclane.service.fleet import LaneStatus
from gclane.service.views import Kind, Page, RepoPlan, RepoSort, RepoSummary

# Below the 60 seconds after which nginx gives up on an answer. A longer wait is cut to this.
LONGEST_WAIT = 55

Route = TypeVar("Route", bound=Callable[..., Any])
Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
Grace = Annotated[str, Field(max_length=40)] | int | None
Limit = Annotated[int, Query(ge=1, le=1000)]  # a page of jobs is then under a megabyte
Offset = Annotated[int, Query(ge=0, le=10**9)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class RepoRequest(_Body):
    repo: Name


class GcRequest(RepoRequest):
    full: bool = False
    grace: Grace = Field(None, description="Admins only. Seconds, or a duration such as 2d.")
    force: bool = Field(False, description="Allow a grace under an hour.")
    only_if_idle: bool = Field(False, description="Answer 409 unless the line is empty.")


class ScanRequest(_Body):
    everything: bool = False
    recover: bool = Field(
        False, description="First put back what refs need from limbo, and clear dead locks."
    )


class PurgeRequest(_Body):
    account: Name
    confirm: Name
    fingerprint: Name | None = Field(None, description="The preview's. Nothing that it did not show goes.")


class GcJob(Job[GcOrder, GcReport]): ...


class PurgeJob(Job[PurgeOrder, PurgeReport]): ...


class InspectJob(Job[InspectOrder, Breakdown]): ...


AnyJob = GcJob | PurgeJob | InspectJob
router = APIRouter(
    prefix="/v1",
    responses={"default": {"description": "A refusal", "model": Problem, "content": {MEDIA_TYPE: {}}}},
)


def _get(path: str, operation: str, model: Any) -> Callable[[Route], Route]:
    return router.get(path, operation_id=operation, response_model=model)


def _post(path: str, operation: str, model: Any, *, queues: bool = False) -> Callable[[Route], Route]:
    new_job: dict[int | str, dict[str, Any]] = {202: {"description": "A new job", "model": model}}
    return router.post(
        path, operation_id=operation, response_model=model, responses=new_job if queues else None
    )


def _json(value: object, is_new: bool = False) -> Response:
    return Response(to_json(value), 202 if is_new else 200, {"Cache-Control": "no-store"}, "application/json")


@_post("/repos/gc", "Repos.Gc", GcJob, queues=True)
def gc(desk: CallersDesk, body: GcRequest) -> Response:
    """Queue a gc. A repository that is queued or running answers 200 with that job."""
    return _json(*desk.submit_gc(**body.model_dump()))


@_get("/repos/gc", "Repos.GcStatus", GcJob)
def gc_status(desk: CallersDesk, repo: Name) -> Response:
    return _json(desk.gc_status(repo))


@_get("/repos", "Repos.List", Page[RepoSummary])
def repos(
    desk: CallersDesk, search: str = "", sort: RepoSort = "name", limit: Limit = 100, offset: Offset = 0
) -> Response:
    return _json(desk.repos(search=search, sort=sort, limit=limit, offset=offset))


@_post("/repos/scan", "Repos.Scan", list[str])
def scan(desk: CallersDesk, body: ScanRequest) -> Response:
    """Look at the root afresh and name the repositories that need work, neediest first."""
    return _json(desk.scan(**body.model_dump()))


@_get("/repos/plan", "Repos.Plan", RepoPlan)
def plan(desk: CallersDesk, repo: Name, full: bool = False, grace: str | None = None) -> Response:
    """What a gc would do now, and why."""
    return _json(desk.plan(repo, full=full, grace=grace))


@_post("/repos/inspect", "Repos.Inspect", InspectJob, queues=True)
def inspect(desk: CallersDesk, body: RepoRequest) -> Response:
    """Queue a count of where the repository's bytes are."""
    return _json(*desk.submit_inspect(body.repo))


@_post("/repos/restore", "Repos.Restore", Restored)
def restore(desk: CallersDesk, body: RepoRequest) -> Response:
    """Put back what is in limbo."""
    return _json(desk.restore(body.repo))


@_get("/jobs", "Jobs.List", Page[AnyJob])
def jobs(
    desk: CallersDesk,
    kind: Kind | None = None,
    live: bool | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    return _json(desk.jobs(kind=kind, live=live, limit=limit, offset=offset))


@_get("/jobs/{id}", "Jobs.Get", AnyJob)
async def job(
    request: Request, desk: CallersDesk, id: str, wait: Annotated[float, Query(ge=0, allow_inf_nan=False)] = 0
) -> Response:
    """`wait` holds the answer until the job ends, for that many seconds and 55 at most."""
    return _json(await request.app.state.waiters.job(desk, id, min(wait, LONGEST_WAIT)))


@_post("/jobs/{id}/cancel", "Jobs.Cancel", AnyJob)
def cancel(desk: CallersDesk, id: str) -> Response:
    return _json(desk.cancel(id))


@_get("/history", "History.List", Page[AnyJob])
def history(
    desk: CallersDesk,
    repo: str | None = None,
    state: JobState | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    return _json(desk.history(repo=repo, state=state, limit=limit, offset=offset))


@_get("/queues/{kind}", "Queues.Get", QueueStatus)
def queue(desk: CallersDesk, kind: Kind) -> Response:
    return _json(desk.queue(kind))


@_post("/queues/{kind}/pause", "Queues.Pause", QueueStatus)
def pause(desk: CallersDesk, kind: Kind) -> Response:
    return _json(desk.pause(kind))


@_post("/queues/{kind}/resume", "Queues.Resume", QueueStatus)
def resume(desk: CallersDesk, kind: Kind) -> Response:
    return _json(desk.resume(kind))


@_get("/lanes", "Lanes.List", list[LaneStatus])
def lanes(desk: CallersDesk) -> Response:
    return _json(desk.lanes())


@_get("/alerts", "Alerts.List", list[Note])
def alerts(desk: CallersDesk) -> Response:
    return _json(desk.alerts())


@_get("/accounts/purge", "Accounts.PurgePreview", PurgePreview)
def purge_preview(desk: CallersDesk, account: Name) -> Response:
    return _json(desk.purge_preview(account))


@_post("/accounts/purge", "Accounts.Purge", PurgeJob, queues=True)
def purge(desk: CallersDesk, body: PurgeRequest) -> Response:
    """Lock an account and queue its removal. `confirm` repeats its name."""
    return _json(*desk.submit_purge(body.account, body.confirm, body.fingerprint))
