"""The verbs about repositories and accounts."""

import sys
from functools import partial
from typing import TYPE_CHECKING, get_args

import click

from gclane.cli.doctor import EXAMPLES
from gclane.cli.jobs import limit_option, named, paged
from gclane.cli.show import say, say_nearly_full, show_json, show_table, when
from gclane.cli.target import Target, config_option, deletion_dry_run_option, json_option, root_option
from gclane.repo.root.names import name_of, path_of
from gclane.schemas import RepoSort, RepoSummary
from gclane.util.errors import Conflict, Refused
from gclane.util.text import plural, printable
from gclane.util.units import show_size

if TYPE_CHECKING:
    from gclane.hosts.forge import PurgePreview


@click.command(epilog="With TEXT, only names that contain it.")
@click.argument("search", metavar="[TEXT]", default="")
@click.option("--sort", type=click.Choice(get_args(RepoSort)), default="reclaimable", show_default=True)
@click.option("--reverse", is_flag=True, help="Turn the order round.")
@limit_option(default=0)
@json_option
@root_option
@config_option
def repos(
    search: str,
    sort: RepoSort,
    reverse: bool,
    limit: int,
    as_json: bool,
    root: str | None,
    config: str | None,
) -> None:
    """Rank repositories by what a gc would free."""
    target = Target(root, config)
    with target.backend() as backend:
        if target.server:
            backend.scan()
        found = list(paged(partial(backend.repos, search=search, sort=sort, reverse=reverse), limit))
        space = None if as_json else backend.space(search=search)
    if not space:
        for repo in found:
            show_json(repo)
        return
    if found:
        _show_repos(found)
    say(
        f"{plural(space.repos, 'repository')}, {show_size(space.size)} with shared files counted once; "
        f"a gc would free about {show_size(space.reclaimable)}."
    )
    if space.lfs:
        say(f"LFS: {show_size(space.lfs)} with shared files counted once.")
    if space.lfs_in_limbo:
        say(f"LFS limbo: {show_size(space.lfs_in_limbo)}, which a later gclane lfs prune frees.")
    if space.lfs_unknown:
        say(space.lfs_unknown)
    for name, size in list(space.not_git.items())[:EXAMPLES]:
        say(f"Not Git objects: {show_size(size)} in {name}")
    for folder in space.host_folders:
        say(f"Gitea: {show_size(folder.size)} of {folder.label.lower()} in {folder.path}")
    if space.nearly_full:
        say_nearly_full(space.free)


def _show_repos(found: list[RepoSummary]) -> None:
    """Print the table. It has a column for LFS only if some repository has such files."""
    sizes = {
        "SIZE": "size",
        "SHARED": "shared",
        "A GC WOULD FREE": "reclaimable",
        "FREED LATER": "freed_later",
    }
    if any(repo.lfs for repo in found):
        sizes["LFS"] = "lfs"
    rows = (
        (
            repo.name,
            *(show_size(getattr(repo, field) or 0) for field in sizes.values()),
            when(repo.maintained_at) if repo.maintained_at else "none yet",
            _need(repo),
        )
        for repo in found
    )
    show_table(("REPOSITORY", *sizes, "LAST GC", "NEEDS"), rows, right=range(1, len(sizes) + 1))


def _need(repo: RepoSummary) -> str:
    """The NEEDS column: damage, else a failure, else why a gc is due or that it is excluded."""
    if repo.damage:
        return f"damaged: {repo.damage[0].message}"
    if repo.error:
        return f"failing: {repo.error}"
    return "excluded" if repo.excluded else ", ".join(repo.need)


@click.command()
@click.argument("repo")
@json_option
@root_option
@config_option
def inspect(repo: str, as_json: bool, root: str | None, config: str | None) -> None:
    """Show where a repository's bytes are, and its largest files."""
    target = Target(root, config, [repo])
    with target.following(as_json, rootless=True) as (backend, follower):
        follower.add(backend.submit("inspect", repo=target.name(repo)))
        (job,) = follower.wait()
        if job.report and not as_json:
            total = job.report.total or 1
            rows = (
                (part.label, show_size(part.size), f"{part.size / total:.0%}", part.note or "")
                for part in job.report.parts
            )
            show_table(("PART", "SIZE", "SHARE", ""), rows, right=[1, 2])
            files = [
                (
                    file.id,
                    show_size(file.size),
                    file.held_by,
                    (file.path or "") + (" (LFS)" if file.lfs_id else ""),
                )
                for file in job.report.largest
            ]
            if files:
                say()
                show_table(("LARGEST FILES", "SIZE", "HELD BY", "PATH"), files, right=[1])


@click.command(epilog="With REPO, only the families of those.")
@click.argument("repos", metavar="[REPO]...", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Show each family's saving, and change nothing.")
@json_option
@root_option
@config_option
def share(repos: tuple[str, ...], dry_run: bool, as_json: bool, root: str | None, config: str | None) -> None:
    """Have forks hard-link one pack of their common history."""
    target = Target(root, config, repos)
    with target.following(as_json) as (backend, follower):
        submit = partial(backend.submit, "share", repos=named(target, repos), dry_run=dry_run)
        follower.add(submit(), submit)
        follower.wait()


@click.command()
@click.argument("repo")
@json_option
@root_option
@config_option
def detach(repo: str, as_json: bool, root: str | None, config: str | None) -> None:
    """Give a fork its own copy of what it borrows from another repository through alternates."""
    target = Target(root, config, [repo])
    with target.following(as_json) as (backend, follower):
        submit = partial(backend.submit, "detach", repo=target.name(repo))
        follower.add(submit(), submit)
        follower.wait()


@click.command()
@click.argument("account")
@deletion_dry_run_option
@click.option("--yes", is_flag=True, help="Do not ask for the name again.")
@click.option("--fingerprint", metavar="TEXT", help="From a dry run: delete only what that showed.")
@json_option
@root_option
@config_option
def purge(
    account: str,
    dry_run: bool,
    yes: bool,
    fingerprint: str | None,
    as_json: bool,
    root: str | None,
    config: str | None,
) -> None:
    """Delete an account and all its repositories, for good."""
    target = Target(root, config)
    account = name_of(path_of(account))
    with target.following(as_json) as (backend, follower):
        confirm = account
        if dry_run or not yes:
            preview = backend.purge_preview(account)
            if not dry_run and (as_json or not sys.stdin.isatty()):
                raise Refused("A purge must be confirmed. Run it on a terminal, or add --yes.")
            if as_json:
                show_json(preview)
            else:
                _show_purge_preview(preview)
                if dry_run and not preview.obstacles:
                    say(f"To delete no more than this, purge with --fingerprint {preview.fingerprint}")
            if preview.obstacles:
                raise Conflict(" ".join(preview.obstacles))
            if dry_run:
                return
            fingerprint = fingerprint or preview.fingerprint
            typed = click.prompt(f"This cannot be undone. Type {printable(account)} to go on")
            confirm = name_of(path_of(typed.strip()))
        follower.add(backend.submit("purge", account=account, confirm=confirm, fingerprint=fingerprint))
        follower.wait()


def _show_purge_preview(preview: "PurgePreview") -> None:
    count = plural(len(preview.repos), "repository")
    say(f"Purging {preview.account} deletes {count} and frees {show_size(preview.bytes_reclaimable)}.")
    for repo in preview.repos:
        say(f"    {repo}")
    if preview.files:
        say("It also deletes these other files and folders:")
    for file in preview.files:
        say(f"    {file}")
    for note in preview.notes:
        say(f"    note: {note.message}")
