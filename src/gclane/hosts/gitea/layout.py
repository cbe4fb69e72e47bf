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
    def lfs_folders(self) -> list[str]:
        """Where its LFS files may be: the folders that it names, and the default."""
        keys = (("lfs", "PATH"), ("storage.lfs", "PATH"), ("server", "LFS_CONTENT_PATH"))
        named = (self.ini.sections.get(section, {}).get(key) for section, key in keys)
        folders = [os.path.join(base, path) for path in named if path for base in (self.work, self.data)]
        return list(
            map(self.here, [*folders, os.path.join(self.data, self.ini.get("storage", "PATH"), "lfs")])
        )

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
