"""The parts of gclane, put together for one root. Nothing runs until an App is entered."""

import logging
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from gclane.auth.tokens import Tokens
from gclane.db.database import Database
from gclane.db.sqlite import SqliteDatabase
from gclane.git.program import find_git
from gclane.hosts.database import HostDatabase, NotConnected
from gclane.hosts.forge import Forge
from gclane.hosts.lockouts import Lockouts
from gclane.monitoring.attention import disk_alerts, failure_alerts, pause_alerts
from gclane.monitoring.webhook import Webhook
from gclane.queue.boxlock import BoxLock
from gclane.queue.job import JobState
from gclane.queue.lanes import LaneStatus, lanes
from gclane.repo.root.names import account_of
from gclane.scheduling.alerts import catalogue_alerts
from gclane.scheduling.catalogue import Catalogue
from gclane.scheduling.growth import Growth
from gclane.scheduling.sizes import Sizes
from gclane.settings import Settings
from gclane.state import state_folder
from gclane.tasks.formatting import outcome
from gclane.tasks.history import History
from gclane.tasks.registry import TASKS
from gclane.tasks.task import AnyJob, Scope, Task, TaskEnv
from gclane.util.errors import ErrorCode, Note, Refused
from gclane.util.lazy import LazyMapping
from gclane.util.turns import Reading

if TYPE_CHECKING:
    from gclane.maintenance.backup.attention import DeletedRepo

log = logging.getLogger("gclane.jobs")


class App:
    """The database, catalogue and tasks of one root.

    An `embedded` App belongs to one command. A server's is a `ServerApp`.
    """

    def __init__(self, settings: Settings, *, embedded: bool) -> None:
        settings.require_connection()
        self.settings = settings = replace(settings, git=find_git(settings.git)[0])
        self.catalogue = Catalogue(settings, rescanned=not embedded)
        self.catalogue.records_refs = True
        self.sizes = Sizes(settings, self.catalogue, in_background=not embedded)
        self.reading = Reading()
        self._open_tasks: list[Task[Any, Any]] = []
        BoxLock(settings.lock).check()
        with ExitStack() as opened:
            self.database = database = open_database(settings)
            opened.callback(database.close)
            self.webhook = Webhook(settings.webhook) if settings.webhook else None
            if self.webhook:
                opened.callback(self.webhook.close)
            self.tokens, self.growth = Tokens(database), Growth(database)
            self.history = History(database, TASKS, settings.history)
            lockouts = Lockouts(_forge(settings), database)
            host = _host_database(settings)
            opened.callback(host.close)
            self.env = TaskEnv(
                settings=settings,
                database=database,
                history=self.history,
                lockouts=lockouts,
                embedded=embedded,
                refresh=self._after_change,
                host=host,
                queues=LazyMapping(TASKS, lambda kind: self.tasks[kind].queue),
            )
            self.tasks = LazyMapping(TASKS, self._open_task)
            self._opened = opened.pop_all()

    def _open_task(self, kind: str) -> Task[Any, Any]:
        task = TASKS[kind](self.env)
        task.queue.observe(self._after_job)
        self._opened.callback(task.close)
        self._open_tasks.append(task)
        if self.env.embedded:  # it runs nothing until this command has asked for a job
            task.queue.start()
        return task

    def start(self) -> None:
        if not self.env.embedded:
            for task in self.tasks.values():
                task.queue.start()

    def alerts(self) -> list[Note]:
        """All that needs attention, the worst first. Every place that shows such a list shows this one."""
        return [
            *self.stuck_alerts(),
            *catalogue_alerts(self.catalogue, self.settings),
            *disk_alerts(self.settings.root or "/", self.growth),
            *self.backup_alerts(),
            *failure_alerts(self.catalogue.entries, self.history.gc_outcomes()),
            *pause_alerts(self.own_queues()),
        ]

    def stuck_alerts(self) -> list[Note]:
        """An alert if a queue of this process cannot record that a job starts or ends."""
        why = next(filter(None, (task.queue._stuck for task in list(self._open_tasks))), None)
        return [Note("state-unwritable", f"No job can start or end. {why}")] if why else []

    def own_queues(self) -> list[LaneStatus]:
        return [each for each in lanes(self.database) if each.lane == self.database.lane]

    def backup_alerts(self) -> list[Note]:
        """What the backup's folder shows, and the last backup or verify if that failed."""
        if not self.settings.backup_dir:
            return []
        from gclane.maintenance.backup.attention import backup_alerts, deletion_alerts, newest

        alerts = list(backup_alerts(self.settings))
        if all(each.code != "backup-failed" for each in alerts):
            saved_at = 0.0  # an erase takes a snapshot too, which makes up for a backup that failed
            with suppress(Refused, OSError):
                saved_at = found[0].taken_at if (found := newest(self.settings)) else 0
            failures = self._last_failure("backup", saved_at), self._last_failure("backup-verify", 0)
            alerts += filter(None, failures)
        deleted = [each for each in self.deleted_repos() if not self._was_purged(each.name)]
        return [*alerts, *deletion_alerts(deleted)]

    def _last_failure(self, kind: str, since: float) -> Note | None:
        """An alert if the last job of a kind failed. One that was cancelled or interrupted does not count."""
        for job in self.history.page(5, kinds=[kind], since=since):
            if job.state is JobState.DONE:
                break
            if job.state is JobState.FAILED and job.error_code is not ErrorCode.INTERRUPTED:
                said = (job.error or "").rstrip(".")
                return Note("backup-failed", f"{job.id} failed: {said}. See gclane status --job {job.id}.")
        return None

    def deleted_repos(self) -> list["DeletedRepo"]:
        if not self.settings.backup_dir:
            return []
        from gclane.maintenance.backup.attention import deleted_repos

        return deleted_repos(
            self.settings, {name: entry.git_dir for name, entry in self.catalogue.entries.items()}
        )

    def _was_purged(self, name: str) -> bool:
        return bool(
            self.history.page(1, kinds=["purge"], subject=account_of(name) or "/", state=JobState.DONE.value)
        )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened.close()

    def _after_change(self, name: str) -> None:
        self.catalogue.changed(name)
        self.sizes.after_job(name)

    def _after_job(self, job: AnyJob) -> None:
        """Log a finished job, send a failure to the webhook, and keep the catalogue and history current."""
        level = logging.ERROR if job.state is JobState.FAILED else logging.INFO
        log.log(level, "%s %s: %s", job.id, job.subject, outcome(job))
        if self.webhook and job.state is JobState.FAILED:
            self.webhook.notify(job)
        if self.tasks[job.kind].scope is Scope.ACCOUNT:
            if job.state is JobState.DONE:
                self.growth.forget_account(job.subject)
            if not self.env.embedded:
                self.catalogue.scan(only_changed=True)
        self.history.trim_hourly()


def open_database(settings: Settings) -> Database:
    """PostgreSQL if a URL is set, or else SQLite in the state folder. With no root, it is in memory."""
    if settings.root is None:
        return SqliteDatabase()
    if settings.database_url is None:
        return SqliteDatabase(state_folder(settings.state, settings.root) / "state.db")
    try:
        from gclane.db.postgres import PostgresDatabase
    except ImportError:
        raise Refused(
            'GCLANE_DATABASE_URL needs psycopg. In a clone of gclane, run: pip install ".[postgres]"'
        ) from None
    return PostgresDatabase(settings.database_url, settings.lane)


def _host_database(settings: Settings) -> HostDatabase:
    if not (settings.root and settings.gitea_url):
        return NotConnected()
    from gclane.doctor.autogc import gc_auto_is_off
    from gclane.hosts.gitea.database import GiteaDatabase

    return GiteaDatabase(settings, lambda: gc_auto_is_off(settings))


def _forge(settings: Settings) -> Forge | None:
    """The host whose accounts can be purged, if one is set."""
    if settings.root is None or settings.forge is None:
        return None
    if settings.forge == "plain":
        from gclane.hosts.plain import PlainForge

        return PlainForge(
            settings.root, settings.lenders, beside_gitea=bool(settings.gitea_url or settings.gitea_config)
        )
    from gclane.hosts.gitea.forge import GiteaForge

    assert settings.gitea_url and settings.gitea_token_file
    return GiteaForge(settings.root, settings.gitea_url, settings.gitea_token_file, settings.lenders)
