"""The repair as a kind of job."""

from dataclasses import dataclass, replace
from typing import Any

from gclane.auth.caller import Caller
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.repo.objects.sources import open_source
from gclane.repo.root.names import path_of
from gclane.tasks.options import option
from gclane.tasks.repair.family import FamilyRepair, RepairReport
from gclane.tasks.task import Task
from gclane.util.errors import Conflict
from gclane.util.text import plural


@dataclass(frozen=True)
class RepairOrder:
    repo: str
    source: str | None = option(None, "The absolute path, on the server's box, of a clone or a bundle.")
    accept_loss: bool = option(False, "Set refs back, or delete them, if their objects are nowhere.")


class Repair(Task[RepairOrder, RepairReport]):
    name, title, order_type, report_type = "repair", "Repairs", RepairOrder, RepairReport
    admin_only = "repair a repository"

    @staticmethod
    def summary(report: RepairReport) -> str:
        words = "whole again" if report.was_damaged else "nothing to repair"
        if report.forks_healed:
            words += f", and healed {plural(report.forks_healed, 'fork')}"
        return words if report.is_complete else f"{words}, but forks are still damaged"

    def order_for(self, request: dict[str, Any], caller: Caller) -> RepairOrder:
        order = RepairOrder(**request)
        if order.source:
            open_source(path_of(order.source))
        return order

    @staticmethod
    def for_owner(order: RepairOrder) -> RepairOrder:
        return replace(order, source=None)  # the source may be another account's

    def merge(self, live: Job[RepairOrder, RepairReport], order: RepairOrder) -> RepairOrder:
        if order.source not in (None, live.order.source) and (live.order.source or live.started_at):
            raise Conflict(
                f"{live.id} is already {live.state} with another source. Ask again when it has ended."
            )
        if order.accept_loss != live.order.accept_loss:
            raise Conflict(f"{live.id} is already {live.state} on other terms. Ask again when it has ended.")
        return order if order.source else live.order

    def run(self, order: RepairOrder, context: Context) -> RepairReport:
        source = open_source(path_of(order.source)) if order.source else None
        family = FamilyRepair(self.settings, context, source)
        try:
            return family.repair(order.repo, accept_loss=order.accept_loss)
        finally:
            for fork in family.forks:
                self.env.refresh(fork)
