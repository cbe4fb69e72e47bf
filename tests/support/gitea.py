"""A real Gitea on loopback, offline, with its files in a scratch folder."""

import os
import pwd
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing, suppress

import httpx

from tests.support.programs import need
from tests.support.repos import add_commit, git
from tests.support.waiting import eventually

ADMIN = "keeper"
PASSWORD = "only-for-tests"
APP_INI = """\
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/data/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[repository]
ROOT = {folder}/repositories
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


class Gitea:
    """`with Gitea(home / "gitea") as gitea`, in a folder that other users can reach.

    Gitea refuses to run as root, so under root it runs as `nobody`. Every user's password is PASSWORD.
    """

    _installed = None  # the first one's database and its admin's token, which save the others three commands

    def __init__(self, folder, page_size=50, more_ini=""):
        self.program = need("gitea")
        self.folder, self.root = folder, folder / "repositories"
        self.app_ini, self.gitconfig = folder / "custom/conf/app.ini", folder / "data/home/.gitconfig"
        self.token_file, self.log = folder / "token", folder / "gitea.log"
        self.user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        self.process = None
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        for made in (self.app_ini.parent, self.root, folder / "data"):
            made.mkdir(parents=True)
        self.app_ini.write_text(APP_INI.format(folder=folder, port=self.port, page_size=page_size) + more_ini)
        if Gitea._installed:
            (folder / "data/gitea.db").write_bytes(Gitea._installed[0])
        for path in (folder, *folder.rglob("*")):
            os.chown(path, self.user.pw_uid, self.user.pw_gid)
        Gitea._installed = Gitea._installed or self._install()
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
        token, file = self.new_token(ADMIN), self.folder / "data/gitea.db"
        with closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return file.read_bytes(), token

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self._client.get("/api/healthz").is_success

    def _invocation(self, *arguments):
        switch = {"user": self.user.pw_uid, "group": self.user.pw_gid, "extra_groups": ()}
        return {
            "args": [self.program, "--work-path", self.folder, "--config", self.app_ini, *arguments],
            "cwd": self.folder,
            "stdin": subprocess.DEVNULL,
            "env": {"PATH": os.environ["PATH"], "HOME": str(self.folder), "USER": self.user.pw_name},
            **(switch if os.geteuid() == 0 else {}),
        }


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

    def force_push(self, number, branch):
        """Returns once the pull request has it."""
        tip = self.push(branch)
        eventually(lambda: tip in str(self.api("GET", f"/issues/{number}/timeline")))
        eventually(lambda: git(self.folder, "rev-parse", f"refs/pull/{number}/head") == tip)
        return tip
