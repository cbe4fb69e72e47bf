"""Asking for jobs, reading them and cancelling them."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gclane.app import App
from gclane.auth.caller import Caller
from gclane.hosts.opening import resolve_typed
from gclane.queue.job import JobState, QueueStatus, number_of, parse_job_id
from gclane.repo.record.naming import owned_since
from gclane.repo.root.names import account_of, no_such_repo, resolve
from gclane.schemas import Page
from gclane.tasks.gc.library import GcJob
from gclane.tasks.registry import TASKS
from gclane.tasks.requests import Body, validated
from gclane.tasks.task import AnyJob, Scope, Task
from gclane.util.errors import Conflict, NotFound, Refused, Unavailable
from gclane.util.time import parse_since

# Mixing the kinds reads every job before the page.
MIXED_OFFSET = 10_000
_RESULTS = (JobState.DONE, JobState.FAILED)


class JobService:
    def __init__(self, app: App, caller: Caller) -> None:
        self.app, self.caller = app, caller

    def enqueue(self, kind: str, request: Body) -> tuple[AnyJob, bool]:
        """Ask for a job. Returns the live job for the request, and whether it is new."""
        task = self._task(kind)
        values = dict(request)
        task.require_permission(values, self.caller)
        if task.scope is Scope.REPOSITORY:
            values["repo"] = name = self._resolve(values["repo"])
            if self.app.env.lockouts.is_locked(account_of(name)):
                raise Conflict(f"The account of {name} is being purged.", code="account-locked")
        job, is_new = task.submit(values, self.caller)
        return self._shown(job), is_new

    def submit(self, kind: str, **fields: Any) -> AnyJob:
        """Like `enqueue`, for fields that have not been checked."""
        return self.enqueue(kind, validated(self._task(kind).request_type(), fields))[0]

    def gc_status(self, repo: str) -> GcJob:
        """A repository's newest gc."""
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
        return self._shown(job) if job and self._may_read(job) else None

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
        return job, self._shown(result) if result and self._may_read(result) else None

    def job(self, job_id: str, wait: float = 0) -> AnyJob:
        """A job by its id, after waiting up to `wait` seconds for it to end."""
        queue = self.app.env.queues.get(parse_job_id(job_id)[0])
        job = queue and (queue.get(job_id) or self.app.history.get(job_id))
        if not (queue and job and self._may_read(job)):
            raise NotFound(f"There is no job {job_id[:40]!r}. Ids read like gc-7.", code="no-job")
        if wait and not job.finished:
            with suppress(TimeoutError):
                queue.wait(job_id, wait)
            return self.job_after_waiting(job_id)
        return self._shown(job)

    def job_after_waiting(self, job_id: str) -> AnyJob:
        """A job for somebody who waits for its end. Raises `Unavailable` if waiting is in vain."""
        if not (job := self.job(job_id)).finished and (why := self._task(job.kind).queue._stuck):
            raise Unavailable(self._redact(f"{job.id} is held up, and goes on once this is mended: {why}"))
        return job

    def jobs(
        self,
        *,
        kind: str | None = None,
        live: bool | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> Page[AnyJob]:
        """A page of the caller's jobs: live ones in the order that they run, otherwise newest first."""
        if not kind and offset > MIXED_OFFSET:
            raise Refused(f"To page past {MIXED_OFFSET:,} jobs, name a kind.")
        kinds = [kind] if kind else list(TASKS)
        skipped = offset if kind else 0  # by the queue; mixed kinds can be skipped only once they are sorted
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
        return self._page(found[offset - skipped :], limit, offset)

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
        if repo is not None:
            try:
                repo = self._resolve(repo)
            except NotFound:  # it may have been removed since
                names = (repo, repo + ".git") if repo.isprintable() else ()
                if not (repo := next((name for name in names if self.newest("gc", name)), None)):
                    raise
        found = self.app.history.page(
            limit + 1,
            offset,
            prefix=self.caller.prefix,
            subjects=self.caller.repos,
            kinds=[self._task(kind).name] if kind else (),
            since=0 if since is None else parse_since(since, time.time()),
            subject=repo,
            state=state and state.value,
        )
        return self._page(found, limit, offset)

    def cancel(self, job_id: str) -> AnyJob:
        """Cancel a job, unless it has ended. An owner may cancel only what nobody else asked for."""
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
        """The name of the repository that was typed.

        Another account's repository is answered like a missing one, so that names do not leak.
        """
        if not self.caller.may_see(name := resolve_typed(self.app.settings, repo).name):
            raise no_such_repo(repo)
        return name

    def _page(self, one_extra: list[AnyJob], limit: int, offset: int) -> Page[AnyJob]:
        """A page of jobs as the caller may see them. A job past the limit shows that there is a next page."""
        page = Page.of(one_extra, limit, offset)
        return replace(page, items=[self._shown(job) for job in page.items if self._may_read(job)])

    def _may_read(self, job: AnyJob) -> bool:
        if not self.caller.may_see(job.subject):
            return False
        return job.finished_at is None or job.finished_at.timestamp() >= self._readable_since(job.subject)

    def _readable_since(self, name: str) -> float:
        """From when on the caller may read a name's jobs. Before that, it was another repository's name."""
        if self.caller.is_admin:
            return 0
        with suppress(NotFound, OSError):
            git_dir = resolve(self.app.settings.root, name).git_dir
            return owned_since(git_dir, name, by_account=bool(self.caller.account))
        return 0 if self.caller.account else math.inf

    def _shown(self, job: AnyJob) -> AnyJob:
        """A job as the caller may see it: whole for an admin, redacted for an owner."""
        if self.caller.is_admin:
            return job
        task = self._task(job.kind)
        order = task.for_owner(job.order)
        report = job.report and task.report_for_owner(job.report)
        return replace(job, order=order, report=report, error=job.error and self._redact(job.error))

    def _redact(self, text: str) -> str:
        return self.caller.redact(text, self.app.settings.root)
