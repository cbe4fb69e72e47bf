"""Purge: lock an account out, then queue its removal.

Each locked account has a live purge, or is marked as having none (stranded), except while somebody holds
`Lockouts.turn`. `recover` makes that true again after a crash.
"""

import logging
import time
import unicodedata
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, ClassVar

from gclane.auth.caller import Caller
from gclane.hosts.disk import linked_notes, measure
from gclane.hosts.forge import Lockout, PurgeOrder, PurgePreview, PurgeReport
from gclane.hosts.gitea.lfs_usage import measure_gitea
from gclane.hosts.opening import open_repository
from gclane.maintenance.backup.attention import last_day_kept
from gclane.queue.job import Job, JobState
from gclane.queue.jobqueue import JobQueue
from gclane.queue.kind import Context
from gclane.repo.lfs.store import Store
from gclane.repo.record.lenders import former_lenders
from gclane.repo.retention.deletion_guard import forget_needless_lenders
from gclane.repo.root.borrowers import lenders_of
from gclane.repo.root.names import name_of, path_of
from gclane.repo.root.walk import readable_repositories
from gclane.tasks.options import option
from gclane.tasks.task import Scope, Task, TaskEnv
from gclane.util.errors import Conflict, ErrorCode, JobFailure, Note, NotFound, Refused, Unavailable
from gclane.util.loop import Loop
from gclane.util.text import plural, printable
from gclane.util.time import show_day
from gclane.util.units import reclaimed, show_size

log = logging.getLogger("gclane")

# A job that is told to stop, or that a crash left, ends in seconds. Past this it is stuck on the disk.
ENDING_SECONDS = 60
# Between tries to undo a lockout: soon after Gitea is back, and too seldom to cost anything.
RETRY_SECONDS = 30


PurgeJob = Job[PurgeOrder, PurgeReport]


class Purge(Task[PurgeOrder, PurgeReport]):
    noun = "purge"
    name, title, order_type, report_type = "purge", "Purges", PurgeOrder, PurgeReport
    scope, admin_only = Scope.ACCOUNT, "purge an account"
    request_only: ClassVar = {
        "confirm": (str, option(description="The account's name again.")),
        "fingerprint": (str | None, option(None, "The preview's. Nothing that it did not show goes.")),
    }
    takes_box_lock = False  # a locked-out account must not wait behind other people's gcs

    def __init__(self, env: TaskEnv) -> None:
        super().__init__(env)
        self._lockouts = env.lockouts
        self._loop = Loop("undoing of lockouts", self._settle_jobless)
        self._serving = False
        self._resumed = False  # whether purges that had begun to delete have had their one new try
        self._logged: set[str] = set()
        # A job that is RUNNING while nobody works the queue was left by a crash, and must not be joined.
        with env.database.lease(self.name) if self._lockouts.all() else nullcontext() as vacant:
            first = self.queue.jobs(live=True, limit=1) if vacant else []
            self._abandoned = {job.id for job in first if job.state is JobState.RUNNING}

    @staticmethod
    def summary(report: PurgeReport) -> str:
        return f"removed {plural(report.repos_removed, 'repository')}, {reclaimed(report.bytes_reclaimed)}"

    def submit(self, request: dict[str, Any], caller: Caller) -> tuple[PurgeJob, bool]:
        account = request["account"]
        if _as_typed(request["confirm"]) not in map(_as_typed, (account, printable(account))):
            raise Refused("The confirmation is not the account's name, so nothing was purged.")
        return self.request(account, asked_by=caller.name, fingerprint=request["fingerprint"])

    def run(self, order: PurgeOrder, context: Context) -> PurgeReport:
        """Delete the account, but only if it was locked out before its job was queued."""
        lockouts, account = self._lockouts, order.account

        def deleting(begun: bool) -> None:
            with lockouts.turn():
                lockouts.save(replace(lockouts.in_force(account), deleting=begun or lockout.deleting))

        try:
            lockout = lockouts.in_force(account)
            forge = lockouts.forge(lockout)
            context.progress("inspect")
            contents = forge.inspect(account, lockout, context.check)
            contents.require_no_obstacles()
            # A repository that is half deleted shows as other files.
            lockout.require_previewed(contents.repos + (() if lockout.deleting else contents.files))
            context.progress("measure", 0, len(contents.repos))
            before = measure(contents.folder, context)
            removed = forge.remove(lockout, contents, context, deleting)
        except Conflict as obstacle:
            raise JobFailure(ErrorCode.BUSY, str(obstacle)) from obstacle
        after = measure(contents.folder)
        notes = linked_notes(before) + contents.notes
        if after.entries:  # Gitea only logs a folder that it could not remove
            notes += (Note("left-behind", f"The host left {name_of(contents.folder)}. Delete it by hand."),)
        lockouts.finish(account)
        return PurgeReport((before.total - before.linked) - (after.total - after.linked), removed, notes)

    def settle(self, order: PurgeOrder) -> str | None:
        with self._lockouts.turn():
            return self._lockouts.settle(order.account)

    def preview(self, account: str) -> PurgePreview:
        """What a purge of the account would remove, and what stands in its way."""
        account = self._lockouts.forge().account_named(account)
        self._forget_needless_lenders()
        lockout = self._lockouts.get(account)
        contents = self._lockouts.forge(lockout).inspect(account, lockout)
        usage = measure(contents.folder)
        freed = usage.total - usage.linked
        notes = linked_notes(usage) + contents.notes + tuple(self._lfs_notes(contents.repos))
        if self.settings.backup_dir:
            day = show_day(last_day_kept(self.settings))
            notes += (
                Note("in-backup", f"The backup keeps the account until its snapshots run out, by {day}."),
            )
        return PurgePreview(
            account, contents.repos, freed, contents.obstacles, notes, contents.files, contents.fingerprint
        )

    def _lfs_notes(self, repos: tuple[str, ...]) -> Iterator[Note]:
        """Say how much of LFS goes with these repositories. Gitea deletes what it lists for no other."""
        stores = (Store.of(f"{self.settings.root}/{path_of(repo)}") for repo in repos)
        with suppress(OSError):
            if size := sum(file.status.st_size for store in stores for file in store.files()):
                yield Note("lfs", f"Their own LFS stores go too, with {show_size(size)}. Forks get no copy.")
        usage = measure_gitea(self.settings)
        if usage.why_unknown:
            yield Note("lfs", f"Its LFS files are not counted. {usage.why_unknown}")
        elif size := usage.only_of(set(repos)):
            yield Note(
                "lfs", f"Gitea also deletes {show_size(size)} of LFS files that no other repository has."
            )

    def request(
        self, account: str, *, asked_by: str, fingerprint: str | None = None
    ) -> tuple[PurgeJob, bool]:
        """Lock the account out and queue its purge, or join the live one.

        Returns the job, and whether this call made it. The lockout is in force on return.
        """
        account = self._lockouts.forge().account_named(account)
        self._forget_needless_lenders()
        while True:
            with self._lockouts.turn():
                live, lockout = self._live(account), self._lockouts.get(account)
                if live is None:
                    previewed = self._previewed(account, lockout, fingerprint)
                    return self._begin(account, lockout, asked_by, previewed)
                # A job settles before it ends, and settling takes the turn: this one stays live meanwhile.
                ending = live.id in self._abandoned or self.queue._is_cancelling(live.id)
                if lockout and not lockout.stranded and not ending:
                    return self.queue.submit(live.order, asked_by=asked_by)
            try:
                self.queue.wait(live.id, ENDING_SECONDS)
            except TimeoutError:
                raise Conflict(f"{live.id} is still ending. Ask again when it has.") from None

    def recover(self) -> None:
        """In the background, finish purges that had begun to delete and undo other lockouts with no job."""
        self._serving = True
        self._loop.start()

    def close(self) -> None:
        self._loop.stop(wait=False)
        self.queue.close()
        self._loop.stop()
        if self._serving:
            with suppress(Unavailable):
                for job in self.queue.jobs(live=True):
                    log.warning("%s stays locked out until %s has run", printable(job.subject), job.id)

    def _forget_needless_lenders(self) -> None:
        """Forget the former lenders of borrowers that are whole without them, so that none is an obstacle."""
        for found in readable_repositories(self.settings.root):
            with suppress(OSError, JobFailure):  # it then stays one
                if former_lenders(found.git_dir, lenders_of(found.git_dir + "/objects")):
                    with open_repository(found.name, self.settings) as repo:
                        forget_needless_lenders(repo)

    def _live(self, account: str) -> PurgeJob | None:
        job = self.queue.status(account)
        return job if job and not job.finished else None

    def _previewed(
        self, account: str, earlier: Lockout | None, fingerprint: str | None
    ) -> tuple[str, ...] | None:
        """The names that a preview with this fingerprint showed."""
        if fingerprint is None:
            return None
        contents = self._lockouts.forge(earlier).inspect(account, earlier)
        if contents.fingerprint != fingerprint:
            raise Conflict(
                f"{account} has changed since the preview, so nothing was purged. Preview it again.",
                code="preview-changed",
            )
        return contents.repos + contents.files

    def _begin(
        self, account: str, earlier: Lockout | None, asked_by: str, previewed: tuple[str, ...] | None
    ) -> tuple[PurgeJob, bool]:
        """Record the lockout, end the account's jobs, lock it out on the host, and queue the purge."""
        forge = self._lockouts.forge(earlier)
        if earlier and earlier.deleting:
            lockout = replace(earlier, asked_by=asked_by, stranded=False, previewed=previewed)
        else:
            forge.inspect(account, earlier).require_no_obstacles()
            changes = forge.plan_lockout(account, earlier.changes if earlier else None)
            lockout = Lockout(account, forge.name, asked_by, changes, previewed=previewed)
        self._lockouts.save(lockout)
        try:
            if not lockout.deleting:
                for queue in self.env.queues.values():
                    self._end_jobs(queue, account)
                forge.lock_out(lockout)
            return self.queue.submit(PurgeOrder(account), asked_by=asked_by)
        except BaseException as error:
            aftermath = self._lockouts.settle(account)
            if isinstance(error, Refused):
                raise type(error)(f"{error} {aftermath}", code=error.code) from None
            raise

    def _end_jobs(self, queue: JobQueue[Any, Any], account: str) -> None:
        """Cancel the account's jobs in one queue, and wait until they have ended.

        No new job starts once the lockout is recorded, so this comes to an end.
        """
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

    def _settle_jobless(self) -> float:
        """Deal with every lockout that has no live purge. Returns the seconds until the next round."""
        for lockout in self._lockouts.all():
            if (news := self._settle_if_jobless(lockout.account)) and news not in self._logged:
                self._logged.add(news)
                log.warning("%s", printable(news))
        self._resumed = True
        return RETRY_SECONDS

    def _settle_if_jobless(self, account: str) -> str | None:
        """Resume the purge or settle the lockout of an account with no live job. Returns what to log.

        A job that a crash left running is first given time to be failed. A purge that had begun to delete is
        resumed once at each start. `turn` keeps other processes from changing lockouts meanwhile.
        """
        if (live := self._live(account)) and live.id in self._abandoned:
            deadline = time.monotonic() + ENDING_SECONDS
            while self._live(account) == live and time.monotonic() < deadline:
                if self._loop.stopping.wait(0.05):
                    return None
        with self._lockouts.turn():
            lockout = self._lockouts.get(account)
            if lockout is None or self._live(account) or self._loop.stopping.is_set():
                return None
            if lockout.deleting and not self._resumed:
                with suppress(Conflict):  # the forge has changed, as settling will say
                    job, _ = self._begin(account, lockout, lockout.asked_by, lockout.previewed)
                    return f"{job.id} finishes the purge of {account}, which had begun to delete."
            return self._lockouts.settle(account)


def _as_typed(name: str) -> str:
    """The name in NFC, with single plain spaces.

    Nobody can see, or type, which kind of space a name has, or how many.
    """
    return " ".join(unicodedata.normalize("NFC", name).split())
