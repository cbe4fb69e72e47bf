"""Task, the base class of every kind of job that the server offers."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from functools import cache
from typing import Any, ClassVar

from gclane.auth.caller import Caller
from gclane.db.database import Database
from gclane.hosts.database import HostDatabase
from gclane.hosts.lockouts import Lockouts
from gclane.hosts.opening import open_repository
from gclane.maintenance.ways import Tally
from gclane.queue.boxlock import BoxLock
from gclane.queue.job import Job, Order, Report
from gclane.queue.jobqueue import JobQueue
from gclane.queue.kind import Context, JobKind
from gclane.repo.locks import left_by_dead_gc
from gclane.repo.record.health import Health
from gclane.repo.repository import as_failure
from gclane.repo.retention.recovery import recover
from gclane.repo.root.names import resolve
from gclane.repo.root.walk import readable_repositories
from gclane.settings import Settings
from gclane.tasks.history import History
from gclane.tasks.options import option
from gclane.tasks.registry import box_locked_kinds
from gclane.tasks.requests import Body, request_model
from gclane.util.errors import JobFailure, NotFound

# One owner's queued jobs, of all kinds. Whoever presses next waits behind no more of hers than this.
OWNER_QUEUED = 20

AnyJob = Job[Any, Any]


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
    queues: Mapping[str, JobQueue[Any, Any]] = field(default_factory=dict)


class Scope(Enum):
    """What a kind's jobs are about. Their subject, who may ask, and what is looked at afterwards follow."""

    REPOSITORY = auto()  # the order's `repo`, whose owner may ask unless the kind is `admin_only`
    ACCOUNT = auto()  # the order's `account`; for admins
    BOX = auto()  # the whole root, as `Task.topic` words it; for admins


_ONLY_IF_IDLE = bool, option(False, "Answer 409 if any job runs or waits for the box lock.")


class Task(JobKind[Order, Report]):
    """A kind of job with its queue. A subclass declares it once, and docs/architecture.md has an example.

    Its order is a dataclass, whose fields are those of its request too. Its report may have `notes`, and a
    property `is_complete`.
    """

    title: ClassVar[str]  # heads its queue in the console
    noun: ClassVar[str | None] = None  # one of its jobs, as in "3 checks"; by default "NAME job"
    scope: ClassVar[Scope] = Scope.REPOSITORY
    admin_only: ClassVar[str | None] = None  # completes "Only an admin can ..."
    takes_box_lock: ClassVar[bool] = True
    button: ClassVar[str | None] = None  # the label of its button on a repository's page
    # Fields of its request that `order_for` uses up, each a type and an `option`.
    request_only: ClassVar[Mapping[str, tuple[object, Any]]] = {}

    def __init_subclass__(cls) -> None:
        """Refuse a declaration that could not work, when it is imported and not when it is first due."""
        super().__init_subclass__()
        if cls.button and cls.scope is not Scope.REPOSITORY:
            raise TypeError(f"{cls.__name__} has a button, which is for kinds that work on one repository.")
        if cls.interval is not Task.interval and cls.scheduled_order is Task.scheduled_order:
            given = ["repo"] if cls.scope is Scope.REPOSITORY else []
            try:
                inspect.signature(cls.order_type).bind(*given)
            except TypeError as error:
                raise TypeError(f"{cls.__name__} has an interval, so it needs a scheduled_order.") from error

    def __init__(self, env: TaskEnv) -> None:
        self.env, self.settings = env, env.settings
        lock = BoxLock(env.settings.lock) if self.takes_box_lock else None
        self.queue = JobQueue(
            self, database=env.database, box_lock=lock, stop_after_own_jobs=env.embedded, started=False
        )

    @property
    def peers(self) -> list[str]:
        return box_locked_kinds()

    # Asking for it

    @classmethod
    def type_name(cls) -> str:
        """Its name as a part of the names in the OpenAPI document."""
        return cls.name.title().replace("-", "")

    @classmethod
    @cache
    def request_type(cls) -> type[Body]:
        """The model that checks a request for this kind of job."""
        more = {"only_if_idle": _ONLY_IF_IDLE} if cls.takes_box_lock else {}
        return request_model(f"{cls.type_name()}Request", cls.order_type, {**cls.request_only, **more})

    @classmethod
    def is_for_admins(cls) -> bool:
        return bool(cls.admin_only) or cls.scope is not Scope.REPOSITORY

    def require_permission(self, request: Mapping[str, Any], caller: Caller) -> None:
        """Refuse a caller who is no admin if the kind, or an option that she has set, is for admins."""
        if self.is_for_admins():
            caller.require_admin(self.admin_only or f"ask for {self.title.lower()}")
        for each in fields(self.order_type):  # type: ignore[arg-type]
            if each.metadata.get("admin_only") and request[each.name] != each.default:
                caller.require_admin(each.metadata["admin_only"])

    def submit(self, request: dict[str, Any], caller: Caller) -> tuple[Job[Order, Report], bool]:
        """Queue or join a job. Returns the live job, and whether it is new.

        The request must already be allowed, and its `repo` resolved.
        """
        only_if_idle = request.pop("only_if_idle", False)
        cap = None if caller.is_admin else OWNER_QUEUED
        order = self.order_for(request, caller)
        return self.queue.submit(order, asked_by=caller.name, only_if_idle=only_if_idle, asker_cap=cap)

    def order_for(self, request: dict[str, Any], caller: Caller) -> Order:
        """The order that a request means. May raise `Refused`."""
        return self.order_type(**request)

    def subject(self, order: Any) -> str:
        if self.scope is Scope.BOX:
            return "/" + self.topic(order)  # no account's name begins with a slash
        return str(order.repo if self.scope is Scope.REPOSITORY else order.account)

    def topic(self, order: Order) -> str:
        """What a job on the whole box is about. Two orders with one topic are one job."""
        return "all"

    # Its schedule

    def interval(self) -> float | None:
        """Seconds in which a server runs it once, or once for each repository. None is never."""
        return None

    def may_start(self, now: float) -> bool:
        """Whether the schedule may queue it at this time of day."""
        return True

    def last_done(self, health: Mapping[str, Health]) -> Mapping[str, float]:
        """When it was last done for each of these repositories, where that is known."""
        return self.env.history.last_done(self.name)

    def scheduled_order(self, repo: str | None, last_done: float) -> Order:
        """What the schedule asks for. `repo` is None unless its scope is a repository."""
        arguments = [repo] if repo else []
        return self.order_type(*arguments)

    # The space that it can free

    def count_ways(self, tally: Tally, context: Context) -> None:
        """Add what its own ways of getting space back would free. A `space` job asks, under the box lock."""

    def take_way(self, code: str, before: float, tally: Tally, context: Context) -> None:
        """If that way is its own, take it and add what was freed. It deletes nothing newer than `before`."""

    # How it ends

    def shortfall(self, report: Report) -> str | None:
        return None if getattr(report, "is_complete", True) else self.summary(report)

    def explain(self, error: OSError) -> Exception:
        return as_failure(error)

    def settle(self, order: Order) -> str | None:
        """Clear the locks of a killed job, which refuse pushes, and have its repository looked at."""
        if self.scope is Scope.REPOSITORY:
            self._recover(self.subject(order))
        elif self.scope is Scope.BOX:
            for found in readable_repositories(self.settings.root):
                with suppress(OSError):
                    if left_by_dead_gc(found.git_dir):
                        self._recover(found.name)
        return None

    def _recover(self, name: str) -> None:
        """Clean up after a killed job in one repository, and have it looked at again."""
        with suppress(NotFound, OSError, JobFailure):  # the next scan tries again, and logs a failure
            if left_by_dead_gc(resolve(self.settings.root, name).git_dir):
                with open_repository(name, self.settings) as repo:
                    recover(repo)
        self.env.refresh(name)

    def recover(self) -> None:
        """Take up what a crash left undone. A server calls it once, when its queues have started."""

    def close(self) -> None:
        self.queue.close()

    # How it is shown

    @staticmethod
    def summary(report: Any) -> str:
        """A finished job in a few words."""
        return "done"

    @staticmethod
    def is_good_news(report: Any) -> bool:
        """False for a job that ended well, but whose answer is a no or has a catch."""
        return True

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
