"""The verb that shows the box in one look."""

import click

from gclane.cli.show import say, show_json
from gclane.cli.target import Target, config_option, json_option, root_option


@click.command()
@click.option(
    "--since", default="7d", show_default=True, metavar="WHEN", help="Such as 30d, or a day: 2026-01-31."
)
@json_option
@root_option
@config_option
def report(since: str, as_json: bool, root: str | None, config: str | None) -> None:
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
        raise SystemExit(1)
