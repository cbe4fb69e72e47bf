"""Gitea's LFS store, with a real Gitea and the real client."""

import shutil
import sqlite3
from contextlib import ExitStack, closing

import pytest

from tests.support.gitea import ADMIN
from tests.support.lfs import checked_out, git_lfs, rot
from tests.support.mariadb import mariadb
from tests.support.postgres import postgres  # noqa: F401 (a fixture)
from tests.support.programs import need_root
from tests.support.repos import backdate
from tests.support.waiting import eventually
from tests.tasks.lfs.rig import push, serving

pytestmark = pytest.mark.soak
APP = "alice/app"


def prune(site, **keys):
    return site.said("lfs", "prune", "--yes", GCLANE_GRACE="0s", **keys)


@pytest.mark.parametrize("sort", ["sqlite", "contained", "postgres", "mariadb"])
def test_its_files_are_counted_checked_repaired_and_pruned(site, request, sort):
    with ExitStack() as stack:
        url = request.getfixturevalue("postgres").new_url() if sort == "postgres" else None
        url = stack.enter_context(mariadb()) if sort == "mariadb" else url
        gitea = stack.enter_context(serving(site, contained=sort == "contained", database_url=url))
        data, stored = push(site, gitea)
        gitea.api("POST", f"/repos/{APP}/forks", name="app")
        assert [row["lfs"] for row in site.json("repos")] == [len(data)] * 2
        assert site.serve().http.get("/v1/space").json()["lfs"] == len(data)
        assert sorted(job["report"]["bytes_read"] // len(data) for job in site.json("check")) == [0, 1]
        report = site.json("inspect", APP)[0]["report"]
        assert report["largest"][0]["size"] == report["parts"][-1]["size"] == len(data)

        rot(stored)
        assert checked_out(gitea.remote) is None
        assert "1 fork" in site.said("check", APP, status=1)
        assert "healed 1 fork" in site.said("repair", APP, "--from", site.home / "work")
        assert checked_out(gitea.remote) == data
        site.servers[0].stop()

        _, dead = push(site, gitea, only_upload=True)
        assert "may still come" in site.said("lfs", "prune", "--yes") and dead.exists()
        assert "moved 1 file" in prune(site) and not dead.exists()
        assert "deleted 1 file" in prune(site, GCLANE_LIMBO="0s")
        assert checked_out(gitea.remote) == data and "2 sound" in site.said("check")


@pytest.mark.parametrize(
    "more_ini",
    [
        "LFS_CONTENT_PATH = {home}/old\n",
        "[lfs]\nPATH = big\n",
        "[storage]\nPATH = {home}/all\n",
        "[storage.lfs]\nPATH = {home}/own\n",
        "[lfs]\nSTORAGE_TYPE = disk\n[storage.disk]\nSTORAGE_TYPE = local\nPATH = {home}/named\n",
    ],
)
def test_the_store_is_where_gitea_has_it(site, more_ini):
    with serving(site, more_ini.format(home=site.home / "gitea")) as gitea:
        data, _ = push(site, gitea)
        assert site.json("repos")[0]["lfs"] == len(data)


def test_a_missing_file_that_it_lists_is_damage_at_first_sight_and_a_push_heals_it(site):
    with serving(site) as gitea:
        data, stored = push(site, gitea)
        stored.unlink()
        assert "missing" in site.said("check", APP, status=1)
        upload_again = ("lfs", "push", "--all", "origin")
        git_lfs(site.home / "work", *upload_again)
        site.said("check", APP)
        rot(stored)
        site.said("repair", APP, status=1)
        git_lfs(site.home / "work", *upload_again)
        site.said("check", APP)
        assert checked_out(gitea.remote) == data

        with closing(sqlite3.connect(gitea.data / "gitea.db")) as database, database:
            database.execute("DELETE FROM lfs_meta_object")  # as in a database from before the push
        assert checked_out(gitea.remote) is None
        site.said("check", APP, status=1), site.said("repair", APP)
        assert checked_out(gitea.remote) == data


def test_a_fork_a_deleted_branch_or_a_repository_that_is_away_keeps_a_file(site):
    with serving(site) as gitea:
        gitea.api("POST", f"/repos/{APP}/forks", name="app")
        away = gitea.create_repo("alice", "away")
        _, forks = push(site, gitea, "topic", remote=gitea.push_url(ADMIN, "app"))
        _, aways = push(site, gitea, "topic", remote=gitea.push_url("alice", "away"))
        data, lost = push(site, gitea, "topic")
        site.said("lost", APP)
        git_lfs(site.home / "work", "push", "-q", "--no-verify", "origin", ":topic")
        shutil.move(away, site.home / "away.git")
        assert "alice/away.git, which is not in the root" in prune(site)
        assert forks.exists() and aways.exists() and lost.exists()
        site.said("restore", APP, "--ref", "topic")
        assert checked_out(gitea.remote, "topic") == data
        assert "Gitea also deletes" in site.said("purge", "alice", "--dry-run", GCLANE_FORGE="gitea")


def test_a_server_brings_a_file_back_for_a_push_that_was_slow(site):
    with serving(site) as gitea:
        data, stored = push(site, gitea, only_upload=True)
        prune(site), site.serve()
        assert not stored.exists()
        git_lfs(site.home / "work", "push", "-q", "--no-verify", "origin", "HEAD@{1}:refs/heads/late")
        eventually(stored.exists)
        assert checked_out(gitea.remote, "late") == data


def test_an_erased_file_is_no_longer_served(site):
    with serving(site) as gitea:
        data, stored = push(site, gitea, "leak")
        (local := site.home / "key").write_bytes(data)
        site.said("find", "1" * 40, status=1)
        assert "alice/app.git: kept by refs/heads/leak" in site.said("find", local)
        git_lfs(site.home / "work", "push", "-q", "--no-verify", "origin", ":leak")
        (store := stored.parents[2]).rename(away := store.with_name("away"))
        assert "Is its disk mounted?" in site.said("find", "1" * 40, status=3) + prune(site, status=1)
        assert "gitea-lfs" in site.said("doctor", status=1)
        assert "missing from the store" in site.said("erase", local, "--yes", status=2)
        away.rename(store)
        assert "nowhere" in site.said("erase", local, "--yes") and not stored.exists()
        assert "without" not in site.said("check", APP)


def test_what_cannot_be_looked_at_is_named_and_kept(site):
    with serving(site) as gitea:
        _, named = push(site, gitea)
        _, dead = push(site, gitea, only_upload=True)
    backdate(gitea.folder, 60)
    named.unlink()
    ini = gitea.app_ini.read_text()
    gitea.app_ini.write_text(ini.replace("gitea.db", "elsewhere.db"))
    assert "database cannot be read" in prune(site, status=1) and dead.exists()
    assert "gitea-lfs" in site.said("doctor", status=1) and site.json("repos")[0]["lfs"] is None
    assert "unknown" in site.said("check", APP, status=1)

    gitea.app_ini.write_text(ini + "\n[lfs]\nSTORAGE_TYPE = minio\n")
    assert "sound (LFS not looked at)" in site.said("check", APP)
    assert "in S3" in prune(site, status=1) and "in S3" in site.said("find", "1" * 40, status=3)


def test_doctor_names_a_file_of_the_store_that_gitea_cannot_read(site):
    need_root()
    with serving(site) as gitea:
        _, stored = push(site, gitea)
        assert "LFS store" not in site.run("doctor").stdout
        shutil.chown(stored, "root"), stored.chmod(0o600)
        assert checked_out(gitea.remote) is None
        assert f"{stored} in Gitea's LFS store has the wrong owner" in site.said("doctor", status=1)
        shutil.chown(stored.parents[2], "root"), stored.parents[2].chmod(0o700)
        assert "wrong owner" in site.said("doctor", status=1)
