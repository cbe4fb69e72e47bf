"""gclane with one more kind of job: one class, and one entry in the registry."""

from dataclasses import dataclass

from gclane.tasks.registry import TASKS
from gclane.tasks.task import RepoRequest, Task


class CountRequest(RepoRequest):
    letter: str = "a"


@dataclass(frozen=True)
class CountOrder:
    repo: str
    letter: str


@dataclass(frozen=True)
class Counted:
    letters: int


class Count(Task[CountOrder, Counted]):
    name, title, order_type, report_type = "count", "Letter counts", CountOrder, Counted
    request_type = CountRequest

    @staticmethod
    def summary(report):
        return f"counted {report.letters} letters"

    def run(self, order, context):
        return Counted(order.repo.count(order.letter))


if __name__ == "__main__":
    TASKS["count"] = Count
    from gclane.cli.main import main

    main()
