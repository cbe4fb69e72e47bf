"""The verbs about repositories and accounts."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gclane.cli.doctor import EXAMPLES
from gclane.cli.jobs import Limit, named, paged
from gclane.cli.show import say, say_nearly_full, show_json, show_table, when
from gclane.cli.target import Config, Json, Root, Target
from gclane.repo.root.names import name_of, path_of
from gclane.schemas import RepoSort, RepoSummary
from gclane.util.errors import Conflict, Refused
from gclane.util.text import plural, printable
from gclane.util.units import show_size

if TYPE_CHECKING:
    from gclane.hosts.forge import PurgePreview

Repo = Annotated[str, typer.Argument(metavar="REPO")]


def repos(
    search: Annotated[str, typer.Argument(metavar="TEXT", help="Only names that contain this.")] = "",
    sort: RepoSort = "reclaimable",
    reverse: Annotated[bool, typer.Option("--reverse", help="Turn the order round.")] = False,
    limit: Limit = 0,
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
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


def inspect(repo: Repo, as_json: Json = False, root: Root = None, config: Config = None) -> None:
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


def share(
    repos: Annotated[list[str] | None, typer.Argument(metavar="REPO", help="Only their families.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show each family's saving, and change nothing.")
    ] = False,
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
) -> None:
    """Have forks hard-link one pack of their common history."""
    target = Target(root, config, repos or ())
    with target.following(as_json) as (backend, follower):
        submit = partial(backend.submit, "share", repos=named(target, repos or []), dry_run=dry_run)
        follower.add(submit(), submit)
        follower.wait()


def detach(repo: Repo, as_json: Json = False, root: Root = None, config: Config = None) -> None:
    """Give a fork its own copy of what it borrows from another repository through alternates."""
    target = Target(root, config, [repo])
    with target.following(as_json) as (backend, follower):
        submit = partial(backend.submit, "detach", repo=target.name(repo))
        follower.add(submit(), submit)
        follower.wait()


def purge(
    account: Annotated[str, typer.Argument(metavar="ACCOUNT")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would go, and change nothing.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for the name again.")] = False,
    fingerprint: Annotated[
        str | None, typer.Option(metavar="TEXT", help="From a dry run: delete only what that showed.")
    ] = None,
    as_json: Json = False,
    root: Root = None,
    config: Config = None,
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
            confirm = typer.prompt(f"This cannot be undone. Type {printable(account)} to go on").strip()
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
