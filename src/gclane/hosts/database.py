"""HostDatabase: keeping what a host stores about its repositories in step with a job's changes."""

from gclane.git.formats.refs import Refs
from gclane.hosts.gitea.home import find_gitea
from gclane.repo.repository import Repository
from gclane.util.errors import Note

BRANCHES_AND_TAGS = ("refs/heads/", "refs/tags/")


class HostDatabase:
    """Tells a host what a job has changed. This base class is for a host that stores nothing."""

    def make_refs(self, repo: Repository, refs: Refs, user: str | None) -> dict[str, str]:
        """Have the host make, as that user, the refs that it must know of. Returns why it refused any.

        The caller makes the others. It moves a tag that was made at its commit to the tag object.
        """
        return {}

    def sizes_changed(self) -> Note | None:
        """Have the host measure again, soon. The note says why it will not."""
        return None

    def close(self) -> None:
        """Do now what was put off."""


class NotConnected(HostDatabase):
    """For a root with no address of a host, which may be a Gitea's all the same."""

    def make_refs(self, repo: Repository, refs: Refs, user: str | None) -> dict[str, str]:
        if repo.name.endswith(".wiki.git") or not find_gitea(repo.policy, [repo.git_dir]):
            return {}
        why = "Gitea would go on showing it as deleted. An admin must run gclane connect first."
        return {ref: why for ref in refs if ref.startswith(BRANCHES_AND_TAGS)}
