"""Signing in and out of the console."""

import hmac
import re
from typing import Annotated, Any
from urllib.parse import quote, unquote, urlsplit

from fastapi import APIRouter, Body, Request, Response
from fastapi.responses import RedirectResponse

from gclane.auth.tokens import CODE_SECONDS, SESSION_SECONDS
from gclane.hosts.gitea.people import CALLBACK, People
from gclane.util.errors import Forbidden, NotFound, Unauthenticated, Unavailable
from gclane.web.access import CSRF_HEADER, SESSION_COOKIE, require_console
from gclane.web.console.render import HEADERS, link, render

ATTEMPT_COOKIE = "gclane_attempt"
router = APIRouter()


@router.get("/sign-in")
def sign_in_page(request: Request, next: str = "") -> Response:
    through_gitea = (
        link(CALLBACK[1:], next=_our_page(next)) if request.app.state.gclane.callers.people else None
    )
    return render(request, "sign-in", next=f"./{_our_page(next)}", through_gitea=through_gitea)


def _our_page(asked: str) -> str:
    """The page that was asked for, if it is the console's, so that a link cannot lead on to another site."""
    return asked if re.fullmatch(r"[a-z]*(\?[!-~]{0,2000})?", asked) else ""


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
def sign_in_through_gitea(
    request: Request, code: str = "", state: str = "", error: str = "", next: str = "", moved: bool = False
) -> Response:
    """Send the browser to Gitea, and open a session when Gitea sends it back here with a code."""
    gclane = request.app.state.gclane
    rules = _cookie_rules(request)
    if not (people := gclane.callers.people):
        raise NotFound("Signing in through Gitea is off.")
    if not (code or error):
        return _begin_at_gitea(request, people, _our_page(next), moved=moved)
    expected, verifier, page, *_ = *request.cookies.get(ATTEMPT_COOKIE, "").split(".", 2), "", ""
    if error or not (expected and hmac.compare_digest(state.encode(), expected.encode())):
        raise Forbidden(
            "The sign-in was declined, took too long, or was not begun in this browser. Start again."
        )
    session = gclane.tokens.open_gitea_session(*people.finish(code, verifier))
    # That page's script goes on from this site, so that the Strict cookie is sent.
    answer = RedirectResponse(link("sign-in", next=unquote(page)), 303, HEADERS)
    answer.set_cookie(SESSION_COOKIE, session, SESSION_SECONDS, **rules)
    answer.delete_cookie(ATTEMPT_COOKIE, **rules)
    return answer


def _begin_at_gitea(request: Request, people: People, page: str, *, moved: bool) -> Response:
    """Send the browser to Gitea, with a cookie that only this browser can bring back."""
    # Gitea sends it back to one address, and a cookie of localhost does not reach 127.0.0.1.
    if not moved and request.url.hostname != urlsplit(people.callback).hostname:
        return RedirectResponse(link(people.callback, next=page, moved=1), 303, HEADERS)
    try:
        address, state, verifier = people.begin()
    except Unavailable:  # its message is for admins
        raise Unavailable("Gitea cannot be asked. Try again later, or sign in with a token.") from None
    answer = RedirectResponse(address, 303, HEADERS)
    # Lax, or the browser would not bring it back from Gitea's site.
    rules = _cookie_rules(request)
    rules["samesite"] = "Lax"
    answer.set_cookie(ATTEMPT_COOKIE, f"{state}.{verifier}.{quote(page, safe='')}", CODE_SECONDS, **rules)
    return answer


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    """End the session, without asking whose it is, so that it works while Gitea is down."""
    if not (session := request.cookies.get(SESSION_COOKIE)):
        raise Unauthenticated("Nobody is signed in.")
    require_console(request, session)
    request.app.state.gclane.tokens.close_session(session)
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
