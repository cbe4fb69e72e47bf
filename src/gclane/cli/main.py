"""The gclane command: its verbs, and how it ends."""

import gc
import logging
import signal
import sys
from collections.abc import Iterable
from pkgutil import resolve_name

import typer

from gclane.cli.show import complain
from gclane.util.errors import Refused

# Each verb's function, or its own Typer, in the order of the help. Only the one that is typed is loaded.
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
    "backup": "backup:app",
    "lfs": "lfs:app",
    "token": "tokens:app",
}
# Python looks for cycles after every 700 new objects, which is a tenth of the time that imports take.
OBJECTS_BETWEEN_COLLECTIONS = 20_000


def command_with(verbs: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        help="Maintenance for self-hosted Git: one gc at a time for the whole box.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        callback=_options,
    )
    for name in verbs:
        if isinstance(verb := resolve_name(f"gclane.cli.{VERBS[name]}"), typer.Typer):
            app.add_typer(verb, name=name)
        else:  # the options after the program that hold runs are that program's
            app.command(name, context_settings={"allow_interspersed_args": name != "hold"})(verb)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("gclane", version("gclane"))
        raise typer.Exit


def _options(
    version: bool = typer.Option(False, "--version", help="Show the version.", callback=_show_version),
) -> None:
    pass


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
