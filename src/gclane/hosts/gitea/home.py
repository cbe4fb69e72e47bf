"""Finding, from the root alone, the global Git config that Gitea or Forgejo keeps for itself."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gclane.git.owner import LARGEST_FILE, Owner, read_text
from gclane.repo.root.walk import readable_repositories
from gclane.util.fs import read_or_empty, read_start

# Gitea writes its hook into every repository, so a few tell as much as all. Forgejo 16 writes none.
SAMPLE = 20
# From the root: the default layout, a root beside data/, and the two container images.
_HOMES = ("../home", "../data/home", "../../gitea/home", "../../home")
_HOOKS = [f"{hook}.d/{host}" for hook in ("post-receive", "pre-receive") for host in ("gitea", "forgejo")]
_ROOT_NAMES = ("gitea-repositories", "forgejo-repositories")
_APP_INIS = ("/etc/forgejo", "/etc/gitea", "../custom/conf", "../../custom/conf", "../conf")


class Gitea(NamedTuple):
    """What the disk tells of the Gitea or Forgejo that serves a root."""

    gitconfig: str | None
    app_ini: str | None
    imposed: dict[str, str]  # app.ini's [git.config], which Gitea writes into the config at every start
    ini: dict[str, dict[str, str]]
    lfs_folders: tuple[str, ...] = ()  # where its LFS files may be, if they are on a disk

    def is_scheduled(self, task: str) -> bool | None:
        """Whether app.ini turns a cron task on; None if it does not say. It inherits from [cron]."""
        said = self.ini.get(f"cron.{task}", {}).get("enabled", self.ini.get("cron", {}).get("enabled"))
        return None if said is None else said.lower() in ("true", "t", "1", "yes", "y", "on")

    @property
    def may_keep_lfs_elsewhere(self) -> bool:
        """Whether its LFS files may be in S3 or its like, or where only an unread app.ini would tell."""
        if not self.ini:
            return not any(map(os.path.isdir, self.lfs_folders))
        kinds = (
            self.ini.get(section, {}).get("storage_type") for section in ("lfs", "storage.lfs", "storage")
        )
        return next(filter(None, kinds), "local") != "local"

    @property
    def gc_is_auto(self) -> bool:
        """Whether its gc task runs `git gc --auto`, which does nothing where gc.auto is 0."""
        default = self.ini.get("git", {}).get("gc_args", "")
        return self.ini.get("cron.git_gc_repos", {}).get("args", default).split() == ["--auto"]


def find_gitea(root: str, git_dirs: Sequence[str], owner: Owner, last_resort: str | None) -> Gitea | None:
    """Find the app.ini and Git config of the Gitea that has these repositories. None if none has.

    `last_resort` is one more Git config to try, if the repositories have Gitea's hook.
    """
    hooks = (f"{git_dir}/hooks/{name}" for git_dir in git_dirs[:SAMPLE] for name in _HOOKS)
    hook = "".join(_read(path, owner) + "\n" for path in hooks if os.path.lexists(path))
    if not hook and os.path.exists(root + "/../.gitolite.rc"):
        return None
    named = re.search(r"""--config=(?:'([^'\n]+)'|"([^"\n]+)"|(\S+))""", hook)
    app_ini = named[named.lastindex or 0] if named else _app_ini_naming(root, owner)
    ini = _parse_ini(_read(app_ini, owner) if app_ini else "")
    work = ini.get("", {}).get("work_path") or os.path.join(os.path.dirname(app_ini or "/"), "../..")
    data = os.path.join(work, ini.get("server", {}).get("app_data_path") or "data")
    homes = [os.path.join(data, ini.get("git", {}).get("home_path") or "home")] if ini else []
    homes += [os.path.join(root, home) for home in _HOMES]
    files = [os.path.normpath(home + "/.gitconfig") for home in homes]
    if hook and last_resort:
        files.append(last_resort)
    gitconfig = next((file for file in files if _is_giteas_config(file, owner)), None)
    if not (hook or app_ini or gitconfig or os.path.basename(root) in _ROOT_NAMES):
        return None
    return Gitea(
        gitconfig=gitconfig,
        app_ini=app_ini,
        imposed=ini.get("git.config", {}),
        ini=ini,
        lfs_folders=_lfs_folders(root, ini, work, data),
    )


def _is_giteas_config(file: str, owner: Owner) -> bool:
    # Gitea always sets this key, for its pull requests by push; hardly anybody else does.
    return bool(re.search(r"(?i)procReceiveRefs *= *refs/for", _read(file, owner)))


def _lfs_folders(root: str, ini: dict[str, dict[str, str]], work: str, data: str) -> tuple[str, ...]:
    """Where Gitea's LFS files may be: the folders that app.ini names, and then the usual ones."""
    named = (
        *(ini.get(section, {}).get("path") for section in ("lfs", "storage.lfs")),
        ini.get("server", {}).get("lfs_content_path"),
    )
    folders = [os.path.join(base, path) for path in named if path for base in (work, data)]
    if ini:
        folders.append(os.path.join(data, ini.get("storage", {}).get("path", ""), "lfs"))
    folders += (os.path.normpath(os.path.join(root, place)) for place in ("../lfs", "../data/lfs"))
    return tuple(folders)


def gitea_of(root: str) -> Gitea | None:
    """The Gitea that serves a root, judged by its first few repositories."""
    repos = [repo.git_dir for repo in islice(readable_repositories(root), SAMPLE)]
    return find_gitea(root, repos, Owner.of(repos[0] if repos else root), None)


def has_pull_requests(git_dir: str) -> bool:
    """Whether a repository may have pull requests of its own, judged by its files.

    A mirror's refs/pull are its source's, and a reftable may hold any ref.
    """
    if re.search(rb"(?m)^\tfetch = \+refs/\*:refs/\*$", read_start(git_dir + "/config", LARGEST_FILE)):
        return False
    is_loose = any(os.path.isdir(f"{git_dir}/{name}") for name in ("refs/pull", "reftable"))
    return is_loose or b" refs/pull/" in read_or_empty(git_dir + "/packed-refs")


def gitea_configs(root: str | None, git_dir: str) -> list[str]:
    """Gitea's own global Git config for this repository, as a list of one file or none."""
    gitea = find_gitea(root, [git_dir], Owner.of(git_dir), None) if root else None
    return [gitea.gitconfig] if gitea and gitea.gitconfig else []


def _app_ini_naming(root: str, owner: Owner) -> str | None:
    """The app.ini, in one of the usual places, that names this root as its repositories' ROOT."""
    for place in _APP_INIS:
        app_ini = os.path.normpath(os.path.join(root, place, "app.ini"))
        named = _parse_ini(_read(app_ini, owner)).get("repository", {}).get("root", "")
        if os.path.isabs(named) and os.path.realpath(named) == root:
            return app_ini
    return None


def _read(path: str, owner: Owner) -> str:
    """A file's text, or nothing if it cannot be read."""
    with suppress(OSError, ValueError):
        return read_text(path, owner) or ""
    return ""


def _parse_ini(text: str) -> dict[str, dict[str, str]]:
    """The values of an app.ini, by section and key in lower case.

    This is not configparser, which refuses keys before the first section and Gitea's quoted blocks.
    """
    sections: dict[str, dict[str, str]] = {}
    section = ""
    for line in text.splitlines():
        if header := re.match(r"\s*\[(.+?)\]", line):
            section = header[1].lower()
        elif pair := re.match(r"\s*([\w.]+)\s*=\s*(?:`(.*)`|\"(.*)\"|([^;#]*))", line):
            sections.setdefault(section, {})[pair[1].lower()] = pair[pair.lastindex or 0].strip()
    return sections
