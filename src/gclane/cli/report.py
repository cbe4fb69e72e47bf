"""The verb that shows the box in one look."""

from typing import Annotated

import typer

from gclane.cli.show import say, show_json
from gclane.cli.target import Config, Json, Root, Target


def report(
    since: Annotated[str, typer.Option(metavar="WHEN", help="Such as 30d, or a day: 2026-01-31.")] = "7d",
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
) -> None:
    """Show what needs attention, what grows, and what was done. Exits 1 if anything needs attention."""
    from gclane.reporting import report_lines

    target = Target(root, config)
    with target.backend() as backend:
        if target.server:
            backend.scan()
        found = backend.report(since)
    if as_json:
        show_json(found)
    else:
        for line in report_lines(found):
            say(line)
    if found.attention:
        raise typer.Exit(1)
