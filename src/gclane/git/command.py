"""Git in one repository, with nothing taken from the caller's environment and nothing run on its behalf."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import BinaryIO

from gclane.errors import ErrorCode, JobFailure
from gclane.git.process import Finished, Launcher
from gclane.units import MIB

_ENVIRONMENT = {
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
_CAUSES = (
    (ErrorCode.NO_SPACE, r"No space left|Out of diskspace|quota exceeded", "Free some space and ask again."),
    (ErrorCode.BUSY, r"File exists|data is locked", "Another Git process holds a lock; ask again later."),
    (ErrorCode.CRASHED, r"Permission denied|Read-only", "Check who owns its files; gclane doctor tells."),
    (ErrorCode.CRASHED, r"[Oo]ut of memory|Cannot allocate", "Lower the memory setting."),
    (
        ErrorCode.DAMAGED,
        r"(?i)corrupt|\bbad\b|missing|broken|invalid|empty|inflate|mismatch|does not match|unexpected line"
        r"|truncated|offset|monotonic|unknown (object )?type|unable to unpack|too (small|short)"
        r"|unterminated|(unable to|could not|failed to|cannot) (read|parse|be read|find)|not a git repo",
        "Nothing was lost by this gc. See git fsck --full, and repair it from a clone or a backup.",
    ),
)


class Git:
    def __init__(self, program: str, launcher: Launcher, memory: int = 1024 * MIB) -> None:
        self.program, self.launcher, self.git_dir = program, launcher, launcher.folder
        # Half the CPUs of a larger box are left to clones; past four, threads add memory faster than speed.
        threads = min(4, max(2, len(os.sched_getaffinity(0)) // 2))
        self._overrides = _OVERRIDES | {
            "pack.threads": str(threads),
            "pack.windowMemory": str(memory // 2 // threads),
            "pack.deltaCacheSize": str(memory // 4),
            "core.deltaBaseCacheLimit": str(memory // 8),
            "core.bigFileThreshold": str(memory // 4),
            "core.packedGitLimit": str(max(memory, 256 * MIB)),
            "core.packedGitWindowSize": str(64 * MIB),
        }

    def read_config(self) -> dict[str, str]:
        """The repository's own settings, includes and all. From here on, hooks named in them are off."""
        listed = self("config", "--list", "--null", "--show-scope", idle=False).read().split(b"\0")
        config = {}
        for scope, entry in zip(listed[::2], listed[1::2], strict=False):
            key, has_value, value = os.fsdecode(entry).partition("\n")
            if scope != b"command":
                config[key] = value if has_value else "true"
            if hook := re.fullmatch(r"(hook\..*)\.(command|event)", key):
                self._overrides[f"{hook[1]}.enabled"] = "false"
        if not config:  # which is also what Git answers for a folder that it does not take for a repository
            self("rev-parse", "--git-dir", idle=False)
        return config

    def __call__(
        self, *arguments: str, stdin: Iterable[bytes] = (), idle: bool = True, config: Mapping[str, str] = {}
    ) -> BinaryIO:
        """Git's output, or a `JobFailure` that says what went wrong."""
        finished = self.attempt(*arguments, stdin=stdin, idle=idle, config=config)
        if finished.status != 0:
            raise failure(f"git {arguments[0]}", finished)
        return finished.stdout

    def attempt(
        self, *arguments: str, stdin: Iterable[bytes] = (), idle: bool = True, config: Mapping[str, str] = {}
    ) -> Finished:
        overrides = {**self._overrides, **config}
        env = _ENVIRONMENT | {"GIT_DIR": self.git_dir, "GIT_CONFIG_COUNT": str(len(overrides))}
        for number, (key, value) in enumerate(overrides.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return self.launcher.run([self.program, *arguments], stdin, idle=idle, env=env)


def is_on(config: Mapping[str, str], key: str, default: bool) -> bool:
    return config[key].lower() not in ("false", "no", "off", "0", "") if key in config else default


def failure(command: str, finished: Finished) -> JobFailure:
    if finished.killed:
        return JobFailure(
            ErrorCode.CRASHED,
            f"{command} was killed by signal {abs(finished.status) % 128}. If the kernel did it for lack of "
            "memory, lower the memory setting.",
        )
    complaints = re.findall(r"(?:fatal|error|warning|rm): ([^\r\n]+)", finished.stderr)
    said = "; ".join(list(dict.fromkeys(complaints))[-3:]) or finished.stderr.strip()[-300:]
    said = said.rstrip(".") or f"exit status {finished.status}"
    for code, pattern, remedy in _CAUSES:
        if re.search(pattern, said):
            return JobFailure(code, f"{command} failed: {said}. {remedy}")
    return JobFailure(ErrorCode.CRASHED, f"{command} failed: {said}.")
