"""gclane: one gc at a time for the whole box. The names here are the library's whole public surface."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gclane.client import Client as Client
    from gclane.db.sqlite import SqliteDatabase as SqliteDatabase
    from gclane.queue.boxlock import BoxLock as BoxLock
    from gclane.queue.job import Job as Job
    from gclane.queue.job import JobState as JobState
    from gclane.queue.jobqueue import JobQueue as JobQueue
    from gclane.queue.kind import Context as Context
    from gclane.queue.kind import JobKind as JobKind
    from gclane.queue.store import FINISHED_KEPT as FINISHED_KEPT
    from gclane.queue.store import FINISHED_RETENTION as FINISHED_RETENTION
    from gclane.repo.policy import GcPolicy as GcPolicy
    from gclane.tasks.gc.library import Gc as Gc
    from gclane.tasks.gc.library import GcQueue as GcQueue
    from gclane.tasks.gc.order import GcOrder as GcOrder
    from gclane.tasks.gc.order import GcReport as GcReport
    from gclane.tasks.gc.run import gc_one as gc_one
    from gclane.util.errors import ErrorCode as ErrorCode
    from gclane.util.errors import JobFailure as JobFailure
    from gclane.util.errors import Refused as Refused

# Imported on first use, so that `gclane --help` loads none of them.
_HOMES = {
    name: module
    for module, names in {
        "client": "Client",
        "util.errors": "ErrorCode JobFailure Refused",
        "tasks.gc.library": "Gc GcQueue",
        "tasks.gc.run": "gc_one",
        "tasks.gc.order": "GcOrder GcReport",
        "repo.policy": "GcPolicy",
        "queue.boxlock": "BoxLock",
        "queue.job": "Job JobState",
        "queue.jobqueue": "JobQueue",
        "queue.kind": "Context JobKind",
        "db.sqlite": "SqliteDatabase",
        "queue.store": "FINISHED_KEPT FINISHED_RETENTION",
    }.items()
    for name in names.split()
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gclane' has no attribute {name!r}")
    return getattr(import_module(f"gclane.{_HOMES[name]}"), name)
