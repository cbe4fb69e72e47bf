"""The order and the report of a gc."""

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


@dataclass(frozen=True)
class GcReport:
    bytes_reclaimed: int
    bytes_before: int = 0
    bytes_after: int = 0
    steps: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
