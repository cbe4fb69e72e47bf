"""Checks and repairs through a server: who may ask, the schedule, and who hears of damage."""

import time

import pytest

from gclane import Client, Refused
from gclane.app import App
from gclane.scheduling.schedule import Schedule
from gclane.settings import Settings
from gclane.util.units import DAY
from tests.support.waiting import eventually
from tests.tasks.damage.harm import clone_of, complaint, packed, rot


def test_an_owner_checks_and_an_admin_repairs(site):
    pack = packed(repo := site.repo())
    clone_of(repo, site.root / "bob/secret.git", "--bare")
    good, server = clone_of(repo, site.home / "good.git"), site.serve()
    rot(pack)
    with Client(server.url, site.token("alice")) as alice, Client(server.url, server.token) as admin:
        job = alice.wait(alice.check("alice/app").id)
        assert job.error_code == "damaged" and "1 fork" in job.error and "secret" not in job.error
        assert alice.repos().items[0].damage[0].paths == ("data",)
        assert "gclane_repositories_damaged 2" in server.http.get("/metrics").text
        assert "tidy" not in server.http.get("/repo-plan", params={"name": "alice/app"}).text
        for ask in (lambda: alice.repair("alice/app"), lambda: alice.check("alice/app", full=True)):
            with pytest.raises(Refused) as refusal:
                ask()
            assert refusal.value.code == "forbidden"
        assert admin.wait(admin.repair("alice/app", source=str(good)).id).report.forks_healed == 1
        assert "good.git" not in str(alice.job("repair-1"))
    assert not complaint(repo) and "gclane_repositories_damaged 0" in server.http.get("/metrics").text


def test_a_server_finds_rot_unasked(site):
    rot(packed(site.repo()))
    server = site.serve(GCLANE_AUTO="true", GCLANE_CHECK_EVERY="1s")
    eventually(lambda: server.http.get("/v1/repos").json()["items"][0]["damage"])
    assert "damaged" in {finding["code"] for finding in site.json("doctor")}


def days_of_checks(site, days, **values):
    """The day on which the schedule checks each repository."""
    paths = {key: site.env[f"GCLANE_{key.upper()}"] for key in ("root", "state", "lock", "git")}
    checks = []
    with App(Settings(**paths, **values), embedded=False) as app:
        schedule = Schedule(app.env, app.catalogue, lambda: time.time() + day * DAY, lambda: None)
        for day in range(days):
            if name := schedule.queue_next():
                queue = app.env.queues["check"]
                queue.wait(queue.status(name).id, 60)
                checks.append((day, name))
    return checks


def test_checks_are_spread_over_check_every(site):
    for name in ("a", "b", "c", "excluded"):
        site.repo(f"{name}.git")
    assert not days_of_checks(site, 61, check_every=None)
    checks = days_of_checks(site, 61, exclude=("excluded",))
    assert checks == list(zip(range(9, 61, 9), ["a.git", "b.git", "c.git"] * 2, strict=True))
