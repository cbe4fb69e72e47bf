"""Errors whose text is a sentence for a person. Anything else that is raised is a bug."""

from enum import StrEnum


class Refused(Exception):
    """A request that was turned down and changed nothing. `status` is the HTTP answer."""

    status = 422


class Unauthenticated(Refused):
    status = 401


class Forbidden(Refused):
    status = 403


class NotFound(Refused):
    status = 404


class Conflict(Refused):
    status = 409


class TooMany(Refused):
    status = 429


class Unavailable(Refused):
    status = 503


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
