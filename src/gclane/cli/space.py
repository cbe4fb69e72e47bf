"""The verb for a disk that is full."""

import sys
from functools import partial

import click

from gclane.cli.target import Target, config_option, json_option, root_option
from gclane.util.errors import Refused
from gclane.util.units import show_size


@click.command()
@click.option("--free", is_flag=True, help="Take the ways that lose nothing.")
@click.option(
    "--delete", type=click.Choice(["limbo", "set-aside", "shared-garbage"]), help="Delete this for good."
)
@click.option("--yes", is_flag=True, help="Do not ask before deleting.")
@json_option
@root_option
@config_option
def space(
    free: bool, delete: str | None, yes: bool, as_json: bool, root: str | None, config: str | None
) -> None:
    """List the ways to get space back, the safest first."""
    if delete and not yes and (as_json or not sys.stdin.isatty()):
        raise Refused("Deleting must be confirmed. Run it on a terminal, or add --yes.")
    with Target(root, config).following(as_json) as (backend, follower):
        submit, listed_at = partial(backend.submit, "space"), None
        if delete and not yes:
            follower.add(submit(), submit)
            (job,) = follower.wait()
            if not job.report:
                return
            size = sum(way.size for way in job.report.ways if way.code == delete)
            if not click.confirm(f"Delete {delete} ({show_size(size)}) for good?"):
                raise Refused("Nothing was deleted.")
            listed_at = job.report.listed_at
        asked = partial(submit, free=free, delete=delete, listed_at=listed_at)
        follower.add(asked(), asked)
        follower.wait()
