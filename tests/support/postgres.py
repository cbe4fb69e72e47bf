"""A real PostgreSQL on loopback, and a relay that can come between it and a client."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest

from tests.support.programs import need
from tests.support.waiting import eventually

PASSWORD = "s3cret-of-the-tests"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    def __init__(self, **settings):
        self._programs = Path(need("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="gclane-postgres-", dir="/var/tmp"))
        self._as_user, self._numbers, self.port = {}, itertools.count(), free_port()
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": ()}
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
        (self._folder / "password").write_text(PASSWORD)
        (self._folder / "password").chmod(0o644)
        options = "--username=gclane --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-locale"
        assert self._spawn("initdb", "--no-sync", *options.split()).wait() == 0, self._log()
        self.start()

    def start(self):
        settings = (f"--{name}={value}" for name, value in self._settings.items())
        self._server = self._spawn("postgres", "-p", str(self.port), *settings)
        self.pid = self._server.pid
        eventually(self._answers)

    def stop(self):
        """As in a crash: nothing is saved that was not committed."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, database="postgres"):
        return f"postgresql://gclane:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_url(self):
        """Of an empty database."""
        name = f"fleet{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)

    def sql(self, statement, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _spawn(self, program, *arguments):
        with open(self._folder / "log", "a") as log:
            command = [self._programs / program, "-D", "data", *arguments]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **self._as_user)

    def _answers(self):
        assert self._server.poll() is None, self._log()
        with suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")

    def _log(self):
        return (self._folder / "log").read_text()


@pytest.fixture(scope="session")
def postgres():
    with closing(Cluster(fsync="off")) as cluster:
        yield cluster


class Relay:
    """Forwards a loopback port to the cluster's, until it is told not to."""

    def __init__(self, cluster):
        self._target, self._clients, self._servers = cluster.port, [], []
        self._mode, self._changing = "open", threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, direct_url):
        return direct_url.replace(f":{self._target}/", f":{self._listener.getsockname()[1]}/")

    def cut(self):
        """Both ends are told."""
        self._change("cut", self._clients, self._servers)

    def fall_silent(self):
        """The worst partition: the database sees its client go, and the client sees nothing at all."""
        self._change("silent", self._servers)

    def mend(self):
        self._change("open", self._clients, self._servers)

    def close(self):
        self.cut()
        _hang_up(self._listener)

    def _change(self, mode, *sides):
        with self._changing:
            self._mode = mode
            for side in sides:
                while side:
                    _hang_up(side.pop())

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                with self._changing:
                    self._clients.append(client)
                    if self._mode == "cut":
                        _hang_up(client)
                    elif self._mode == "open":
                        self._servers.append(server := socket.create_connection(("127.0.0.1", self._target)))
                        for ends in ((client, server), (server, client)):
                            threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                sink.sendall(data)
        if self._mode != "silent":
            _hang_up(sink)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
