"""The verb that frees LFS files."""

import sys
from functools import partial

import click

from gclane.cli.target import Target, config_option, deletion_dry_run_option, json_option, root_option
from gclane.util.errors import Refused

lfs_verbs = click.Group(help="Git LFS files.")


@lfs_verbs.command()
@deletion_dry_run_option
@click.option("--empty-limbo", is_flag=True, help="Delete for good what an earlier prune has put there.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@json_option
@root_option
@config_option
def prune(
    dry_run: bool, empty_limbo: bool, yes: bool, as_json: bool, root: str | None, config: str | None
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
        if not click.confirm("Repositories elsewhere that keep their files here are not seen. Go on?"):
            raise Refused("Nothing was pruned.")
        confirmed = partial(submit, dry_run=False, fingerprint=job.report.fingerprint)
        follower.add(confirmed(), confirmed)
        follower.wait()
