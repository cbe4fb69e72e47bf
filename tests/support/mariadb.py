"""A real MariaDB on loopback, with one empty database."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress

import pymysql

from tests.support.postgres import PASSWORD, free_port
from tests.support.programs import need
from tests.support.waiting import eventually


@contextmanager
def mariadb():
    """Yields its URL."""
    folder, port = tempfile.mkdtemp(prefix="gclane-mariadb-", dir="/var/tmp"), free_port()
    options = ["--no-defaults", f"--datadir={folder}/data", "--innodb-flush-log-at-trx-commit=0"]
    if os.geteuid() == 0:
        shutil.chown(folder, "nobody")
        options.append("--user=nobody")
    subprocess.run([need("mariadb-install-db"), *options, "--skip-test-db"], check=True, capture_output=True)
    with open(f"{folder}/start.sql", "w") as statements:
        statements.write(
            "CREATE DATABASE gitea CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;\n"
            f"GRANT ALL ON gitea.* TO gitea@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        )
    options += [f"--init-file={folder}/start.sql", f"--socket={folder}/socket", f"--log-error={folder}/log"]
    options += ["--bind-address=127.0.0.1", f"--port={port}", "--skip-name-resolve"]
    server = subprocess.Popen([need("mariadbd", "/usr/sbin"), *options])

    def answers():
        assert server.poll() is None
        with (
            suppress(pymysql.Error),
            pymysql.connect(host="127.0.0.1", port=port, user="gitea", password=PASSWORD),
        ):
            return True

    try:
        eventually(answers)
        yield f"mysql://gitea:{PASSWORD}@127.0.0.1:{port}/gitea"
    finally:
        server.kill()
        server.wait()
        shutil.rmtree(folder)
