"""Finding the Gitea or Forgejo that serves a root: its app.ini, its own Git config and its program."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gclane.git.owner import LARGEST_FILE, Owner, read_text
from gclane.git.running import GITEA_HOOKS
from gclane.hosts.gitea.ini import AppIni
from gclane.hosts.gitea.layout import APP_INIS_BELOW, ROOT_NAMES, Layout, read_layouts
from gclane.repo.policy import GcPolicy
from gclane.repo.root.walk import readable_repositories
from gclane.util.errors import Refused
from gclane.util.fs import is_within, read_or_empty, read_start

# Gitea writes its hook into every repository, so a few tell as much as all. Forgejo 16 writes none.
SAMPLE = 20
NAME_APP_INI = (
    "Let the repositories' owner read this root's app.ini, and if it is elsewhere, set gitea_config."
)
SYSTEM_APP_INIS = ("/etc/gitea/app.ini", "/etc/forgejo/app.ini")
# From the root. The last two are the rootless images' second volume, as their manuals' compose files have it.
_APP_INIS = (
    *(f"{up}/{below}" for up in ("..", "../..") for below in APP_INIS_BELOW),
    *SYSTEM_APP_INIS,
    *("../../../config/app.ini", "../../../conf/app.ini"),
)
# From the root: the default layout, a root beside data/, and the two container images.
_HOMES = ("../home", "../data/home", "../../gitea/home", "../../home")


class Gitea(NamedTuple):
    """What the disk tells of the Gitea or Forgejo that serves a root."""

    root: str
    layout: Layout | None
    gitconfig: str | None
    program: str | None  # as its hooks name it
    why_no_layout: str  # a sentence

    @property
    def app_ini(self) -> str | None:
        return self.layout.app_ini if self.layout else None

    @property
    def ini(self) -> AppIni:
        return self.layout.ini if self.layout else AppIni()

    @property
    def imposed(self) -> dict[str, str]:
        """app.ini's [git.config], which Gitea writes into its Git config at every start."""
        return {key.lower(): value for key, value in self.ini.sections.get("git.config", {}).items()}

    def is_scheduled(self, task: str) -> bool | None:
        """Whether app.ini turns a cron task on; None if it does not say."""
        return self.ini.switch(f"cron.{task}", "ENABLED")

    @property
    def why_no_sign_in(self) -> Refused | None:
        """Why it signs nobody in to another program. Before Gitea 1.22, the key was ENABLE."""
        switches = (self.ini.switch("oauth2", key) for key in ("ENABLED", "ENABLE"))
        if next((each for each in switches if each is not None), True):
            return None
        remedy = 'Set ENABLED = true under [oauth2] in app.ini and restart Gitea, or set sign_in = "token".'
        return Refused("OAuth2 is off in Gitea, so nobody can sign in through it.", remedy)

    @property
    def gc_is_auto(self) -> bool:
        """Whether its gc task runs `git gc --auto`, which does nothing where gc.auto is 0."""
        return self.ini.get("cron.git_gc_repos", "ARGS", self.ini.get("git", "GC_ARGS")).split() == ["--auto"]

    def require_layout(self) -> Layout:
        if not self.layout:
            raise Refused(self.why_no_layout, NAME_APP_INI)
        return self.layout


def find_gitea(policy: GcPolicy, git_dirs: Sequence[str]) -> Gitea | None:
    """The Gitea that has these repositories of the root, which have one owner. None if none has."""
    if not (root := policy.root):
        return None
    owner = Owner.of(git_dirs[0] if git_dirs else root)
    hooks = (f"{git_dir}/{name}" for git_dir in git_dirs[:SAMPLE] for name in GITEA_HOOKS)
    hook = next((_read(path, owner) + "\n" for path in hooks if os.path.lexists(path)), "")
    if not (hook or policy.gitea_config) and os.path.exists(root + "/../.gitolite.rc"):
        return None
    program, named = _command_in(hook)
    layout, why_no_layout = _find_layout(root, owner, policy.gitea_config, named)
    is_named = policy.gitea_config or os.path.basename(root) in ROOT_NAMES
    if not (hook or layout or is_named or _configs_beside(root, owner)):
        return None
    gitconfig = layout.gitconfig if layout and is_giteas_config(layout.gitconfig, owner) else None
    return Gitea(root, layout, gitconfig, program, why_no_layout)


def gitea_of(policy: GcPolicy) -> Gitea | None:
    """The Gitea that serves a root, judged by its first few repositories."""
    return find_gitea(policy, [repo.git_dir for repo in islice(readable_repositories(policy.root), SAMPLE)])


def is_giteas_config(file: str, owner: Owner) -> bool:
    # Gitea always sets this key, for its pull requests by push; hardly anybody else does.
    return bool(re.search(r"(?i)procReceiveRefs *= *refs/for", _read(file, owner)))


def root_below(folder: str) -> str | None:
    """The root below a folder that is Gitea's work folder, its data folder or a container's volume."""
    owner = Owner.of(folder)
    places = [*(f"{folder}/{up}{below}" for up in ("", "../") for below in APP_INIS_BELOW), *SYSTEM_APP_INIS]
    for app_ini in map(os.path.normpath, places):
        with suppress(OSError, ValueError):
            for layout in read_layouts(app_ini, owner):
                for root in _endings_below(folder, layout.roots):
                    if root != folder and is_within(root, folder) and layout.leading_to(root):
                        return root
    return None


def _endings_below(folder: str, paths: list[str]) -> Iterator[str]:
    """The paths as they are, and each ending of them below the folder, where that is a folder."""
    for path in paths:
        parts = path.split("/")
        spellings = (path, *(os.path.join(folder, *parts[start:]) for start in range(1, len(parts))))
        yield from map(os.path.realpath, filter(os.path.isdir, spellings))


def _configs_beside(root: str, owner: Owner) -> list[str]:
    """The Git configs of a Gitea that lie near the root, less those that an app.ini there accounts for."""
    files = (os.path.normpath(f"{root}/{home}/.gitconfig") for home in _HOMES)
    if not (configs := {file for file in files if is_giteas_config(file, owner)}):
        return []
    for place in _APP_INIS:
        with suppress(OSError, ValueError):
            configs -= {
                each.gitconfig for each in read_layouts(os.path.normpath(os.path.join(root, place)), owner)
            }
    return sorted(configs)


def _command_in(hook: str) -> tuple[str | None, str | None]:
    """The program that one of Gitea's hooks runs, and the app.ini that it gives it."""
    for line in hook.splitlines():
        with suppress(ValueError):
            words = shlex.split(line, comments=True)
            if option := next((word for word in words if word.startswith("--config=")), None):
                return words[0], option.removeprefix("--config=")
    return None, None


def _find_layout(
    root: str, owner: Owner, chosen: str | None, in_hook: str | None
) -> tuple[Layout | None, str]:
    """The first app.ini that leads to this very root, or else why none does. A `chosen` one has no rival."""
    usual = (os.path.normpath(os.path.join(root, place)) for place in _APP_INIS)
    places = [chosen] if chosen else [*filter(None, [in_hook]), *usual]
    why = f"{chosen} does not exist." if chosen else "No app.ini was found that has this root."
    for app_ini in places:
        try:
            layouts = read_layouts(app_ini, owner)
        except (OSError, ValueError) as error:
            why = f"{app_ini} cannot be read ({getattr(error, 'strerror', error)})."
            continue
        if layout := next(filter(None, (each.leading_to(root) for each in layouts)), None):
            return layout, ""
        if layouts and app_ini == in_hook and not any(map(os.path.exists, layouts[0].roots)):
            return layouts[0], ""  # its root is no other Gitea's, and ours names it
        if layouts and chosen:
            why = f"{chosen} has the root {layouts[0].roots[0]}, which is not {root}."
    return None, why


def has_pull_requests(git_dir: str) -> bool:
    """Whether a repository may have pull requests of its own, judged by its files.

    A mirror's refs/pull are its source's, and a reftable may hold any ref.
    """
    if re.search(rb"(?m)^\tfetch = \+refs/\*:refs/\*$", read_start(git_dir + "/config", LARGEST_FILE)):
        return False
    is_loose = any(os.path.isdir(f"{git_dir}/{name}") for name in ("refs/pull", "reftable"))
    return is_loose or b" refs/pull/" in read_or_empty(git_dir + "/packed-refs")


def gitea_configs(policy: GcPolicy, git_dir: str) -> list[str]:
    """Gitea's own global Git config for this repository.

    With no app.ini, it is any that lies near the root. That guess is safe, since it can only keep more.
    """
    gitea = find_gitea(policy, [git_dir])
    if gitea and not gitea.layout:
        return _configs_beside(gitea.root, Owner.of(git_dir))
    return [gitea.gitconfig] if gitea and gitea.gitconfig else []


def _read(path: str, owner: Owner) -> str:
    """A file's text, or nothing if it cannot be read."""
    with suppress(OSError, ValueError):
        return read_text(path, owner) or ""
    return ""
