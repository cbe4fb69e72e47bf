"""Git's own gc, which a push starts: where it is on, and turning it off.

Git is asked once for each owner, and again only for a repository whose config could change the answer.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gclane.doctor.config_edits import Editor, Values, git_config
from gclane.git.command import ConfigEntry, config_entries
from gclane.git.owner import Owner, home_of, read_text
from gclane.hosts.gitea.home import Gitea, find_gitea, is_giteas_config
from gclane.repo.policy import GcPolicy
from gclane.repo.root.names import Repo
from gclane.repo.root.walk import RootWalk

# Each of the three is the one that counts in some version of Git, or for some command that a host runs.
OFF = {"receive.autogc": "false", "gc.auto": "0", "maintenance.auto": "false"}
_INCLUDES = re.compile(r"(?i)\[\s*include|worktreeconfig")
_MAY_MATTER = re.compile(rf"{_INCLUDES.pattern}|\bauto(gc)?\b")
_NEVER_SET = dict.fromkeys(OFF, "default")

HomeOf = Callable[[int], str | None]
# The keys that leave it on, each with the scope that decides: default, system, global, local or worktree.
On = Mapping[str, str]


@dataclass
class Pusher:
    """Whoever runs Git when these repositories are pushed to: their owner, or Gitea."""

    owner: Owner
    env: dict[str, str]
    gitconfig: str | None
    gitea: Gitea | None
    by_default: On = field(default_factory=dict)  # so also in a repository that is made later
    repos: dict[Repo, On] = field(default_factory=dict)  # only those where it is on
    unreadable: list[str] = field(default_factory=list)
    registered: set[str] = field(default_factory=set)  # the folders that git maintenance visits

    @property
    def on(self) -> bool:
        """Whether Git's own gc is on anywhere, or will be after Gitea's next start."""
        return bool(self.by_default or self.repos or self.overruled)

    @property
    def overruled(self) -> list[str]:
        """The keys that Gitea turns on again at its next start."""
        imposed = self.gitea.imposed if self.gitea else {}
        return [key for key in OFF if key in imposed and not _is_off(key, imposed[key])]


def examine(policy: GcPolicy, repos: Sequence[Repo], home_of: HomeOf = home_of) -> list[Pusher]:
    """Find where Git's own gc is on. Returns one Pusher for each owner of these repositories."""
    git, root = policy.git, policy.root or ""
    owned: dict[int, list[Repo]] = defaultdict(list)
    owners: dict[int, Owner] = {}
    for repo in repos:
        with suppress(OSError):  # removed since it was listed
            owner = Owner.of(repo.git_dir)
            owners.setdefault(owner.uid, owner)
            owned[owner.uid].append(repo)
    pushers = []
    for owner in owners.values() or [Owner.of(root)]:
        pusher = _pusher(policy, owner, owned[owner.uid], home_of)
        pushers.append(pusher)
        _read_configs(git, root, pusher, owned[owner.uid])
    return pushers


def gc_auto_is_off(policy: GcPolicy) -> bool:
    """Whether `git gc --auto` is known to do nothing, in every repository."""
    walk = RootWalk(policy.root or "")
    pushers = examine(policy, list(walk.repositories()))
    return not walk.unreadable and not any(
        each.unreadable
        or any("gc.auto" in on for on in (each.by_default, each.overruled, *each.repos.values()))
        for each in pushers
    )


def other_gc(policy: GcPolicy, repo: Repo) -> str | None:
    """What else may prune a repository unasked, and how to stop that. It knows nothing of our grace."""
    (pusher,) = examine(policy, [repo])
    if pusher.repos or pusher.overruled or pusher.unreadable:
        return "Git's own gc is on here, and any push may delete it; gclane doctor --fix turns that off"
    if repo.git_dir.removesuffix("/.git") in pusher.registered:
        return "git maintenance may delete it; git maintenance unregister stops that"
    if (gitea := pusher.gitea) and (
        gitea.is_scheduled("repo_maintenance")
        or (gitea.is_scheduled("git_gc_repos") and not gitea.gc_is_auto)
    ):
        return "Gitea's own gc task may delete it; gclane doctor says how to turn that off"
    return None


def turn_off(policy: GcPolicy, repos: Sequence[Repo], editor: Editor, home_of: HomeOf = home_of) -> None:
    """Turn Git's own gc off: in global configs first, then in repositories where that was not enough."""
    root = policy.root or ""
    for pusher in examine(policy, repos, home_of):
        if not (pusher.by_default and pusher.gitconfig):
            continue
        if pusher.gitea:
            editor.set([(pusher.gitconfig, pusher.owner, _off_values(pusher.by_default))])
            continue
        # Only for this root, so that the user's other repositories keep their gc.
        included = f"{pusher.gitconfig}-gclane-{hashlib.sha256(os.fsencode(root)).hexdigest()[:8]}"
        troubles_before = len(editor.outcome.troubles)
        editor.set(
            [(pusher.gitconfig, pusher.owner, ((f"includeIf.{_include_condition(root)}.path", included),))]
        )
        if len(editor.outcome.troubles) == troubles_before:
            editor.set([(included, pusher.owner, _off_values(OFF))])
    editor.set(edit for pusher in examine(policy, repos, home_of) for edit in _repo_edits(pusher))


def _repo_edits(pusher: Pusher) -> Iterator[tuple[str, Owner, Values]]:
    """The edits to repositories' own configs that turn Git's gc off: a file, its owner and its values."""
    for repo, on in pusher.repos.items():
        files: dict[str, dict[str, str]] = defaultdict(dict)
        for key, scope in on.items():
            # Three lines in app.ini are better than an edit to each of Gitea's repositories.
            if scope in ("local", "worktree") or not pusher.gitea:
                files["config.worktree" if scope == "worktree" else "config"][key] = scope
        for file, keys in files.items():
            yield f"{repo.git_dir}/{file}", pusher.owner, _off_values(keys)


def _pusher(policy: GcPolicy, owner: Owner, repos: list[Repo], home_of: HomeOf) -> Pusher:
    """The owner's Pusher, with the environment and global config that Git has during a push."""
    own = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") if owner.uid == os.geteuid() else ()
    names = (*own, "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
    env = {name: os.environ[name] for name in names if os.environ.get(name)}
    if "HOME" not in env and (home := home_of(owner.uid)):
        env["HOME"] = home
    gitconfig = _global_config(env)
    if gitea := find_gitea(policy, [repo.git_dir for repo in repos]):
        # Where its HOME_PATH is its user's home, the user's config is its own.
        gitconfig = gitea.gitconfig or (
            gitconfig if gitconfig and is_giteas_config(gitconfig, owner) else None
        )
        env = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": gitconfig or os.devnull}
    return Pusher(owner, env, gitconfig, gitea)


def _global_config(env: Mapping[str, str]) -> str | None:
    """The file that `git config --global` would write."""
    if named := env.get("GIT_CONFIG_GLOBAL"):
        return None if named == os.devnull else os.path.abspath(named)
    if not os.path.isdir(home := env.get("HOME", "")):
        return None
    usual = home + "/.gitconfig"
    xdg = env.get("XDG_CONFIG_HOME", home + "/.config") + "/git/config"
    return os.path.abspath(xdg if os.path.exists(xdg) and not os.path.exists(usual) else usual)


def _read_configs(git: str, root: str, pusher: Pusher, repos: list[Repo]) -> None:
    """Read the configs, and fill in the pusher: where Git's own gc is on, and what cannot be read."""
    try:
        defaults, conditional = _defaults(git, root, pusher)
    except OSError as error:
        pusher.unreadable.append(f"{pusher.gitconfig or 'the global config'} ({error.strerror})")
        return
    pusher.by_default = _left_on(defaults)
    pusher.registered = {entry.value for entry in defaults if entry.key == "maintenance.repo"}
    answers: dict[str, On] = {}
    for repo in repos:
        try:
            text = read_text(repo.git_dir + "/config", pusher.owner) or ""
            if not (conditional or _MAY_MATTER.search(text)):
                on = pusher.by_default
            elif conditional or _INCLUDES.search(text):
                on = _left_on(_list_config(git, pusher, GIT_DIR=repo.git_dir))
            elif (known := answers.get(text)) is not None:
                on = known
            else:
                own = _list_config(git, pusher, f"--file={repo.git_dir}/config")
                on = answers[text] = _left_on([*defaults, *(entry._replace(scope="local") for entry in own)])
        except OSError as error:
            pusher.unreadable.append(f"{repo.name} ({error.strerror})")
            continue
        if on:
            pusher.repos[repo] = on


def _defaults(git: str, root: str, pusher: Pusher) -> tuple[list[ConfigEntry], bool]:
    """What holds in every repository of the root, and whether other conditions may make some differ."""
    entries, conditional = [], False
    for entry in _list_config(git, pusher):
        entries.append(entry)
        if entry.key.startswith("includeif."):
            path = re.sub(r"^~(?=/)", lambda _: pusher.env.get("HOME", ""), entry.value)
            path = os.path.join(os.path.dirname(entry.file), path)
            if not _MAY_MATTER.search(read_text(path, pusher.owner) or ""):
                continue
            if entry.key == f"includeif.{_include_condition(root)}.path":
                entries += [
                    each._replace(scope=entry.scope) for each in _list_config(git, pusher, "--file", path)
                ]
            else:
                conditional = conditional or not _is_elsewhere(entry.key, root)
    if pusher.gitea and not pusher.gitconfig:
        entries += [ConfigEntry("global", "", key, value) for key, value in pusher.gitea.imposed.items()]
    return entries, conditional


def _list_config(git: str, pusher: Pusher, *source: str, **env: str) -> list[ConfigEntry]:
    """The entries that `git config --list` gives as the pusher, with includes followed."""
    options = ("--list", "--includes", "--null", "--show-scope", "--show-origin")
    return config_entries(git_config(git, *source, *options, env=pusher.env | env, owner=pusher.owner))


def _left_on(entries: list[ConfigEntry]) -> On:
    """The keys that these entries do not turn off, each with the scope that decides."""
    last = {entry.key: entry for entry in entries if entry.key in OFF}
    scopes = _NEVER_SET | {key: entry.scope for key, entry in last.items()}
    return {
        key: scope for key, scope in scopes.items() if not (key in last and _is_off(key, last[key].value))
    }


def _is_off(key: str, value: str) -> bool:
    pattern = r"(0+|-\d+)[kmg]?" if key == "gc.auto" else r"false|no|off|0+|"
    return bool(re.fullmatch(pattern, value.lower()))


def _off_values(keys: Mapping[str, str]) -> Values:
    """Each of these keys with the value that turns it off."""
    return tuple((key, OFF[key]) for key in keys)


def _include_condition(root: str) -> str:
    """The includeIf condition that matches every repository below the root.

    The root's own wildcards mean themselves. A config cannot spell a newline here, so ? stands for it.
    """
    return "gitdir:" + re.sub(r"[][*?\\]", r"\\\g<0>", root.rstrip("/")).replace("\n", "?") + "/"


def _is_elsewhere(key: str, root: str) -> bool:
    """Whether an include is for a plainly named folder that has nothing in common with the root."""
    folder = re.fullmatch(r"includeif\.gitdir:(/[^][*?\\]*/)\.path", key)
    return bool(folder and not (folder[1].startswith(root + "/") or (root + "/").startswith(folder[1])))
