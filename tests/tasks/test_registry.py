"""What follows from the registry, and what every kind of job shares."""

import fcntl
import shutil
import sys
from dataclasses import make_dataclass
from functools import partial
from pathlib import Path

import pytest

from gclane import Client, Refused
from gclane.auth.caller import Caller
from gclane.tasks.registry import TASKS
from gclane.tasks.task import OWNER_QUEUED, Scope, Task
from gclane.util.errors import Forbidden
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
        site.run("pause", "--kind", "letter-count")
        job = alice.submit("letter-count", repo="alice/app", letter="p")
        assert alice.submit("letter-count", repo="alice/app.git").id == job.id == "letter-count-1"
        assert alice.queue("letter-count").paused and alice.jobs().items == [job]
        assert (
            "Letter counts" in server.http.get("/queue").text
            and "letter-count-1" in server.http.get("/queue").text
        )
        assert 'gclane_queue_length{kind="letter-count"} 1' in server.http.get("/metrics").text
        assert server.http.post("/v1/queues/letter-count/resume").status_code == 200
        assert alice.wait(job.id).report == {"letters": 2}  # this process does not know the kind
        for fields, status in (({"repo": "bob/lib"}, 404), ({"repo": "alice/app", "letter": 1}, 422)):
            with pytest.raises(Refused) as refusal:
                alice.submit("letter-count", **fields)
            assert refusal.value.status == status
    for shown in (site.run("history").stdout, site.run("status").stdout, server.http.get("/history").text):
        assert "counted 2 letters" in shown
    eventually(lambda: 'runs_total{kind="letter-count",outcome="done"} 1' in server.http.get("/metrics").text)
    assert "LetterCountJob" in server.http.get("/openapi.json").json()["components"]["schemas"]


def test_a_new_kind_has_its_button_its_schedule_and_its_verdict(site, with_toy):
    site.repo()
    server = site.serve(GCLANE_AUTO="true", GCLANE_CHECK_EVERY="never")
    assert 'data-post="v1/queues/letter-count/jobs"' in server.http.get("/repo?name=alice/app.git").text
    history = partial(server.http.get, "/v1/history", params={"kind": "letter-count"})
    scheduled = eventually(lambda: history().json()["items"])[0]
    assert (scheduled["asked_by"], scheduled["report"]) == (["schedule"], {"letters": 2})
    server.stop()
    server = site.serve()
    with Client(server.url, server.token) as admin:
        for left in admin.jobs(live=True).items:
            admin.wait(left.id)
        job = admin.wait(admin.submit("letter-count", repo="alice/app", letter="z").id)
    assert (job.state, job.error_code, job.report) == ("failed", "incomplete", {"letters": 0})
    assert "incomplete: counted 0 letters" in site.said("status", "--job", job.id)


def test_a_command_with_no_server_is_checked_like_a_request(site):
    site.repo()
    too_long = ("restore", "alice/app", "--ref", "main", "--as", "x" * 5000)
    assert "at most 4096" in site.said(*too_long, status=2)
    site.serve()
    assert "at most 4096" in site.said(*too_long, status=2)


def test_lists_show_every_kind_unless_one_is_named(site):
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
        assert kinds(server, path) == kinds(server, path, all_kinds=False) == {"gc", "restore"}
        assert kinds(server, path, kind="gc") == {"gc"}
    assert {lane["kind"] for lane in server.http.get("/v1/lanes").json()} == set(TASKS)
    assert [lane["kind"] for lane in server.http.get("/v1/lanes?kind=gc").json()] == ["gc"]
    assert [job["kind"] for job in site.json("history", "--kind", "gc")] == ["gc"]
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


@pytest.mark.parametrize("how", ["renamed", "made"])
def test_the_next_holder_of_a_name_reads_none_of_its_old_jobs(site, how):
    old, other = site.repo("acme/app.git"), site.repo("bob/app.git")
    site.said("lost")
    (secret,) = site.json("inspect", "acme/app")
    old.rename(site.root / "acme/private.git")
    new = other.rename(old) if how == "renamed" else site.repo("acme/app.git")
    (new / "gl-creator").write_text("bob")
    server = site.serve()
    bob = server.client(site.token("acme" if how == "renamed" else "/creator/bob"))
    own = server.wait(bob.post("/v1/repos/gc", json={"repo": "acme/app"}).json())
    for path in ("/v1/jobs", "/v1/history", "/v1/history?repo=acme/app"):
        assert [job["id"] for job in bob.get(path).json()["items"]] == [own["id"]]
    assert bob.get(f"/v1/jobs/{secret['id']}").status_code == 404
    assert secret["report"]["largest"][0]["id"] not in bob.get("/repo?name=acme/app.git").text
    assert server.job(secret)["report"] == secret["report"]


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [({"interval": lambda self: 1}, "needs a scheduled_order"), ({"button": "Go"}, "has a button")],
)
def test_a_kind_that_could_not_work_is_refused_when_it_is_declared(declared, complaint):
    order = make_dataclass("Order", [("account", str)])
    with pytest.raises(TypeError, match=complaint):
        type("Audit", (Task,), {"name": "audit", "scope": Scope.ACCOUNT, "order_type": order, **declared})
