"""The gclane command: its verbs, and how it ends."""

import gc
import logging
import signal
import sys
from collections.abc import Iterable
from pkgutil import resolve_name

import click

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
# Python looks for cycles after every 700 new objects, which is a tenth of the time that imports take.
OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # and not by the alphabet

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which says that a job failed
            sys.exit(128 + signal.SIGINT)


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


def main() -> None:
    # Whatever ends the command ends its Git children and records the job, as Ctrl-C does.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) is not signal.SIG_IGN:  # nohup
            signal.signal(signal_number, signal.default_int_handler)
    logging.basicConfig(handlers=[_Complaints()])
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    # httpx would load its own command line, for 0.1 s and 3 MB. It does without if that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        command_with(VERBS.keys() & sys.argv[1:2] or VERBS)(prog_name="gclane")
    except Refused as refusal:
        complain(str(refusal))
        sys.exit(2)
    finally:
        gc.freeze()  # or Python would spend 30 ms on a last look for cycles
