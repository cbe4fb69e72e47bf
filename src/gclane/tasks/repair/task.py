"""The repair as a kind of job."""

import os
from dataclasses import dataclass, replace
from typing import Any

from gclane.auth.caller import Caller
from gclane.hosts.gitea.lfs import UNKNOWN
from gclane.maintenance.integrity.lfs import caveat
from gclane.maintenance.ways import Tally
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.repo.lfs.store import Store
from gclane.repo.objects.sources import Bundle, Clone, open_source
from gclane.repo.root.names import path_of
from gclane.tasks.options import option
from gclane.tasks.repair import set_aside
from gclane.tasks.repair.family import FamilyRepair, RepairReport
from gclane.tasks.repair.lfs import LfsRepair, stores_at
from gclane.tasks.task import Task
from gclane.util.errors import Conflict, Refused
from gclane.util.text import plural


@dataclass(frozen=True)
class RepairOrder:
    repo: str
    source: str | None = option(
        None, "The absolute path, on the server's box, of a clone, a bundle or an LFS store."
    )
    accept_loss: bool = option(False, "Set refs back, or delete them, if their objects are nowhere.")


class Repair(Task[RepairOrder, RepairReport]):
    noun = "repair"
    name, title, order_type, report_type = "repair", "Repairs", RepairOrder, RepairReport
    admin_only = "repair a repository"

    @staticmethod
    def summary(report: RepairReport) -> str:
        codes = {note.code for note in report.notes}
        if UNKNOWN in codes:
            return "unknown: its Git objects are whole, but its LFS files could not all be checked"
        if not report.was_damaged:
            words = "nothing to repair"
        else:
            words = "repaired" if caveat(report.notes) else "whole again"
        words += caveat(report.notes)
        if report.forks_healed:
            words += f", and healed {plural(report.forks_healed, 'fork')}"
        return words if report.is_complete else f"{words}, but forks are still damaged"

    @staticmethod
    def is_good_news(report: RepairReport) -> bool:
        return not caveat(report.notes)

    def count_ways(self, tally: Tally, context: Context) -> None:
        set_aside.count(self.settings, tally)

    def take_way(self, code: str, before: float, tally: Tally, context: Context) -> None:
        if code == set_aside.CODE:
            set_aside.delete(self.settings, before, tally)
            for name in tally.sizes.get(code, ()):
                self.env.refresh(name)

    def order_for(self, request: dict[str, Any], caller: Caller) -> RepairOrder:
        order = RepairOrder(**request)
        if order.source:
            _open(order.source)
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
        source, stores = _open(order.source) if order.source else (None, [])
        lfs = LfsRepair(stores, self.settings.backup_dir)
        family = FamilyRepair(self.settings, context, source, lfs)
        try:
            return family.repair(order.repo, accept_loss=order.accept_loss)
        finally:
            lfs.sound.close()
            for fork in family.forks:
                self.env.refresh(fork)


def _open(source: str) -> tuple[Clone | Bundle | None, list[Store]]:
    """Where a source has Git objects, and where LFS files. Raises `Refused` if it has neither."""
    path = path_of(source)
    try:
        opened = open_source(path)
    except Refused:
        if os.path.isabs(path) and (stores := stores_at(path)):
            return None, stores
        raise
    return opened, [Store.of(opened.git_dir)] if isinstance(opened, Clone) else []
