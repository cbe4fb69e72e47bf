"""Listing repositories, planning a gc, and restoring."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from gclane.doctor.autogc import other_gc
from gclane.hosts.opening import open_repository
from gclane.repo.config import NEVER
from gclane.repo.retention.tracking import accept_loss
from gclane.repo.root.names import Repo
from gclane.scheduling.catalogue import Entry
from gclane.scheduling.space import Others, Size, Space, total_space
from gclane.schemas import Page, RepoSort, RepoSummary
from gclane.service.jobs import JobService
from gclane.tasks.gc.order import GcOrder, RepoPlan
from gclane.tasks.gc.preview import preview
from gclane.tasks.gc.task import parse_grace
from gclane.tasks.history import GcOutcomes
from gclane.tasks.restore.lost import REPOSITORY_DELETED, LostWork, list_lost, with_lfs_gone, without_routine
from gclane.tasks.restore.task import Restored
from gclane.util.errors import Conflict, JobFailure, NotFound
from gclane.util.time import moment

log = logging.getLogger("gclane")

# By urgency, damaged repositories come first, and then failing ones.
_SORT_KEYS: dict[RepoSort, Callable[[Entry, GcOutcomes, Callable[[], Size]], float]] = {
    "name": lambda entry, record, size: 0,
    "size": lambda entry, record, size: -size().total,
    "reclaimable": lambda entry, record, size: -size().reclaimable,
    "urgency": lambda entry, record, size: (
        -(entry.need.urgency + 1e6 * record.failures + (1e12 if entry.health.damage else 0))
    ),
    "maintained": lambda entry, record, size: -(record.done or 0),
}


class RepoService(JobService):
    def repos(
        self, *, search: str = "", sort: RepoSort = "name", limit: int = 100, offset: int = 0
    ) -> Page[RepoSummary]:
        entries = self.app.catalogue.entries
        records, no_gc_yet = self.app.history.gc_outcomes(), GcOutcomes()
        words = search.casefold().strip()
        sort_key = _SORT_KEYS[sort]

        def rank(name: str) -> tuple[float, str]:
            size = partial(self.app.catalogue.size, name, entries[name])
            return sort_key(entries[name], records.get(name, no_gc_yet), size), name.casefold()

        names = [name for name in entries if self.caller.may_see(name) and words in name.casefold()]
        names.sort(key=rank)
        shown = names[offset : offset + limit + 1]
        summaries = [self._summary(name, entries[name], records.get(name, no_gc_yet)) for name in shown]
        return Page.of(summaries, limit, offset, len(names))

    def names(self) -> list[str]:
        return sorted(filter(self.caller.may_see, self.app.catalogue.entries))

    def repo(self, name: str) -> RepoSummary | None:
        """One repository's summary, by its resolved name, as of the last scan."""
        entry = self.app.catalogue.get(name) if self.caller.may_see(name) else None
        return entry and self._summary(name, entry, self.app.history.gc_outcomes().get(name, GcOutcomes()))

    def plan(self, repo: str, *, full: bool = False, grace: str | int | None = None) -> RepoPlan:
        """What a gc would do now, why, and what it would free.

        An admin's question about a full gc or another grace is answered by a job, which is waited for.
        """
        order = GcOrder(self._resolve(repo), full, parse_grace(grace, self.caller))
        if self.caller.is_admin and (full or grace is not None):
            found: RepoPlan = self._report_of("gc-preview", repo=repo, full=full, grace=grace)
            return found
        try:
            return preview(order, self.app.settings)
        except JobFailure as failure:
            raise Conflict(self._redact(str(failure)), code=failure.code) from None

    def space(self, *, search: str = "") -> Space:
        """The total space of the caller's repositories whose names contain `search`."""
        catalogue, words = self.app.catalogue, search.casefold().strip()
        entries = ((name, entry) for name, entry in catalogue.entries.items() if self.caller.may_see(name))
        sizes = {name: catalogue.size(name, entry) for name, entry in entries if words in name.casefold()}
        is_whole_box = self.caller.is_admin and not words
        others = catalogue.others() if is_whole_box else Others()
        names = None if is_whole_box else sizes.keys()
        return total_space(
            self.app.settings, list(sizes.values()), others, catalogue.gitea_sizes.get(), names
        )

    def lost(self, repo: str | None = None, *, limit: int = 100, offset: int = 0) -> Page[LostWork]:
        """Lost work, newest first. With no `repo`, what the records of the caller's repositories hold."""
        end = offset + limit + 1
        if repo is None:
            return Page.of([*self._deleted(), *self._lost_anywhere(end)][offset:end], limit, offset)
        with suppress(NotFound):
            repo = self._resolve(repo)
        if deleted := [row for row in self._deleted() if row.repo in (repo, repo + ".git")]:
            return Page.of(deleted[offset:end], limit, offset, len(deleted))
        rows = self._lost_in(self._resolve(repo))
        return Page.of(rows[offset:end], limit, offset, len(rows))

    def accept_loss(self, repo: str) -> bool:
        """Let what a repository's missing refs reached expire. False if nothing was kept for their sake."""
        self.caller.require_admin("accept a loss")
        try:
            name = self._resolve(repo)
            with open_repository(name, self.app.settings) as opened:
                accepted = accept_loss(opened)
        except JobFailure as failure:
            raise Conflict(str(failure), code=failure.code) from None
        log.info("%s accepted the loss of refs in %s", self.caller.name, name)
        self.app.catalogue.changed(name)
        return accepted

    def losses_version(self, name: str | None = None) -> int:
        """A number that changes when `lost` may, and that starts no Git."""
        entries = self.app.catalogue.entries.items()
        events = tuple(
            entry.events
            for each, entry in entries
            if entry.events and name in (None, each) and self.caller.may_see(each)
        )
        return hash(events)

    def _deleted(self) -> list[LostWork]:
        """The repositories that only the backup still has. Only an admin can bring one back, or see it."""
        grace = self.app.settings.grace
        return [
            LostWork(
                repo=each.name,
                ref=None,
                commit="",
                how=REPOSITORY_DELETED,
                subject=f"in snapshot {each.snapshot}",
                author="",
                lost_at=moment(each.noticed_at),
                restorable_until=moment(max((each.noticed_at or time.time()) + grace, time.time())),
            )
            for each in (self.app.deleted_repos() if self.caller.is_admin else ())
        ]

    def _lost_in(self, name: str, *, recorded_only: bool = False) -> list[LostWork]:
        """One repository's lost work. It has no dates if another gc could delete it sooner."""
        try:
            with open_repository(name, self.app.settings) as opened:
                rows = list_lost(opened, recorded_only=recorded_only, for_admin=self.caller.is_admin)
                rows = with_lfs_gone(opened, without_routine(opened, rows))
                git_keeps_all = opened.config.precious or opened.config.own_grace > NEVER
        except JobFailure as failure:
            raise Conflict(self._redact(str(failure)), code=failure.code) from None
        settings = self.app.settings
        repo = Repo(opened.name, opened.git_dir)
        root = settings.root or os.path.dirname(repo.git_dir)
        if rows and not git_keeps_all and (why := other_gc(replace(settings, root=root), repo)):
            return [replace(row, restorable_until=None, why_no_date=row.why_no_date or why) for row in rows]
        return rows

    def _lost_anywhere(self, count: int) -> list[LostWork]:
        """The caller's recorded losses, newest first. Opens repositories until the first `count` are sure."""

        def age(row: LostWork) -> float:
            return -row.lost_at.timestamp() if row.lost_at else 0

        entries = self.app.catalogue.entries.items()
        latest = {
            name: entry.events[-1].at for name, entry in entries if entry.events and self.caller.may_see(name)
        }
        rows: list[LostWork] = []
        for name in sorted(latest, key=lambda name: -latest[name]):
            if len(rows) >= count and age(rows[count - 1]) < -latest[name]:
                break
            with suppress(Conflict):  # its own list says why
                rows = sorted(rows + self._lost_in(name, recorded_only=True), key=age)
        return rows

    def restore(self, repo: str) -> Restored:
        restored: Restored = self._report_of("restore", repo=repo)
        return restored

    def _report_of(self, kind: str, **fields: Any) -> Any:
        """Ask for a job and wait for its report. A job that ends with none is a refusal."""
        task = self._task(kind)
        if self.queue(kind).paused:
            message = f"{task.title} are paused. An admin can run gclane resume --kind {kind}."
            raise Conflict(message, code="paused")
        job = self._shown(task.queue.wait(self.submit(kind, **fields).id))
        if not job.report:
            raise Conflict(job.error or f"{job.id} was cancelled.", code=job.error_code)
        return job.report

    def _summary(self, name: str, entry: Entry, record: GcOutcomes) -> RepoSummary:
        if record.ended and record.ended < self._readable_since(name):
            record = GcOutcomes()
        size = self.app.catalogue.size(name, entry)
        gitea = self.app.catalogue.gitea_sizes.get()
        need, error = entry.need, entry.error or record.error
        return RepoSummary(
            name=name,
            size=size.total,
            shared=sum(size.linked.values()),
            freed_later=size.in_limbo + size.in_grace + size.in_reflogs,
            reclaimable=size.reclaimable,
            need=need.reasons,
            urgency=need.urgency,
            excluded=entry.excluded,
            maintained_at=moment(record.done),
            failures=record.failures,
            error=error and self._redact(error),
            damage=tuple(replace(each, message=self._redact(each.message)) for each in entry.health.damage),
            borrows=os.path.exists(entry.git_dir + "/objects/info/alternates"),
            refs_missing=bool(entry.guard.since),
            checked_at=moment(entry.health.checked_at),
            lfs=None if gitea.why_unknown else size.lfs + gitea.by_repo.get(name, 0),
        )
