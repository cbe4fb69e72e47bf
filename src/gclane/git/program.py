"""Which Git to run."""

import os
import re
import shutil
import subprocess

from gclane.util.errors import Refused

# Debian 12's Git, and the first with all that cruft packs need.
OLDEST_GIT = (2, 39)


def find_git(program: str) -> tuple[str, tuple[int, ...]]:
    """The path and version of a Git that is new enough, or `Refused`."""
    remedy = "Install Git 2.39 or newer, or point GCLANE_GIT at one."
    if (path := shutil.which(program)) is None:
        raise Refused(f"Git was not found as {program!r}.", remedy)
    try:
        answer = subprocess.run([path, "version"], capture_output=True, stdin=subprocess.DEVNULL, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refused(f"{path} cannot be run ({error}).", remedy) from error
    if not (match := re.match(rb"git version (\d+)\.(\d+)", answer.stdout)):
        raise Refused(f"{path} does not answer as Git does.", remedy)
    version = tuple(map(int, match.groups()))
    if version < OLDEST_GIT:
        raise Refused(f"{path} is Git {version[0]}.{version[1]}, which is too old.", remedy)
    if not (shutil.which("chrt") and shutil.which("ionice")):
        raise Refused(
            "chrt and ionice, which run a gc at idle priority, were not found.", "Install util-linux."
        )
    return os.path.abspath(path), version
