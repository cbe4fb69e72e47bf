"""All that one caller can ask of a box, with the permissions checked. Every door goes through here."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from gclane.errors import Conflict, Forbidden, JobFailure, NotFound, Refused, TooMany
from gclane.forges.forge import PurgePreview
from gclane.gc_queue import GcJob
from gclane.git.repos import account_of, no_such_repo, resolve
from gclane.inspect_queue import InspectOrder
from gclane.maintenance.expiry import Restored, restore
from gclane.maintenance.gc import preview
from gclane.maintenance.order import SAFE_GRACE, GcOrder, Note
from gclane.maintenance.plan import explain, plan
from gclane.queue.job import Job, JobState, QueueStatus
from gclane.queue.store import moment
from gclane.service.box import Box
from gclane.service.catalogue import Entry
from gclane.service.fleet import LaneStatus, lanes
from gclane.service.history import Record
from gclane.service.tokens import Caller
from gclane.service.views import Kind, Page, PlannedStep, RepoPlan, RepoSort, RepoSummary
from gclane.units import DAY, HOUR, parse_duration

AnyJob = Job[Any, Any]
# A full repack holds the lane for minutes, and a second one within the hour gains nothing.
OWNER_FULL_EVERY = HOUR
# Mixing the kinds reads every job before the page.
MIXED_OFFSET = 10_000
_SORT_KEYS: dict[RepoSort, Callable[[Entry, Record], float]] = {
    "name": lambda entry, record: 0,
    "size": lambda entry, record: -entry.size,
    "reclaimable": lambda entry, record: -entry.need.reclaimable,
    "urgency": lambda entry, record: -(entry.need.urgency + 1e6 * record.failures),  # failing ones first
    "maintained": lambda entry, record: -(record.done or 0),
}


class Desk:
    def __init__(self, box: Box, caller: Caller) -> None:
        self._box, self.caller = box, caller
        self._prefix = "" if caller.is_admin else f"{caller.account}/"

    def gc(
        self,
        repo: str,
        *,
        full: bool = False,
        grace: str | int | None = None,
        force: bool = False,
        only_if_idle: bool = False,
    ) -> GcJob:
        return self.submit_gc(repo, full=full, grace=grace, force=force, only_if_idle=only_if_idle)[0]

    def submit_gc(
        self, repo: str, *, full: bool, grace: str | int | None, force: bool, only_if_idle: bool
    ) -> tuple[GcJob, bool]:
        order = GcOrder(self._name(repo), full, self._grace(grace))
        if order.grace is not None and order.grace < SAFE_GRACE and not force:
            raise Refused("A grace under an hour can break a push in flight. If none is, add --force.")
        if self._box.is_locked(order.repo):
            raise Conflict(f"The account of {order.repo} is being purged, so it gets no gc.")
        if full and not self.caller.is_admin:
            self._ration_full(order.repo)
        job, is_new = self._box.gcs.submit(order, asked_by=self.caller.name, only_if_idle=only_if_idle)
        return self._shown(job), is_new

    def run_queued(self, job: AnyJob) -> None:
        """With no server, run a job that an earlier command left queued."""
        self.require_admin("run another's job")
        self._box.queues[job.kind]._run_through(job.id)

    def gc_status(self, repo: str) -> GcJob:
        name = self._name(repo)
        if job := self.newest("gc", name):
            return job
        raise NotFound(f"{name} has had no gc yet.")

    def newest(self, kind: Kind, name: str) -> AnyJob | None:
        """The last job of a kind for a resolved name, even if the line has forgotten it."""
        if not name.startswith(self._prefix):
            return None
        job = self._box.queues[kind].status(name)
        job = job or next(iter(self._box.history.page(1, kind=kind, subject=name)), None)
        return job and self._shown(job)

    def job(self, job_id: str, wait: float = 0) -> AnyJob:
        queue = self._box.queues.get(job_id.partition("-")[0])
        job = queue and (queue.get(job_id) or self._box.history.get(job_id))
        if not (queue and job and job.subject.startswith(self._prefix)):
            raise NotFound(f"There is no job {job_id[:40]!r}. Ids read like gc-7.")
        if wait and not job.finished:
            with suppress(TimeoutError):
                queue.wait(job_id, wait)
            return self.job(job_id)
        return self._shown(job)

    def jobs(
        self, *, kind: Kind | None = None, live: bool | None = None, limit: int = 100, offset: int = 0
    ) -> Page[AnyJob]:
        """Live jobs in the order that they run; otherwise newest first."""
        if kind:
            found = self._box.queues[kind].jobs(
                prefix=self._prefix, live=live, limit=limit + 1, offset=offset
            )
        elif offset > MIXED_OFFSET:
            raise Refused(f"To page past {MIXED_OFFSET:,} jobs, name a kind.")
        else:
            queues, most = self._box.queues.values(), offset + limit + 1
            found = [
                job for queue in queues for job in queue.jobs(prefix=self._prefix, live=live, limit=most)
            ]
            found.sort(
                key=lambda job: (live is False and job.finished_at) or job.enqueued_at, reverse=not live
            )
            found = found[offset:most]
        return Page.of([self._shown(job) for job in found], limit, offset)

    def history(
        self, *, repo: str | None = None, state: JobState | None = None, limit: int = 100, offset: int = 0
    ) -> Page[AnyJob]:
        if repo is not None:
            try:
                repo = self._name(repo)
            except NotFound:  # it may have been removed since
                if not (repo.isprintable() and self.newest("gc", repo)):
                    raise
        found = self._box.history.page(
            limit + 1,
            offset,
            prefix=self._prefix,
            subject=repo,
            kind=None if repo is None else "gc",
            state=state and state.value,
        )
        return Page.of([self._shown(job) for job in found], limit, offset)

    def cancel(self, job_id: str) -> AnyJob:
        if (job := self.job(job_id)).finished:
            return job
        sole_asker = None if self.caller.is_admin else self.caller.name
        return self._shown(self._box.queues[job.kind].cancel(job_id, sole_asker=sole_asker))

    def queue(self, kind: Kind = "gc") -> QueueStatus:
        return self._box.queues[kind].summary()

    def pause(self, kind: Kind = "gc") -> QueueStatus:
        self.require_admin("pause a line")
        self._box.queues[kind].pause()
        return self.queue(kind)

    def resume(self, kind: Kind = "gc") -> QueueStatus:
        self.require_admin("resume a line")
        self._box.queues[kind].resume()
        return self.queue(kind)

    def lanes(self) -> list[LaneStatus]:
        self.require_admin("see every lane")
        return lanes(self._box.database)

    def alerts(self) -> list[Note]:
        """What a server has noticed about the box."""
        self.require_admin("see alerts")
        unreadable = [Note("unreadable", f"{why}.") for why in self._box.catalogue.unreadable[:10]]
        return unreadable + (self._box.lookout.alerts() if self._box.lookout else [])

    def repos(
        self, *, search: str = "", sort: RepoSort = "name", limit: int = 100, offset: int = 0
    ) -> Page[RepoSummary]:
        entries, records, never = self._box.catalogue.entries, self._box.history.records(), Record()
        words, key = search.casefold().strip(), _SORT_KEYS[sort]
        names = [name for name in entries if name.startswith(self._prefix) and words in name.casefold()]
        names.sort(key=lambda name: (key(entries[name], records.get(name, never)), name.casefold()))
        shown = names[offset : offset + limit + 1]
        summaries = [self._summary(name, entries[name], records.get(name, never)) for name in shown]
        return Page.of(summaries, limit, offset, len(names))

    def repo(self, name: str) -> RepoSummary | None:
        """By its resolved name, as of the last scan."""
        entry = self._box.catalogue.get(name) if name.startswith(self._prefix) else None
        return entry and self._summary(name, entry, self._box.history.records().get(name, Record()))

    def scan(self, *, everything: bool = False, recover: bool = False) -> list[str]:
        """Look at the root afresh, and name what a sweep takes. To `recover` is to heal from limbo first."""
        self.require_admin("scan the root")
        self._box.catalogue.scan()
        if recover:
            self._box.catalogue.recover()
        return self._box.catalogue.neediest(everything=everything)

    def plan(self, repo: str, *, full: bool = False, grace: str | int | None = None) -> RepoPlan:
        order = GcOrder(self._name(repo), full, self._grace(grace))
        with self._as_conflict():
            situation = preview(order, self._box.settings)
        steps = tuple(PlannedStep(step, reason) for step, reason in plan(situation).items())
        return RepoPlan(
            order.repo, steps, tuple(explain(situation)), sum(p.size for p in situation.survey.limbo)
        )

    def inspect(self, repo: str) -> AnyJob:
        return self.submit_inspect(repo)[0]

    def submit_inspect(self, repo: str) -> tuple[AnyJob, bool]:
        if self._box.is_locked(name := self._name(repo)):
            raise Conflict(f"The account of {name} is being purged.")
        return self._box.inspections.submit(InspectOrder(name), asked_by=self.caller.name)

    def restore(self, repo: str) -> Restored:
        name = self._name(repo)
        with self._as_conflict():
            restored = restore(name, self._box.settings)
        self._box.catalogue.refresh(name)
        return restored

    def purge_preview(self, account: str) -> PurgePreview:
        self.require_admin("purge an account")
        return self._box.purging.preview(account)

    def purge(self, account: str, confirm: str, fingerprint: str | None = None) -> AnyJob:
        return self.submit_purge(account, confirm, fingerprint)[0]

    def submit_purge(self, account: str, confirm: str, fingerprint: str | None = None) -> tuple[AnyJob, bool]:
        self.require_admin("purge an account")
        if confirm != account:
            raise Refused("The confirmation is not the account's name, so nothing was purged.")
        return self._box.purging.request(account, asked_by=self.caller.name, fingerprint=fingerprint)

    def require_admin(self, deed: str) -> None:
        if not self.caller.is_admin:
            raise Forbidden(f"Only an admin can {deed}.")

    def _name(self, repo: str) -> str:
        """Another account's repository is answered like a missing one, so that names do not leak."""
        name = resolve(self._box.settings.root, repo).name
        if not self.caller.is_admin and account_of(name) != self.caller.account:
            raise no_such_repo(repo)
        return name

    def _grace(self, grace: str | int | None) -> int | None:
        if grace is None:
            return None
        self.require_admin("change the grace")
        try:
            seconds = grace if isinstance(grace, int) else parse_duration("0" if grace == "now" else grace)
        except ValueError as error:
            raise Refused(f"The grace is wrong: {error}.") from None
        if not 0 <= seconds <= 20 * 365 * DAY:
            raise Refused(
                "A grace is between 0 and 20 years. For never, set gc.pruneExpire in the repository."
            )
        return seconds

    def _ration_full(self, name: str) -> None:
        live = self._box.gcs.status(name)
        if live and not live.finished and (live.order.full or live.state is JobState.RUNNING):
            return  # the press changes nothing
        for job in self._box.history.page(100, kind="gc", subject=name):
            if (
                job.order.full
                and job.started_at
                and 0 <= time.time() - job.started_at.timestamp() < OWNER_FULL_EVERY
            ):
                raise TooMany(f"{name} had a full gc within the last hour. Ask for an ordinary one, or wait.")

    def _summary(self, name: str, entry: Entry, record: Record) -> RepoSummary:
        need, error = entry.need, entry.error or record.error
        return RepoSummary(
            name=name,
            size=entry.size,
            reclaimable=need.reclaimable,
            need=need.reasons,
            urgency=need.urgency,
            excluded=entry.excluded,
            maintained_at=moment(record.done),
            failures=record.failures,
            error=error and self._private(error),
        )

    def _shown(self, job: AnyJob) -> AnyJob:
        return replace(job, error=self._private(job.error)) if job.error else job

    def _private(self, text: str) -> str:
        """Git's complaints quote paths, which for a fork may lead into another account."""
        if self.caller.is_admin:
            return text
        text = text.replace(f"{self._box.settings.root}/{self._prefix}", self._prefix)
        return re.sub(r"(?:(?<![^\s'\"(])/|[^\s'\"]*\.\./)(?:[^;'\"]*/)?[^\s;'\"]*", "(another folder)", text)

    @contextmanager
    def _as_conflict(self) -> Iterator[None]:
        """Outside a job, a repository that cannot be worked on is a refusal."""
        try:
            yield
        except JobFailure as failure:
            raise Conflict(self._private(str(failure))) from None
