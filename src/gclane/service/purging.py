"""Accounts.Purge: lock the account out, then queue its removal.

Outside a turn, every lockout has a live job or is marked as stranded. `recover` mends what a crash broke.
"""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

from gclane.errors import Conflict, NotFound, Refused, Unavailable
from gclane.forges.disk import measure
from gclane.forges.forge import Forge, Lockout, PurgeOrder, PurgePreview
from gclane.forges.lockouts import Lockouts
from gclane.purge_queue import Purge, PurgeJob, PurgeQueue
from gclane.queue.database import Database
from gclane.queue.job import JobState
from gclane.queue.jobqueue import JobQueue
from gclane.units import printable

log = logging.getLogger("gclane")

# A job that is told to stop, or that a crash left, ends in seconds. Past this it is stuck on the disk.
ENDING_SECONDS = 60
# Between tries to undo a lockout: soon after Gitea is back, and too seldom to cost anything.
RETRY_SECONDS = 30


class Purging:
    def __init__(
        self, forge: Forge | None, database: Database, others: Sequence[JobQueue[Any, Any]], *, visiting: bool
    ) -> None:
        self._lockouts, self._others = Lockouts(forge, database), others
        self._closed = threading.Event()
        self._mender = threading.Thread(target=self._keep_mending, name="lockouts", daemon=True)
        # A job that is RUNNING while nobody works the line was left by a crash, and must not be joined.
        with database.lease(Purge.name) if self._lockouts.all() else nullcontext() as vacant:
            self.queue = PurgeQueue(self._lockouts, database=database, visiting=visiting)
            first = self.queue.jobs(live=True, limit=1) if vacant else []
            self._abandoned = {job.id for job in first if job.state is JobState.RUNNING}

    def preview(self, account: str) -> PurgePreview:
        account = self._lockouts.forge().account_named(account)
        lockout = self._lockouts.get(account)
        holdings = self._lockouts.forge(lockout).inspect(account, lockout)
        space = measure(holdings.folder, idle=False)  # somebody is waiting for it
        notes = space.notes + holdings.notes
        return PurgePreview(
            account,
            holdings.repos,
            space.freed,
            holdings.obstacles,
            notes,
            holdings.files,
            holdings.fingerprint,
        )

    def request(
        self, account: str, *, asked_by: str, fingerprint: str | None = None
    ) -> tuple[PurgeJob, bool]:
        """The account's live purge, and whether this call made it. The lockout is in force on return."""
        account = self._lockouts.forge().account_named(account)
        while True:
            with self._lockouts.turn():
                live, lockout = self._live(account), self._lockouts.get(account)
                if live is None:
                    return self._begin(
                        account, lockout, asked_by, self._previewed(account, lockout, fingerprint)
                    )
                # A job settles before it ends, and settling takes the turn: this one stays live meanwhile.
                if lockout and not lockout.stranded and live.id not in self._abandoned:
                    return self.queue.submit(live.order, asked_by=asked_by)
            try:
                self.queue.wait(live.id, ENDING_SECONDS)
            except TimeoutError:
                raise Conflict(f"{live.id} is still ending. Ask again when it has.") from None

    def is_locked(self, account: str) -> bool:
        lockout = self._lockouts.get(account)
        return lockout is not None and (lockout.deleting or not lockout.stranded)

    def recover(self) -> None:
        """In the background, finish purges that had begun to delete and undo other lockouts with no job."""
        self._mender.start()

    def close(self) -> None:
        self._closed.set()
        self.queue.close()
        if self._mender.ident:  # a server
            self._mender.join()
            with suppress(Unavailable):
                for job in self.queue.jobs(live=True):
                    log.warning("%s stays locked out until %s has run", printable(job.subject), job.id)

    def _live(self, account: str) -> PurgeJob | None:
        job = self.queue.status(account)
        return job if job and not job.finished else None

    def _previewed(
        self, account: str, earlier: Lockout | None, fingerprint: str | None
    ) -> tuple[str, ...] | None:
        """The names that a preview with this fingerprint showed."""
        if fingerprint is None:
            return None
        holdings = self._lockouts.forge(earlier).inspect(account, earlier)
        if holdings.fingerprint != fingerprint:
            raise Conflict(
                f"{account} has changed since the preview, so nothing was purged. Preview it again."
            )
        return holdings.repos + holdings.files

    def _begin(
        self, account: str, earlier: Lockout | None, asked_by: str, previewed: tuple[str, ...] | None
    ) -> tuple[PurgeJob, bool]:
        forge = self._lockouts.forge(earlier)
        if earlier and earlier.deleting:
            lockout = replace(earlier, asked_by=asked_by, stranded=False, previewed=previewed)
        else:
            forge.inspect(account, earlier).insist()
            changes = forge.plan_lockout(account, earlier.changes if earlier else None)
            lockout = Lockout(account, forge.name, asked_by, changes, previewed=previewed)
        self._lockouts.save(lockout)
        try:
            if not lockout.deleting:
                for queue in self._others:
                    self._end_jobs(queue, account)
                forge.lock_out(lockout)
            return self.queue.submit(PurgeOrder(account), asked_by=asked_by)
        except BaseException as error:
            aftermath = self._lockouts.settle(account)
            if isinstance(error, Refused):
                raise type(error)(f"{error} {aftermath}") from None
            raise

    def _end_jobs(self, queue: JobQueue[Any, Any], account: str) -> None:
        """No new job starts once the lockout is recorded, so this comes to an end."""
        deadline = time.monotonic() + ENDING_SECONDS
        while live := queue.jobs(prefix=account + "/", live=True):
            for job in reversed(live):  # the running one last, or each would start as the one before ends
                with suppress(NotFound):
                    queue.cancel(job.id)
            try:
                with suppress(NotFound):
                    queue.wait(live[0].id, deadline - time.monotonic())
            except TimeoutError:
                raise Conflict(f"{live[0].id} was cancelled but has not stopped. Ask again later.") from None

    def _keep_mending(self) -> None:
        resuming, said = True, set[str]()
        while True:
            try:
                for lockout in self._lockouts.all():
                    if (news := self._mend(lockout.account, resuming)) and news not in said:
                        said.add(news)
                        log.warning("%s", printable(news))
                resuming = False
            except Exception as error:  # nothing may end this thread
                if not self._closed.is_set():
                    log.error("lockouts wait: %s", error, exc_info=not isinstance(error, Refused))
            if self._closed.wait(RETRY_SECONDS):
                return

    def _mend(self, account: str, resuming: bool) -> str | None:
        if (live := self._live(account)) and live.id in self._abandoned:
            deadline = time.monotonic() + ENDING_SECONDS
            while self._live(account) == live and time.monotonic() < deadline:
                if self._closed.wait(0.05):
                    return None
        with self._lockouts.turn():
            lockout = self._lockouts.get(account)
            if lockout is None or self._live(account) or self._closed.is_set():
                return None
            if lockout.deleting and resuming:
                with suppress(Conflict):  # the forge has changed, as settling will say
                    job, _ = self._begin(account, lockout, lockout.asked_by, lockout.previewed)
                    return f"{job.id} finishes the purge of {account}, which had begun to delete."
            return self._lockouts.settle(account)
