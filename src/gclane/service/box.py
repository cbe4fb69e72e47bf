"""One box put together: its state, its three lines, and what hears of a finished job."""

import logging
import math
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from gclane.errors import ErrorCode, JobFailure, NotFound, Refused, Unavailable
from gclane.forges.forge import Forge
from gclane.gc_queue import Gc, GcRunner
from gclane.git.program import find_git
from gclane.git.repos import account_of, resolve
from gclane.inspect_queue import Inspect
from gclane.maintenance.gc import run_gc
from gclane.maintenance.locks import left_by_dead_gc
from gclane.maintenance.order import GcOrder, GcReport
from gclane.maintenance.terms import strictest, terms_of
from gclane.queue.boxlock import BoxLock
from gclane.queue.database import Database
from gclane.queue.job import Job, JobState
from gclane.queue.jobqueue import JobQueue
from gclane.queue.kind import Context
from gclane.queue.sqlite import SqliteDatabase
from gclane.service.catalogue import Catalogue
from gclane.service.history import History
from gclane.service.purging import Purging
from gclane.service.settings import Settings
from gclane.service.state import state_folder
from gclane.service.tokens import Tokens
from gclane.service.words import outcome
from gclane.units import HOUR

if TYPE_CHECKING:
    from gclane.service.lookout import Lookout

log = logging.getLogger("gclane.jobs")
_UNKNOWN_TERMS = "an older gclane queued this job, and its settings are not known"


class _BoxGc(Gc):
    def __init__(self, runner: GcRunner, settings: Settings, catalogue: Catalogue) -> None:
        super().__init__(runner)
        self.terms, self._root, self._catalogue = terms_of(settings), settings.root, catalogue

    def settle(self, order: GcOrder) -> None:
        """A killed gc's locks refuse pushes, so they do not wait for the repository's next gc."""
        with suppress(NotFound, OSError):
            if left_by_dead_gc(resolve(self._root, order.repo).git_dir):
                self._catalogue.recover(order.repo)


class Box:
    """A `visiting` box belongs to one command; the other sort is a server's."""

    def __init__(self, settings: Settings, *, visiting: bool) -> None:
        self.settings = settings = replace(settings, git=find_git(settings.git)[0])
        self.url = ""  # this and the lookout are set by a server
        self.lookout: Lookout | None = None
        self.catalogue = Catalogue(settings, lasting=not visiting)
        self._visiting, self._tidied = visiting, -math.inf
        self._whole = threading.Event()  # jobs left from before start as soon as their queue exists
        lock = BoxLock(settings.lock)
        lock.check()
        with ExitStack() as opened:
            self.database = database = open_database(settings)
            opened.callback(database.close)
            self._webhook = None
            if settings.webhook:
                from gclane.service.webhook import Webhook

                self._webhook = Webhook(settings.webhook)
                opened.callback(self._webhook.close)
            self.tokens = Tokens(database)
            try:
                gc = _BoxGc(self._gc, settings, self.catalogue)
                self.gcs = JobQueue(gc, database=database, box_lock=lock, visiting=visiting)
                opened.enter_context(self.gcs).observe(self._after)
                self.inspections = JobQueue(
                    Inspect(settings), database=database, box_lock=lock, visiting=visiting
                )
                opened.enter_context(self.inspections).observe(self._after)
                self.purging = Purging(
                    _forge(settings), database, [self.gcs, self.inspections], visiting=visiting
                )
                opened.callback(self.purging.close)
                self.purging.queue.observe(self._after)
                self.queues: dict[str, JobQueue[Any, Any]] = {
                    queue.kind.name: queue for queue in (self.gcs, self.purging.queue, self.inspections)
                }
                kinds = {name: queue.kind for name, queue in self.queues.items()}
                self.history = History(database, kinds, settings.history)
            finally:
                self._whole.set()
            self._opened = opened.pop_all()

    def is_locked(self, repo: str) -> bool:
        account = account_of(repo)
        return bool(account and self.purging.is_locked(account))

    def sign_in_link(self) -> str:
        """The code is in the fragment, which a browser sends to no server and so to no log."""
        return f"{self.url}/sign-in#{self.tokens.sign_in_code()}"

    def tidy(self) -> None:
        if time.monotonic() - self._tidied > HOUR:  # history is bounded in days
            self._tidied = time.monotonic()
            with suppress(Unavailable):
                self.history.trim()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened.close()

    def _gc(self, order: GcOrder, context: Context) -> GcReport:
        self._whole.wait()
        if self.is_locked(order.repo):
            raise JobFailure(ErrorCode.BUSY, "Its account is being purged.")
        try:
            # A job from before terms were stored is left to a server's, as it was then.
            keep = _UNKNOWN_TERMS if self._visiting and not context.terms else None
            return run_gc(order, context, strictest(self.settings, order, context.terms), keep)
        finally:
            self.catalogue.refresh(order.repo)

    def _after(self, job: Job[Any, Any]) -> None:
        self._whole.wait()
        level = logging.ERROR if job.state is JobState.FAILED else logging.INFO
        log.log(level, "%s %s: %s", job.id, job.subject, outcome(job))
        if self._webhook and job.state is JobState.FAILED:
            self._webhook.notify(job)
        if job.kind == "purge" and not self._visiting:
            self.catalogue.scan(trusting=True)
        self.tidy()


def open_database(settings: Settings) -> Database:
    if settings.root is None:
        return SqliteDatabase()
    if settings.database_url is None:
        return SqliteDatabase(state_folder(settings.state, settings.root) / "state.db")
    try:
        from gclane.queue.postgres import PostgresDatabase
    except ImportError:
        raise Refused(
            'GCLANE_DATABASE_URL needs psycopg. In a clone of gclane, run: pip install ".[postgres]"'
        ) from None
    return PostgresDatabase(settings.database_url, settings.lane)


def _forge(settings: Settings) -> Forge | None:
    if settings.root is None or settings.forge is None:
        return None
    if settings.forge == "plain":
        from gclane.forges.plain import PlainForge

        return PlainForge(settings.root, settings.lenders, beside_gitea=bool(settings.gitea_url))
    from gclane.forges.gitea import GiteaForge

    assert settings.gitea_url and settings.gitea_token_file
    return GiteaForge(settings.root, settings.gitea_url, settings.gitea_token_file, settings.lenders)
