"""From a template to a response, and from an API error to a page."""

import hashlib
import json
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gclane import reporting
from gclane.tasks.formatting import about, details, is_good_news, outcome, tags
from gclane.tasks.registry import TASKS
from gclane.tasks.steps import doing
from gclane.util.text import plural, printable
from gclane.util.units import DAY, HOUR, MINUTE, show_duration, show_size
from gclane.web.access import CSRF_HEADER, SESSION_COOKIE, csrf_token
from gclane.web.console.wording import for_a_page, heading_for, plain
from gclane.web.problems import problem

STATIC = Path(__file__).with_name("static")
# Sent by console.js, which wants only the part of a page that changes, and errors as the API gives them.
FRAGMENT_HEADER = "X-Fragment"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

ErrorHandler = Callable[[Request, Exception], Awaitable[Response]]


def link(page: str, **query: object) -> str:
    """A page's address, without empty values. All are at the top level, so it works under any sub-path."""
    given = urlencode({key: value for key, value in query.items() if value}, safe="/")
    return f"{page}?{given}" if given else page


def render(request: Request, template: str, status: int = 200, **values: object) -> Response:
    text = _templates.get_template(f"{template}.html").render(
        values,
        fragment=FRAGMENT_HEADER in request.headers,
        top="../" * (request.url.path.count("/") - 1),
        zone=time.strftime("%Z"),
    )
    return HTMLResponse(text, status, HEADERS)


def as_pages(handler: ErrorHandler, paths: set[str]) -> ErrorHandler:
    """Show a problem document as a page, on one of the console's paths or to a browser that lost its way."""

    async def handle(request: Request, error: Exception) -> Response:
        answer = await handler(request, error)
        path = request.url.path
        if path in paths or CSRF_HEADER in request.headers:
            body = json.loads(bytes(answer.body))
            answer = problem(answer.status_code, for_a_page(body["code"], body["detail"]), code=body["code"])
        lost = answer.status_code == 404 and "text/html" in request.headers.get("Accept", "")
        for_a_person = path in paths or (lost and not path.startswith("/v1/"))
        if request.method != "GET" or FRAGMENT_HEADER in request.headers or not for_a_person:
            return answer
        if answer.status_code == 401:
            wanted = f"{path[1:]}?{request.url.query}".rstrip("?")
            return RedirectResponse(link("sign-in", next=wanted), 303, HEADERS)
        session = request.cookies.get(SESSION_COOKIE)
        # While Gitea is down, this is the only page that its people get.
        csrf = csrf_token(session) if session and answer.status_code == 503 else None
        return render(request, "error", answer.status_code, problem=json.loads(bytes(answer.body)), csrf=csrf)

    return handle


def _ago(moment: datetime) -> str:
    age = time.time() - moment.timestamp()
    for unit, length in (("day", DAY), ("hour", HOUR), ("minute", MINUTE)):
        if age >= length:
            return f"{plural(int(age // length), unit)} ago"
    return "just now"


def _visible(value: Any) -> Any:
    """Make a value's text printable, since a name must not hide or reorder the text around it."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = Environment(
    loader=PackageLoader("gclane.web.console"),
    autoescape=True,
    auto_reload=False,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    ago=_ago,
    clock=lambda moment: f"{moment.astimezone():%-d %b %H:%M:%S}",
    duration=show_duration,
    number="{:,}".format,
    about=about,
    outcome=lambda job: plain(outcome(job)),
    details=lambda job: list(map(plain, details(job))),
    doing=doing,
    plain=plain,
    tone=lambda job: "warn" if job.state == "done" and not is_good_news(job) else job.state,
    tags=tags,
    plural=plural,
    size=show_size,
)
_templates.globals.update(
    link=link,
    tasks=TASKS,
    heading_for=heading_for,
    reporting=reporting,
    paused=(),
    # In the address of each static file, so that no browser keeps the old one after an upgrade.
    edition=hashlib.sha256(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))).hexdigest()[:8],
)
