"""Telling a running Gitea of a repository that is back on its disk."""

import os
from collections.abc import Iterator

from gclane.hosts.gitea.api import GiteaApi, repo_path
from gclane.hosts.gitea.home import gitea_of
from gclane.maintenance.backup.folder import BackupFolder
from gclane.maintenance.backup.snapshots import Saved, read_state
from gclane.maintenance.backup.turns import Turns
from gclane.settings import Settings
from gclane.util.errors import Note, Refused
from gclane.util.fs import reading

_BY_HAND = "Adopt it in Gitea under Site Administration, Repositories, Unadopted Repositories."


def tell_gitea(folder: BackupFolder, row: Saved, settings: Settings, job: Turns) -> Iterator[Note]:
    """Have it adopt the repository if it does not know it, and give it the LFS files that it had listed."""
    if not (path := repo_path(row.name)):
        return
    if not settings.gitea_url:
        if gitea_of(settings):
            yield Note("gitea", f"Gitea is not connected. If it does not list {row.name}: {_BY_HAND}")
        return
    with GiteaApi(settings.gitea_url, settings.gitea_token_file, job.check) as api:
        if api.call("GET", path, optional=True) is None:
            status, said = api.attempt("POST", path.replace("/repos/", "/admin/unadopted/", 1))
            if status == 404:
                raise Refused("It has no such user or organisation.", f"Make that, and then: {_BY_HAND}")
            if status != 204:
                raise Refused(f"It answered {status} ({said}).", _BY_HAND)
            yield Note(
                "gitea",
                f"Gitea lists {row.name} again, as private. Its issues, pull requests, releases and settings "
                "were in the database, and are not back.",
            )
        for id in read_state(folder, row.refs).lfs:
            if os.path.exists(folder.file(id)):
                with reading(folder.file(id)) as file:
                    api.upload_to_lfs(row.name, id, file)
