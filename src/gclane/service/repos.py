"""Listing repositories, planning a gc, and putting limbo back."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gclane.hosts.gitea.lfs_usage import GiteaUsage
from gclane.monitoring.attention import failing_repos
from gclane.repo.record.naming import renamed_at
from gclane.scheduling.catalogue import Entry
from gclane.scheduling.measured import Measured
from gclane.scheduling.space import Size, Space
from gclane.schemas import Page, RepoSort, RepoSummary
from gclane.service.jobs import JobService
from gclane.tasks.gc.order import GcOrder, RepoPlan
from gclane.tasks.gc.preview import preview
from gclane.tasks.gc.task import parse_grace
from gclane.tasks.history import GcOutcomes
from gclane.util.errors import Conflict, JobFailure
from gclane.util.time import moment

if TYPE_CHECKING:
    from gclane.tasks.restore.task import Restored


# By urgency, damaged repositories come first, and then failing ones.
_SORT_KEYS: dict[RepoSort, Callable[[Entry, GcOutcomes], float]] = {
    "name": lambda entry, record: 0,
    "urgency": lambda entry, record: (
        -(entry.need.urgency + 1e6 * record.failures + (1e12 if entry.health.damage else 0))
    ),
    "maintained": lambda entry, record: -(record.done or 0),
}
_SIZE_KEYS: dict[RepoSort, Callable[[Size], float]] = {
    "size": lambda size: -size.total,
    "reclaimable": lambda size: -size.reclaimable,
    "later": lambda size: -size.freed_later,
}


class RepoService(JobService):
    def repos(
        self,
        *,
        search: str = "",
        sort: RepoSort = "name",
        reverse: bool = False,
        limit: int = 100,
        offset: int = 0,
    ) -> Page[RepoSummary]:
        entries = self._entries(search)
        if sort in _SIZE_KEYS:
            ranks = {name: _SIZE_KEYS[sort](size.value) for name, size in self.app.sizes.of(entries).items()}
        else:
            records, no_gc_yet = self.app.history.gc_outcomes(), GcOutcomes()
            ranks = {
                name: _SORT_KEYS[sort](entry, records.get(name, no_gc_yet).beside(entry.health))
                for name, entry in entries.items()
            }
        names = sorted(entries, key=lambda name: (ranks[name], name.casefold()), reverse=reverse)
        shown = {name: entries[name] for name in names[offset : offset + limit + 1]}
        return Page.of(self._summaries(shown), limit, offset, len(names))

    def _entries(self, search: str) -> dict[str, Entry]:
        """The caller's repositories whose names contain that text."""
        entries, words = self.app.catalogue.entries.items(), search.casefold().strip()
        return {
            name: entry for name, entry in entries if self.caller.may_see(name) and words in name.casefold()
        }

    def in_trouble(self) -> tuple[list[str], list[str]]:
        """The caller's damaged repositories, and those whose last gc failed for another reason."""
        entries = self._entries("")
        records = self.app.history.gc_outcomes()
        failing = (
            name
            for name in failing_repos(entries, records)
            if records[name].ended >= self._readable_since(name)
        )
        return sorted(name for name, entry in entries.items() if entry.health.damage), list(failing)

    def was_renamed(self, name: str) -> bool:
        """Whether it had another name before. The history keeps its earlier jobs under that."""
        with suppress(OSError):
            return bool((entry := self.app.catalogue.get(name)) and renamed_at(entry.git_dir, name))
        return False

    def names(self) -> list[str]:
        return sorted(filter(self.caller.may_see, self.app.catalogue.entries))

    def repo(self, name: str) -> RepoSummary | None:
        """One repository's summary, by its resolved name, as of the last scan."""
        entry = self.app.catalogue.get(name) if self.caller.may_see(name) else None
        return self._summaries({name: entry})[0] if entry else None

    def plan(self, repo: str, *, full: bool = False, grace: str | int | None = None) -> RepoPlan:
        """What a gc would do now, why, and what it would free.

        An admin's question about a full gc or another grace is answered by a job, which is waited for.
        """
        order = GcOrder(self._resolve(repo), full, parse_grace(grace, self.caller))
        if self.caller.is_admin and (full or grace is not None):
            found: RepoPlan = self._report_of("gc-preview", repo=repo, full=full, grace=grace)
            return found
        try:
            with self.app.reading.turn(self.caller.name):
                return preview(order, self.app.settings)
        except JobFailure as failure:
            raise Conflict(self._redact(str(failure)), code=failure.code) from None

    def space(self, *, search: str = "") -> Space:
        """The total space of the caller's repositories whose names contain `search`."""
        is_whole_box = self.caller.is_admin and not search.strip()
        return self.app.sizes.total(self._entries(search), is_whole_box=is_whole_box)

    def restore(self, repo: str) -> "Restored":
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

    def _summaries(self, entries: dict[str, Entry]) -> list[RepoSummary]:
        records, sizes, gitea = (
            self.app.history.gc_outcomes(),
            self.app.sizes.of(entries),
            self.app.sizes.in_gitea(),
        )
        return [
            self._summary(
                name, entry, records.get(name, GcOutcomes()).beside(entry.health), sizes[name], gitea
            )
            for name, entry in entries.items()
        ]

    def _summary(
        self, name: str, entry: Entry, record: GcOutcomes, measured: Measured[Size], gitea: GiteaUsage
    ) -> RepoSummary:
        if record.ended and record.ended < self._readable_since(name):
            record = GcOutcomes()
        size = measured.value
        need, error = entry.need, entry.error or record.error
        return RepoSummary(
            name=name,
            size=size.total,
            shared=sum(size.linked.values()),
            freed_later=size.freed_later,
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
            measured_at=moment(measured.at),
            changed_at=moment(entry.changed or None),
        )
