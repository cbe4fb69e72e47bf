"""Errors and notes whose text is a sentence for a person. Anything else that is raised is a bug."""

from dataclasses import dataclass
from enum import StrEnum


class Refused(Exception):
    """A request that was turned down and changed nothing. `status` is the HTTP status, `code` the cause."""

    status, code = 422, "invalid"

    def __init__(self, *message: object, code: str | None = None) -> None:
        super().__init__(*message)
        self.code = code or self.code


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


class JobFailure(Exception):
    """Raised by a runner that knows why its job cannot be done."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code
