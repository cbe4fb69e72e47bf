"""gclane connect, beside a real Gitea: on the machine, in Docker's layout, and on PostgreSQL."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.gitea import ADMIN, Gitea, Project
from tests.support.postgres import postgres  # noqa: F401 (a fixture)
from tests.support.programs import need
from tests.support.repos import backdate, is_whole
from tests.support.servers import GCLANE
from tests.support.waiting import eventually

pytestmark = pytest.mark.soak


def scopes(gitea):
    """Of each token that gclane's account has."""
    return sorted(sorted(token["scopes"]) for token in gitea.api("GET", "/users/gclane/tokens"))


def assert_cited_stays_and_garbage_goes(site, project):
    old = project.push("topic")
    project.force_push(project.pull("topic"), "topic")
    project.api("DELETE", "/branches/topic")
    junk = project.dropped(200)
    backdate(project.folder, 60)
    site.said("gc", project.name, "--full")
    assert is_whole(project.folder, old) and not is_whole(project.folder, junk)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_it_needs_only_the_root_and_is_safe_to_repeat(site, request, database):
    url = request.getfixturevalue("postgres").new_url() if database == "postgres" else None
    with Gitea(site.home / "gitea", database_url=url) as gitea:
        site.env["GCLANE_ROOT"] = str(gitea.root)
        gitea.create_user("alice")
        project = Project(gitea, "alice", "app", site.home / "clone.git")
        assert "Run gclane connect" in site.said("doctor", status=1)
        for _ in range(2):
            assert "can sign in" in site.said("connect")
            assert scopes(gitea) == [["read:issue", "read:user", "write:admin", "write:repository"]]
        site.said("doctor", "--fix")
        assert_cited_stays_and_garbage_goes(site, project)

        site.env |= {"GCLANE_FORGE": "gitea", "GCLANE_PUBLIC_URL": "https://git.example.invalid/gclane"}
        assert "lacks write:organization, read:package" in site.said("doctor", status=1)
        site.said("connect"), site.said("doctor")
        gitea.create_organisation("acme"), gitea.create_repo("acme", "lib")
        project.api("PATCH", "", has_pull_requests=False)
        for account in ("alice", "acme"):
            site.said("purge", account, "--yes")
            assert gitea.try_api("GET", f"/users/{account}").status_code == 404


def test_beside_a_container_it_gives_one_line_to_paste_and_the_server_follows(site):
    with Gitea(site.home / "volume", contained=True) as gitea:
        site.env["GCLANE_ROOT"] = str(gitea.root)
        project = Project(gitea, ADMIN, "app", site.home / "clone.git")
        server = site.serve()
        line = site.said("connect", status=1).splitlines()[-1]
        assert gitea.try_api("GET", "/users/gclane").status_code == 404
        path = f"{gitea.docker_stand_in(site.home / 'bin')}:{Path(GCLANE).parent}:{os.environ['PATH']}"
        line = line.replace("docker exec -i gclane ", "")  # where the tests themselves are in a container
        pasted = subprocess.run(
            line, shell=True, env=site.env | {"PATH": path}, capture_output=True, text=True
        )
        assert "Connected to Gitea" in pasted.stdout and "restarts" in pasted.stdout, pasted.stderr
        eventually(lambda: server.log.read_text().count("serving") == 2)
        site.said("doctor", "--fix")
        assert_cited_stays_and_garbage_goes(site, project)


def test_a_server_follows_a_new_public_url(site):
    with Gitea(site.home / "gitea") as gitea:
        site.env["GCLANE_ROOT"] = str(gitea.root)
        gitea.create_repo(ADMIN, "app")
        site.said("connect", GCLANE_FORGE="gitea"), site.said("doctor", "--fix")
        site.env["GCLANE_GIT"] = "git"  # which the server resolves
        server = site.serve()
        assert "restarts" not in site.said("connect")
        (site.home / "config.toml").write_text('public_url = "http://localhost:8088/gclane"')
        assert "old values of some settings.\n    public_url" in site.said("doctor", status=1)
        assert "restarts" in site.said("connect")
        eventually(lambda: server.log.read_text().count("serving") == 2)
        site.said("doctor")
        gitea.app_ini.write_text(gitea.app_ini.read_text() + "\n[oauth2]\nENABLED = false\n")
        assert "OAuth2 is off" in site.said("doctor", status=1) and "OAuth2 is off" in site.said("connect")
        (empty := gitea.data / "empty").mkdir()
        assert str(gitea.root) in site.said("install", empty, "--dry-run", status=2)


def test_a_public_only_token_is_refused_and_replaced_once_there_is_a_private_repository(site):
    with Gitea(site.home / "gitea") as gitea:
        site.env["GCLANE_ROOT"] = str(gitea.root)
        gitea.create_user("alice"), gitea.create_repo("alice", "app")
        (file := site.home / "token").write_text(gitea.new_token(ADMIN, "public-only,all"))
        site.said("connect", "--token-file", file), site.said("doctor", "--fix")
        gitea.create_repo("alice", "hidden", private=True)
        assert "public-only" in site.said("doctor", status=1)
        assert "public-only" in site.said("connect", "--token-file", file, status=2)
        assert "as gclane" in site.said("connect")
        site.said("doctor")
        file.write_text(gitea.new_token("alice"))
        assert "not an admin's" in site.said("connect", "--token-file", file, status=2)


def test_a_token_that_will_not_do_is_refused_with_the_reason_and_nothing_is_kept(site):
    with Gitea(site.home / "gitea") as gitea:
        site.env["GCLANE_ROOT"] = str(gitea.root)
        gitea.create_user("alice")
        file, least = site.home / "token", "write:admin,write:repository,read:issue,read:user"
        for text, reason in (
            ("a password", "holds no token"),
            ("0" * 40, "does not know the token"),
            (gitea.new_token("alice"), "not an admin's"),
            (gitea.new_token(ADMIN, "write:admin,read:user"), "lacks write:repository, read:issue"),
        ):
            file.write_text(text)
            said = site.said("connect", "--token-file", file, status=2)
            assert reason in said and text not in said and not list(site.home.glob("state/*/gitea*"))
        file.write_text(f"\ufeff{gitea.new_token(ADMIN, least)}\r\n")
        assert "Signing in through it is not set up" in site.said("connect", "--token-file", file)
        site.said("doctor", "--fix")
        assert next(site.home.glob("state/*/gitea-token")).stat().st_mode & 0o777 == 0o600

        site.repo("bob/other.git")
        elsewhere = gitea.settings | {"GCLANE_ROOT": str(site.root)}
        assert "has none of the repositories" in site.said("connect", status=2, **elsewhere)
    assert "does not answer at" in site.said("connect", status=2)


def test_in_a_container_that_cannot_see_pushes_nothing_expires_or_is_erased(site):
    with Gitea(site.home / "volume", contained=True) as gitea:
        site.env |= gitea.settings
        project = Project(gitea, ADMIN, "app", site.home / "clone.git")
        junk = project.dropped(200)
        backdate(project.folder, 60)

        def apart(*arguments):
            command = [need("unshare"), "--pid", "--fork", "--mount-proc", GCLANE, *arguments]
            done = subprocess.run(command, env=site.env, capture_output=True, text=True)
            return done.stdout + done.stderr

        assert "pushes-hidden" in apart("doctor")
        assert "pushes cannot be seen" in apart("gc", project.name, "--full")
        assert "pushes cannot be seen" in apart("erase", junk, "--yes")
        assert is_whole(project.folder, junk)
        site.said("erase", junk, "--yes")
        assert not is_whole(project.folder, junk)


def test_another_giteas_address_is_refused_and_its_word_lets_nothing_expire(site):
    with Gitea(site.home / "ours") as ours, Gitea(site.home / "staging") as staging:
        project, namesake = (
            Project(each, ADMIN, "app", site.home / f"{each.port}.git") for each in (ours, staging)
        )
        old = project.push("topic")
        project.force_push(project.pull("topic"), "topic")
        project.api("DELETE", "/branches/topic")
        namesake.push("topic"), namesake.pull("topic")
        site.env |= staging.settings | {"GCLANE_ROOT": str(ours.root)}
        assert "does not have the ROOT_URL" in site.said("connect", status=2)
        assert "does not have the ROOT_URL" in site.said("doctor", "--fix", status=1, GCLANE_SIGN_IN="gitea")
        assert not staging.api("GET", "/user/applications/oauth2")
        backdate(project.folder, 60)
        assert "not those on this disk" in site.said("gc", project.name, "--full")
        assert is_whole(project.folder, old)
