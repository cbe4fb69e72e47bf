"""A purge through the real doors: the command line, and a server that is killed."""

import os
import shutil
import signal

import pytest

from tests.support.gitea import Gitea
from tests.support.repos import du
from tests.support.waiting import eventually

BOB = {"account": "bob", "confirm": "bob"}


@pytest.fixture
def site(site):
    site.env["GCLANE_FORGE"] = "plain"
    for name in ("alice/app.git", "bob/one.git", "bob/two.git"):
        site.repo(name)
    return site


def test_the_command_deletes_only_when_told_yes_and_history_has_it(site):
    size = du(site.root / "bob")
    assert "bob/two.git" in site.run("purge", "bob", "--dry-run", "--yes").stdout
    assert site.run("purge", "bob").returncode == 2
    (job,) = site.json("purge", "bob", "--yes")
    assert job["report"] == {"bytes_reclaimed": size, "repos_removed": 2, "notes": []}
    assert os.listdir(site.root) == ["alice"]
    assert [(past["id"], past["asked_by"]) for past in site.json("history")] == [(job["id"], job["asked_by"])]


def test_a_running_gc_of_the_account_is_cancelled(site):
    gate, server = site.gate(), site.serve()
    gc = server.press("bob/one")
    eventually(gate.entered)
    answer = server.http.post("/v1/accounts/purge", json=BOB)
    assert answer.status_code == 202 and server.job(gc)["state"] == "cancelled"
    assert server.wait(answer.json())["state"] == "done"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restarted_server_finishes_the_purge_it_was_stopped_in(site, how):
    (rm := site.home / "bin/rm").parent.mkdir()
    gate = site.home / "gate.shut"
    rm.write_text(
        f'#!/bin/sh\n{shutil.which("rm")} "$@"\ntouch {rm}.ran\nwhile [ -e {gate} ]; do sleep 0.02; done\n'
    )
    rm.chmod(0o755)
    gate.touch()
    server = site.serve(PATH=f"{rm.parent}:{os.environ['PATH']}")
    job = server.http.post("/v1/accounts/purge", json=BOB).json()
    eventually(rm.with_suffix(".ran").exists)
    again = server.http.post("/v1/accounts/purge", json=BOB)
    assert (again.status_code, again.json()["id"]) == (200, job["id"])
    server.stop(how)
    gate.unlink()
    server.start()
    eventually(lambda: os.listdir(site.root) == ["alice"])
    job = server.job(job)
    assert job["error_code"] == "interrupted" and "What is left of bob (1 repository" in job["error"]


def test_the_settings_lead_to_gitea(site):
    with Gitea(site.home / "gitea") as gitea:
        gitea.create_user("Bob")
        gitea.create_repo("Bob", "app")
        site.env |= {
            "GCLANE_ROOT": str(gitea.root),
            "GCLANE_FORGE": "gitea",
            "GCLANE_GITEA_URL": gitea.url,
            "GCLANE_GITEA_TOKEN_FILE": str(gitea.token_file),
        }
        (job,) = site.json("purge", "Bob", "--yes")
        assert job["report"]["repos_removed"] == 1
        assert gitea.try_api("GET", "/users/bob").status_code == 404


def test_the_preview_names_every_repository_and_its_fingerprint_confirms_it(site):
    for number in range(60):
        shutil.copytree(site.root / "bob/one.git", site.root / f"bob/copy{number}.git")
    shown = site.run("purge", "bob", "--dry-run").stdout
    assert shown.count("bob/copy") == 60
    assert site.run("purge", "bob", "--yes", "--fingerprint", "0" * 16).returncode == 2
    assert site.run("purge", "bob", "--yes", "--fingerprint", shown.split()[-1]).returncode == 0


def test_nothing_passes_to_the_next_account_of_that_name(site):
    server, token = site.serve(), site.token("bob")
    old, browser = server.client(token), server.client()
    browser.post("/sign-in", json={"secret": token}, headers={"X-CSRF-Token": "x"}).raise_for_status()
    gc = server.wait(old.post("/v1/repos/gc", json={"repo": "bob/one"}).json())
    server.http.post("/v1/queues/purge/pause")
    job = server.http.post("/v1/accounts/purge", json=BOB).json()
    assert old.get("/v1/repos").status_code == 401
    server.http.post("/v1/queues/purge/resume")
    assert server.wait(job)["state"] == "done"
    site.repo("bob/one.git")
    assert old.get("/v1/repos").status_code == browser.get("/v1/repos").status_code == 401
    new = server.owner("bob")
    assert new.get("/v1/history").json()["items"] == new.get("/v1/jobs").json()["items"] == []
    assert new.get(f"/v1/jobs/{gc['id']}").status_code == 404
    assert server.job(gc)["subject"] == "/purged/bob/one.git"
