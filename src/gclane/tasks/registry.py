"""Every kind of job. Queues, history, metrics, routes, the client and the pages all follow this table."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from gclane.git.owner import as_root
from gclane.util.lazy import LazyMapping

if TYPE_CHECKING:
    from gclane.tasks.task import Task

# A kind is imported when it is first used. All of them would double the time that a command takes to start.
_CLASSES = {
    "gc": "gc.task:GcTask",
    "gc-preview": "gc.task:GcPreview",
    "purge": "purge.task:Purge",
    "inspect": "inspect.task:Inspect",
    "restore": "restore.task:Restore",
    "lost-search": "restore.search:LostSearch",
    "check": "check.task:Check",
    "repair": "repair.task:Repair",
    "share": "share.task:Share",
    "detach": "detach.task:Detach",
    "find": "erase.find:Find",
    "erase": "erase.task:Erase",
    "lfs-prune": "lfs_prune.task:LfsPrune",
    "space": "space.task:FreeSpace",
    "backup": "backup.task:Backup",
    "backup-verify": "backup.task:VerifyBackup",
    "backup-restore": "backup.task:RestoreFromBackup",
}


def _load(kind: str) -> "type[Task[Any, Any]]":
    with as_root():  # a repository's owner may not be able to read Python's files
        task: type[Task[Any, Any]] = resolve_name(f"gclane.tasks.{_CLASSES[kind]}")
    assert task.name == kind
    return task


TASKS = LazyMapping(_CLASSES, _load)


def box_locked_kinds() -> list[str]:
    """The names of the kinds whose jobs take the box lock."""
    return [name for name, task in TASKS.items() if task.takes_box_lock]
