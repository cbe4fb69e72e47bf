"""Telling an LFS file that was lost from one that was pruned, erased or deleted with its repository."""

from gclane.git import queries
from gclane.git.formats.pointer import LfsId
from gclane.git.owner import as_root
from gclane.hosts.gitea.lfs import GiteaLfs
from gclane.hosts.opening import open_repository
from gclane.maintenance.backup.turns import Turns
from gclane.maintenance.lfs import RepoLfs
from gclane.repo.lfs.pointers import State, find_pointers
from gclane.repo.root.names import resolve
from gclane.settings import Settings
from gclane.util.errors import JobFailure, NotFound


class MissingFiles:
    """The files that refs need and no store serves. A repository is searched once, if asked."""

    def __init__(self, settings: Settings, job: Turns, gitea: GiteaLfs | None) -> None:
        self._settings, self._job, self._gitea = settings, job, gitea
        self._by_repo: dict[str, set[LfsId] | None] = {}

    def has(self, name: str, id: LfsId) -> bool:
        """Whether a repository misses it. It is taken for so if that cannot be found out."""
        if name not in self._by_repo:
            self._by_repo[name] = self._search(name)
        missing = self._by_repo[name]
        return missing is None or id in missing

    def has_of_giteas(self, id: LfsId) -> bool:
        """Whether any repository that Gitea lists it for misses it, or the wiki of one."""
        names = self._gitea.repos_listing(id) if self._gitea else []
        if names is None:
            return True
        return any(self.has(name + ending, id) for name in names for ending in (".git", ".wiki.git"))

    def _search(self, name: str) -> set[LfsId] | None:
        try:
            resolve(self._settings.root, name)
            with (
                as_root(),
                self._job.turn(),
                open_repository(name, self._settings, self._job) as repo,
                find_pointers(repo) as pointers,
            ):
                files = RepoLfs(repo, self._gitea).located(pointers)
                absent = [file for file, at in files if not at.is_served and file.state is not State.GIVEN_UP]
                # As for a check, one that only lost work names is no damage; and lost work is not saved.
                blobs = {blob for file in absent for blob in file.pointers}
                if blobs:
                    blobs.intersection_update(
                        queries.objects(repo.git, "--all", missing="allow-any").required()
                    )
                return {file.id for file in absent if not blobs.isdisjoint(file.pointers)}
        except NotFound:
            return set()
        except JobFailure:
            self._job.check()
            return None
