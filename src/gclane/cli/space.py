"""The verb for a disk that is full."""

import sys
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from gclane.cli.target import Config, Json, Root, Target
from gclane.util.errors import Refused
from gclane.util.units import show_size


class Deletable(StrEnum):
    LIMBO = "limbo"
    SET_ASIDE = "set-aside"
    SHARED_GARBAGE = "shared-garbage"


def space(
    free: Annotated[bool, typer.Option("--free", help="Take the ways that lose nothing.")] = False,
    delete: Annotated[Deletable | None, typer.Option(help="Delete this for good.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before deleting.")] = False,
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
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
            if not typer.confirm(f"Delete {delete.value} ({show_size(size)}) for good?"):
                raise Refused("Nothing was deleted.")
            listed_at = job.report.listed_at
        asked = partial(submit, free=free, delete=delete and delete.value, listed_at=listed_at)
        follower.add(asked(), asked)
        follower.wait()
