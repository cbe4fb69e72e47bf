"""Every kind of job. Queues, history, metrics, routes, the client and the pages all follow this table."""

from typing import Any

from gclane.tasks.check.task import Check
from gclane.tasks.detach import Detach
from gclane.tasks.erase.find import Find
from gclane.tasks.erase.task import Erase
from gclane.tasks.gc.task import GcTask
from gclane.tasks.inspect.task import Inspect
from gclane.tasks.purge import Purge
from gclane.tasks.repair.task import Repair
from gclane.tasks.restore.task import Restore
from gclane.tasks.share.task import Share
from gclane.tasks.task import Task

TASKS: dict[str, type[Task[Any, Any]]] = {
    task.name: task for task in (GcTask, Purge, Inspect, Restore, Check, Repair, Share, Detach, Find, Erase)
}
# All that the first released Client can parse. A list holds other kinds only when asked for `all_kinds`.
FIRST_KINDS = ("gc", "purge", "inspect")


def box_locked_kinds() -> list[str]:
    return [name for name, task in TASKS.items() if task.takes_box_lock]
