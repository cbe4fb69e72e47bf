"""The order and the report of a gc."""

from dataclasses import dataclass

from gclane.errors import Note


@dataclass(frozen=True)
class GcOrder:
    repo: str
    full: bool = False
    grace: int | None = None  # seconds, in place of the policy's


@dataclass(frozen=True)
class GcReport:
    bytes_reclaimed: int
    bytes_before: int = 0
    bytes_after: int = 0
    steps: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
