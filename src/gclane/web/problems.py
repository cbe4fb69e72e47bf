"""Every error as an RFC 9457 problem document, and the limit on a request's size."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gclane.tasks.requests import describe_faults
from gclane.util.errors import JobFailure, Refused
from gclane.util.text import printable

log = logging.getLogger("gclane")

MEDIA_TYPE = "application/problem+json"
# The largest honest body holds two names of PATH_MAX bytes, every character escaped.
BODY_BYTES = 64 * 1024
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "600"}, 503: {"Retry-After": "5"}}
_CODES = {404: "not-found", 413: "too-large", 431: "too-large", 500: "bug"}


@dataclass(frozen=True)
class Problem:
    type: str
    title: str
    status: int
    detail: str
    code: str


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, code: str = "") -> Response:
    """An error response whose body is a problem document."""
    body = Problem(
        type="about:blank",
        title=HTTPStatus(status).phrase,
        status=status,
        detail=printable(detail),
        code=code or _CODES.get(status, "invalid"),
    )
    return Response(to_json(body), status, headers or _HEADERS.get(status), MEDIA_TYPE)


def answer_with_problems(app: FastAPI) -> None:
    """Make the app answer every error with a problem document, and limit the size of bodies."""
    app.add_middleware(_BodyLimit)

    @app.exception_handler(Refused)
    async def refused(request: Request, error: Refused) -> Response:
        return problem(error.status, str(error), code=error.code)

    @app.exception_handler(FileNotFoundError)
    async def moved(request: Request, error: FileNotFoundError) -> Response:
        log.info("%s: %s", request.url.path, printable(str(error)))
        return problem(409, "A repository was renamed or deleted just now. Try again.", code="moved")

    @app.exception_handler(JobFailure)
    async def failed(request: Request, error: JobFailure) -> Response:
        log.info("%s: %s", request.url.path, printable(str(error)))  # it may name what is not the caller's
        return problem(409, "A repository changed while it was being read. Try again.", code=error.code)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = describe_faults(error.errors())
        return problem(422, f"{faults}. Bodies are application/json; see /openapi.json.", code="malformed")

    @app.exception_handler(HTTPException)
    async def unroutable(request: Request, error: HTTPException) -> Response:
        # The framework's 400 is a body that it could not decode.
        return problem(422 if error.status_code == 400 else error.status_code, error.detail, error.headers)

    @app.exception_handler(Exception)
    async def crashed(request: Request, error: Exception) -> Response:
        return problem(500, "This is a bug in gclane; the server's log has the details.")


class _BodyLimit:
    """Middleware that refuses a request once its body is over BODY_BYTES."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > BODY_BYTES:
                raise HTTPException(
                    413, f"The body is over {BODY_BYTES // 1024} KiB, which no request needs."
                )
            return message

        await self._app(scope, counting, send)
