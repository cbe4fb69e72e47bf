"""Naming and opening a repository as its host would."""

from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial

from gclane.git.owner import as_root
from gclane.git.process import Supervisor
from gclane.hosts.gitea.home import find_gitea, gitea_configs, has_pull_requests
from gclane.repo.policy import GcPolicy
from gclane.repo.repository import Host, Repository, open_with
from gclane.repo.root.names import Repo, name_of, no_such_repo, resolve
from gclane.util.errors import Note, NotFound

_GITEA_URL_NOT_SET = Note(
    "host-unknown",
    "no unreachable object is deleted, because Gitea's pull requests may cite it. "
    "Run gclane connect, so that Gitea can be asked.",
)


def _ask_cited(repo: Repository) -> Note | None:
    """Record the commits that Gitea's pull requests cite. A note says why they are not known."""
    if not repo.policy.gitea_url:
        is_giteas = find_gitea(repo.policy, [repo.git_dir])
        return _GITEA_URL_NOT_SET if is_giteas and has_pull_requests(repo.git_dir) else None
    with as_root():  # the owner may not be able to read Python's files
        from gclane.hosts.gitea.cited import ask_cited  # it loads the HTTP client

    return ask_cited(repo)


open_repository = partial(open_with, Host(gitea_configs, _ask_cited))


def open_found(found: Repo, policy: GcPolicy, context: Supervisor) -> AbstractContextManager[Repository]:
    """Open a repository for reading. It goes by its path, since it may have no name in the root."""
    return open_repository(name_of(found.git_dir), replace(policy, root=None), context)


def resolve_typed(policy: GcPolicy, name: str) -> Repo:
    """Find a repository by its name, or in Gitea's root by that name in lower case.

    Gitea shows a name as it was typed, and stores it in lower case.
    """
    with suppress(NotFound):
        return resolve(policy.root, name)
    with suppress(NotFound, OSError):
        repo = resolve(policy.root, name.lower())
        if policy.root and (policy.gitea_url or find_gitea(policy, [repo.git_dir])):
            return repo
    raise no_such_repo(name)
