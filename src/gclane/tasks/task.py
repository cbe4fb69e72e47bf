"""Task, the base class of every kind of job that the server offers."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from gclane.auth.caller import Caller
from gclane.db.database import Database
from gclane.errors import JobFailure, NotFound
from gclane.hosts.database import HostDatabase
from gclane.hosts.lockouts import Lockouts
from gclane.hosts.opening import open_repository
from gclane.queue.boxlock import BoxLock
from gclane.queue.job import Job, Order, Report
from gclane.queue.jobqueue import JobQueue
from gclane.queue.kind import JobKind
from gclane.repo.locks import left_by_dead_gc
from gclane.repo.names import LONGEST_NAME, discover, resolve
from gclane.repo.recovery import recover
from gclane.settings import Settings
from gclane.tasks.history import History

# One owner's queued jobs, of all kinds. Whoever presses next waits behind no more of hers than this.
OWNER_QUEUED = 20

AnyJob = Job[Any, Any]
Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]


class Body(BaseModel):
    """The fields of a request."""

    model_config = ConfigDict(extra="forbid", strict=True)


class RepoRequest(Body):
    repo: Name


@dataclass(frozen=True)
class TaskEnv:
    """What the tasks of one process share."""

    settings: Settings
    database: Database
    history: History
    lockouts: Lockouts
    embedded: bool = False  # in a command, and not in a server
    refresh: Callable[[str], None] = lambda repo: None  # called when a job may have changed a repository
    host: HostDatabase = field(default_factory=HostDatabase)
    queues: dict[str, JobQueue[Any, Any]] = field(default_factory=dict)


class Task(JobKind[Order, Report]):
    """A kind of job with its queue. By default its order names a `repo`, whose owner may ask for it."""

    title: ClassVar[str]  # heads its queue in the console
    request_type: ClassVar[type[Body]] = RepoRequest
    takes_box_lock: ClassVar[bool] = True
    admin_only: ClassVar[str | None] = None  # completes "Only an admin can ..."

    def __init__(self, env: TaskEnv) -> None:
        self.env, self.settings = env, env.settings
        lock = BoxLock(env.settings.lock) if self.takes_box_lock else None
        self.queue = JobQueue(
            self, database=env.database, box_lock=lock, visiting=env.embedded, started=False
        )
        env.queues[self.name] = self.queue

    @staticmethod
    def summary(report: Any) -> str:
        """A finished job in a few words."""
        return "done"

    @staticmethod
    def details(report: Any) -> list[str]:
        """The lines that are shown below the summary."""
        return [f"note: {note.message}" for note in getattr(report, "notes", ())]

    @staticmethod
    def tags(order: Any) -> list[str]:
        """The options of an order that are shown beside its subject."""
        return []

    @staticmethod
    def for_owner(order: Any) -> Any:
        """The order as the repository's owner may see it."""
        return order

    @staticmethod
    def report_for_owner(report: Any) -> Any:
        """The report as the repository's owner may see it."""
        return report

    def submit(self, request: Any, caller: Caller) -> tuple[Job[Order, Report], bool]:
        """The live job for a request whose `repo` is resolved and allowed, and whether it is new."""
        return self.enqueue(self.order_type(**dict(request)), caller)

    def enqueue(
        self, order: Order, caller: Caller, only_if_idle: bool = False
    ) -> tuple[Job[Order, Report], bool]:
        cap = None if caller.is_admin else OWNER_QUEUED
        return self.queue.submit(order, asked_by=caller.name, only_if_idle=only_if_idle, asker_cap=cap)

    def subject(self, order: Any) -> str:
        return str(order.repo)

    def settle(self, order: Order) -> str | None:
        """A killed job's locks refuse pushes, so they do not wait for the repository's next job."""
        self._recover(self.subject(order))
        return None

    def recover_all(self) -> None:
        """The same after a job that may have been at work in any repository."""
        for found in discover(self.settings.root, lambda error: None) if self.settings.root else ():
            with suppress(OSError):
                if left_by_dead_gc(found.git_dir):
                    self._recover(found.name)

    def _recover(self, name: str) -> None:
        with suppress(NotFound, OSError, JobFailure):  # the next scan tries again, and logs a failure
            if left_by_dead_gc(resolve(self.settings.root, name).git_dir):
                with open_repository(name, self.settings) as repo:
                    recover(repo)
        self.env.refresh(name)

    def recover(self) -> None:
        """Called once by a server, when its queues have started."""

    def close(self) -> None:
        self.queue.close()
