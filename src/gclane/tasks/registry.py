"""Every kind of job. Queues, history, metrics, routes, the client and the pages all follow this table."""

from typing import Any

from gclane.tasks.backup.task import Backup, RestoreFromBackup, VerifyBackup
from gclane.tasks.check.task import Check
from gclane.tasks.detach.task import Detach
from gclane.tasks.erase.find import Find
from gclane.tasks.erase.task import Erase
from gclane.tasks.gc.task import GcPreview, GcTask
from gclane.tasks.inspect.task import Inspect
from gclane.tasks.lfs_prune.task import LfsPrune
from gclane.tasks.purge.task import Purge
from gclane.tasks.repair.task import Repair
from gclane.tasks.restore.task import Restore
from gclane.tasks.share.task import Share
from gclane.tasks.space.task import FreeSpace
from gclane.tasks.task import Task

_KINDS: tuple[type[Task[Any, Any]], ...] = (
    GcTask,
    GcPreview,
    Purge,
    Inspect,
    Restore,
    Check,
    Repair,
    Share,
    Detach,
    Find,
    Erase,
    LfsPrune,
    FreeSpace,
    Backup,
    VerifyBackup,
    RestoreFromBackup,
)
TASKS = {task.name: task for task in _KINDS}


def box_locked_kinds() -> list[str]:
    """The names of the kinds whose jobs take the box lock."""
    return [name for name, task in TASKS.items() if task.takes_box_lock]
