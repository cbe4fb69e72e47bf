"""What follows from the registry, and what every kind of job shares."""

import fcntl
import shutil
import sys
from pathlib import Path

import pytest

from gclane import Client, Refused
from gclane.auth.caller import Caller
from gclane.errors import Forbidden
from gclane.tasks.task import OWNER_QUEUED
from tests.support import servers
from tests.support.repos import add_commit, backdate, git, is_whole, make_needy
from tests.support.waiting import eventually


@pytest.fixture
def with_toy(site, monkeypatch):
    script = site.home / "gclane-with-toy"
    script.write_text(f'#!/bin/sh\nexec {sys.executable} -P {Path(__file__).with_name("toy.py")} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setattr(servers, "GCLANE", str(script))


def kinds(server, path, **query):
    return {job["kind"] for job in server.http.get(path, params=query).json()["items"]}


def test_a_new_kind_shows_everywhere(site, with_toy):
    site.repo(), site.repo("bob/lib.git")
    server = site.serve()
    with Client(server.url, site.token("alice")) as alice:
        site.run("pause", "--kind", "count")
        job = alice.submit("count", repo="alice/app", letter="p")
        assert alice.submit("count", repo="alice/app.git").id == job.id == "count-1"
        assert alice.queue("count").paused and alice.jobs(all_kinds=True).items == [job]
        assert (
            "Letter counts" in server.http.get("/queue").text and "count-1" in server.http.get("/line").text
        )
        assert 'gclane_queue_length{kind="count"} 1' in server.http.get("/metrics").text
        assert server.http.post("/v1/queues/count/resume").status_code == 200
        assert alice.wait(job.id).report == {"letters": 2}  # this process does not know the kind
        for fields, status in (({"repo": "bob/lib"}, 404), ({"repo": "alice/app", "letter": 1}, 422)):
            with pytest.raises(Refused) as refusal:
                alice.submit("count", **fields)
            assert refusal.value.status == status
    for shown in (site.run("history").stdout, site.run("status").stdout, server.http.get("/history").text):
        assert "counted 2 letters" in shown
    eventually(lambda: 'runs_total{kind="count",outcome="done"} 1' in server.http.get("/metrics").text)
    assert "CountJob" in server.http.get("/openapi.json").json()["components"]["schemas"]


def test_restore_is_a_job_that_lists_show_only_when_asked(site):
    tip = add_commit(repo := site.repo(), "doomed")
    git(repo, "update-ref", "-d", "refs/heads/doomed")
    backdate(repo, 30)
    server = site.serve()
    server.wait(server.press("alice/app", full=True))
    site.run("pause")
    restored = server.owner("alice").post("/v1/repos/restore", json={"repo": "alice/app"})
    assert (restored.status_code, restored.json()["tips"]) == (200, [tip]) and is_whole(repo, tip)
    newest = site.json("history", "alice/app")[0]
    assert (newest["id"], newest["asked_by"], newest["report"]) == (
        "restore-1",
        ["owner alice"],
        restored.json(),
    )
    for path in ("/v1/jobs", "/v1/history"):
        assert (kinds(server, path), kinds(server, path, all_kinds=True)) == ({"gc"}, {"gc", "restore"})
    assert {lane["kind"] for lane in server.http.get("/v1/lanes").json()} == {"gc", "inspect", "purge"}
    site.run("pause", "--kind", "restore")
    assert server.http.post("/v1/repos/restore", json={"repo": "alice/app"}).json()["code"] == "paused"


def test_background_work_yields_to_every_kind_on_the_box_lock_unless_that_is_paused(site):
    make_needy(site.repo())
    server = site.serve()
    background = {"url": "/v1/repos/gc", "json": {"repo": "alice/app", "only_if_idle": True}}
    with open(site.env["GCLANE_LOCK"]) as box_lock:
        fcntl.flock(box_lock, fcntl.LOCK_EX)
        server.http.post("/v1/repos/inspect", json={"repo": "alice/app"})
        assert server.http.post(**background).json()["code"] == "not-idle"
        server.http.post("/v1/queues/inspect/pause")
    assert [job["state"] for job in site.json("gc")] == ["done"]


def test_an_owner_can_queue_only_so_many_jobs(site):
    names = [f"alice/{number}.git" for number in range(OWNER_QUEUED + 1)]
    for name in (*names, "bob/lib.git"):
        site.repo(name, commits=0)
    server = site.serve()
    server.http.post("/v1/queues/gc/pause")
    alice = server.owner("alice")
    answers = [alice.post("/v1/repos/gc", json={"repo": name}) for name in (*names, names[0])]
    assert [answer.status_code for answer in answers] == [202] * OWNER_QUEUED + [429, 200]
    assert alice.post("/v1/repos/inspect", json={"repo": names[0]}).json()["code"] == "owner-limit"
    assert (
        server.owner("bob").post("/v1/repos/gc", json={"repo": "bob/lib"}).json()["position"] == OWNER_QUEUED
    )
    assert server.press(names[-1])["position"] == OWNER_QUEUED + 1


def test_ordinary_gcs_do_not_hide_a_full_one_from_the_ration(site):
    site.repo()
    server = site.serve()
    alice, full = server.owner("alice"), {"url": "/v1/repos/gc", "json": {"repo": "alice/app", "full": True}}
    server.wait(alice.post(**full).json())
    server.http.post("/v1/queues/gc/pause")
    for _ in range(101):
        server.http.post(f"/v1/jobs/{server.press('alice/app')['id']}/cancel")
    assert alice.post(**full).json()["code"] == "full-rationed"


def test_an_owner_is_not_told_the_name_of_her_lender(site):
    lender = site.repo("bob/secret.git")
    git(site.root, "clone", "-q", "--bare", "--shared", lender, fork := site.root / "alice/fork.git")
    add_commit(fork)
    shutil.rmtree(lender)
    server = site.serve()
    job = server.wait(server.press("alice/fork", full=True))
    assert job["error_code"] == "damaged" and "bob/secret" in job["error"]
    alice = server.owner("alice")
    for path in (
        f"/v1/jobs/{job['id']}",
        "/v1/history",
        "/v1/repos",
        "/history",
        "/repo?name=alice/fork.git",
    ):
        text = alice.get(path).text
        assert "another folder" in text and "bob" not in text and "secret" not in text


def test_a_caller_that_is_neither_admin_nor_owner_is_refused():
    for action in (
        lambda caller: caller.may_see("None/app.git"),
        lambda caller: caller.require_admin("pause"),
    ):
        with pytest.raises(Forbidden):
            action(Caller("somebody"))
