"""A typed client for the HTTP API. The command line uses it, and scripts can."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

from pydantic import TypeAdapter

from gclane import local
from gclane.auth.tokens import Issued, Token
from gclane.queue.job import Job, JobState, QueueStatus
from gclane.queue.lanes import LaneStatus
from gclane.schemas import NAMED_ROUTES, BoxReport, LostPage, Page, RepoSort, RepoSummary
from gclane.tasks.gc.order import GcOrder, GcReport, RepoPlan
from gclane.tasks.registry import TASKS
from gclane.util.errors import Note, Refused

# What would load much is imported by the methods that need it.
if TYPE_CHECKING:
    from gclane.hosts.forge import PurgeOrder, PurgePreview, PurgeReport
    from gclane.maintenance.backup.choosing import SnapshotSummary
    from gclane.scheduling.space import Space
    from gclane.tasks.check.task import CheckOrder, CheckReport
    from gclane.tasks.detach.task import DetachOrder, DetachReport
    from gclane.tasks.erase.find import FindReport
    from gclane.tasks.erase.order import FindOrder
    from gclane.tasks.erase.task import EraseOrder, EraseReport
    from gclane.tasks.inspect.task import Breakdown, InspectOrder
    from gclane.tasks.repair.family import RepairReport
    from gclane.tasks.repair.task import RepairOrder
    from gclane.tasks.restore.lost import LostWork
    from gclane.tasks.restore.task import Restored, RestoreOrder
    from gclane.tasks.share.task import ShareOrder, ShareReport

Model = TypeVar("Model")
AnyJob = Job[Any, Any]
CONNECT_SECONDS = 10


class Client:
    """The HTTP API of one server, as methods.

    Every refusal raises `gclane.Refused`, with the HTTP `status` (503 if unreachable) and a `code`.
    """

    def __init__(self, url: str, token: str) -> None:
        import httpx

        timeout = httpx.Timeout(local.ANSWER_SECONDS, connect=CONNECT_SECONDS)
        headers = {"Authorization": f"Bearer {token.strip()}"}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout)

    def submit(self, kind: str, **fields: object) -> AnyJob:
        """Ask for a job of any kind."""
        path = NAMED_ROUTES[kind][0] if kind in NAMED_ROUTES else _path("queues", kind, "jobs")
        return _parse_job(self._post(path, **fields))

    def gc(
        self,
        repo: str,
        *,
        full: bool = False,
        grace: str | int | None = None,
        force: bool = False,
        only_if_idle: bool = False,
    ) -> Job[GcOrder, GcReport]:
        return self.submit("gc", repo=repo, full=full, grace=grace, force=force, only_if_idle=only_if_idle)

    def gc_status(self, repo: str) -> Job[GcOrder, GcReport]:
        """The repository's latest gc job."""
        return _parse_job(self._get("repos/gc", repo=repo))

    def job(self, job_id: str, wait: float = 0) -> AnyJob:
        """A job, after waiting up to `wait` seconds for it to finish."""
        return _parse_job(self._get(_path("jobs", job_id), wait=wait))

    def wait(self, job_id: str, timeout: float | None = None) -> AnyJob:
        """The job once it has finished, or TimeoutError."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            job = self.job(job_id, wait=max(0, min(30, deadline - time.monotonic())))
            if job.finished:
                return job
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{job_id} is still {job.state}")

    def jobs(
        self,
        *,
        kind: str | None = None,
        live: bool | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> Page[AnyJob]:
        return _parse_jobs(self._get("jobs", kind=kind, live=live, limit=limit, offset=offset))

    def history(
        self,
        *,
        repo: str | None = None,
        kind: str | None = None,
        state: JobState | None = None,
        since: str | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> Page[AnyJob]:
        return _parse_jobs(
            self._get("history", repo=repo, kind=kind, state=state, since=since, limit=limit, offset=offset)
        )

    def cancel(self, job_id: str) -> AnyJob:
        return _parse_job(self._post(_path("jobs", job_id, "cancel")))

    def queue(self, kind: str = "gc") -> QueueStatus:
        return _parse(QueueStatus, self._get(_path("queues", kind)))

    def pause(self, kind: str = "gc") -> QueueStatus:
        return _parse(QueueStatus, self._post(_path("queues", kind, "pause")))

    def resume(self, kind: str = "gc") -> QueueStatus:
        return _parse(QueueStatus, self._post(_path("queues", kind, "resume")))

    def lanes(self, kind: str | None = None) -> list[LaneStatus]:
        return _parse(list[LaneStatus], self._get("lanes", kind=kind))

    def report(self, since: str = "7d") -> BoxReport:
        return _parse(BoxReport, self._get("report", since=since))

    def alerts(self, repo: str | None = None) -> list[Note]:
        return _parse(list[Note], self._get("alerts", repo=repo))

    def repos(
        self,
        *,
        search: str = "",
        sort: RepoSort = "name",
        reverse: bool = False,
        limit: int = 100,
        offset: int = 0,
    ) -> Page[RepoSummary]:
        return _parse(
            Page[RepoSummary],
            self._get("repos", search=search, sort=sort, reverse=reverse, limit=limit, offset=offset),
        )

    def space(self, *, search: str = "") -> Space:
        from gclane.scheduling.space import Space

        return _parse(Space, self._get("space", search=search))

    def share(self, *repos: str, dry_run: bool = False) -> Job[ShareOrder, ShareReport]:
        """Ask that forks share their objects: in the families of these repositories, or in all."""
        return self.submit("share", repos=repos, dry_run=dry_run)

    def detach(self, repo: str) -> Job[DetachOrder, DetachReport]:
        return self.submit("detach", repo=repo)

    def scan(self, *, everything: bool = False, recover: bool = False) -> list[str]:
        """Look at the root afresh, and name the repositories that need work, neediest first."""
        return list(self._post("repos/scan", everything=everything, recover=recover or None))

    def plan(self, repo: str, *, full: bool = False, grace: str | int | None = None) -> RepoPlan:
        """What a gc of the repository would do now."""
        duration = f"{grace}s" if isinstance(grace, int) else grace
        return _parse(RepoPlan, self._get("repos/plan", repo=repo, full=full, grace=duration))

    def inspect(self, repo: str) -> Job[InspectOrder, Breakdown]:
        return self.submit("inspect", repo=repo)

    def restore(self, repo: str) -> Restored:
        """Put back what is in limbo, and wait for the report."""
        from gclane.tasks.restore.task import Restored

        return _parse(Restored, self._post("repos/restore", repo=repo))

    def lost(self, repo: str | None = None, *, limit: int = 100, offset: int = 0) -> LostPage[LostWork]:
        from gclane.tasks.restore.lost import LostWork

        return _parse(LostPage[LostWork], self._get("lost", repo=repo, limit=limit, offset=offset))

    def accept_loss(self, repo: str) -> bool:
        """Let what missing refs reached expire. False if there was nothing to accept."""
        return bool(self._post("lost/accept", repo=repo))

    def restore_ref(
        self, repo: str, ref: str, *, commit: str | None = None, new_name: str | None = None
    ) -> Job[RestoreOrder, Restored]:
        """Ask to bring back lost work. `ref` is a lost ref's name, or a lost commit's id."""
        return self.submit("restore", repo=repo, ref=ref, commit=commit, new_name=new_name)

    def restore_event(
        self, repo: str, event: int, *, prefix: str | None = None
    ) -> Job[RestoreOrder, Restored]:
        """Ask to bring back the refs that were lost in one event."""
        return self.submit("restore", repo=repo, event=event, new_name=prefix)

    def check(self, repo: str, *, full: bool = False) -> Job[CheckOrder, CheckReport]:
        return self.submit("check", repo=repo, full=full)

    def repair(
        self, repo: str, *, source: str | None = None, accept_loss: bool = False
    ) -> Job[RepairOrder, RepairReport]:
        """Ask for a repair. `source` is the absolute path of a clone or a bundle on the server's box."""
        return self.submit("repair", repo=repo, source=source, accept_loss=accept_loss)

    def find(self, *ids: str, path: str | None = None, repo: str | None = None) -> Job[FindOrder, FindReport]:
        """Ask which repositories hold these objects, or any version at that path."""
        return self.submit("find", ids=ids, path=path, repo=repo)

    def erase(
        self,
        *ids: str,
        path: str | None = None,
        repo: str | None = None,
        confirm: str | None = None,
        dry_run: bool = False,
        drop_refs: bool = False,
        fingerprint: str | None = None,
    ) -> Job[EraseOrder, EraseReport]:
        """Ask to erase the same. Unless it is a dry run, `confirm` must be "erase"."""
        options = {"confirm": confirm, "dry_run": dry_run, "drop_refs": drop_refs, "fingerprint": fingerprint}
        return self.submit("erase", ids=ids, path=path, repo=repo, **options)

    def purge_preview(self, account: str) -> PurgePreview:
        from gclane.hosts.forge import PurgePreview

        return _parse(PurgePreview, self._get("accounts/purge", account=account))

    def purge(
        self, account: str, confirm: str, fingerprint: str | None = None
    ) -> Job[PurgeOrder, PurgeReport]:
        return self.submit("purge", account=account, confirm=confirm, fingerprint=fingerprint)

    def backups(self, repo: str | None = None, *, limit: int = 100, offset: int = 0) -> Page[SnapshotSummary]:
        from gclane.maintenance.backup.choosing import SnapshotSummary

        return _parse(Page[SnapshotSummary], self._get("backups", repo=repo, limit=limit, offset=offset))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _get(self, path: str, **query: object) -> Any:
        return self._call("GET", path, _given(query), None)

    def _post(self, path: str, /, **body: object) -> Any:
        return self._call("POST", path, {}, _given(body))

    def _call(self, method: str, path: str, query: Mapping[str, Any], body: object) -> Any:
        """The JSON answer to a request. Raises `Refused` if there is none, or if it is a refusal."""
        import httpx

        try:
            answer = self._http.request(method, f"v1/{path}", params=query, json=body)
        except (UnicodeError, httpx.InvalidURL):
            raise Refused(local.BAD_NAME) from None
        except httpx.HTTPError as error:
            raise local.no_answer(error) from None
        return local.read_answer(answer.status_code, answer.content)


class LocalClient(Client):
    """A client on a server's Unix socket, which takes no token. It also has the methods of `Tokens`."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket

    def _call(self, method: str, path: str, query: Mapping[str, Any], body: object) -> Any:
        return local.ask(self._socket, method, path, query, body)

    def sign_in_link(self) -> str:
        return str(self._post("sign-in-link"))

    def changed_settings(self) -> list[str]:
        return _parse(list[str], self._get("changed-settings"))

    def restart(self) -> None:
        self._post("restart")

    def create(self, account: str | None, label: str, lifetime: int | None) -> Issued:
        return _parse(Issued, self._post("tokens", account=account, label=label, lifetime=lifetime))

    def all(self) -> list[Token]:
        return _parse(list[Token], self._get("tokens"))

    def revoke(self, token_id: str) -> None:
        self._post("tokens/revoke", token_id=token_id)

    def close(self) -> None:
        """Each request has a connection of its own."""


def _given(values: Mapping[str, object]) -> dict[str, object]:
    """Without what is None, so that the server's default holds."""
    return {key: value for key, value in values.items() if value is not None}


def _path(*parts: str) -> str:
    """A URL path of these parts, each quoted so that no slash or dot in it can change the route."""
    return "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)


_adapter = cache(TypeAdapter)


def _parse(model: type[Model], body: object) -> Model:
    parsed: Model = _adapter(model).validate_python(body)  # type: ignore[arg-type]
    return parsed


def _parse_job(body: Any) -> AnyJob:
    """Parse a job. The order and the report of a kind that this client does not know stay dictionaries."""
    task = TASKS.get(body["kind"])
    return _parse(Job[task.order_type, task.report_type] if task else AnyJob, body)  # type: ignore[name-defined]


def _parse_jobs(body: Any) -> Page[AnyJob]:
    return Page([_parse_job(item) for item in body["items"]], body["next_offset"])
