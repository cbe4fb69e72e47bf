"""Identifying a request's caller: by the Unix socket, a bearer token, or a console session."""

import hashlib
import hmac
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from gclane.auth.caller import Caller
from gclane.service import Service
from gclane.util.errors import Forbidden, Unauthenticated
from gclane.web.callers import Callers

SESSION_COOKIE = "gclane_session"
CSRF_HEADER = "X-CSRF-Token"
# A key of the ASGI scope, which only the server's own listener on the Unix socket can set.
LOCAL_CALLER = "gclane.local_caller"


def csrf_token(session: str) -> str:
    """What a console page sends with each change, to prove that it belongs to this session."""
    return hashlib.sha256(f"csrf {session}".encode(errors="replace")).hexdigest()


def identify(request: Request, token: str | None = None) -> Caller:
    """The request's caller. With a session, all but GET and HEAD must carry its CSRF token."""
    callers: Callers = request.app.state.gclane.callers
    if local := request.scope.get(LOCAL_CALLER):
        return Caller(local, is_admin=True)
    if token:
        return callers.with_token(token)
    if not (session := request.cookies.get(SESSION_COOKIE)):
        raise Unauthenticated("Send a token as Authorization: Bearer TOKEN. gclane token create makes one.")
    caller = callers.with_session(session)
    if request.method not in ("GET", "HEAD"):
        require_console(request, session)
    return caller


def require_console(request: Request, session: str) -> None:
    """Refuse a request that lacks the CSRF token of this session."""
    if not hmac.compare_digest(request.headers.get(CSRF_HEADER, "").encode(), csrf_token(session).encode()):
        raise Forbidden("The request did not come from the console. Reload the page and try again.")


def service_of(
    request: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> Service:
    """The service, with the rights of the request's caller."""
    return Service(request.app.state.gclane, identify(request, bearer.credentials if bearer else None))


CallersService = Annotated[Service, Depends(service_of)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
