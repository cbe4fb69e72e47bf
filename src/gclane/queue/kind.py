"""JobKind, which a kind of job implements, and the Context that its runner gets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Generic

from gclane.queue.job import Job, Order, Progress, Report
from gclane.util.pace import Pace


class Cancelled(Exception):
    """Raised by `Context.check` once somebody has cancelled the job."""


class Context:
    """A runner's link to the queue. Its methods are cheap and touch no disk."""

    def __init__(
        self, held_fds: tuple[int, ...] = (), raise_if_stopped: Callable[[], None] = lambda: None
    ) -> None:
        # Child processes must inherit these, so that an orphan still keeps the next job out.
        self.held_fds = held_fds
        self.latest: Progress | None = None
        self.cancelled = False
        self.pace = Pace()
        self.retentions: tuple[str, ...] = ()  # of each process that asked for the job
        self._raise_if_stopped = raise_if_stopped

    def progress(self, step: str, done: int | None = None, total: int | None = None) -> None:
        self.latest = Progress(step, done, total)

    def check(self) -> None:
        """Raise if the job has to stop: cancelled, shutting down, or no longer holding the lane."""
        if self.cancelled:
            raise Cancelled
        self._raise_if_stopped()


class JobKind(ABC, Generic[Order, Report]):
    """A kind of job: its order, its report, and how it runs.

    Orders and reports are stored as JSON, so their types are dataclasses or others that pydantic takes.
    """

    name: str
    order_type: type[Order]
    report_type: type[Report]
    # Settings of this process that are stored with each job, for whoever runs it.
    retention: str | None = None

    @property
    def peers(self) -> Collection[str]:
        """The kinds on the same database and box lock, to which background work yields."""
        return ()

    @abstractmethod
    def subject(self, order: Order) -> str:
        """What the order is about. One subject has at most one live job."""

    @abstractmethod
    def run(self, order: Order, context: Context) -> Report:
        """Do the work. Whatever this raises fails this job only."""

    def merge(self, live: Job[Order, Report], order: Order) -> Order:
        """The order that a queued job takes on when it is asked for again. May raise to refuse."""
        return live.order

    def shortfall(self, report: Report) -> str | None:
        """What a job has left undone, if anything. It then fails as `incomplete`, and keeps its report."""
        return None

    def explain(self, error: OSError) -> Exception:
        """What a job fails with after an error of the system. Any but a `JobFailure` counts as a crash."""
        return error

    def settle(self, order: Order) -> str | None:
        """Give back what the job took, however it ended; after a crash this may be called again.

        A returned sentence is added to the error of a job that did not end DONE.
        """
        return None
