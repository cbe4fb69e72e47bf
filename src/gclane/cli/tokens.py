"""The verbs about who may ask."""

import difflib
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from gclane.cli.show import complain, say, show_json, show_table, when
from gclane.cli.target import Target, config_option, json_option, root_option
from gclane.repo.root.names import name_of
from gclane.util.errors import Refused
from gclane.util.fs import listing
from gclane.util.units import parse_duration

if TYPE_CHECKING:
    from gclane.auth.tokens import Tokens
    from gclane.client import LocalClient

token_verbs = click.Group(help="Create, list and revoke tokens.")


@contextmanager
def _token_store(target: Target) -> Iterator["LocalClient | Tokens"]:
    """Open the tokens, through the server if one runs and this command names no database.

    The server may have been given a database that this command was not.
    """
    if target.server and not target.settings.database_url:
        with target.client() as client:
            yield client
        return
    from gclane.app import open_database
    from gclane.auth.tokens import Tokens

    target.require_root()
    with closing(open_database(target.settings)) as database:
        yield Tokens(database)


@token_verbs.command()
@click.option("--admin", is_flag=True, help="May do everything.")
@click.option("--account", metavar="NAME", help="Reaches this account only.")
@click.option("--creator", metavar="USER", help="Reaches what this gitolite user created.")
@click.option("--expires", metavar="DURATION", help="Such as 90d. Default: never.")
@click.option("--label", default="", metavar="TEXT", help="What it is for.")
@root_option
@config_option
def create(
    admin: bool,
    account: str | None,
    creator: str | None,
    expires: str | None,
    label: str,
    root: str | None,
    config: str | None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from gclane.auth.tokens import CREATOR

    if [admin, account is not None, creator is not None].count(True) != 1:
        raise Refused("Give either --admin or --account NAME, or for gitolite --creator USER.")
    holder = None
    if creator is not None:
        holder = CREATOR + name_of(creator)
    elif account is not None:
        holder = name_of(account.rstrip("/"))
    try:
        lifetime = None if expires is None else parse_duration(expires)
    except ValueError as error:
        raise Refused(f"--expires is wrong: {error}.") from None
    target = Target(root, config)
    with _token_store(target) as tokens:
        issued = tokens.create(holder, label, lifetime)
    print(issued.secret)
    if account and (name := account.rstrip("/")) not in (folders := listing(target.require_root())):
        close = difflib.get_close_matches(name.lower(), folders, n=1)
        remedy = f" If you meant {close[0]}, run gclane token revoke {issued.id}." if close else ""
        complain(f"warning: the root has no folder {name}, so this token reaches nothing yet.{remedy}")
    if sys.stderr.isatty():
        complain(f"This is token {issued.id}. Keep it now, since it cannot be shown again.")


@token_verbs.command("list")
@json_option
@root_option
@config_option
def list_tokens(as_json: bool, root: str | None, config: str | None) -> None:
    """List tokens by id."""
    with _token_store(Target(root, config)) as tokens:
        found = tokens.all()
    if as_json:
        for token in found:
            show_json(token)
    elif found:
        rows = (
            (token.id, _access(token.account), when(token.created_at), when(token.expires_at), token.label)
            for token in found
        )
        show_table(("ID", "ACCESS", "CREATED", "EXPIRES", "LABEL"), rows)
    else:
        say("There are no tokens.")


def _access(account: str | None) -> str:
    """Whose rights a token has, in words such as `admin`, `owner alice` or `creator bob`."""
    if account and account.startswith("/"):
        return account[1:].replace("/", " ")
    return f"owner {account}" if account else "admin"


@token_verbs.command()
@click.argument("token", metavar="ID")
@root_option
@config_option
def revoke(token: str, root: str | None, config: str | None) -> None:
    """End a token, and the console sessions that were opened with it."""
    with _token_store(Target(root, config)) as tokens:
        tokens.revoke(token)
    say(f"Revoked {token}.")


@click.command()
@root_option
@config_option
def sign_in(root: str | None, config: str | None) -> None:
    """Print a one-time link that signs an admin in to the console."""
    with Target(root, config).client() as client:
        print(client.sign_in_link())
