"""Routes for the Unix socket alone. What a token made with these would outlive that token."""

from typing import Annotated

from fastapi import APIRouter, Body, Depends, Request

from gclane.api.access import LOCAL_CALLER
from gclane.errors import Forbidden
from gclane.service.box import Box
from gclane.service.tokens import Issued, Token


def _box(request: Request) -> Box:
    if LOCAL_CALLER not in request.scope:
        raise Forbidden("Tokens and sign-in links are made on the box, with gclane token and gclane sign-in.")
    box: Box = request.app.state.box
    return box


LocalBox = Annotated[Box, Depends(_box)]
router = APIRouter(prefix="/v1", include_in_schema=False)


@router.post("/sign-in-link")
def sign_in_link(box: LocalBox) -> str:
    return box.sign_in_link()


@router.get("/tokens")
def tokens(box: LocalBox) -> list[Token]:
    return box.tokens.all()


@router.post("/tokens")
def create_token(
    box: LocalBox,
    account: Annotated[str | None, Body()] = None,
    label: Annotated[str, Body()] = "",
    lifetime: Annotated[int | None, Body()] = None,
) -> Issued:
    return box.tokens.create(account, label, lifetime)


@router.post("/tokens/revoke")
def revoke_token(box: LocalBox, token_id: Annotated[str, Body(embed=True)]) -> None:
    box.tokens.revoke(token_id)
