"""A real Gitea on loopback, offline, with its files in a scratch folder."""

import os
import pwd
import shlex
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from tests.support.programs import need, need_root
from tests.support.repos import add_commit, git
from tests.support.waiting import eventually

ADMIN = "keeper"
PASSWORD = "only-for-tests"
APP_INI = """\
WORK_PATH = {work}
[server]
APP_DATA_PATH = {data}
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
{database}
[repository]
ROOT = {root}
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[api]
MAX_RESPONSE_ITEMS = {page_size}
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[mailer]
ENABLED = false
[federation]
ENABLED = false
[mirror]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Warn
"""
SQLITE = "DB_TYPE = sqlite3\nPATH = {data}/gitea.db\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 20000"
SERVER = "DB_TYPE = {2}\nHOST = {0.hostname}:{0.port}\nNAME = {1}\nUSER = {0.username}\nPASSWD = {0.password}"
# Where a contained Gitea has its volume. Docker's /data does not exist on every machine.
VOLUME = "/mnt"


class Gitea:
    """`with Gitea(home / "gitea") as gitea`, in a folder that other users can reach.

    Gitea refuses to run as root, so under root it runs as `nobody`. Every user's password is PASSWORD.
    One that is `contained` is laid out as the Docker image is, in a mount namespace of its own.
    """

    _installed = None  # the first one's database and its admin's token, which save the others three commands

    def __init__(self, folder, page_size=50, more_ini="", contained=False, database_url=None):
        self.program = need("gitea")
        self.folder, self.is_contained = folder, contained
        places = (
            ("gitea", "gitea", "git/repositories", "gitea/conf")
            if contained
            else ("", "data", "repositories", "custom/conf")
        )
        _, self.data, self.root, conf = (folder / place for place in places)
        work, data, root, its_conf = (Path(VOLUME if contained else folder, place) for place in places)
        self.app_ini, self.gitconfig = conf / "app.ini", self.data / "home/.gitconfig"
        self.options = ["--work-path", str(work), "--config", f"{its_conf}/app.ini"]
        self.token_file, self.log = folder / "token", folder / "gitea.log"
        self.user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        self.process = None
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        for made in (conf, self.root, self.data):
            made.mkdir(parents=True, exist_ok=True)
        url = urlsplit(database_url or "")
        type = url.scheme.replace("postgresql", "postgres")
        database = SERVER.format(url, url.path[1:], type) if database_url else SQLITE.format(data=data)
        values = {"work": work, "data": data, "root": root, "database": database}
        self.app_ini.write_text(APP_INI.format(**values, port=self.port, page_size=page_size) + more_ini)
        if Gitea._installed and not database_url:
            (self.data / "gitea.db").write_bytes(Gitea._installed[0])
        for path in (folder, *folder.rglob("*")):
            os.chown(path, self.user.pw_uid, self.user.pw_gid)
        if database_url:
            self.token = self._install()
        else:
            Gitea._installed = Gitea._installed or self._install_on_sqlite()
            self.token = Gitea._installed[1]
        self.token_file.write_text(self.token + "\n")
        self._client = httpx.Client(base_url=self.url, trust_env=False, timeout=60, verify=False)

    @property
    def settings(self):
        """For a gclane beside it."""
        named = {"ROOT": self.root, "GITEA_URL": self.url, "GITEA_TOKEN_FILE": self.token_file}
        return {f"GCLANE_{key}": str(value) for key, value in named.items()}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self._client.close()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                **self._invocation("web"), stdout=log, stderr=log, start_new_session=True
            )
        try:
            eventually(self._answers)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        """As a power cut would: a graceful stop takes seconds."""
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def command(self, *arguments):
        done = subprocess.run(**self._invocation(*arguments), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def new_token(self, user, scopes="all"):
        options = ("--username", user, "--token-name", os.urandom(4).hex(), "--scopes", scopes, "--raw")
        return self.command("admin", "user", "generate-access-token", *options).split()[-1]

    def try_api(self, method, path, user=None, **body):
        """The response to a call below /api/v1, made as the admin or with a user's password."""
        auth = (user, PASSWORD) if user else (ADMIN, self.token)
        return self._client.request(method, "/api/v1" + path, json=body or None, auth=auth)

    def api(self, method, path, user=None, **body):
        response = self.try_api(method, path, user, **body)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def create_user(self, name):
        details = {"email": f"{name}@example.invalid", "password": PASSWORD, "must_change_password": False}
        return self.api("POST", "/admin/users", username=name, **details)

    def create_organisation(self, name, owner=ADMIN):
        return self.api("POST", f"/admin/users/{owner}/orgs", username=name)

    def create_repo(self, owner, name, **options):
        """The new repository's folder. With `auto_init=True` it has a commit on main."""
        self.api("POST", f"/admin/users/{owner}/repos", name=name, default_branch="main", **options)
        return self.root / f"{owner}/{name}.git".lower()

    def push_url(self, owner, name, user=None):
        return f"http://{user or owner}:{PASSWORD}@127.0.0.1:{self.port}/{owner}/{name}.git"

    def _install(self):
        self.command("migrate")
        account = ("--username", ADMIN, "--password", PASSWORD, "--email", f"{ADMIN}@example.invalid")
        self.command("admin", "user", "create", "--admin", "--must-change-password=false", *account)
        return self.new_token(ADMIN)

    def _install_on_sqlite(self):
        token, file = self._install(), self.data / "gitea.db"
        with closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return file.read_bytes(), token

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self._client.get("/api/healthz").is_success

    @property
    def entering(self):
        """The start of a command that is run as this Gitea is: as its user, and in its container."""
        user = [f"--reuid={self.user.pw_uid}", f"--regid={self.user.pw_gid}", "--clear-groups"]
        become = [need("setpriv"), *user] if os.geteuid() == 0 else []
        if not self.is_contained:
            return become
        need_root()
        mount = f'mount --bind "$0" {VOLUME} && cd {VOLUME} && exec "$@"'
        return [need("unshare"), "--mount", "sh", "-c", mount, str(self.folder), *become]

    def _invocation(self, *arguments):
        return {
            "args": [*self.entering, self.program, *self.options, *arguments],
            "cwd": self.folder,
            "stdin": subprocess.DEVNULL,
            "env": {"PATH": os.environ["PATH"], "HOME": self.options[1], "USER": self.user.pw_name},
        }

    def docker_stand_in(self, folder):
        """Write a `docker` that runs `docker exec -u git gitea COMMAND` in this Gitea's namespace."""
        env = f"env PATH={folder}:/usr/bin:/bin HOME={self.options[1]} USER={self.user.pw_name}"
        inside = f"{shlex.join(self.entering)} {env}"
        scripts = {
            "docker": f'[ "$1 $2 $3 $4" = "exec -u git gitea" ] && shift 4 && exec {inside} "$@"',
            "gitea": f'exec {shlex.join([self.program, *self.options])} "$@"',
        }
        folder.mkdir()
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        return folder


class Project:
    """A repository in Gitea, and a clone that its admin pushes from."""

    def __init__(self, gitea, owner, name, clone):
        self.gitea, self.name, self.clone = gitea, f"{owner}/{name}", clone
        self.folder = gitea.create_repo(owner, name, auto_init=True)
        git(clone.parent, "clone", "-q", "--bare", gitea.push_url(owner, name, ADMIN), clone)

    def api(self, method, path, user=None, **body):
        return self.gitea.api(method, f"/repos/{self.name}{path}", user, **body)

    def web(self, path):
        return httpx.get(f"{self.gitea.url}/{self.name}/{path}", trust_env=False, timeout=60, verify=False)

    def push(self, branch, size=100):
        """One new commit on top of main, by force."""
        git(self.clone, "update-ref", f"refs/heads/{branch}", "main")
        tip = add_commit(self.clone, branch, size)
        git(self.clone, "push", "-qf", "origin", branch)
        eventually(lambda: tip in self.gitea.try_api("GET", f"/repos/{self.name}/branches/{branch}").text)
        return tip

    def dropped(self, size):
        tip = self.push("junk", size)
        git(self.clone, "push", "-q", "origin", ":junk")
        return tip

    def pull(self, branch):
        return self.api("POST", "/pulls", title="A change", head=branch, base="main")["number"]

    def timeline(self, number):
        pages = (self.api("GET", f"/issues/{number}/timeline?limit=2&page={page}") for page in range(1, 9))
        return [event for page in pages for event in page or ()]

    def force_push(self, number, branch):
        """Returns once the pull request has it."""
        tip = self.push(branch)
        eventually(lambda: tip in str(self.timeline(number)))
        eventually(lambda: git(self.folder, "rev-parse", f"refs/pull/{number}/head") == tip)
        return tip
