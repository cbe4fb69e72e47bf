"""The web application of one box: the API, health, metrics and the console."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse

from gclane.api import local
from gclane.api.access import CallersDesk
from gclane.api.problems import answer_with_problems
from gclane.api.routes import router
from gclane.api.waiting import Waiters
from gclane.console.pages import add_console
from gclane.service.box import Box
from gclane.service.metrics import CONTENT_TYPE, Metrics


def create_app(box: Box) -> FastAPI:
    # The interactive pages would load scripts from another host.
    app = FastAPI(
        title="gclane", version=version("gclane"), docs_url=None, redoc_url=None, redirect_slashes=False
    )
    app.state.box, app.state.waiters = box, Waiters(box.database.changes)
    answer_with_problems(app)
    app.include_router(router)
    app.include_router(local.router)
    add_console(app)

    @app.get("/healthz", operation_id="Health.Get")
    def health() -> dict[str, str]:
        """503 if no job could be accepted, because the state is gone, damaged or out of reach."""
        box.database.check()
        return {"status": "ok"}

    metrics = Metrics(box)

    @app.get(
        "/metrics", operation_id="Metrics.Get", response_class=PlainTextResponse, responses=router.responses
    )
    def scrape(desk: CallersDesk) -> PlainTextResponse:
        desk.require_admin("read the metrics")
        return PlainTextResponse(metrics.render(), media_type=CONTENT_TYPE)

    return app
