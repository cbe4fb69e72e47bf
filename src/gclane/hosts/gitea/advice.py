"""What doctor finds in Gitea's own settings, each as a code, a message and a remedy."""

import os
import shlex
from collections.abc import Iterator

from gclane.hosts.gitea.address import require_same_gitea
from gclane.hosts.gitea.api import GiteaApi
from gclane.hosts.gitea.home import NAME_APP_INI, gitea_of
from gclane.hosts.gitea.lfs import gitea_lfs
from gclane.hosts.gitea.people import APPLICATION, People
from gclane.hosts.gitea.scopes import require_scopes, scopes_for
from gclane.repo.lfs.store import Store
from gclane.repo.policy import GcPolicy
from gclane.repo.root.walk import readable_repositories
from gclane.util.errors import Refused

_MAKE_APPLICATION = (
    "Run gclane connect. With a token of your own, make it under Settings, Applications: "
    f"name it {APPLICATION}, give that redirect URI, and turn Confidential Client off."
)
_HARMFUL_TASKS = {
    "git_gc_repos": "runs git gc on every repository, outside the queue, and prunes with no limbo",
    "repo_maintenance": "runs git maintenance, outside the queue",
    "gc_lfs": "deletes LFS files whose pointers are in limbo, which a restore would need",
}


def advice(policy: GcPolicy, people: People | None, *, purge: bool) -> Iterator[tuple[str, str, str]]:
    """Check Gitea's API, its application for signing in here, and its cron tasks."""
    gitea = gitea_of(policy)
    if gitea and not gitea.layout:
        unknown = f"{gitea.why_no_layout} So Gitea's own gc tasks may be on."
        yield "gitea-config", unknown, NAME_APP_INI
    if gitea and not policy.gitea_url:
        harm = "repositories with pull requests lose no object, and no branch can be restored"
        yield "gitea-api", f"Gitea is not connected, so {harm}.", "Run gclane connect."
    with gitea_lfs(policy) as lfs:
        if lfs and lfs.store and (fault := _fault_of_owner(lfs.store, policy.root or "")):
            yield (
                "gitea-lfs",
                fault,
                f"Give it to Gitea's user: chown -R USER: {shlex.quote(lfs.store.folder)}",
            )
        elif lfs and lfs.store and (unlisted := lfs.try_database()):
            yield "gitea-lfs", f"{unlisted.cause} So LFS files are not counted or pruned.", unlisted.remedy
        elif lfs and (away := lfs.why_store_is_away()):
            yield "gitea-lfs", away, "Mount it, or run gclane check to see what is missing."
    has_maintenance = False
    try:
        if policy.gitea_url:
            require_same_gitea(policy.gitea_url, gitea.layout if gitea else None)
            with GiteaApi(policy.gitea_url, policy.gitea_token_file) as api:
                has_maintenance = any(
                    task["name"] == "repo_maintenance" for task in api.pages("/admin/cron", key="name")
                )
                require_scopes(api, scopes_for(purge=purge), policy.root)
        if people and gitea and (why := gitea.why_no_sign_in):
            yield "gitea-sign-in", why.cause, why.remedy
        elif people and not people.is_set_up():
            yield "gitea-sign-in", f"Gitea has no application for {people.callback}.", _MAKE_APPLICATION
    except Refused as refusal:
        yield (
            "gitea-api",
            "Gitea cannot be asked, so repositories with pull requests lose no object.",
            str(refusal),
        )
    for task, harm in _HARMFUL_TASKS.items():
        is_on = gitea.is_scheduled(task) if gitea else None
        if is_on is None:
            # Only repo_maintenance is on by default, in the versions that have it.
            is_on = task == "repo_maintenance" and has_maintenance
        if is_on and not (task == "git_gc_repos" and gitea and gitea.gc_is_auto):
            remedy = f"Set ENABLED = false under [cron.{task}] in app.ini, and restart Gitea."
            yield "gitea-cron", f"Gitea's task cron.{task} is on. It {harm}.", remedy


def _fault_of_owner(store: Store, root: str) -> str | None:
    """A sentence if Gitea, which owns the repositories, may be unable to use its LFS store."""
    repo = next((each.git_dir for each in readable_repositories(root)), root)
    try:
        if path := store.foreign_path(os.stat(repo).st_uid):
            return f"{path} in Gitea's LFS store has the wrong owner, which can stop clones and pushes."
    except OSError as error:
        return f"{error.filename} in Gitea's LFS store cannot be read ({error.strerror})."
    return None
