"""What Git's config says about how a repository may be maintained.

The owner's, the host's and the system's config count only for how long things are kept, and whichever of
them all keeps most wins.
"""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gclane.git.command import ConfigEntry, Git, is_on, size_in
from gclane.git.failures import failure, is_transient
from gclane.git.owner import Owner, home_of
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.units import DAY

# Git reads a bare `90` as the year 1990. Whatever lies that far back means "never".
NEVER = 20 * 365 * DAY
# That of git gc --aggressive.
FRESH_WINDOW = 250
_REFLOG_KEY = re.compile(r"gc\.(.*\.)?reflogexpire(unreachable)?", re.DOTALL)
_REFLOG_DEFAULTS = {"gc.reflogexpire": "90.days.ago", "gc.reflogexpireunreachable": "30.days.ago"}
# An extension or a value that is not here may keep refs or objects where gclane does not look.
_KNOWN_EXTENSIONS = re.compile(
    r"(noop|noop-v1|preciousobjects|partialclone|worktreeconfig|relativeworktrees|submodulepathconfig)=.*"
    r"|objectformat=sha(1|256)|refstorage=(files|reftable)"
)


@dataclass(frozen=True)
class RepoConfig:
    id_length: int = 20
    precious: bool = False
    partial: bool = False
    own_grace: float = 0  # seconds
    keeps_everything: str | None = None  # why no object may be deleted
    reflog_expiry: Mapping[str, str] | None = field(default_factory=dict)  # by key; None expires no entry
    bitmaps: bool = True
    commit_graph: bool = True
    pack_refs: bool = True
    pack_size_limit: int = 0  # none
    window: int = FRESH_WINDOW  # for deltas that are computed afresh


def outer_configs(git_dir: str) -> list[str]:
    """The global config files of a repository's owner. They need not exist."""
    owner = Owner.of(git_dir)
    homes = [home_of(owner.uid)]
    files = [os.environ.get("GIT_CONFIG_SYSTEM")]
    if owner.uid == os.geteuid():
        # A HOME that cannot be entered is left over from sudo, and Git ignores it too.
        if os.access(own_home := os.environ.get("HOME", ""), os.X_OK):
            homes.append(own_home)
        xdg = os.environ.get("XDG_CONFIG_HOME")
        files += os.environ.get("GIT_CONFIG_GLOBAL"), xdg and xdg + "/git/config"
    files += (f"{home}/{name}" for home in homes if home for name in (".gitconfig", ".config/git/config"))
    return list(dict.fromkeys(os.path.abspath(file) for file in (*files, os.devnull) if file))


def read_repo_config(git: Git, host_configs: list[str], now: float) -> RepoConfig:
    """Read the repository's own config, and the expiry settings of the configs outside it."""
    unreadable = False
    try:
        entries = git.read_config(outer_configs(git.git_dir) + host_configs)
    except JobFailure as error:
        if error.code is not ErrorCode.CRASHED:
            raise
        entries, unreadable = git.read_config(), True
    config = {entry.key: entry.value for entry in entries if entry.is_local}
    # Within one file the last value counts, as in Git.
    expiries = {(e.file, e.key): e for e in entries if re.fullmatch(r"(?s)gc\..*expire.*", e.key)}.values()
    prune = [entry.value for entry in expiries if entry.key == "gc.pruneexpire"]
    own_grace = max(0, now - min(_cutoffs(git, prune).values(), default=now))

    reasons = _unknown_extensions(config)
    if not config:
        reasons.append("its config is missing or empty; see gclane check")
    if unreadable:
        reasons.append("a global or system Git config cannot be read; gclane doctor names it")
    if own_grace > NEVER:
        reasons.append(f"gc.pruneExpire is {_longest(git, prune)!r}")
    if any(entry.key == "gc.recentobjectshook" for entry in entries):
        reasons.append("gc.recentObjectsHook is set, and gclane runs no program that a config names")
    bare = is_on(config, "core.bare", True)
    return RepoConfig(
        pack_refs=not bare if config.get("gc.packrefs") == "notbare" else is_on(config, "gc.packrefs", True),
        pack_size_limit=size_in(config, "pack.packsizelimit"),
        window=size_in(config, "gc.aggressivewindow") or size_in(config, "pack.window") or FRESH_WINDOW,
        id_length=32 if config.get("extensions.objectformat") == "sha256" else 20,
        precious=is_on(config, "extensions.preciousobjects", False),
        partial="extensions.partialclone" in config
        or any(key.startswith("remote.") and key.endswith(".promisor") for key in config),
        own_grace=own_grace,
        keeps_everything=next(iter(reasons), None),
        reflog_expiry=None if unreadable else _reflog_expiry(git, expiries, config),
        bitmaps=is_on(config, "repack.writebitmaps", is_on(config, "pack.writebitmaps", bare))
        and is_on(config, "pack.usebitmaps", True)
        and is_on(config, "core.multipackindex", True),
        commit_graph=is_on(config, "core.commitgraph", True) and is_on(config, "gc.writecommitgraph", True),
    )


def _unknown_extensions(config: Mapping[str, str]) -> list[str]:
    """A reason to keep all objects for each extension that gclane does not know."""
    return [
        f"it has {key} = {value}, which gclane does not know"
        for key, value in config.items()
        if key.startswith("extensions.")
        and not _KNOWN_EXTENSIONS.fullmatch(f"{key.removeprefix('extensions.')}={value}")
    ]


def _reflog_expiry(git: Git, entries: Iterable[ConfigEntry], local: Mapping[str, str]) -> dict[str, str]:
    """The config for `git reflog expire`. Its options would not do: they also expire the stash.

    The documented defaults are spelled out, so that a date which rests on them holds with any Git.
    """
    outer = [entry for entry in entries if _REFLOG_KEY.fullmatch(entry.key) and not entry.is_local]
    overrides = _REFLOG_DEFAULTS | {key: local[key] for key in filter(_REFLOG_KEY.fullmatch, local)}
    if not outer:
        return overrides
    for key in filter(_REFLOG_KEY.fullmatch, [*local, *(entry.key for entry in outer)]):
        kind = key[key.rindex(".") :]
        general = "gc" + kind
        # A pattern may match the same refs as any other, so it takes the longest of its kind.
        values = [e.value for e in outer if (e.key == key if key == general else e.key.endswith(kind))]
        own = local.get(key, local.get(general, _REFLOG_DEFAULTS[general]))
        overrides[key] = _longest(git, [own, *values])
    return overrides


def reflog_lifetime(git: Git, config: RepoConfig, now: float) -> float:
    """The seconds after which a reflog entry for an unreachable commit has expired, whatever its ref."""
    if not (expiry := config.reflog_expiry):
        return math.inf
    cutoffs = _cutoffs(git, expiry.values())
    kinds = (".reflogexpire", ".reflogexpireunreachable")  # the shorter of the two ends it
    cutoff = max(min(cutoffs[expiry[key]] for key in expiry if key.endswith(kind)) for kind in kinds)
    return max(0, now - cutoff) if now - cutoff < NEVER else math.inf


def _longest(git: Git, values: list[str]) -> str:
    """Of some expiry dates, the one that keeps things longest."""
    cutoffs = _cutoffs(git, values)
    return min(cutoffs, key=cutoffs.__getitem__)


def _cutoffs(git: Git, values: Iterable[str]) -> dict[str, int]:
    """The time that Git takes each expiry date for. One that it cannot read counts as never."""
    cutoffs = {}
    for value in dict.fromkeys(values):
        key = "gclane.date"
        answer = git.attempt("config", "--type=expiry-date", key, idle=False, config={key: value})
        if is_transient(answer):
            raise failure("git config", answer)
        cutoffs[value] = int(answer.stdout.read() or 0)
    return cutoffs
