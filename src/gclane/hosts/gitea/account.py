"""gclane's own account in Gitea, and its tokens, which only Gitea's command can make."""

import os
import pwd
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from gclane.git.owner import Owner
from gclane.git.running import GITEA_PROGRAMS
from gclane.hosts.gitea.home import Gitea
from gclane.util.errors import Refused
from gclane.util.units import MINUTE

ACCOUNT = "gclane"
# Forgejo has no accounts for bots, so it is a user whose password nobody knows.
_CREATE = (
    *("admin", "user", "create", "--username", ACCOUNT, "--email", f"{ACCOUNT}@gclane.invalid"),
    *("--admin", "--random-password", "--must-change-password=false"),
)
_NEW_TOKEN = ("admin", "user", "generate-access-token", "--username", ACCOUNT, "--raw")
_TOKEN = re.compile(r"\b[0-9a-f]{40}\b")
# Each takes under a second, unless its database is locked or away.
COMMAND_SECONDS = MINUTE


def tokens_in(text: str) -> list[str]:
    """The tokens in what Gitea's commands printed, which may have lines of its log too."""
    return _TOKEN.findall(text)


def program_of(gitea: Gitea) -> str | None:
    """Gitea's program, if this process can run it on Gitea's own files and as its user."""
    if not gitea.layout or gitea.layout.is_contained or os.geteuid() not in (0, Owner.of(gitea.root).uid):
        return None
    named = [gitea.program] if gitea.program else GITEA_PROGRAMS
    return next(filter(None, map(shutil.which, named)), None)


def make_tokens(gitea: Gitea, program: str, scope_lists: Sequence[str]) -> list[str]:
    """Make the account unless it is there, and a token for each of these lists of scopes."""
    admins = re.findall(r"(?m)^\d+\s+(\S+)", _run(gitea, program, "admin", "user", "list", "--admin"))
    if not admins:  # Gitea makes its first user an admin, and that must not be gclane
        raise Refused("Gitea has no admin yet.", "Finish its set-up in a browser, and run this again.")
    if ACCOUNT not in admins:
        if re.search(rf"(?m)^\d+\s+{ACCOUNT}\s", _run(gitea, program, "admin", "user", "list")):
            remedy = "If it is gclane's own, make it an admin again. Otherwise, use --token-file."
            raise Refused(f"Gitea has a user named {ACCOUNT}, who is no admin.", remedy)
        _run(gitea, program, *_CREATE)
    printed = (
        _run(gitea, program, *_NEW_TOKEN, "--scopes", scopes, "--token-name", f"{ACCOUNT}-{time.time_ns()}")
        for scopes in scope_lists
    )
    return tokens_in("\n".join(printed))


def line_to_paste(gitea: Gitea | None, scope_lists: Sequence[str]) -> str:
    """A shell command that does as `make_tokens` in Gitea's container, and prints the tokens."""
    # The manuals' compose files name the container as the program is named.
    signs = f"{gitea.program} {gitea.ini.get('DEFAULT', 'APP_NAME')}" if gitea else ""
    name = "forgejo" if "forgejo" in signs.lower() else "gitea"
    new_token = f"{shlex.join([name, *_NEW_TOKEN])} --scopes $s --token-name {ACCOUNT}-$(date +%s)-${{s%%,*}}"
    create = shlex.join([name, *_CREATE])
    script = f"{create} >/dev/null 2>&1; for s in {' '.join(scope_lists)}; do {new_token}; done"
    return f"docker exec -u git {name} sh -c {shlex.quote(script)}"


def _run(gitea: Gitea, program: str, *arguments: str) -> str:
    """Run one of Gitea's commands as the root's owner, and return what it printed."""
    layout, owner = gitea.require_layout(), Owner.of(gitea.root)
    env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": layout.work}
    with suppress(KeyError):
        user = pwd.getpwuid(owner.uid)
        env |= {"HOME": user.pw_dir, "USER": user.pw_name}
    is_root = os.geteuid() == 0
    try:
        done = subprocess.run(
            [program, "--work-path", layout.work, "--config", layout.app_ini, *arguments],
            cwd=gitea.root,
            env=env,
            user=owner.uid if is_root else None,
            group=owner.gid if is_root else None,
            extra_groups=owner.groups if is_root else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=COMMAND_SECONDS,
        )
        why = (done.stderr or done.stdout).strip().rpartition("\n")[2][-300:] if done.returncode else None
    except (OSError, subprocess.TimeoutExpired) as error:
        why = getattr(error, "strerror", "it did not end")
    if why is not None:
        remedy = "Remove the cause, or make an admin's token yourself and give it with --token-file."
        raise Refused(f"{program} {' '.join(arguments[:3])} failed: {why.rstrip('.')}.", remedy)
    return done.stdout
