"""Counting where a repository's bytes are walks its whole history, so it is a job that takes the box lock."""

from dataclasses import dataclass

from gclane.maintenance.breakdown import Breakdown, measure
from gclane.maintenance.order import GcPolicy
from gclane.queue.kind import Context, JobKind


@dataclass(frozen=True)
class InspectOrder:
    repo: str


class Inspect(JobKind[InspectOrder, Breakdown]):
    name = "inspect"
    order_type = InspectOrder
    report_type = Breakdown

    def __init__(self, policy: GcPolicy) -> None:
        self._policy = policy

    def subject(self, order: InspectOrder) -> str:
        return order.repo

    def run(self, order: InspectOrder, context: Context) -> Breakdown:
        return measure(order.repo, context, self._policy)
