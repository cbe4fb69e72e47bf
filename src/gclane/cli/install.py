"""The verbs that put gclane on a box as a service, and take it off."""

import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from gclane.cli.hold import wait_for_box_lock
from gclane.cli.show import complain, say
from gclane.cli.target import (
    ROOT_HELP,
    Target,
    config_option,
    refuse_giteas_folder,
    root_argument,
    root_option,
)
from gclane.repo.root.walk import RootWalk
from gclane.settings import SYSTEM_CONFIG, Settings, load_settings
from gclane.state import running_servers, state_folder
from gclane.util.errors import JobFailure, Refused
from gclane.util.text import plural

if TYPE_CHECKING:
    from gclane.install.service import Step
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the steps, and change nothing.")


@click.command(epilog=ROOT_HELP)
@root_argument
@click.option("--backup-dir", metavar="FOLDER", help="Back up to this folder, on another disk.")
@dry_run_option
def install(folder: str | None, backup_dir: str | None, dry_run: bool) -> None:
    """Set up and start the systemd service for a root, or for this machine's Gitea. Safe to repeat."""
    from gclane.install.service import CONFIG, Installation, run_as

    settings = _installed_settings(folder) if CONFIG.exists() else _new_settings(folder)
    installation = Installation(settings := _with_backups(settings, backup_dir))
    user = installation.user
    repos = plural(installation.repos, "repository")
    say(f"{settings.root}: {installation.host}, {repos}, served as {user.pw_name}.")
    if not dry_run:
        installation.check()
    _take_steps(installation.steps(), dry_run)
    verbs = [["connect"], ["doctor", "--fix"]] if installation.is_giteas else [["doctor", "--fix"]]
    if settings.backup_dir:  # before doctor, which would miss a first snapshot
        verbs.insert(-1, ["backup"])
    for verb in verbs:
        say(f"    gclane {' '.join(verb)}, as {user.pw_name}")
    if dry_run:
        say("Nothing was changed.")
        if installation.why_unseen:
            raise Refused(installation.why_unseen, "So a real install would be refused.")
        return
    say(f"gclane is running. For a link to the console: sudo -Hu {user.pw_name} gclane sign-in")
    statuses = [run_as(user, installation.program, *verb, "--config", SYSTEM_CONFIG) for verb in verbs]
    raise SystemExit(max(statuses))


def _with_backups(settings: Settings, backup_dir: str | None) -> Settings:
    """The settings with that folder. Raises `Refused` if backups could not be made with them."""
    from gclane.install.service import CONFIG
    from gclane.maintenance.backup.opening import configured

    if backup_dir is not None:
        if not backup_dir.strip():
            raise Refused("--backup-dir is empty. Give a folder on another disk.")
        folder = os.path.abspath(os.path.expanduser(backup_dir))
        if CONFIG.exists() and settings.backup_dir not in (None, folder):
            raise Refused(
                f"{CONFIG} has the backup_dir {settings.backup_dir}. Give that, or edit the file first."
            )
        settings = replace(settings, backup_dir=folder)
    if settings.backup_dir:
        configured(settings)
    return settings


def _new_settings(folder: str | None) -> Settings:
    """The settings for a first install: with that root, or with the root of this machine's Gitea."""
    from gclane.hosts.gitea.home import gitea_of
    from gclane.install.finding import app_ini_of, refuse_empty_beside_gitea, the_only_gitea

    settings = load_settings(root=folder)
    if settings.root is None:
        root, app_ini = the_only_gitea(settings.gitea_config)
        return load_settings(root=root, gitea_config=app_ini)
    refuse_giteas_folder(settings.root)
    refuse_empty_beside_gitea(settings.root)
    if not settings.gitea_config and not ((gitea := gitea_of(settings)) and gitea.layout):
        return replace(settings, gitea_config=app_ini_of(settings.root))
    return settings


def _installed_settings(folder: str | None) -> Settings:
    """The settings that the service will read, which are kept. Unsets this process's GCLANE_ variables."""
    for variable in [name for name in os.environ if name.startswith("GCLANE_")]:
        del os.environ[variable]
    settings = load_settings(SYSTEM_CONFIG)
    if settings.root is None or (folder is not None and settings.root != os.path.realpath(folder)):
        raise Refused(f"{SYSTEM_CONFIG} has the root {settings.root}. Give that, or edit the file first.")
    return settings


@click.command()
@dry_run_option
@root_option
@config_option
def uninstall(dry_run: bool, root: str | None, config: str | None) -> None:
    """Take gclane off the box. Git gets its gc back, and limbo is put back."""
    from gclane.install.service import UNIT, removal_steps, run_as, user_of

    target = Target(root, config)
    folder, settings = target.require_root(), target.settings
    # Another user's part of the work is done as that user, who finds the service stopped.
    is_ours = os.geteuid() == 0 and UNIT.exists() and load_settings(SYSTEM_CONFIG).root == folder
    if is_ours:
        _take_steps(removal_steps(stopped=False), dry_run)
    owner = os.stat(settings.state).st_uid if os.path.isdir(settings.state) else os.geteuid()
    if os.geteuid() == 0 and owner != 0:
        options = ["--root", folder]
        if config:
            options += ["--config", os.path.abspath(config)]
        if dry_run:
            options.append("--dry-run")
        status = run_as(
            user_of(owner),
            os.path.realpath(sys.argv[0]),
            "uninstall",
            *options,
            env={"GCLANE_STATE": settings.state, "GCLANE_LOCK": settings.lock},
        )
    else:
        status = _leave_repositories(settings, folder, dry_run)
    if is_ours and status == 0:
        _take_steps(removal_steps(stopped=True), dry_run)
    raise SystemExit(status)


def _leave_repositories(settings: Settings, root: str, dry_run: bool) -> int:
    """Give Git its gc back, put limbo back and remove gclane's files. Returns the exit status."""
    from gclane.doctor.findings import Doctor
    from gclane.install.leaving import has_our_files, leave, put_lfs_files_back

    if not dry_run:
        if any(server.root == root for server in running_servers(settings.state)):
            raise Refused(
                "A server is running for this root. Stop it, or run this as root to remove the service."
            )
        wait_for_box_lock(settings.lock)
    walk = RootWalk(root)
    every = list(walk.repositories())
    repos = [repo for repo in every if has_our_files(repo.git_dir)]
    say("    give Git its own gc back, as gclane doctor --undo does")
    say(f"    put limbo back and remove gclane's files, in {plural(len(repos), 'repository')}")
    if dry_run:
        say("Nothing was changed.")
        return 0
    troubles = Doctor(settings).undo().troubles
    troubles += (f"{error.filename} ({error.strerror})" for error in walk.unreadable)
    kept_in = state_folder(settings.state, root) / "damaged"
    for repo in repos:
        try:
            if leave(repo, settings, kept_in):
                say(f"The damaged files that were set aside in {repo.name} are now in {kept_in}.")
        except JobFailure as failure:
            troubles.append(f"{repo.name}: {failure}")
    try:
        put_lfs_files_back(every, settings)
    except OSError as error:
        troubles.append(f"{error.filename} ({error.strerror})")
    for trouble in troubles:
        complain(f"Not done, so run this again: {trouble}")
    say(f"The config and the state in {settings.state} are kept. Delete them if you do not come back.")
    return 1 if troubles else 0


def _take_steps(steps: Iterable["Step"], dry_run: bool) -> None:
    """Print each step, and do it unless this is a dry run."""
    for step in steps:
        say(f"    {step.description}")
        try:
            if not dry_run:
                step.do()
        except OSError as error:
            raise Refused(f"That failed ({error.strerror}). Remove the cause and run this again.") from None
