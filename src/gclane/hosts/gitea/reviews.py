"""Asking Gitea which pull requests have review comments on a file. Each keeps the lines around it."""

from collections.abc import Collection, Iterator

from gclane.hosts.gitea.api import GiteaApi, repo_path


def pulls_quoting(api: GiteaApi, name: str, paths: Collection[str]) -> Iterator[str]:
    """Their addresses. Raises `Refused` if Gitea cannot be asked."""
    about = api.call("GET", path, optional=True) if (path := repo_path(name)) else None
    if not (about and about["has_pull_requests"]):
        return
    for pull in api.pages(f"{path}/issues?type=pulls&state=all"):
        reviews = f"{path}/pulls/{pull['number']}/reviews"
        comments = (
            comment
            for review in api.pages(reviews)
            if review["comments_count"]
            for comment in api.call("GET", f"{reviews}/{review['id']}/comments")
        )
        if any(comment["path"] in paths for comment in comments):
            yield pull["html_url"]
