"""The search of a large repository for lost commits that nothing names. A listing shows what it has found."""

from dataclasses import dataclass, replace

from gclane.hosts.opening import open_repository
from gclane.queue.kind import Context
from gclane.tasks.restore.lost import search_for_tips
from gclane.tasks.task import Task


@dataclass(frozen=True)
class LostSearchOrder:
    repo: str


@dataclass(frozen=True)
class LostSearchReport:
    tips: tuple[str, ...]


class LostSearch(Task[LostSearchOrder, LostSearchReport]):
    noun = "lost-commit search"
    name, title = "lost-search", "Searches for lost commits"
    order_type, report_type = LostSearchOrder, LostSearchReport

    @staticmethod
    def summary(report: LostSearchReport) -> str:
        return "searched; what it found is listed with the lost work"

    @staticmethod
    def report_for_owner(report: LostSearchReport) -> LostSearchReport:
        return replace(report, tips=())  # in a fork, they may be what its parent deleted

    def run(self, order: LostSearchOrder, context: Context) -> LostSearchReport:
        with open_repository(order.repo, self.settings, context) as repo:
            repo.begin("find-unreachable")
            return LostSearchReport(tuple(search_for_tips(repo)))
