"""Where an app.ini puts Gitea's files, and what those paths are here if they are a container's."""

import os
from dataclasses import dataclass

from gclane.git.owner import Owner, read_text
from gclane.hosts.gitea.ini import AppIni
from gclane.util.fs import is_within

ROOT_NAMES = ("gitea-repositories", "forgejo-repositories")
# What the packages and the rootless images give as the work path, where app.ini is in /etc.
_WORK_PATHS = ("/var/lib/gitea", "/var/lib/forgejo")
# From a work folder or a container's volume.
APP_INIS_BELOW = ("custom/conf/app.ini", "gitea/conf/app.ini", "conf/app.ini")
# The stores that hold what people made: each with its feature's section, and an older key for its path.
STORAGES = {
    "lfs": ("lfs", ("server", "LFS_CONTENT_PATH")),
    "attachments": ("attachment", None),
    "packages": ("packages", None),
    "avatars": ("avatar", ("picture", "AVATAR_UPLOAD_PATH")),
    "repo-avatars": ("repo-avatar", ("picture", "REPOSITORY_AVATAR_UPLOAD_PATH")),
    "actions_log": ("", None),
    "actions_artifacts": ("actions.artifacts", None),
}


@dataclass(frozen=True)
class Layout:
    """An app.ini, with the one mapping from Gitea's paths to ours."""

    app_ini: str
    ini: AppIni
    work: str  # as Gitea names it
    theirs: str = "/"  # a folder as Gitea names it
    ours: str = "/"  # the same folder here

    @property
    def is_contained(self) -> bool:
        return self.theirs != self.ours

    def here(self, path: str) -> str:
        """Our name for one of Gitea's absolute paths."""
        path = os.path.normpath(path)
        if not is_within(path, self.theirs):
            return path
        return os.path.normpath(os.path.join(self.ours, os.path.relpath(path, self.theirs)))

    @property
    def data(self) -> str:
        """Its data folder, as Gitea names it."""
        return os.path.join(self.work, self.ini.get("server", "APP_DATA_PATH", "data"))

    @property
    def roots(self) -> list[str]:
        """Its root as Gitea names it, or the defaults of Gitea and Forgejo if it names none."""
        named = self.ini.get("repository", "ROOT")
        paths = [os.path.join(self.work, named)] if named else [f"{self.data}/{name}" for name in ROOT_NAMES]
        return list(map(os.path.normpath, paths))

    @property
    def gitconfig(self) -> str:
        return self.here(os.path.join(self.data, self.ini.get("git", "HOME_PATH", "home"), ".gitconfig"))

    @property
    def lfs_storage(self) -> tuple[str, str]:
        return self.storage("lfs")

    def storage(self, name: str) -> tuple[str, str]:
        """The type of a store, such as local or minio, and the folder that a local one has here."""
        sections, own = self.ini.sections, f"storage.{name}"
        feature, older_key = STORAGES.get(name, (name, None))

        def written(section: str, key: str) -> str:
            return self.ini.get(section, key) if key in sections.get(section, ()) else ""

        named = written(feature, "PATH") or (self.ini.get(*older_key) if older_key else "")
        # The section that says what the store is: the first that gives a type, or the one that it names.
        if type := written(feature, "STORAGE_TYPE"):
            section = feature
        elif own in sections and ((type := self.ini.get(own, "STORAGE_TYPE")) or self.ini.get(own, "PATH")):
            section = own
        else:
            section, type = "storage", self.ini.get("storage", "STORAGE_TYPE")
        if section != "storage" and f"storage.{type}" in sections:
            section, type = f"storage.{type}", written(f"storage.{type}", "STORAGE_TYPE") or type
        if section != own and feature not in sections:
            named = named or written(own, "PATH")
        base = "" if section == feature else written(section, "PATH")
        below = named or (name if section == "storage" or not base else "")
        return type or "local", self.here(os.path.join(self.data, base, below))

    @property
    def log_folder(self) -> str:
        return self.here(os.path.join(self.work, self.ini.get("log", "ROOT_PATH", "log")))

    @property
    def sqlite_file(self) -> str:
        named = self.ini.get("database", "PATH", f"{self.data}/gitea.db")
        return self.here(os.path.join(self.work, named))

    def leading_to(self, root: str) -> "Layout | None":
        """This layout, mapped so that its root is ours. None if it is another Gitea's.

        A container's root ends as ours does, and what comes before that is the volume.
        """
        if any(os.path.realpath(path) == root for path in self.roots):
            return self
        for path in self.roots:
            theirs, ours = path, root
            while os.path.basename(theirs) == os.path.basename(ours) != "":
                theirs, ours = os.path.dirname(theirs), os.path.dirname(ours)
            mapped = Layout(self.app_ini, self.ini, self.work, theirs, ours)
            # A root that is here under Gitea's own name for it is no container's, unless the volume says so.
            is_in_volume = ours != "/" and is_within(os.path.realpath(self.app_ini), ours)
            is_apart = not os.path.exists(path) and os.path.isdir(mapped.here(self.data))
            if ours != root and (is_in_volume or is_apart):
                return mapped
        return None


def read_layouts(app_ini: str, owner: Owner) -> list[Layout]:
    """What an app.ini says, once for each work path that Gitea may have. None if the file is not there.

    Raises `OSError` or `ValueError` if it cannot be read.
    """
    if (text := read_text(app_ini, owner)) is None:
        return []
    ini = AppIni(text)
    beside = os.path.normpath(app_ini + "/../../..")
    named = ini.get("DEFAULT", "WORK_PATH")
    return [Layout(app_ini, ini, work) for work in ([named] if named else [beside, *_WORK_PATHS])]
