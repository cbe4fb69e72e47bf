"""What doctor finds in Gitea's own settings, each as a code, a message and a remedy."""

from collections.abc import Iterator

from gclane.hosts.gitea.api import GiteaApi
from gclane.hosts.gitea.home import gitea_of
from gclane.hosts.gitea.people import APPLICATION, People
from gclane.repo.policy import GcPolicy
from gclane.util.errors import Refused

_HARMFUL_TASKS = {
    "git_gc_repos": "runs git gc on every repository, outside the queue, and prunes with no limbo",
    "repo_maintenance": "runs git maintenance, outside the queue",
    "gc_lfs": "deletes LFS files whose pointers are in limbo, which a restore would need",
}


def advice(policy: GcPolicy, people: People | None) -> Iterator[tuple[str, str, str]]:
    """Check Gitea's API, its application for signing in here, and its cron tasks."""
    gitea = gitea_of(policy.root or "")
    has_maintenance = False
    try:
        if policy.gitea_url:
            with GiteaApi(policy.gitea_url, policy.gitea_token_file) as api:
                has_maintenance = any(
                    task["name"] == "repo_maintenance" for task in api.pages("/admin/cron", key="name")
                )
                api.call("GET", "/repos/issues/search?limit=1")
        if people and people.callback not in (people.application() or {}).get("redirect_uris", ()):
            by_hand = (
                f"Or, as the user of gclane's token, open Settings, Applications, and create an OAuth2 "
                f"application named {APPLICATION} with the redirect URI {people.callback} and "
                "Confidential Client off."
            )
            yield (
                "gitea-sign-in",
                "Gitea has no application for signing in here.",
                f"Run gclane doctor --fix. {by_hand}",
            )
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
