"""The scopes that gclane's token needs, and finding out which it has. Gitea tells nobody."""

from gclane.hosts.gitea.api import GiteaApi, repo_path
from gclane.repo.root.walk import readable_repositories
from gclane.util.errors import Refused

# For each, a call that changes nothing, and that Gitea answers with 403 only where the scope is lacking.
_PROBES = {
    "write:admin": ("POST", "/admin/cron/-"),  # to refresh sizes
    "write:repository": ("POST", "/repos/-/-/branches"),  # to restore
    "read:issue": ("GET", "/repos/issues/search?limit=1"),  # for what pull requests cite
    "read:user": ("GET", "/user"),  # for who may maintain what
    "write:organization": ("POST", "/orgs/-/teams"),
    "read:package": ("GET", "/packages/-"),
}
_FOR_PURGE = ("write:organization", "read:package")
# Only to make the application for signing in. That takes a token of its own, which is not kept.
SET_UP_SCOPE = "write:user"


def scopes_for(*, purge: bool) -> list[str]:
    return [scope for scope in _PROBES if purge or scope not in _FOR_PURGE]


def require_scopes(api: GiteaApi, scopes: list[str], root: str | None) -> None:
    """Refuse a token that Gitea does not know, is no admin's, lacks a scope, or reaches too little."""
    remedy = f"gclane connect makes a token. One of your own must be an admin's, with {', '.join(scopes)}."
    statuses = {scope: api.status(*_PROBES[scope]) for scope in scopes}
    if 401 in statuses.values():
        raise Refused(f"Gitea at {api.url} does not know the token.", remedy)
    if statuses["read:user"] != 403 and not api.call("GET", "/user")["is_admin"]:
        raise Refused("The token is not an admin's.", remedy)
    if lacking := [scope for scope, status in statuses.items() if status == 403]:
        raise Refused(f"The token lacks {', '.join(lacking)}.", remedy)
    if _is_public_only(api, root):
        raise Refused("The token is public-only, and reaches no private repository.", remedy)


def _is_public_only(api: GiteaApi, root: str | None) -> bool:
    """Whether Gitea refuses the token one of the root's repositories, which its search hides too."""
    if api.call("GET", "/repos/search?is_private=true&limit=1")["data"]:
        return False
    listed = {f"/repos/{repo['full_name']}".lower() for repo in api.pages("/repos/search")}
    paths = filter(None, (repo_path(repo.name) for repo in readable_repositories(root)))
    return any("public" in api.refusal(path) for path in paths if path.lower() not in listed)
