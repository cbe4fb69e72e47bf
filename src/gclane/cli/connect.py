"""The verb that gives gclane its access to Gitea."""

import os
import shlex
import sys

import click

from gclane.cli.show import say
from gclane.cli.target import ROOT_HELP, Target, config_option, local_user, root_argument, root_option
from gclane.util.errors import Refused
from gclane.util.units import MIB


@click.command(epilog=ROOT_HELP)
@root_argument
@click.option("--token-file", metavar="FILE", help="Take an admin's token from this file, or - for input.")
@root_option
@config_option
def connect(folder: str | None, token_file: str | None, root: str | None, config: str | None) -> None:
    """Give gclane its access to the root's Gitea or Forgejo, and set up signing in. Safe to repeat."""
    from gclane.install.connecting import Connector, NeedsTokens

    target = Target(root if folder is None else folder, config)
    target.require_true_root()
    given = [] if token_file is None else _tokens_from(token_file)
    try:
        connected = Connector(target.settings).connect(given)
    except NeedsTokens as lack:
        say(f"{lack} Paste this where you run Docker, with the containers' names if yours differ:")
        print(f"{lack.line} | {_this_command(target, config)}")
        raise SystemExit(1) from None
    # The state takes its reserve for a full disk while there is room. The settings now have the connection,
    # and a server may have started meanwhile.
    with (target := Target(target.require_root(), config)).backend():
        pass
    say(f"Connected to Gitea at {connected.url}, as {connected.login}.")
    say(connected.why_no_sign_in or f"Its people can sign in at {target.settings.console_url}.")
    if target.server:
        with target.client() as client:
            if client.changed_settings():
                client.restart()
                say("The server restarts, to use that.")


def _tokens_from(file: str) -> list[str]:
    """The tokens in a file. Errors leave the path out, in case a token was given in its place."""
    from gclane.hosts.gitea.account import tokens_in

    try:
        with open(sys.stdin.fileno() if file == "-" else file, "rb") as stream:
            text = stream.read(MIB).decode(errors="replace")
    except OSError as error:
        raise Refused(f"The --token-file cannot be read ({error.strerror}).", "Check its path.") from None
    if not (tokens := tokens_in(text)):
        raise Refused(
            "The --token-file holds no token.", "It must be plain text, with Gitea's 40 hex digits."
        )
    return tokens[:2]  # one to keep, and one to set signing in up with


def _this_command(target: Target, config: str | None) -> str:
    """How the admin's shell runs this verb again, with the tokens on its input."""
    from gclane.install.service import has_systemd

    command = ["gclane", "connect", "--token-file", "-", "--root", target.require_root()]
    command += ["--config", os.path.abspath(config)] if config else []
    if any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))) and not has_systemd():
        return shlex.join(["docker", "exec", "-i", "gclane", *command])
    return shlex.join(["sudo", "-Hu", local_user(), *command] if os.geteuid() else command)
