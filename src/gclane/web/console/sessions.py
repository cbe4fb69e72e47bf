"""Signing in and out of the console."""

import hmac
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Body, Request, Response
from fastapi.responses import RedirectResponse

from gclane.auth.tokens import CODE_SECONDS, SESSION_SECONDS
from gclane.hosts.gitea.people import CALLBACK
from gclane.util.errors import Forbidden, NotFound, Unavailable
from gclane.web.access import CSRF_HEADER, SESSION_COOKIE, identify
from gclane.web.console.render import HEADERS, render

ATTEMPT_COOKIE = "gclane_attempt"
router = APIRouter()


@router.get("/sign-in")
def sign_in_page(request: Request, next: str = "") -> Response:
    ours = re.fullmatch(r"[a-z]*(\?[!-~]*)?", next)  # so that a link cannot lead on to another site
    return render(
        request, "sign-in", next=f"./{next if ours else ''}", gitea=request.app.state.gclane.callers.people
    )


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


@router.get(CALLBACK)
def sign_in_through_gitea(request: Request, code: str = "", state: str = "", error: str = "") -> Response:
    """Send the browser to Gitea, and open a session when Gitea sends it back here with a code."""
    gclane = request.app.state.gclane
    rules = _cookie_rules(request)
    if not (people := gclane.callers.people):
        raise NotFound("Signing in through Gitea is off.")
    if not (code or error):
        try:
            address, state, verifier = people.begin()
        except Unavailable:  # its message is for admins
            raise Unavailable("Gitea cannot be asked. Try again later, or sign in with a token.") from None
        answer = RedirectResponse(address, 303, HEADERS)
        # Lax, or the browser would not bring it back from Gitea's site.
        rules["samesite"] = "Lax"
        answer.set_cookie(ATTEMPT_COOKIE, f"{state}.{verifier}", CODE_SECONDS, **rules)
        return answer
    expected, _, verifier = request.cookies.get(ATTEMPT_COOKIE, "").partition(".")
    if error or not (expected and hmac.compare_digest(state.encode(), expected.encode())):
        raise Forbidden(
            "The sign-in was declined, took too long, or was not begun in this browser. Start again."
        )
    session = gclane.tokens.open_gitea_session(*people.finish(code, verifier))
    # That page's script goes on from this site, so that the Strict cookie is sent.
    answer = RedirectResponse("sign-in", 303, HEADERS)
    answer.set_cookie(SESSION_COOKIE, session, SESSION_SECONDS, **rules)
    answer.delete_cookie(ATTEMPT_COOKIE, **rules)
    return answer


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    identify(request)
    request.app.state.gclane.tokens.close_session(request.cookies.get(SESSION_COOKIE, ""))
    answer = Response(status_code=204, headers=HEADERS)
    answer.delete_cookie(SESSION_COOKIE, **_cookie_rules(request))
    return answer


def _cookie_rules(request: Request) -> dict[str, Any]:
    """The attributes of the console's cookies.

    Given no path, a browser takes the folder of the sign-in page, which is the console's.
    """
    public = urlsplit(request.app.state.gclane.settings.public_url or "")
    forwarded = request.headers.get("X-Forwarded-Proto", "").partition(",")[0].strip()
    return {
        "path": (public.path.rstrip("/") or "/") if public.netloc else None,
        "secure": "https" in (public.scheme, forwarded),
        "httponly": True,
        "samesite": "Strict",
    }
