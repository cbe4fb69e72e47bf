"""What an admin has to do herself: rewrite branches, and delete review comments."""

import shlex
from collections.abc import Iterator, Mapping

from gclane.hosts.gitea.home import gitea_of
from gclane.repo.root.names import Repo
from gclane.settings import Settings
from gclane.tasks.erase.holders import Holders
from gclane.tasks.erase.pattern import PathPattern
from gclane.tasks.erase.wanted import Wanted
from gclane.util.errors import Note, Refused

_ARCHIVES = (
    "attachments, repository archives and the code search's index can still show it, "
    "and so can dumps of the database"
)
_DELETE_ARCHIVES = 'Under Site Administration, Maintenance, run "Delete all repositories\' archives".'
_PAGES_BREAK = Note(
    "pull-pages",
    "Gitea CANNOT SHOW the changes of a pull request whose ref is dropped, nor THE PAGE of a merged one. "
    "Its API still has the discussion, and can delete a review.",
)


def rewrite_commands(
    repo: Repo, refs: list[str], last_clean: list[str], pattern: PathPattern, settings: Settings
) -> str:
    """One line for a shell, which takes the path out of these branches and tags.

    It stops at the `last_clean` commits. filter-repo would strip their signatures, and so part them from the
    branches that never held the file.
    """
    commits = [*sorted(refs), *(f"^{id}" for id in last_clean)]
    remote = f"{settings.gitea_url}/{repo.name}" if settings.gitea_url else repo.git_dir
    paths = (
        [f"--path={pattern.text}"] if pattern.is_plain else [f"--path-glob={glob}" for glob in pattern.globs]
    )
    # Without the last option, a branch that held nothing else would be deleted, and the push would fail.
    options = ["--force", "--invert-paths", *paths, "--prune-empty=never"]
    commands = (
        ["git", "clone", "--bare", "--no-local", remote, "."],
        ["git", "filter-repo", *options, "--refs", *commits],
        ["git", "push", "--force", remote, *sorted(refs)],
    )
    return f'(cd "$(mktemp -d)" && {" && ".join(map(shlex.join, commands))})'


def what_gitea_keeps(wanted: Wanted, holders: Mapping[str, Holders]) -> Iterator[Note]:
    """Name the pull requests whose review comments quote the files, and say what becomes of their pages."""
    settings, names = wanted.settings, list(holders)
    if not (names and (settings.gitea_url or gitea_of(settings))):
        return
    if any(ref.startswith("refs/pull/") for each in holders.values() for ref in each.refs):
        yield _PAGES_BREAK
    if not (settings.gitea_url and wanted.paths):
        yield Note("gitea", f"In Gitea, review comments, {_ARCHIVES}.")
        return
    from gclane.hosts.gitea.api import GiteaApi  # it loads the HTTP client
    from gclane.hosts.gitea.reviews import pulls_quoting

    try:
        with GiteaApi(settings.gitea_url, settings.gitea_token_file, wanted.context.check) as api:
            for address in (each for name in names for each in pulls_quoting(api, name, wanted.paths)):
                yield Note(
                    "review-comments",
                    f"Review comments STILL QUOTE it in {address}. Delete them, best beforehand.",
                )
    except Refused as refusal:
        yield Note("review-comments", f"Review comments may quote it, and were not looked at. {refusal}")
    yield Note(
        "gitea",
        f"In Gitea, {_ARCHIVES}. {_DELETE_ARCHIVES}",
    )
