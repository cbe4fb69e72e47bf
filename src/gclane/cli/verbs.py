"""The table of verbs, and the command that has them."""

import logging
import sys
from collections.abc import Iterable
from pkgutil import resolve_name

import click

from gclane.cli.ending import INTERRUPTED_STATUS
from gclane.cli.show import complain
from gclane.util.errors import Refused

# Each verb's command, in the order of the help. Only the one that is typed is loaded.
VERBS = {
    "serve": "serve:serve",
    "gc": "jobs:gc",
    "report": "report:report",
    "status": "jobs:status",
    "cancel": "jobs:cancel",
    "pause": "jobs:pause",
    "resume": "jobs:resume",
    "history": "jobs:history",
    "repos": "repos:repos",
    "space": "space:space",
    "inspect": "repos:inspect",
    "share": "repos:share",
    "detach": "repos:detach",
    "lost": "lost:lost",
    "restore": "lost:restore",
    "check": "damage:check",
    "repair": "damage:repair",
    "find": "erase:find",
    "erase": "erase:erase",
    "purge": "repos:purge",
    "doctor": "doctor:doctor",
    "connect": "connect:connect",
    "install": "install:install",
    "uninstall": "install:uninstall",
    "demo": "serve:demo",
    "copy-state": "serve:copy_state",
    "sign-in": "tokens:sign_in",
    "hold": "hold:hold",
    "backup": "backup:backup",
    "lfs": "lfs:lfs_verbs",
    "token": "tokens:token_verbs",
}


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # and not by the alphabet

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which says that a job failed
            sys.exit(INTERRUPTED_STATUS)
        except click.Abort as abort:  # at a prompt
            if isinstance(abort.__context__, KeyboardInterrupt):
                sys.exit(INTERRUPTED_STATUS)
            raise Refused("No answer was given, so nothing was done.") from None


def command_with(verbs: Iterable[str]) -> click.Group:
    command = _Verbs(
        help="Maintenance for self-hosted Git: one gc at a time for the whole box.",
        commands={name: resolve_name(f"gclane.cli.{VERBS[name]}") for name in verbs},
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    return click.version_option(
        package_name="gclane", message="%(prog)s %(version)s", help="Show the version."
    )(command)


class _Complaints(logging.Handler):
    """Prints gclane's warnings, one line each. Those about jobs are left out: a command prints its jobs."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "gclane":
            complain(record.getMessage())


def run() -> None:
    """Run the verb on the command line, and exit."""
    logging.basicConfig(handlers=[_Complaints()])
    try:
        command_with(VERBS.keys() & sys.argv[1:2] or VERBS)(prog_name="gclane")
    except Refused as refusal:
        complain(str(refusal))
        sys.exit(2)
