"""The steps that install the systemd service for a root, and that remove it."""

import grp
import json
import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from gclane.git.owner import home_of
from gclane.hosts.gitea.home import find_gitea
from gclane.hosts.gitolite import is_gitolites
from gclane.repo.root.walk import RootWalk
from gclane.settings import SYSTEM_CONFIG, Settings
from gclane.state import running_servers
from gclane.util.errors import Refused
from gclane.util.fs import is_within
from gclane.util.text import printable

UNIT = Path("/etc/systemd/system/gclane.service")
TMPFILES = Path("/etc/tmpfiles.d/gclane.conf")
CONFIG = Path(SYSTEM_CONFIG)
LINK = Path("/usr/bin/gclane")
GROUP = "gclane"
# For an owner that has no account, so that sudo can run commands as it.
NAME_FOR_OWNER = "gclane-git"
STATE = "/var/lib/gclane"
# A server is ready in a second or two; this allows for a box that is swapping.
START_SECONDS = 60
# Without the second line, systemd can drop CAP_SETUID as it installs the system call filter.
_ROOT_CAPABILITIES = (
    "CapabilityBoundingSet=CAP_SETUID CAP_SETGID CAP_DAC_OVERRIDE CAP_FOWNER CAP_KILL CAP_LEASE "
    "CAP_SYS_PTRACE\n"
    "AmbientCapabilities=CAP_SETUID CAP_SETGID"
)
_BACKUP_DIR = r"(?m)^\s*backup_dir\s*="
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Step(NamedTuple):
    description: str
    do: Callable[[], object]


class Installation:
    """What is worked out about a root: who runs the service, and which host serves it."""

    def __init__(self, settings: Settings) -> None:
        assert settings.root
        self.root = settings.root
        self.state = settings.state if CONFIG.exists() else STATE
        if not self.root.isprintable():
            raise Refused("A unit cannot name this root, whose path has a control character. Rename it.")
        self.why_unseen = None
        if any(is_within(self.root, folder) for folder in ("/tmp", "/var/tmp")):
            self.why_unseen = f"The service has a /tmp of its own, and cannot see {self.root}."
        walk = RootWalk(self.root)
        repos = list(walk.repositories())
        if walk.unreadable:  # its owner may be another
            error = walk.unreadable[0]
            raise Refused(f"{error.filename} cannot be read ({error.strerror}).", "Run this as root.")
        owners = {os.stat(repo.git_dir).st_uid for repo in repos} or {os.stat(self.root).st_uid}
        uid = owners.pop() if len(owners) == 1 else 0
        self.is_nameless = home_of(uid) is None  # as a container's user is
        gid = os.stat(repos[0].git_dir if repos else self.root).st_gid
        nameless = pwd.struct_passwd((NAME_FOR_OWNER, "x", uid, gid, "", "/nonexistent", "/usr/sbin/nologin"))
        self.user = nameless if self.is_nameless else user_of(uid)
        self._gitea_config = settings.gitea_config
        self.program = os.path.realpath(sys.argv[0])
        gitea = find_gitea(settings, [repo.git_dir for repo in repos])
        if gitea:
            if settings.gitea_config or not settings.gitea_url:
                gitea.require_layout()
            self.host = "Gitea or Forgejo"
        elif any(map(is_gitolites, repos)):
            self.host = "gitolite"
        else:
            self.host = "plain Git"
        self.repos = len(repos)
        self.is_giteas = bool(gitea)
        self._backup_dir = settings.backup_dir
        copy = settings.restic_repository or ""
        self._backup_folders = [
            *filter(None, [settings.backup_dir]),
            *([copy] if os.path.isabs(copy) else []),
        ]
        for folder in self._backup_folders:
            if not folder.isprintable() or any(is_within(folder, each) for each in ("/tmp", "/var/tmp")):
                self.why_unseen = (
                    self.why_unseen or f"The service cannot use {printable(folder)} for backups."
                )
        self._lfs_storage = gitea.layout.lfs_storage if gitea and gitea.layout else None

    def steps(self) -> Iterator[Step]:
        """The steps that install and start the service. A file or a group that is in place gets none."""
        name = self.user.pw_name
        groups = {group.gr_name: group.gr_mem for group in grp.getgrall()}
        if GROUP not in groups:
            yield _command_step("groupadd", "--system", GROUP)
        if self.is_nameless:
            yield from self._account_steps()
        if self.user.pw_uid and name not in groups.get(GROUP, ()):
            yield _command_step("usermod", "--append", "--groups", GROUP, name)
        if not (shutil.which("gclane", path=_PATH) or LINK.is_symlink()):
            yield Step(f"link {LINK} to {self.program}", partial(LINK.symlink_to, self.program))
        if not CONFIG.exists():
            yield _write_step(CONFIG, self._config(), private_to=GROUP)
        if self._backup_dir and not (CONFIG.exists() and re.search(_BACKUP_DIR, CONFIG.read_text())):
            yield Step(f"set backup_dir in {CONFIG}", self._set_backup_dir)
        for folder in self._backup_folders:
            if not (os.path.isdir(folder) and os.stat(folder).st_uid == self.user.pw_uid):
                yield Step(f"make {folder} a folder of {name}'s", partial(self._hand_over, folder))
        if not TMPFILES.exists():
            yield _write_step(TMPFILES, _template("gclane.tmpfiles"))
        yield _command_step("systemd-tmpfiles", "--create", str(TMPFILES))
        unit = self.unit()
        changed = not UNIT.exists() or UNIT.read_text() != unit
        if changed:
            if UNIT.exists():
                yield Step(f"keep the old unit as {UNIT}.old", partial(shutil.copy, UNIT, f"{UNIT}.old"))
            yield _write_step(UNIT, unit)
        yield _command_step("systemctl", "daemon-reload")
        yield _command_step("systemctl", "enable", "--quiet", "gclane")
        yield _command_step("systemctl", "restart" if changed else "start", "gclane")
        yield Step("wait until the server answers", self._wait_for_server)

    def _account_steps(self) -> Iterator[Step]:
        """The steps that give the repositories' owner a name, with no home and no way to log in."""
        user, gid = self.user, str(self.user.pw_gid)
        if not any(group.gr_gid == user.pw_gid for group in grp.getgrall()):
            yield _command_step("groupadd", "--gid", gid, user.pw_name)
        places = ("--no-create-home", "--home-dir", user.pw_dir, "--shell", user.pw_shell)
        yield _command_step("useradd", "--uid", str(user.pw_uid), "--gid", gid, *places, user.pw_name)

    def _set_backup_dir(self) -> None:
        line, text = f"backup_dir = {json.dumps(self._backup_dir, ensure_ascii=False)}", CONFIG.read_text()
        changed, count = re.subn(r"(?m)^#backup_dir = .*", lambda _: line, text, count=1)
        CONFIG.write_text(changed if count else f"{text}\n{line}\n")

    def _hand_over(self, folder: str) -> None:
        """Make a folder for backups, or give one that root has fetched to the service's user."""
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o700)
        _command_step(
            "chown", "--recursive", "--no-dereference", f"{self.user.pw_uid}:{self.user.pw_gid}", folder
        ).do()

    def _config(self) -> str:
        """The text of a new config file: the example, with this root and its app.ini."""
        text = _template("config.toml").replace('"/srv/git"', json.dumps(self.root, ensure_ascii=False))
        if self._gitea_config:
            line = f"gitea_config = {json.dumps(self._gitea_config, ensure_ascii=False)}"
            text = re.sub(r"(?m)^#gitea_config = .*", lambda _: line, text)
        return text

    def unit(self) -> str:
        """The text of the unit. It names the version, so an upgrade changes it and restarts the service."""
        writable = [self.root]
        if self.state != STATE:
            writable.append(self.state)
        writable += ("-" + folder for folder in self._backup_folders)
        if self._lfs_storage and self._lfs_storage[0] == "local":
            writable.append("-" + self._lfs_storage[1])  # with the dash, it need not exist yet
        values = {
            "ExecStart": f"{_quoted(self.program)} serve --config {CONFIG}",
            "User": self.user.pw_name,
            "ReadWritePaths": " ".join(map(_quoted, writable)),
        }
        body = _template("gclane.service").partition("\n")[2]
        body = re.sub(rf"(?m)^({'|'.join(values)})=.*", lambda line: f"{line[1]}={values[line[1]]}", body)
        if not self.user.pw_uid:
            body = body.replace("CapabilityBoundingSet=", _ROOT_CAPABILITIES)
        return (
            f"# Written by gclane install {version('gclane')}. Change it with systemctl edit gclane.\n{body}"
        )

    def check(self) -> None:
        """Refuse, before any change, unless this is root, systemd runs, and the service can do its work."""
        if self.why_unseen:
            raise Refused(self.why_unseen, "Choose a place such as /srv/git or /backup.")
        if os.geteuid() != 0:
            raise Refused("Installing a service takes root. Run it with sudo, or see it with --dry-run.")
        if not has_systemd():
            raise Refused("systemd is not running here. Have your own init system run: gclane serve ROOT")
        try:
            status = run_as(self.user, self.program, "--version", quiet=True)
        except OSError:
            status = 1
        if status:
            raise Refused(
                f"The user {self.user.pw_name} cannot run {self.program}. Install it where all can: "
                "python3 -m venv /opt/gclane && /opt/gclane/bin/pip install ."
            )
        if run_as(self.user, "test", "-x", self.root, quiet=True):
            raise Refused(
                f"User {self.user.pw_uid} owns the repositories, but cannot enter the folders above them.",
                "Let it, or if they are in a volume of Docker's, run gclane as a container.",
            )

    def _wait_for_server(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not any(server.root == self.root for server in running_servers(self.state)):
            if time.monotonic() > deadline or _run("systemctl", "is-active", "gclane").returncode:
                raise Refused("The service did not start. journalctl -u gclane says why; then install again.")
            time.sleep(0.1)


def removal_steps(*, stopped: bool) -> Iterator[Step]:
    """The steps that stop the service, or those that remove it once it is `stopped`."""
    if UNIT.exists() and has_systemd() and not stopped:
        yield _command_step("systemctl", "disable", "--quiet", "--now", "gclane")
    if UNIT.exists() and stopped:
        for path in filter(os.path.lexists, (UNIT, TMPFILES, Path(f"{UNIT}.old"))):
            yield Step(f"remove {path}", path.unlink)
        if has_systemd():
            yield _command_step("systemctl", "daemon-reload")


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")  # as sd_booted(3) tells


def user_of(uid: int) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(uid)
    except KeyError:
        raise Refused(
            f"The files belong to user {uid}, who has no account here. Add one with useradd."
        ) from None


def run_as(user: pwd.struct_passwd, *command: str, quiet: bool = False, env: Mapping[str, str] = {}) -> int:
    """Run a command as `sudo -Hu` would, and return its exit status."""
    output = subprocess.DEVNULL if quiet else None
    return subprocess.run(
        command,
        cwd="/",
        env={"HOME": user.pw_dir, "PATH": _PATH, "LANG": "C.UTF-8", **env},
        user=user.pw_uid,
        group=user.pw_gid,
        extra_groups=os.getgrouplist(user.pw_name, user.pw_gid),
        stdout=output,
        stderr=output,
    ).returncode


def _template(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def _quoted(path: str) -> str:
    """Quote a path as systemd.syntax(7) says, with no specifier left in it."""
    if re.fullmatch(r"[\w./-]+", path):
        return path
    return json.dumps(path, ensure_ascii=False).replace("%", "%%")


def _write_step(path: Path, text: str, private_to: str | None = None) -> Step:
    """A step that writes a file of root's, which all can read or only the group `private_to`."""

    def write() -> None:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
        draft = path.with_name(f".{path.name}.new")
        draft.write_text(text)
        shutil.chown(draft, 0, private_to or 0)
        draft.chmod(0o640 if private_to else 0o644)
        draft.replace(path)

    return Step(f"write {path}", write)


def _command_step(*words: str) -> Step:
    def run() -> None:
        if (done := _run(*words)).returncode:
            said = " ".join(done.stderr.split())
            raise Refused(f"{shlex.join(words)} failed: {said} Remove the cause and run this again.")

    return Step(shlex.join(words), run)


def _run(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, env={"PATH": _PATH}, capture_output=True, text=True, errors="replace")
