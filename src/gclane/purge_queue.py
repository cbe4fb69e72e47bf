"""The purge's answers to the queue's questions."""

from dataclasses import replace

from gclane.errors import Conflict, ErrorCode, JobFailure
from gclane.forges.disk import measure
from gclane.forges.forge import PurgeOrder, PurgeReport
from gclane.forges.lockouts import Lockouts
from gclane.git.repos import name_of
from gclane.maintenance.order import Note
from gclane.queue.database import Database
from gclane.queue.job import Job
from gclane.queue.jobqueue import JobQueue
from gclane.queue.kind import Context, JobKind

PurgeJob = Job[PurgeOrder, PurgeReport]


class Purge(JobKind[PurgeOrder, PurgeReport]):
    """Deletes only an account that was locked out before its job was queued."""

    name = "purge"
    order_type = PurgeOrder
    report_type = PurgeReport

    def __init__(self, lockouts: Lockouts) -> None:
        self._lockouts = lockouts

    def subject(self, order: PurgeOrder) -> str:
        return order.account

    def run(self, order: PurgeOrder, context: Context) -> PurgeReport:
        try:
            return self._purge(order.account, context)
        except Conflict as obstacle:
            raise JobFailure(ErrorCode.BUSY, str(obstacle)) from obstacle

    def settle(self, order: PurgeOrder) -> str | None:
        with self._lockouts.turn():
            return self._lockouts.settle(order.account)

    def _purge(self, account: str, context: Context) -> PurgeReport:
        lockouts = self._lockouts
        lockout = lockouts.in_force(account)
        forge = lockouts.forge(lockout)

        def deleting(begun: bool) -> None:
            with lockouts.turn():
                lockouts.save(replace(lockouts.in_force(account), deleting=begun or lockout.deleting))

        context.progress("inspect")
        holdings = forge.inspect(account, lockout, context.check)
        holdings.insist()
        # A repository that is half deleted shows as other files.
        lockout.insist_previewed(holdings.repos + (() if lockout.deleting else holdings.files))
        context.progress("measure", 0, len(holdings.repos))
        before = measure(holdings.folder, context.check)
        removed = forge.remove(lockout, holdings, context, deleting)
        after, notes = measure(holdings.folder), before.notes + holdings.notes
        if after.entries:  # Gitea only logs a folder that it could not remove
            notes += (Note("left-behind", f"The host left {name_of(holdings.folder)}. Delete it by hand."),)
        lockouts.finish(account)
        return PurgeReport(before.freed - after.freed, removed, notes)


class PurgeQueue(JobQueue[PurgeOrder, PurgeReport]):
    """A line of its own, with no box lock: a locked-out account must not wait behind other people's gcs."""

    def __init__(self, lockouts: Lockouts, *, database: Database, visiting: bool = False) -> None:
        super().__init__(Purge(lockouts), database=database, visiting=visiting)
