"""Listing lost work, and accepting a loss."""

import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from gclane import schemas
from gclane.hosts.opening import open_repository
from gclane.queue.job import JobState
from gclane.repo.config import NEVER
from gclane.repo.record.losses import read_losses
from gclane.repo.retention.tracking import accept_loss
from gclane.repo.root.names import Repo
from gclane.scheduling.alerts import has_lost_refs
from gclane.service.jobs import JobService
from gclane.tasks.restore.lost import (
    REPOSITORY_DELETED,
    LostWork,
    list_lost,
    needs_search,
    with_lfs_gone,
    without_routine,
)
from gclane.util.errors import Conflict, JobFailure, NotFound
from gclane.util.time import moment

log = logging.getLogger("gclane")

LostPage = schemas.LostPage[LostWork]


class LostService(JobService):
    def lost(self, repo: str | None = None, *, limit: int = 100, offset: int = 0) -> LostPage:
        """Lost work, newest first. With no `repo`, what the records of the caller's repositories hold."""
        with self.app.reading.turn(self.caller.name):
            # Each page of a long list would take as long as all of it.
            key = (self.caller, repo)
            whole = self.app.reading.recall(key) if offset else None
            whole = whole or self._lost(repo, sys.maxsize if offset else limit + 1)
            end = offset + limit
            self.app.reading.remember(key, whole if offset and end < len(whole.items) else None)
        return replace(
            whole, items=whole.items[offset:end], next_offset=end if end < len(whole.items) else None
        )

    def _lost(self, repo: str | None, count: int) -> LostPage:
        """One page with the first `count` rows at least."""
        if repo is None:
            return LostPage([*self._deleted(), *self._lost_anywhere(count)], None)
        with suppress(NotFound):
            repo = self._resolve(repo)
        if deleted := [row for row in self._deleted() if row.repo in (repo, repo + ".git")]:
            return LostPage(deleted, None, len(deleted))
        return self._lost_in(self._resolve(repo))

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

    def has_lost_refs(self, name: str) -> bool:
        """Whether a repository has lost most of its refs, and nobody has accepted that."""
        entry = self.app.catalogue.get(name)
        return bool(entry and has_lost_refs(entry, self.app.settings))

    def event_sizes(self, events: Iterable[tuple[str, int]]) -> dict[tuple[str, int], int]:
        """How many deleted refs each of these events of a listing still has, on whatever page."""
        sizes = Counter[tuple[str, int]]()
        for name in {name for name, _ in events}:
            if entry := self.app.catalogue.get(name):
                sizes.update((name, loss.event) for loss in read_losses(entry.git_dir)[1] if loss.deleted)
        return sizes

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

    def _lost_in(self, name: str, *, recorded_only: bool = False) -> LostPage:
        """One repository's lost work. It has no dates if another gc could delete it sooner."""
        from gclane.doctor.autogc import other_gc

        found, searched_at = ((), 0.0) if recorded_only else self._last_search(name)
        try:
            with open_repository(name, self.app.settings) as opened:
                rows = list_lost(
                    opened, recorded_only=recorded_only, for_admin=self.caller.is_admin, found=found
                )
                rows = with_lfs_gone(opened, without_routine(opened, rows))
                git_keeps_all = opened.config.precious or opened.config.own_grace > NEVER
                is_unsearched = not recorded_only and needs_search(opened.survey(), searched_at)
        except JobFailure as failure:
            raise Conflict(self._redact(str(failure)), code=failure.code) from None
        settings = self.app.settings
        repo = Repo(opened.name, opened.git_dir)
        root = settings.root or os.path.dirname(repo.git_dir)
        if rows and not git_keeps_all and (why := other_gc(replace(settings, root=root), repo)):
            rows = [replace(row, restorable_until=None, why_no_date=row.why_no_date or why) for row in rows]
        return LostPage(rows, None, len(rows), is_unsearched)

    def _last_search(self, name: str) -> tuple[tuple[str, ...], float]:
        """The tips that the last search of a repository found, and when it began."""
        for job in self.app.history.page(1, kinds=["lost-search"], subject=name, state=JobState.DONE.value):
            if job.report and job.started_at:
                return job.report.tips, job.started_at.timestamp()
        return (), 0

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
                rows = sorted(rows + self._lost_in(name, recorded_only=True).items, key=age)
        return rows
