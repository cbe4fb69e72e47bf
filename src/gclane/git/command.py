"""Running Git in one repository, with a clean environment and with hooks and helpers turned off."""

import copy
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from gclane.git.failures import failure
from gclane.git.owner import home_of
from gclane.git.process import Finished, Launcher
from gclane.util.units import MIB, parse_size

_ENVIRONMENT = {
    # Relative, or Git would make the folder again after somebody has deleted or renamed it.
    "GIT_DIR": ".",
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "none",  # a partial clone's remote may name any program as its transport
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",  # what a replace ref hides is still reachable
    # See mallopt(3). Growing and trimming the heap for each small object is a third of the time to pack it.
    "MALLOC_TOP_PAD_": str(16 * MIB),
    "MALLOC_MMAP_THRESHOLD_": str(32 * MIB),  # where glibc would end up, had the line above not frozen it
}
_OVERRIDES = {
    "core.hooksPath": "/dev/null",
    "core.fsmonitor": "false",
    "core.fsync": "all",  # the old copy is deleted as soon as the new one is written
    "core.fsyncMethod": "fsync",
    "core.warnAmbiguousRefs": "false",
    "pack.packSizeLimit": "0",
    "pack.indexVersion": "2",
    "pack.usePathWalk": "false",  # loses objects before 2.51.1
    "pack.writeReverseIndex": "true",
}
NO_GRAPH = {"core.commitGraph": "false"}  # a commit-graph can vouch for a commit that is gone


class ConfigEntry(NamedTuple):
    scope: str
    file: str  # empty for a value from the command line
    key: str
    value: str

    @property
    def is_local(self) -> bool:
        return self.scope in ("local", "worktree")


def config_entries(listed: str) -> list[ConfigEntry]:
    """Parse the output of `git config --list --null --show-scope --show-origin`."""
    fields = listed.split("\0")
    entries = []
    for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        key, has_value, value = entry.partition("\n")
        entries.append(ConfigEntry(scope, origin.partition(":")[2], key, value if has_value else "true"))
    return entries


class Git:
    """Runs Git commands in the launcher's folder, with Git's limits fitted to `memory` bytes."""

    def __init__(self, program: str, launcher: Launcher, memory: int = 1024 * MIB) -> None:
        self.program = program
        self.launcher = launcher
        self.git_dir = launcher.folder
        uid = os.stat(self.git_dir).st_uid
        # Only so that Git can expand ~/ in a config; it reads no config from there.
        self._home = (uid == os.geteuid() and os.environ.get("HOME")) or home_of(uid) or "/nonexistent"
        # Half the CPUs of a larger box are left to clones; past four, threads add memory faster than speed.
        threads = min(4, max(2, len(os.sched_getaffinity(0)) // 2))
        self._limits = {
            "pack.threads": str(threads),
            "pack.windowMemory": str(memory // 2 // threads),
            "pack.deltaCacheSize": str(memory // 4),
            "core.deltaBaseCacheLimit": str(memory // 8),
            "core.bigFileThreshold": str(memory // 4),
            "core.packedGitLimit": str(max(memory, 256 * MIB)),
            "core.packedGitWindowSize": str(64 * MIB),
        }
        self._overrides = _OVERRIDES | self._limits
        self._env: dict[str, str] = {}
        self._idle = True

    def with_env(self, env: Mapping[str, str]) -> "Git":
        """A Git whose commands also get these variables."""
        other = copy.copy(self)
        other._env = {**self._env, **env}
        return other

    def urgent(self) -> "Git":
        """A Git that runs at normal priority, for what is brief or what somebody waits for."""
        other = copy.copy(self)
        other._idle = False
        return other

    def read_config(self, outer_files: Sequence[str] = ()) -> list[ConfigEntry]:
        """The repository's settings, includes and all. From here on, hooks named in them are off.

        Given `outer_files`, those and the system's config are listed too. No other command reads them.
        """
        includes = [word for file in outer_files for word in ("-c", f"include.path={file}")]
        options = ("config", "--list", "--null", "--show-scope", "--show-origin")
        env = {"GIT_CONFIG_NOSYSTEM": os.environ.get("GIT_CONFIG_NOSYSTEM", "0")} if outer_files else {}
        if (finished := self.attempt(*includes, *options, idle=False, env=env)).status != 0:
            raise failure("git config", finished)
        entries = [entry for entry in config_entries(os.fsdecode(finished.stdout.read())) if entry.file]
        for entry in entries:
            if hook := re.fullmatch(r"(hook\..*)\.(command|event)", entry.key):
                self._overrides[f"{hook[1]}.enabled"] = "false"
        self._lower_limits({entry.key: entry.value for entry in entries if entry.is_local})
        if not any(entry.is_local for entry in entries):  # as in a folder that Git takes for no repository
            self("rev-parse", "--git-dir", idle=False)
        return entries

    def _lower_limits(self, own: Mapping[str, str]) -> None:
        """Follow a repository's own config where it asks for less than our limits, or no reverse index."""
        for key, limit in self._limits.items():
            if 0 < size_in(own, key.lower()) < int(limit):
                self._overrides[key] = own[key.lower()]
        self._overrides["pack.writeReverseIndex"] = str(is_on(own, "pack.writereverseindex", True))

    def __call__(
        self,
        *arguments: str,
        stdin: Iterable[bytes] = (),
        idle: bool = True,
        config: Mapping[str, str] = {},
        env: Mapping[str, str] = {},
    ) -> BinaryIO:
        """Git's output, or a `JobFailure` that says what went wrong."""
        finished = self.attempt(*arguments, stdin=stdin, idle=idle, config=config, env=env)
        if finished.status != 0:
            raise failure(f"git {arguments[0]}", finished)
        return finished.stdout

    def attempt(
        self,
        *arguments: str,
        stdin: Iterable[bytes] = (),
        idle: bool = True,
        config: Mapping[str, str] = {},
        env: Mapping[str, str] = {},
        stdout: BinaryIO | None = None,
        merged: bool = False,
    ) -> Finished:
        """Run a Git command, and return how it ended, even if it failed.

        Only the end of stderr is kept. With `merged`, all of it goes to stdout.
        """
        overrides = {**self._overrides, **config}
        env = {
            **_ENVIRONMENT,
            **self._env,
            **env,
            "HOME": self._home,
            "GIT_CONFIG_COUNT": str(len(overrides)),
        }
        for number, (key, value) in enumerate(overrides.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        shell = ["sh", "-c", '"$@" 2>&1; exit $?', "sh"] if merged else []
        command = [*shell, self.program, *arguments]
        return self.launcher.run(command, stdin, idle=idle and self._idle, env=env, stdout=stdout)


def is_on(config: Mapping[str, str], key: str, default: bool) -> bool:
    return config[key].lower() not in ("false", "no", "off", "0", "") if key in config else default


def size_in(config: Mapping[str, str], key: str) -> int:
    """A config value in bytes. 0 if it is unset or is no size, which Git then complains of."""
    with suppress(ValueError):
        return parse_size(config.get(key, ""))
    return 0
