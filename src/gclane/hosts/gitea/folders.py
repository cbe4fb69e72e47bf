"""Gitea's large folders beside the repositories, where its disk often goes."""

import os
from dataclasses import dataclass

from gclane.hosts.gitea.home import gitea_of
from gclane.repo.policy import GcPolicy
from gclane.repo.root.names import name_of
from gclane.util.units import MIB
from gclane.util.usage import Usage

ARCHIVES = "Archives for downloads"
# Smaller folders that are no repositories explain nothing about a full disk.
LARGE = MIB

_ADMIN = "In Gitea's Site Administration"
# By their names among its stores.
_STORES = {
    "repo-archive": (ARCHIVES, f"{_ADMIN}: Delete all repositories' archives"),
    "packages": ("Packages", f"{_ADMIN}: Packages; or their owners' cleanup rules"),
    "attachments": ("Attachments", "Deleting them from issues and releases"),
    "actions_artifacts": ("Artifacts of Actions", "ARTIFACT_RETENTION_DAYS under [actions] in app.ini"),
    "actions_log": ("Logs of Actions", "LOG_RETENTION_DAYS under [actions] in app.ini"),
}


@dataclass(frozen=True)
class HostFolder:
    label: str
    path: str
    size: int
    freed_by: str


def giteas_folders(policy: GcPolicy) -> tuple[HostFolder, ...]:
    """Those that are large, the largest first. None if the root has no Gitea whose app.ini is known."""
    if not ((gitea := gitea_of(policy)) and (layout := gitea.layout)):
        return ()
    places = [
        (*words, folder)
        for name, words in _STORES.items()
        for type, folder in [layout.storage(name)]
        if type == "local"
    ]
    places += (
        ("Logs", "Deleting old ones, or MAX_DAYS under [log.file] in app.ini", layout.log_folder),
        (
            "Search indexes",
            "Deleting them while Gitea is stopped; it makes them again",
            layout.here(layout.data + "/indexers"),
        ),
        ("Temporary files", "Deleting them while Gitea is stopped", layout.here(layout.data + "/tmp")),
        ("Database", "nothing can be done, since Gitea needs all of it", layout.sqlite_file),
    )
    sized = (
        HostFolder(label, name_of(path), Usage.of(os.path.realpath(path), account=True).total, freed_by)
        for label, freed_by, path in places
    )
    return tuple(sorted((each for each in sized if each.size >= LARGE), key=lambda each: -each.size))
