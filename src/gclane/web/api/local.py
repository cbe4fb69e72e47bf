"""Routes for the Unix socket alone. Over HTTP, a token could make others that outlive it."""

from typing import Annotated, cast

from fastapi import APIRouter, Body, Depends, Request, Response
from pydantic_core import to_json

from gclane.auth.tokens import Issued, Token
from gclane.util.errors import Forbidden
from gclane.web.access import LOCAL_CALLER, CallersService
from gclane.web.server_app import ServerApp


def _local(request: Request) -> ServerApp:
    """The server's app, for a request that came through the Unix socket. Any other is refused."""
    if LOCAL_CALLER not in request.scope:
        raise Forbidden("Only commands on the box can ask for that, such as gclane token or gclane sign-in.")
    return cast(ServerApp, request.app.state.gclane)


LocalApp = Annotated[ServerApp, Depends(_local)]
router = APIRouter(prefix="/v1", include_in_schema=False)


@router.get("/overview")
def overview(app: LocalApp, service: CallersService) -> Response:
    return Response(to_json(service.overview()), media_type="application/json")


@router.post("/sign-in-link")
def sign_in_link(app: LocalApp) -> str:
    return app.sign_in_link()


@router.post("/restart")
async def restart(app: LocalApp, request: Request) -> None:
    """Stop as on SIGTERM, and start again with the settings read afresh."""
    await request.body()  # or the connection could be closed while the command is still sending
    app.is_restarting = True
    request.app.state.stop()


@router.get("/changed-settings")
def changed_settings(app: LocalApp, request: Request) -> list[str]:
    """The settings that a restart would change."""
    now = vars(request.app.state.load_settings())
    return [key for key, value in vars(request.app.state.started_with).items() if now[key] != value]


@router.get("/tokens")
def tokens(app: LocalApp) -> list[Token]:
    return app.tokens.all()


@router.post("/tokens")
def create_token(
    app: LocalApp,
    account: Annotated[str | None, Body()] = None,
    label: Annotated[str, Body()] = "",
    lifetime: Annotated[int | None, Body()] = None,
) -> Issued:
    return app.tokens.create(account, label, lifetime)


@router.post("/tokens/revoke")
def revoke_token(app: LocalApp, token_id: Annotated[str, Body(embed=True)]) -> None:
    app.tokens.revoke(token_id)
