"""Errors and notes whose text is a sentence for a person. Anything else that is raised is a bug."""

from dataclasses import dataclass
from enum import StrEnum


class Refused(Exception):
    """A request that was turned down and changed nothing. `status` is the HTTP status, `code` the cause."""

    status, code = 422, "invalid"

    def __init__(self, cause: str = "", remedy: str = "", *, code: str | None = None) -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause, self.remedy, self.code = cause, remedy, code or self.code


class Unauthenticated(Refused):
    status, code = 401, "unauthenticated"


class Forbidden(Refused):
    status, code = 403, "forbidden"


class NotFound(Refused):
    status, code = 404, "not-found"


class Conflict(Refused):
    status, code = 409, "conflict"


class TooMany(Refused):
    status, code = 429, "too-many"


class Unavailable(Refused):
    status, code = 503, "unavailable"


@dataclass(frozen=True)
class Note:
    code: str
    message: str


class ErrorCode(StrEnum):
    BUSY = "busy"
    DAMAGED = "damaged"
    NO_SPACE = "no-space"
    TIMEOUT = "timeout"
    INTERRUPTED = "interrupted"
    CRASHED = "crashed"
    REFUSED = "refused"  # by the host
    INCOMPLETE = "incomplete"  # it did a part of what was asked, and has a report


class JobFailure(Exception):
    """Raised by a runner that knows why its job cannot be done."""

    def __init__(self, code: ErrorCode, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.code, self.cause, self.remedy = code, message, remedy
        self.report: object = None  # of what it did all the same

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()

    @property
    def may_be_damage(self) -> bool:
        return self.code is ErrorCode.DAMAGED
