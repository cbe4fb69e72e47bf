"""From a request to its caller's desk: the Unix socket, a bearer token, or a console session."""

import hashlib
import hmac
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from gclane.errors import Forbidden, Unauthenticated
from gclane.service.box import Box
from gclane.service.desk import Desk
from gclane.service.tokens import Caller

SESSION_COOKIE = "gclane_session"
CSRF_HEADER = "X-CSRF-Token"
# A key of the ASGI scope, which only the server's own listener on the Unix socket can set.
LOCAL_CALLER = "gclane.local_caller"


def csrf_token(session: str) -> str:
    return hashlib.sha256(f"csrf {session}".encode(errors="replace")).hexdigest()


def identify(request: Request, token: str | None = None) -> Caller:
    box: Box = request.app.state.box
    if local := request.scope.get(LOCAL_CALLER):
        return Caller(local)
    if token:
        return box.tokens.caller(token)
    if not (session := request.cookies.get(SESSION_COOKIE)):
        raise Unauthenticated("Send a token as Authorization: Bearer TOKEN. gclane token create makes one.")
    caller = box.tokens.caller(session, "session")
    proof = request.headers.get(CSRF_HEADER, "").encode()
    if request.method not in ("GET", "HEAD") and not hmac.compare_digest(proof, csrf_token(session).encode()):
        raise Forbidden("The request did not come from the console. Reload the page and try again.")
    return caller


def desk_of(
    request: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> Desk:
    return Desk(request.app.state.box, identify(request, bearer.credentials if bearer else None))


CallersDesk = Annotated[Desk, Depends(desk_of)]
