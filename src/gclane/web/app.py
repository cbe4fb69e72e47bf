"""The web application: the API, health, metrics and the console."""

import asyncio
from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse

from gclane.monitoring.metrics import CONTENT_TYPE
from gclane.util.errors import Unavailable
from gclane.web.access import CallersService
from gclane.web.api import local
from gclane.web.api.document import REFUSALS, openapi_document
from gclane.web.api.routes import ANSWERS, router
from gclane.web.api.waiting import Waiters
from gclane.web.console.pages import add_console
from gclane.web.problems import answer_with_problems
from gclane.web.server_app import ServerApp


def create_app(gclane: ServerApp) -> FastAPI:
    # The interactive pages would load scripts from another host.
    app = FastAPI(
        title="gclane", version=version("gclane"), docs_url=None, redoc_url=None, redirect_slashes=False
    )
    app.openapi = cache(partial(openapi_document, app, ANSWERS))  # type: ignore[method-assign]
    app.state.gclane = gclane
    app.state.waiters = Waiters(gclane)
    answer_with_problems(app)
    app.include_router(router)
    app.include_router(local.router)
    add_console(app)

    @app.get("/healthz", operation_id="Health.Get")
    async def health() -> dict[str, str]:
        """503 if no job could be accepted, because the state is gone, damaged or out of reach."""
        # Not on a thread of the other routes, which may all be busy.
        await asyncio.to_thread(gclane.database.check)
        if stuck := gclane.stuck_alerts():
            raise Unavailable(stuck[0].message)
        return {"status": "ok"}

    @app.get("/metrics", operation_id="Metrics.Get", response_class=PlainTextResponse, responses=REFUSALS)
    def scrape(service: CallersService) -> PlainTextResponse:
        service.caller.require_admin("read the metrics")
        return PlainTextResponse(gclane.metrics.render(), media_type=CONTENT_TYPE)

    return app
