"""Signing in and out of the console."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Body, Request, Response

from gclane.auth.tokens import SESSION_SECONDS
from gclane.errors import Forbidden
from gclane.web.access import CSRF_HEADER, SESSION_COOKIE, identify
from gclane.web.console.render import HEADERS, render

router = APIRouter()


@router.get("/sign-in")
def sign_in_page(request: Request, next: str = "") -> Response:
    ours = re.fullmatch(r"[a-z]*(\?[!-~]*)?", next)  # so that a link cannot lead on to another site
    return render(request, "sign-in", next=f"./{next if ours else ''}")


@router.post("/sign-in")
def sign_in(request: Request, secret: Annotated[str, Body(embed=True)]) -> Response:
    # No session has a token to check yet, but another site's page cannot send the header at all.
    if CSRF_HEADER not in request.headers:
        raise Forbidden("The request did not come from the console. Open its sign-in page.")
    tokens = request.app.state.gclane.tokens
    session = tokens.open_session(secret)
    if replaced := request.cookies.get(SESSION_COOKIE):
        tokens.close_session(replaced)
    answer = Response(status_code=204, headers=HEADERS)
    answer.set_cookie(SESSION_COOKIE, session, SESSION_SECONDS, **_cookie_rules(request))
    return answer


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    identify(request)
    request.app.state.gclane.tokens.close_session(request.cookies.get(SESSION_COOKIE, ""))
    answer = Response(status_code=204, headers=HEADERS)
    answer.delete_cookie(SESSION_COOKIE, **_cookie_rules(request))
    return answer


def _cookie_rules(request: Request) -> dict[str, Any]:
    """Given no path, a browser takes the folder of the sign-in page, which is the console's."""
    public = urlsplit(request.app.state.gclane.settings.public_url or "")
    forwarded = request.headers.get("X-Forwarded-Proto", "").partition(",")[0].strip()
    return {
        "path": (public.path.rstrip("/") or "/") if public.netloc else None,
        "secure": "https" in (public.scheme, forwarded),
        "httponly": True,
        "samesite": "Strict",
    }
