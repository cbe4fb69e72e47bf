"""The gclane command: its verbs, and how it ends."""

import logging
import signal
import sys

import typer

from gclane.cli import (
    backup,
    connect,
    damage,
    doctor,
    erase,
    hold,
    install,
    jobs,
    lfs,
    lost,
    repos,
    serve,
    space,
    tokens,
)
from gclane.cli.show import complain
from gclane.util.errors import Refused

app = typer.Typer(
    help="Maintenance for self-hosted Git: one gc at a time for the whole box.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for verb in (
    serve.serve,
    jobs.gc,
    jobs.status,
    jobs.cancel,
    jobs.pause,
    jobs.resume,
    jobs.history,
    repos.repos,
    space.space,
    repos.inspect,
    repos.share,
    repos.detach,
    lost.lost,
    lost.restore,
    damage.check,
    damage.repair,
    erase.find,
    erase.erase,
    repos.purge,
    doctor.doctor,
    connect.connect,
    install.install,
    install.uninstall,
    serve.demo,
    serve.copy_state,
    tokens.sign_in,
):
    app.command()(verb)
app.command(context_settings={"allow_interspersed_args": False})(hold.hold)
app.add_typer(backup.app, name="backup")
app.add_typer(lfs.app, name="lfs")
app.add_typer(tokens.app, name="token")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("gclane", version("gclane"))
        raise typer.Exit


@app.callback()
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
    try:
        app(prog_name="gclane")
    except Refused as refusal:
        complain(str(refusal))
        sys.exit(2)
