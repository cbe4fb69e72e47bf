"""What the process that `forking` forks has done already."""

import gc

import rich.cells  # noqa: F401

import gclane.cli.follow
import gclane.cli.main
import gclane.cli.verbs
import gclane.client
import gclane.doctor.findings
import gclane.web.server
import tests.model.driver  # noqa: F401
from gclane.queue.store import _adapter
from gclane.tasks.registry import TASKS

for task in TASKS.values():
    _adapter(task.order_type), _adapter(task.report_type), task.request_type()
gclane.cli.verbs.command_with(gclane.cli.verbs.VERBS)
gc.freeze()
