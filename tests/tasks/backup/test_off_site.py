"""The off-site copy, with Debian's restic and with conda-forge's."""

import os
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.postgres import free_port
from tests.support.programs import need
from tests.support.repos import add_commit
from tests.support.waiting import eventually
from tests.tasks.backup.rig import back_up, path_without_extras, refs_and_head, restored, wipe, with_restic
from tests.tasks.damage.harm import complaint

pytestmark = pytest.mark.soak
KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "only-for-tests"}


@contextmanager
def s3(folder):
    """A real S3 server on loopback. Yields a bucket as restic names it."""
    folder.mkdir()
    address = f"127.0.0.1:{(port := free_port())}"
    options = "--config=/dev/null", f"--addr={address}", f"--auth-key={','.join(KEYS.values())}"
    server = subprocess.Popen(
        [need("rclone"), "serve", "s3", *options, folder], env={"HOME": str(folder.parent)}
    )

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(answers)
        yield f"s3:http://{address}/backups"
    finally:
        server.kill()
        server.wait()


@pytest.mark.parametrize("step", [1, -1], ids=["the first restic on PATH", "the last"])
def test_the_box_comes_back_from_a_bucket_alone(site, step):
    site.env |= KEYS | {"PATH": os.pathsep.join(os.environ["PATH"].split(os.pathsep)[::step])}
    with s3(site.home / "s3") as bucket:
        with_restic(site, bucket)
        first, then = refs_and_head(repo := site.repo()), back_up(site)
        add_commit(repo)
        last, _ = refs_and_head(repo), back_up(site)
        site.said("backup", "verify")
        wipe(site, site.home / "backup")
        site.said("backup", "restore", "--all")
        assert refs_and_head(repo) == last and not complaint(repo)
        assert refs_and_head(restored(site, "alice/app", "--at", then)) == first
        assert (site.home / "backup").stat().st_mode & 0o777 == 0o700
        assert back_up(site).startswith("000003")


def test_a_copy_that_cannot_be_reached_fails_the_backup_and_spoils_no_snapshot(site):
    password = with_restic(site, far := site.home / "far")
    repo = site.repo()
    back_up(site)
    add_commit(repo)
    right = password.read_text()
    password.write_text("a wrong one")
    said = site.said("backup", status=1)
    assert "NOT SAVED: the off-site copy" in said and "wrong password" in said
    assert "off-site copy" in site.said("status") and refs_and_head(restored(site)) == refs_and_head(repo)
    password.write_text(right)
    back_up(site)
    assert "failed" not in site.said("status")
    for index in far.glob("index/*"):
        index.unlink()
    assert "off-site copy could not be verified" in site.said("backup", "verify", status=1)


def test_a_backup_folder_that_is_lost_is_fetched_before_the_next_snapshot(site):
    with_restic(site, site.home / "far")
    first, then = refs_and_head(repo := site.repo()), back_up(site)
    add_commit(repo)
    subprocess.run(["rm", "-r", site.home / "backup"], check=True)
    back_up(site)
    assert refs_and_head(restored(site, "alice/app", "--at", then)) == first


def test_a_missing_restic_is_said_before_any_work(site):
    with_restic(site, site.home / "far"), site.repo()
    assert "restic is missing" in site.said("backup", status=2, PATH=path_without_extras(site))
    assert not (site.home / "backup").exists()
