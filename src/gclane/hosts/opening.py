"""Naming and opening a repository as its host would."""

import re
from contextlib import suppress
from functools import partial

from gclane.errors import Note, NotFound
from gclane.fs import head
from gclane.git.owner import LARGEST_FILE, Owner, acting_as
from gclane.hosts.gitea.home import find_gitea, gitea_configs
from gclane.repo.names import Repo, no_such_repo, resolve
from gclane.repo.policy import GcPolicy
from gclane.repo.ref_list import list_refs
from gclane.repo.repository import Host, Repository, open_with

_UNASKED = Note(
    "host-unknown",
    "no unreachable object is deleted, because Gitea's pull requests may cite it. "
    "Set gitea_url and gitea_token_file, so that Gitea can be asked.",
)


def _ask_cited(repo: Repository) -> Note | None:
    if not repo.policy.gitea_url:
        root = repo.policy.root
        is_giteas = root and find_gitea(root, [repo.git_dir], Owner.of(repo.git_dir), None)
        return _UNASKED if is_giteas and _has_pull_requests(repo) else None
    with acting_as(None):  # the owner may not be able to read Python's files
        from gclane.hosts.gitea.cited import ask_cited  # it loads the HTTP client

    return ask_cited(repo)


def _has_pull_requests(repo: Repository) -> bool:
    """A mirror's refs/pull are its source's."""
    is_mirror = re.search(rb"(?m)^\tfetch = \+refs/\*:refs/\*$", head(repo.git_dir + "/config", LARGEST_FILE))
    return not is_mirror and any(name.startswith("refs/pull/") for name in list_refs(repo))


open_repository = partial(open_with, Host(gitea_configs, _ask_cited))


def resolve_typed(policy: GcPolicy, name: str) -> Repo:
    """Gitea shows a name as it was typed, and stores it in lower case."""
    with suppress(NotFound):
        return resolve(policy.root, name)
    with suppress(NotFound, OSError):
        repo = resolve(policy.root, name.lower())
        if policy.root and (
            policy.gitea_url or find_gitea(policy.root, [repo.git_dir], Owner.of(repo.git_dir), None)
        ):
            return repo
    raise no_such_repo(name)
