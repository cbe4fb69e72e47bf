"""The verbs that run or move a server."""

import logging
import os
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial

import click

from gclane.cli.show import say
from gclane.cli.target import (
    ROOT_HELP,
    Target,
    config_option,
    local_caller,
    refuse_giteas_folder,
    root_argument,
    root_option,
)
from gclane.settings import load_settings
from gclane.util.errors import Refused
from gclane.util.text import printable

_SYSLOG_LEVELS = {logging.INFO: 6, logging.WARNING: 4}
listen_option = click.option("--listen", metavar="HOST:PORT", help="Default: 127.0.0.1:7420.")


class _LogLine(logging.Formatter):
    """One line for each event. A journal adds the time itself, and reads the priority from a prefix."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        text = printable(record.message)
        if os.environ.get("JOURNAL_STREAM"):
            return f"<{_SYSLOG_LEVELS.get(record.levelno, 3)}>{text}"
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {level}{text}"


def _start_logging(level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LogLine())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("gclane").setLevel(level)


@click.command(epilog=ROOT_HELP)
@root_argument
@listen_option
@root_option
@config_option
def serve(folder: str | None, listen: str | None, root: str | None, config: str | None) -> None:
    """Serve the API and the console, and find work in the root."""
    load = partial(load_settings, config, root=root if folder is None else folder, listen=listen)
    if (settings := load()).root is None:
        raise Refused("Name the folder that holds the repositories: gclane serve /srv/git")
    refuse_giteas_folder(settings.root)
    from gclane.web import server
    from gclane.web.server_app import ServerApp

    def ready(app: ServerApp) -> None:
        if sys.stdout.isatty():  # so that the link reaches no log
            say(f"Sign in to the console, once, within 15 minutes: {app.sign_in_link()}")

    _start_logging(logging.INFO)
    while server.serve(load, local_caller(), ready):
        pass


@click.command()
@listen_option
@click.option("--stay/--exit", default=None, help="Keep the console up. Default: on a terminal.")
def demo(listen: str | None, stay: bool | None) -> None:
    """Make a scratch box of untidy repositories, serve it, and press gc."""
    from gclane.cli.demo import run_demo

    _start_logging(logging.ERROR)
    run_demo(listen, sys.stdout.isatty() if stay is None else stay)


@click.command()
@root_option
@config_option
def copy_state(root: str | None, config: str | None) -> None:
    """Copy this box's SQLite state into PostgreSQL."""
    from gclane.app import open_database
    from gclane.db.copy import copy_state

    target = Target(root, config)
    target.require_root()
    if target.settings.database_url is None:
        raise Refused("Set GCLANE_DATABASE_URL to the PostgreSQL database to copy into.")
    if target.server:
        raise Refused("A server is running for this root. Stop it first, so that the copy misses nothing.")
    with (
        closing(open_database(replace(target.settings, database_url=None))) as source,
        closing(open_database(target.settings)) as postgres,
    ):
        copied = copy_state(source, postgres)
    say(
        f"Copied into lane {target.settings.lane}: "
        + ", ".join(f"{table} {rows:,}" for table, rows in copied.items())
    )
