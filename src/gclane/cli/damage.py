"""The verbs that find and repair damage."""

import os
import re
import time
from functools import partial
from typing import Any

import click

from gclane.cli.jobs import named
from gclane.cli.show import complain, say
from gclane.cli.target import Target, config_option, json_option, root_option
from gclane.queue.job import Job, JobState
from gclane.repo.root.names import name_of
from gclane.repo.root.walk import RootWalk
from gclane.util.errors import ErrorCode, Refused


@click.command(epilog="With no REPO, checks all of them.")
@click.argument("repos", metavar="[REPO]...", nargs=-1)
@click.option("--full", is_flag=True, help="Run a whole git fsck, as a first check does.")
@json_option
@root_option
@config_option
def check(repos: tuple[str, ...], full: bool, as_json: bool, root: str | None, config: str | None) -> None:
    """Look for damage, and remember it. Exits 1 unless all are sound."""
    target = Target(root, config, repos)
    started = time.time()
    names, missed = (named(target, repos), []) if repos else every_repository(target)
    if not (names or missed):
        complain(f"There is no repository in {target.settings.root}. Is its disk mounted?")
    for why in missed:
        complain(f"{why}, so it was left out.")
    with target.following(as_json, rootless=True) as (backend, follower):
        follower.incomplete = bool(missed) or not names
        # In one round, a pack that forks share is read once.
        submit = partial(backend.submit, "check", full=full, read_since=started if len(names) > 1 else None)
        ended = []
        for name in names:
            if not repos:
                follower.add_when_idle("check", partial(submit, repo=name, only_if_idle=True))
                ended += follower.wait()
                continue
            job = submit(repo=name)
            follower.add(job, partial(submit, repo=name))
            if full and not job.order.full:
                complain(f"{job.id} is already running, and is not full. Ask again when it has ended.")
                follower.incomplete = True
        ended += follower.wait()
        if len(names) != 1 and not as_json:
            _show_total(ended)


def _show_total(checks: list[Job[Any, Any]]) -> None:
    sound = sum(job.state is JobState.DONE for job in checks)
    damaged = sum(job.error_code is ErrorCode.DAMAGED for job in checks)
    unfinished = len(checks) - sound - damaged
    not_checked = f", {unfinished:,} not checked" if unfinished else ""
    say(f"Total: {sound:,} sound, {damaged:,} damaged{not_checked}.")


def every_repository(target: Target) -> tuple[list[str], list[str]]:
    """The names of the root's repositories, and a line for each folder that could not be read."""
    walk = RootWalk(target.require_root())
    names = [repo.name for repo in walk.repositories()]
    return names, [f"{error.filename} cannot be read ({error.strerror})" for error in walk.unreadable]


@click.command()
@click.argument("repo")
@click.option(
    "--from", "source", metavar="CLONE|BUNDLE|STORE", help="Where else to look for objects and LFS files."
)
@click.option(
    "--accept-loss", is_flag=True, help="Set refs back, or delete them, if their objects are nowhere."
)
@json_option
@root_option
@config_option
def repair(
    repo: str, source: str | None, accept_loss: bool, as_json: bool, root: str | None, config: str | None
) -> None:
    """Repair a damaged repository and its forks. Exits 1 unless it is whole."""
    if source is not None and not source.strip():
        raise Refused("--from is empty. Give the path of a clone or a bundle.")
    if source and re.match(r"\w+://|[\w.-]+@[\w.-]+:", source) and not os.path.exists(source):
        raise Refused("--from takes a path on this box. Copy it here first, as with git clone --mirror.")
    target = Target(root, config, [repo])
    path = source and name_of(os.path.abspath(os.path.expanduser(source)))
    with target.following(as_json, rootless=True) as (backend, follower):
        submit = partial(
            backend.submit, "repair", repo=target.name(repo), source=path, accept_loss=accept_loss
        )
        follower.add(submit(), submit)
        follower.wait()
