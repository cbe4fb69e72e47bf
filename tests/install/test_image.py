"""The container image, as .ci/image built it, beside a real Gitea and on its volume."""

import json
import os
import subprocess

import psutil
import pytest

from tests.support.gitea import ADMIN, VOLUME, Gitea, Project
from tests.support.postgres import free_port
from tests.support.programs import lacking, need
from tests.support.repos import backdate, count_loose, git, is_whole
from tests.support.waiting import eventually


@pytest.mark.image
def test_the_image_serves_connects_and_maintains(site):
    store = os.environ.get("GCLANE_TEST_IMAGES") or lacking("the folder of .ci/image in GCLANE_TEST_IMAGES")
    buildah = [need("buildah"), f"--root={store}/images", f"--runroot={store}/run", "--storage-driver=vfs"]
    image = json.loads(subprocess.check_output([*buildah, "inspect", "--type=image", "gclane"]))["Docker"][
        "config"
    ]
    assert image["User"] == "1000:1000"
    container = subprocess.check_output([*buildah, "from", "--pull-never", "gclane"], text=True).strip()

    with Gitea(site.home / "volume", contained=True) as gitea:
        project = Project(gitea, ADMIN, "app", site.home / "clone.git")
        options = ["--isolation=chroot", f"--user={gitea.user.pw_uid}:{gitea.user.pw_gid}"]
        options += [f"--volume={gitea.folder}:{VOLUME}", f"--env=GCLANE_ROOT={VOLUME}/git/repositories"]
        options += [f"--env=GCLANE_LISTEN=127.0.0.1:{free_port()}", "--env=GCLANE_AUTO=false"]
        options += ["--env=GCLANE_LOCK=/var/lib/gclane/lock"]
        inside = [*buildah, "run", *options, container, "--"]

        def run(*command, stdin=""):
            return subprocess.run([*inside, *command], input=stdin, capture_output=True, text=True)

        health_check = image["Healthcheck"]["Test"][1:]
        assert run(*health_check).returncode == 1
        server = subprocess.Popen([*inside, *image["Entrypoint"], *image["Cmd"]], stdin=subprocess.DEVNULL)
        try:
            eventually(lambda: run(*health_check).returncode == 0)
            connected = run("gclane", "connect", "--token-file", "-", stdin=gitea.token)
            assert "can sign in" in connected.stdout, connected.stdout + connected.stderr
            eventually(lambda: run(*health_check).returncode == 0)
            assert "Nothing is wrong in 1 repository" in run("gclane", "doctor", "--fix").stdout
            junk = project.dropped(200)
            backdate(project.folder, 60)
            assert run("gclane", "gc", project.name, "--full").returncode == 0
            assert not count_loose(project.folder) and not is_whole(project.folder, junk)
            git(site.home, "clone", "-q", gitea.push_url(ADMIN, "app"), "again")
            for program in ("restic version", "pg_dump --version", "mariadb-dump --version"):
                assert run(*program.split()).returncode == 0
        finally:
            for process in psutil.Process(server.pid).children(recursive=True):
                process.kill()
            server.wait()
