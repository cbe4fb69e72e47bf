"""A scratch box, its gclane command, and real servers on it."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx

from gclane.app import open_database
from gclane.auth.tokens import Tokens
from gclane.settings import Settings
from tests.support.forking import Forked
from tests.support.repos import GIT, make_repo
from tests.support.waiting import eventually

GCLANE = str(Path(sys.executable).with_name("gclane"))
_INSTALLED = GCLANE


class Site:
    """The `site` fixture. Keyword arguments in capitals are environment variables."""

    def __init__(self, home):
        self.home, self.root, self.servers = home, home / "root", []
        self.constants = {}  # of gclane's, by dotted name, so that a test need not wait out a real timeout
        self.forks = True  # which saves the start of Python, and so is no way to time a command
        self.root.mkdir()
        (home / "config.toml").touch()
        self.env = {
            key: value
            for key, value in os.environ.items()
            # Without cached bytecode, each command would compile gclane again.
            if not key.startswith(("GIT_", "GCLANE_", "PYTHONDONTWRITEBYTECODE"))
        }
        self.env |= {
            "HOME": str(home),
            "XDG_CONFIG_HOME": str(home / ".config"),
            "GCLANE_CONFIG": str(home / "config.toml"),
            "GCLANE_ROOT": str(self.root),
            "GCLANE_STATE": str(home / "state"),
            "GCLANE_LOCK": str(home / "box.lock"),
            "GCLANE_GIT": GIT,
            "GCLANE_AUTO": "false",
        }

    def repo(self, name="alice/app.git", **options):
        return make_repo(self.root / name, **options)

    def start(self, *arguments, cwd=None, **env):
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [GCLANE, *arguments],
            env=self.env | env,
            cwd=cwd or self.home,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
        )

    def spawn(self, arguments, stdout, stderr, cwd=None, **env):
        """Start gclane with its output in files. It is a fork, unless the test needs a new Python."""
        command, cwd = [GCLANE, *arguments], cwd or self.home
        needs_new_python = any(key.startswith(("PYTHON", "LC_", "LANG", "TZ")) for key in env)
        if self.forks and GCLANE == _INSTALLED and not needs_new_python:
            return Forked(command, self.env | env, cwd, stdout, stderr, self.constants)
        with open(stdout, "a") as out, open(stderr, "a") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            return subprocess.Popen(command, env=self.env | env, cwd=cwd, start_new_session=True, **streams)

    def run(self, *arguments, **options):
        with NamedTemporaryFile("r") as out, NamedTemporaryFile("r") as err:
            process = self.spawn(arguments, out.name, err.name, **options)
            try:
                status = process.wait(300)
            finally:
                process.kill()
            stdout, stderr = out.read(), err.read()
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def said(self, *arguments, status=0, **options):
        """All that a command prints. It must exit with that status."""
        ran = self.run(*arguments, **options)
        assert ran.returncode == status, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    def json(self, *arguments, **options):
        return [json.loads(line) for line in self.run(*arguments, "--json", **options).stdout.splitlines()]

    def token(self, account=None, **env):
        """Made in this process, which saves each test a command's start. The verb has tests of its own."""
        env = self.env | env
        keys = (key for key in ("root", "state", "database_url", "lane") if env.get(f"GCLANE_{key.upper()}"))
        with closing(
            open_database(Settings(**{key: env[f"GCLANE_{key.upper()}"] for key in keys}))
        ) as database:
            return Tokens(database).create(account).secret

    def serve(self, **env):
        server = Server(self, env)
        self.servers.append(server)
        server.start()
        return server

    def gate(self):
        """From now on, packing waits while the returned gate is shut, and is recorded."""
        return Gate(self)

    def close(self):
        (self.home / "gate.shut").unlink(missing_ok=True)
        for server in self.servers:
            server.stop()


class Gate:
    def __init__(self, site):
        self._shut, self._log = site.home / "gate.shut", site.home / "gate.log"
        self._log.touch()
        self._log.chmod(0o666)
        wrapper = site.home / "gated-git"
        wrapper.write_text(
            f'#!/bin/sh\n[ "$1" = pack-objects ] || exec {GIT} "$@"\n'
            f'echo "enter $PWD" >>{self._log}\n'
            f"while [ -e {self._shut} ]; do sleep 0.02; done\n"
            f'{GIT} "$@"\nstatus=$?\necho "leave $PWD" >>{self._log}\nexit $status\n'
        )
        wrapper.chmod(0o755)
        site.env["GCLANE_GIT"] = str(wrapper)
        self.shut()

    def shut(self):
        self._shut.touch()

    def open(self):
        self._shut.unlink()

    def events(self):
        lines = (line.split(" ", 1) for line in self._log.read_text().splitlines())
        return [(event, Path(path).stem) for event, path in lines]

    def entered(self):
        """The repositories that have started packing, in order, by their last name without .git."""
        return list(dict.fromkeys(name for event, name in self.events() if event == "enter"))

    def peak(self):
        inside = peak = 0
        for event, _ in self.events():
            inside += 1 if event == "enter" else -1
            peak = max(peak, inside)
        return peak


class Server:
    """`http` is an httpx client with an admin's token."""

    def __init__(self, site, env):
        self.site, self.env, self.process = site, env, None
        self.log = site.home / f"server-{len(site.servers)}.log"
        self.token, self.url = site.token(**env), "http://127.0.0.1:0"
        self.http = self.client(self.token)

    def start(self):
        """A restart takes a new port."""
        self.log.touch()
        seen = self.log.stat().st_size
        self.process = self.site.spawn(["serve", "--listen", "127.0.0.1:0"], self.log, self.log, **self.env)

        def address():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(rb"serving .* at (http://\S+)\n", self.log.read_bytes()[seen:])

        self.url = self.http.base_url = eventually(address)[1].decode()
        assert self.http.get("/healthz").status_code == 200

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            try:
                return self.process.wait(60)
            finally:
                self.process.kill()
        return None

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=90, trust_env=False, verify=False)

    def owner(self, account):
        return self.client(self.site.token(account, **self.env))

    def press(self, repo, **body):
        answer = self.http.post("/v1/repos/gc", json={"repo": repo, **body})
        assert answer.status_code in (200, 202), answer.text
        return answer.json()

    def job(self, job):
        return self.http.get(f"/v1/jobs/{job['id']}").json()

    def wait(self, job):
        return self.http.get(f"/v1/jobs/{job['id']}", params={"wait": 55}).json()
