"""A real Gitea is wiped while it runs, and comes back."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import pymysql
import pytest

from tests.support.gitea import PASSWORD, Project
from tests.support.lfs import checked_out, git_lfs
from tests.support.mariadb import mariadb
from tests.support.postgres import postgres  # noqa: F401 (a fixture)
from tests.support.repos import git, is_whole
from tests.support.waiting import eventually
from tests.tasks.backup.rig import APP, back_up, files_of, path_without_extras, wipe, with_restic
from tests.tasks.lfs.rig import push, serving

pytestmark = pytest.mark.soak


def empty_database(request, url):
    """As on a new machine, where the admin has made the user and the database."""
    parts = urlsplit(url)
    statements = f"DROP DATABASE {parts.path[1:]}", f"CREATE DATABASE {parts.path[1:]}"
    if parts.scheme == "postgresql":
        request.getfixturevalue("postgres").sql(statements[0] + " WITH (FORCE)")
        request.getfixturevalue("postgres").sql(statements[1])
        return
    with pymysql.connect(
        host=parts.hostname, port=parts.port, user="gitea", password=parts.password
    ) as server:
        for statement in statements:
            server.cursor().execute(statement)


@pytest.mark.parametrize("sort", ["sqlite", "contained", "postgres", "mariadb"])
def test_it_comes_back_from_the_off_site_copy_with_one_command(site, request, sort):
    with ExitStack() as stack:
        url = request.getfixturevalue("postgres").new_url() if sort == "postgres" else None
        url = stack.enter_context(mariadb()) if sort == "mariadb" else url
        gitea = stack.enter_context(serving(site, contained=sort == "contained", database_url=url))
        data, _ = push(site, gitea)
        project = Project(gitea, "alice", "lib", site.home / "lib.git")
        reviewed = project.push("topic")
        project.force_push(number := project.pull("topic"), "topic")
        address = f"{gitea.url}/api/v1/repos/alice/lib/issues/{number}/assets"
        http = stack.enter_context(httpx.Client(auth=("alice", PASSWORD), trust_env=False, timeout=60))
        attachment = http.post(address, files={"attachment": ("log.txt", b"It failed.")}).json()
        with_restic(site, site.home / "far")
        back_up(site)
        assert not any(b"only-for-tests" in text for text in files_of(site.home / "state").values())

        gitea.stop()
        wipe(site, gitea.folder, site.home / "backup")
        if url:
            assert "has its tables already" in site.said("backup", "restore", "--all", status=2)
            assert not gitea.folder.exists()
            empty_database(request, url)
        site.said("backup", "restore", "--all")
        gitea.start()
        assert project.api("GET", f"/pulls/{number}", "alice")["title"] == "A change"
        assert http.get(attachment["browser_download_url"]).content == b"It failed."
        assert is_whole(project.folder, reviewed) and checked_out(gitea.remote) == data
        assert push(site, gitea)[0] == checked_out(gitea.remote)
        project.push("after")


def test_a_repository_that_was_deleted_in_gitea_is_listed_there_again(site):
    with serving(site) as gitea:
        data, stored = push(site, gitea)
        git_lfs(site.home / "work", "push", "-q", "origin", "HEAD:refs/heads/topic")
        gitea.create_repo("alice", "other")
        back_up(site)
        site.said("backup", "restore", APP, "--to", out := site.home / "out")
        subprocess.run(["chown", "-R", str(os.geteuid()), out], check=True)
        assert checked_out(out / f"{APP}.git") == data
        gitea.api("DELETE", f"/repos/{APP}")
        eventually(lambda: not stored.exists())
        assert "alice/app.git" in site.said("lost")
        assert "lists alice/app.git again" in site.said("backup", "restore", APP)
        assert gitea.api("GET", f"/repos/{APP}", "alice")["private"] and checked_out(gitea.remote) == data

        tip = git(site.home / "work", "rev-parse", "HEAD")
        site.said("restore", APP, "--ref", "topic", "--at", "today", "--as", "again")
        assert gitea.api("GET", f"/repos/{APP}/branches/again", "alice")["commit"]["id"] == tip


def test_a_dump_command_stands_in_for_the_database_and_its_failure_is_told(site):
    with serving(site) as gitea:
        back_up(site, GCLANE_BACKUP_DUMP_COMMAND="echo a dump")
        said = site.said("backup", status=1, GCLANE_BACKUP_DUMP_COMMAND="echo half; echo no way >&2; false")
        assert "NOT SAVED: Gitea's database" in said and "no way" in said
        gitea.stop()
        shutil.rmtree(gitea.folder)
        said = site.said("backup", "restore", "--all", status=1)
        assert "gitea-database.dump into an empty database" in said and "could not be saved whole" in said
        assert (gitea.data / "gitea-database.dump").read_text() == "a dump\n"


def test_a_missing_pg_dump_is_said_before_any_work(site):
    with serving(site) as gitea:
        gitea.app_ini.write_text(gitea.app_ini.read_text().replace("= sqlite3", "= postgres"))
        assert "pg_dump is missing" in site.said("backup", status=2, PATH=path_without_extras(site))
        assert not (site.home / "backup").exists()


@pytest.mark.parametrize("more_ini", ["", "[lfs]\nPATH = ../large\n"], ids=["in data", "apart"])
def test_an_lfs_file_that_is_lost_stays_in_the_backup_and_one_that_is_pruned_does_not(site, more_ini):
    site.env["GCLANE_BACKUP_KEEP"] = "1 last"
    with serving(site, more_ini) as gitea:
        (data, stored), (_, unnamed) = push(site, gitea), push(site, gitea, only_upload=True)
        back_up(site)
        unnamed.unlink()
        back_up(site)
        stored.unlink()
        assert "its saved copy stays" in site.said("backup", status=1)
        shutil.rmtree(stored.parents[2])
        assert "Is its disk mounted?" in site.said("backup", status=1)
        gitea.stop()
        shutil.rmtree(gitea.folder)
        assert "could not be saved whole" in site.said("backup", "restore", "--all", status=1)
        gitea.start()
        assert checked_out(gitea.remote) == data and not unnamed.exists()
