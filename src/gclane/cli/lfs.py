"""The verb that frees LFS files."""

import sys
from functools import partial
from typing import Annotated

import typer

from gclane.cli.target import Config, Json, Root, Target
from gclane.util.errors import Refused

app = typer.Typer(help="Git LFS files.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def prune(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would go, and change nothing.")
    ] = False,
    empty_limbo: Annotated[
        bool, typer.Option("--empty-limbo", help="Delete for good what an earlier prune has put there.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
) -> None:
    """Free the LFS files that no commit on this box uses. They first wait some days in limbo."""
    if not (dry_run or yes) and (as_json or not sys.stdin.isatty()):
        raise Refused("A prune must be confirmed. Run it on a terminal, or add --yes; --dry-run only looks.")
    with Target(root, config).following(as_json) as (backend, follower):
        submit = partial(backend.submit, "lfs-prune", dry_run=dry_run or not yes, empty_limbo=empty_limbo)
        follower.add(submit(), submit)
        (job,) = follower.wait()
        if dry_run or yes or not (job.report and job.report.stores):
            return
        if not typer.confirm("Repositories elsewhere that keep their files here are not seen. Go on?"):
            raise Refused("Nothing was pruned.")
        confirmed = partial(submit, dry_run=False, fingerprint=job.report.fingerprint)
        follower.add(confirmed(), confirmed)
        follower.wait()
