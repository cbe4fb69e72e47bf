"""Asking for jobs, reading them and cancelling them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from gclane.app import App
from gclane.auth.caller import Caller
from gclane.errors import Conflict, NotFound, Refused
from gclane.hosts.opening import resolve_typed
from gclane.queue.job import JobState, QueueStatus
from gclane.queue.store import number_of
from gclane.repo.names import account_of, no_such_repo
from gclane.schemas import Page
from gclane.tasks.gc.library import GcJob
from gclane.tasks.registry import FIRST_KINDS, TASKS
from gclane.tasks.task import AnyJob, Body, RepoRequest, Task

# Mixing the kinds reads every job before the page.
MIXED_OFFSET = 10_000
_RESULTS = (JobState.DONE, JobState.FAILED)


class JobService:
    def __init__(self, app: App, caller: Caller) -> None:
        self.app, self.caller = app, caller

    def enqueue(self, kind: str, request: Body) -> tuple[AnyJob, bool]:
        """The live job for a request, and whether it is new."""
        task = self._task(kind)
        if task.admin_only:
            self.caller.require_admin(task.admin_only)
        if isinstance(request, RepoRequest):
            request = request.model_copy(update={"repo": (name := self._resolve(request.repo))})
            if self.app.env.lockouts.is_locked(account_of(name)):
                raise Conflict(f"The account of {name} is being purged.", code="account-locked")
        job, is_new = task.submit(request, self.caller)
        return self._shown(job), is_new

    def submit(self, kind: str, **fields: Any) -> AnyJob:
        return self.enqueue(kind, self._task(kind).request_type.model_construct(**fields))[0]

    def gc_status(self, repo: str) -> GcJob:
        name = self._resolve(repo)
        if job := self.newest("gc", name):
            return job
        raise NotFound(f"{name} has had no gc yet.")

    def newest(self, kind: str, name: str) -> AnyJob | None:
        """The last job of a kind for a resolved name, even if the queue has forgotten it."""
        if not self.caller.may_see(name):
            return None
        job = self._task(kind).queue.status(name)
        job = job or next(iter(self.app.history.page(1, kinds=[kind], subject=name)), None)
        return job and self._shown(job)

    def newest_and_result(self, kind: str, name: str) -> tuple[AnyJob | None, AnyJob | None]:
        """The last job, and the last one that ended done or failed."""
        if (job := self.newest(kind, name)) is None or job.state in _RESULTS:
            return job, job
        pages = (
            self.app.history.page(1, kinds=[kind], subject=name, state=state.value) for state in _RESULTS
        )
        result = max(
            (each for page in pages for each in page), key=lambda each: number_of(each.id), default=None
        )
        return job, result and self._shown(result)

    def job(self, job_id: str, wait: float = 0) -> AnyJob:
        queue = self.app.env.queues.get(job_id.partition("-")[0])
        job = queue and (queue.get(job_id) or self.app.history.get(job_id))
        if not (queue and job and self.caller.may_see(job.subject)):
            raise NotFound(f"There is no job {job_id[:40]!r}. Ids read like gc-7.", code="no-job")
        if wait and not job.finished:
            with suppress(TimeoutError):
                queue.wait(job_id, wait)
            return self.job(job_id)
        return self._shown(job)

    def jobs(
        self,
        *,
        kind: str | None = None,
        live: bool | None = None,
        limit: int = 100,
        offset: int = 0,
        all_kinds: bool = False,
    ) -> Page[AnyJob]:
        """Live jobs in the order that they run; otherwise newest first."""
        if not kind and offset > MIXED_OFFSET:
            raise Refused(f"To page past {MIXED_OFFSET:,} jobs, name a kind.")
        kinds, skipped = ([kind], offset) if kind else (TASKS if all_kinds else FIRST_KINDS, 0)
        wanted: dict[str, Any] = {"live": live, "limit": offset - skipped + limit + 1, "offset": skipped}
        found = [
            job
            for each in kinds
            for job in self._task(each).queue.jobs(
                prefix=self.caller.prefix, subjects=self.caller.repos, **wanted
            )
        ]
        if not kind:
            found.sort(
                key=lambda job: (live is False and job.finished_at) or job.enqueued_at, reverse=not live
            )
        return Page.of([self._shown(job) for job in found[offset - skipped :]], limit, offset)

    def history(
        self,
        *,
        repo: str | None = None,
        state: JobState | None = None,
        limit: int = 100,
        offset: int = 0,
        all_kinds: bool = False,
    ) -> Page[AnyJob]:
        if repo is not None:
            try:
                repo = self._resolve(repo)
            except NotFound:  # it may have been removed since
                if not (repo.isprintable() and self.newest("gc", repo)):
                    raise
        kinds = TASKS if all_kinds else FIRST_KINDS if repo is None else ["gc"]
        found = self.app.history.page(
            limit + 1,
            offset,
            prefix=self.caller.prefix,
            subjects=self.caller.repos,
            kinds=kinds,
            subject=repo,
            state=state and state.value,
        )
        return Page.of([self._shown(job) for job in found], limit, offset)

    def cancel(self, job_id: str) -> AnyJob:
        if (job := self.job(job_id)).finished:
            return job
        sole_asker = None if self.caller.is_admin else self.caller.name
        return self._shown(self._task(job.kind).queue.cancel(job_id, sole_asker=sole_asker))

    def queue(self, kind: str = "gc") -> QueueStatus:
        return self._task(kind).queue.summary()

    def _task(self, kind: str) -> Task[Any, Any]:
        if kind not in self.app.tasks:
            raise Refused(f"There is no kind of job {kind[:40]!r}. The kinds are {', '.join(TASKS)}.")
        return self.app.tasks[kind]

    def _resolve(self, repo: str) -> str:
        """Another account's repository is answered like a missing one, so that names do not leak."""
        if not self.caller.may_see(name := resolve_typed(self.app.settings, repo).name):
            raise no_such_repo(repo)
        return name

    def _shown(self, job: AnyJob) -> AnyJob:
        if self.caller.is_admin:
            return job
        task = self._task(job.kind)
        order, report = task.for_owner(job.order), job.report and task.report_for_owner(job.report)
        return replace(job, order=order, report=report, error=job.error and self._redact(job.error))

    def _redact(self, text: str) -> str:
        return self.caller.redact(text, self.app.settings.root)
