"""gclane with one more kind of job: one class, and one entry in the registry."""

from dataclasses import dataclass

from gclane.tasks.options import option
from gclane.tasks.registry import TASKS
from gclane.tasks.task import Task


@dataclass(frozen=True)
class CountOrder:
    repo: str
    letter: str = option("a", "What to count.")


@dataclass(frozen=True)
class Counted:
    letters: int

    @property
    def is_complete(self):
        return self.letters > 0


class Count(Task[CountOrder, Counted]):
    name, title, order_type, report_type = "letter-count", "Letter counts", CountOrder, Counted
    button = "Count letters"

    def interval(self):
        return 1

    @staticmethod
    def summary(report):
        return f"counted {report.letters} letters"

    def run(self, order, context):
        return Counted(order.repo.count(order.letter))


if __name__ == "__main__":
    TASKS[Count.name] = Count
    from gclane.cli.main import main

    main()
