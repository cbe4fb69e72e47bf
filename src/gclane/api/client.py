"""A typed client for the HTTP API. The command line uses it, and scripts can."""

import math
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from gclane import errors
from gclane.forges.forge import PurgeOrder, PurgePreview, PurgeReport
from gclane.inspect_queue import InspectOrder
from gclane.maintenance.breakdown import Breakdown
from gclane.maintenance.expiry import Restored
from gclane.maintenance.order import GcOrder, GcReport, Note
from gclane.queue.job import Job, JobState, QueueStatus
from gclane.service.fleet import LaneStatus
from gclane.service.state import short_path
from gclane.service.tokens import Issued, Token
from gclane.service.views import Kind, Page, RepoPlan, RepoSort, RepoSummary

Shape = TypeVar("Shape")
# The slowest answers, a scan of the root or a purge's preview, read the disk for minutes.
TIMEOUT = httpx.Timeout(600, connect=10)
_REFUSALS = {refusal.status: refusal for refusal in errors.Refused.__subclasses__()}
_JOBS: dict[str, type[Job[Any, Any]]] = {
    "gc": Job[GcOrder, GcReport],
    "purge": Job[PurgeOrder, PurgeReport],
    "inspect": Job[InspectOrder, Breakdown],
}


class Client:
    """Every refusal raises `gclane.Refused`, whose `status` is the HTTP status (503 if unreachable)."""

    def __init__(self, url: str, token: str) -> None:
        headers = {"Authorization": f"Bearer {token.strip()}"}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT)

    def gc(
        self,
        repo: str,
        *,
        full: bool = False,
        grace: str | int | None = None,
        force: bool = False,
        only_if_idle: bool = False,
    ) -> Job[GcOrder, GcReport]:
        return _job(
            self._post("repos/gc", repo=repo, full=full, grace=grace, force=force, only_if_idle=only_if_idle)
        )

    def gc_status(self, repo: str) -> Job[GcOrder, GcReport]:
        return _job(self._get("repos/gc", repo=repo))

    def job(self, job_id: str, wait: float = 0) -> Job[Any, Any]:
        return _job(self._get(_job_path(job_id), wait=wait))

    def wait(self, job_id: str, timeout: float | None = None) -> Job[Any, Any]:
        """The job once it has finished, or TimeoutError."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not (job := self.job(job_id, wait=max(0, min(30, deadline - time.monotonic())))).finished:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{job_id} is still {job.state}")
        return job

    def jobs(
        self, *, kind: Kind | None = None, live: bool | None = None, limit: int = 100, offset: int = 0
    ) -> Page[Job[Any, Any]]:
        return _jobs(self._get("jobs", kind=kind, live=live, limit=limit, offset=offset))

    def history(
        self, *, repo: str | None = None, state: JobState | None = None, limit: int = 100, offset: int = 0
    ) -> Page[Job[Any, Any]]:
        return _jobs(self._get("history", repo=repo, state=state, limit=limit, offset=offset))

    def cancel(self, job_id: str) -> Job[Any, Any]:
        return _job(self._post(f"{_job_path(job_id)}/cancel"))

    def queue(self, kind: Kind = "gc") -> QueueStatus:
        return _parse(QueueStatus, self._get(f"queues/{kind}"))

    def pause(self, kind: Kind = "gc") -> QueueStatus:
        return _parse(QueueStatus, self._post(f"queues/{kind}/pause"))

    def resume(self, kind: Kind = "gc") -> QueueStatus:
        return _parse(QueueStatus, self._post(f"queues/{kind}/resume"))

    def lanes(self) -> list[LaneStatus]:
        return _parse(list[LaneStatus], self._get("lanes"))

    def alerts(self) -> list[Note]:
        return _parse(list[Note], self._get("alerts"))

    def repos(
        self, *, search: str = "", sort: RepoSort = "name", limit: int = 100, offset: int = 0
    ) -> Page[RepoSummary]:
        return _parse(
            Page[RepoSummary], self._get("repos", search=search, sort=sort, limit=limit, offset=offset)
        )

    def scan(self, *, everything: bool = False, recover: bool = False) -> list[str]:
        return list(self._post("repos/scan", everything=everything, recover=recover or None))

    def plan(self, repo: str, *, full: bool = False, grace: str | int | None = None) -> RepoPlan:
        duration = f"{grace}s" if isinstance(grace, int) else grace
        return _parse(RepoPlan, self._get("repos/plan", repo=repo, full=full, grace=duration))

    def inspect(self, repo: str) -> Job[InspectOrder, Breakdown]:
        return _job(self._post("repos/inspect", repo=repo))

    def restore(self, repo: str) -> Restored:
        return _parse(Restored, self._post("repos/restore", repo=repo))

    def purge_preview(self, account: str) -> PurgePreview:
        return _parse(PurgePreview, self._get("accounts/purge", account=account))

    def purge(
        self, account: str, confirm: str, fingerprint: str | None = None
    ) -> Job[PurgeOrder, PurgeReport]:
        return _job(self._post("accounts/purge", account=account, confirm=confirm, fingerprint=fingerprint))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _get(self, path: str, **query: object) -> Any:
        return self._call(
            "GET", path, params={key: value for key, value in query.items() if value is not None}
        )

    def _post(self, path: str, **body: object) -> Any:
        """What is unset is left out, so that an older server, which refuses unknown fields, takes it."""
        return self._call("POST", path, json={key: value for key, value in body.items() if value is not None})

    def _call(self, method: str, path: str, **content: Any) -> Any:
        try:
            answer = self._http.request(method, f"v1/{path}", **content)
            body = answer.json()
        except (UnicodeError, httpx.InvalidURL):
            raise errors.Refused(
                "A name is too long or not valid Unicode; gclane repos lists them."
            ) from None
        except httpx.HTTPError as error:
            raise errors.Unavailable(f"The server did not answer ({error}). Queued jobs are kept.") from None
        except ValueError:
            raise errors.Unavailable(
                f"The answer ({answer.status_code}) is not gclane's. Check the URL."
            ) from None
        if not answer.is_success:
            raise _REFUSALS.get(answer.status_code, errors.Refused)(body.get("detail", answer.reason_phrase))
        return body


class LocalClient(Client):
    """On a server's Unix socket, which takes no token. It also has the methods of `Tokens`."""

    def __init__(self, socket: Path) -> None:
        self._opened = ExitStack()
        # No TLS there, and loading the certificates would slow every command.
        transport = httpx.HTTPTransport(uds=self._opened.enter_context(short_path(socket)), verify=False)
        self._http = httpx.Client(base_url="http://localhost", timeout=TIMEOUT, transport=transport)

    def sign_in_link(self) -> str:
        return str(self._post("sign-in-link"))

    def create(self, account: str | None, label: str, lifetime: int | None) -> Issued:
        return _parse(Issued, self._post("tokens", account=account, label=label, lifetime=lifetime))

    def all(self) -> list[Token]:
        return _parse(list[Token], self._get("tokens"))

    def revoke(self, token_id: str) -> None:
        self._post("tokens/revoke", token_id=token_id)

    def close(self) -> None:
        super().close()
        self._opened.close()


def _job_path(job_id: str) -> str:
    return "jobs/" + quote(job_id, safe="").replace(".", "%2E")


_adapter = cache(TypeAdapter)


def _parse(shape: type[Shape], body: object) -> Shape:
    parsed: Shape = _adapter(shape).validate_python(body)  # type: ignore[arg-type]
    return parsed


def _job(body: Any) -> Job[Any, Any]:
    return _parse(_JOBS[body["kind"]], body)


def _jobs(body: Any) -> Page[Job[Any, Any]]:
    return Page([_job(item) for item in body["items"]], body["next_offset"])
