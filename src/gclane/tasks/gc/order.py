"""The order, the plan and the report of a gc."""

from dataclasses import dataclass

from gclane.tasks.options import option
from gclane.util.errors import Note


@dataclass(frozen=True)
class GcOrder:
    repo: str
    full: bool = False
    # Seconds, in place of the policy's.
    grace: int | None = option(
        None, "Admins only. Seconds, or a duration such as 2d.", accepts=str | int | None
    )
    await_refs: bool = option(
        False, "Whatever the grace, keep all objects while its main history has no ref."
    )

    @property
    def accepts_loss(self) -> bool:
        """Whether it may delete what missing refs reached. A grace for that one repository says so."""
        return self.grace is not None and not self.await_refs


@dataclass(frozen=True)
class PlannedStep:
    step: str
    reason: str


@dataclass(frozen=True)
class RepoPlan:
    repo: str
    steps: tuple[PlannedStep, ...]
    notes: tuple[Note, ...]
    limbo_bytes: int
    frees: int = 0  # an estimate; negative if the disk would get fuller
    room_needed: int = 0
    fits: bool = True
    room: int = 0  # what a job may use of the free space


@dataclass(frozen=True)
class GcReport:
    bytes_reclaimed: int
    bytes_before: int = 0
    bytes_after: int = 0
    steps: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
