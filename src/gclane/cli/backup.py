"""The verbs about backups. All but the first work with no root, no state and no server."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from gclane.cli.jobs import paged
from gclane.cli.show import complain, say, show_json, show_table, when
from gclane.cli.target import Target, at_option, config_option, json_option, root_option
from gclane.git.program import find_git
from gclane.queue.kind import Context
from gclane.repo.root.names import name_of
from gclane.settings import Settings
from gclane.util.errors import JobFailure, Refused
from gclane.util.fs import is_within
from gclane.util.text import some_of
from gclane.util.units import show_size

if TYPE_CHECKING:
    from gclane.tasks.task import Task


@click.group(invoke_without_command=True)
@click.pass_context
@json_option
@root_option
@config_option
def backup(typed: click.Context, as_json: bool, root: str | None, config: str | None) -> None:
    """Take a snapshot now. Exits 1 if anything could not be saved."""
    if typed.invoked_subcommand is None:
        _ask_for("backup", Target(root, config), as_json)
    elif as_json or root or config:
        raise Refused(f"Give the options after the word {typed.invoked_subcommand}.")


@backup.command("list", epilog="With REPO, only those that have it.")
@click.argument("repo", required=False)
@json_option
@root_option
@config_option
def list_snapshots(repo: str | None, as_json: bool, root: str | None, config: str | None) -> None:
    """List the snapshots, newest first."""
    from gclane.maintenance.backup.choosing import summaries
    from gclane.maintenance.backup.opening import configured, existing
    from gclane.maintenance.backup.turns import Turns

    target = Target(root, config, root_may_be_gone=True)
    if target.server and not target.settings.backup_dir:
        with target.client() as client:
            rows = list(paged(partial(client.backups, repo), 0))
    else:
        with _without_a_queue(target) as (settings, context):
            folder, offsite = configured(settings)
            rows = list(
                summaries(existing(settings, Turns(settings.lock, context)) if offsite else folder, repo)
            )
    if as_json:
        for row in rows:
            show_json(row)
    elif rows:
        cells = (
            (
                row.id,
                when(row.taken_at),
                f"{row.repositories:,}",
                show_size(row.added),
                some_of(list(row.failed)),
            )
            for row in rows
        )
        show_table(("SNAPSHOT", "TAKEN", "REPOSITORIES", "ADDED", "NOT SAVED"), cells, right=[2, 3])
    else:
        say(f"No snapshot has {repo}." if repo else "There is no snapshot. gclane backup takes one.")


@backup.command()
@json_option
@root_option
@config_option
def verify(as_json: bool, root: str | None, config: str | None) -> None:
    """Read the whole backup, and restore some of it as a trial. Exits 1 unless all would come back."""
    from gclane.tasks.backup import task

    target = Target(root, config, root_may_be_gone=True)
    if target.settings.root and os.path.isdir(target.settings.root):
        _ask_for("backup-verify", target, as_json)
        return
    with _without_a_queue(target) as (settings, context):
        _show(task.VerifyBackup, task.verify(settings, context), as_json)


@backup.command(epilog="REPO may be a folder or a pattern too.")
@click.argument("repos", metavar="[REPO]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every repository, and Gitea itself.")
@at_option
@click.option("--to", metavar="FOLDER", help="Below this folder, in place of the root.")
@json_option
@root_option
@config_option
def restore(
    repos: tuple[str, ...],
    everything: bool,
    at: str | None,
    to: str | None,
    as_json: bool,
    root: str | None,
    config: str | None,
) -> None:
    """Bring repositories back, or everything. It overwrites nothing."""
    from gclane.maintenance.backup.opening import existing
    from gclane.maintenance.backup.turns import Turns
    from gclane.tasks.backup.restoring import Restoring
    from gclane.tasks.backup.task import RestoreFromBackup

    if bool(repos) == everything:
        raise Refused("Name the repositories to restore, or give --all.")
    if any(text is not None and not text.strip() for text in (at, to, *repos)):
        raise Refused("A name, --at or --to is empty.")
    target = Target(root, config, root_may_be_gone=True)
    names = list(map(name_of, repos))
    if target.server and not (target.settings.backup_dir or everything or to):
        _ask_for("backup-restore", target, as_json, repos=names, at=at)
        return
    with _without_a_queue(target) as (settings, context):
        job = Turns(settings.lock, context)
        folder = existing(settings, job)
        if to and is_within(to := os.path.realpath(os.path.expanduser(to)), folder.path):
            raise Refused("--to is inside the backup. Give another folder.")
        restoring = Restoring(folder, settings, job, at, to)
        _show(
            RestoreFromBackup,
            restoring.everything() if everything else restoring.repositories(names),
            as_json,
        )


def _ask_for(kind: str, target: Target, as_json: bool, **fields: object) -> None:
    with target.following(as_json) as (backend, follower):
        submit = partial(backend.submit, kind, **fields)
        follower.add(submit(), submit)
        follower.wait()


class _Telling(Context):
    """Says on standard error what a command waits for, and each long step."""

    def progress(self, step: str, done: int | None = None, total: int | None = None) -> None:
        is_news = not self.latest or self.latest.step != step
        super().progress(step, done, total)
        if is_news and (step.startswith("waiting") or sys.stderr.isatty()):
            complain(step)


@contextmanager
def _without_a_queue(target: Target) -> Iterator[tuple[Settings, Context]]:
    """Work in this process. A failure ends the command with status 1."""
    from gclane.repo.repository import as_failure

    try:
        yield replace(target.settings, git=find_git(target.settings.git)[0]), _Telling()
    except (JobFailure, OSError) as error:
        complain(str(as_failure(error)))
        raise SystemExit(1) from None


def _show(task: "type[Task[Any, Any]]", report: Any, as_json: bool) -> None:
    if as_json:
        show_json(report)
    else:
        summary = task.summary(report)
        say(f"{summary[0].upper()}{summary[1:]}.")
        for line in task.details(report):
            say(f"    {line}")
    if not report.is_complete:
        raise SystemExit(1)
