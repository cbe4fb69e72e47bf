"""gclane report, the one list of what needs attention, and the weekly digest."""

import time
from datetime import datetime

import pytest

from gclane.util.units import DAY
from tests.monitoring.test_webhook import receiver  # noqa: F401 (a fixture)
from tests.support.disks import small_disk
from tests.support.measurements import measure_in_the_past, state_of
from tests.support.repos import add_commit, du, make_needy, turn_gits_gc_off
from tests.support.waiting import eventually
from tests.tasks.damage.harm import packed, rot


@pytest.fixture(autouse=True)
def roomy_disk(site):
    """The machine's own disk may be nearly full, which needs attention."""
    with small_disk(site.root, 100) as disk:
        yield disk
        site.close()


def test_it_says_what_was_done_what_grew_and_whose_it_is(site):
    quiet, growing, renamed = (site.repo(name) for name in ("alice/app.git", "bob/data.git", "bob/old.git"))
    add_commit(renamed, size=1_000_000)
    measure_in_the_past(
        site, {str(each.relative_to(site.root)): du(each) for each in (quiet, growing, renamed)}
    )
    add_commit(growing, size=3_000_000), renamed.rename(site.root / "bob/new.git")
    make_needy(quiet), site.said("gc", "alice/app"), site.said("check")
    (report,) = site.json("report")
    assert report["attention"] == [] and report["last_backup_at"] is None
    assert report["growth"] == [{"name": "bob/data.git", "bytes": pytest.approx(3e6, rel=0.05)}]
    assert [each["name"] for each in report["accounts"]] == ["bob", "alice"]
    assert report["accounts"][0]["bytes"] == pytest.approx(du(site.root / "bob"), rel=0.05)
    said = site.said("report")
    assert said.startswith("Nothing needs attention") and "1 gc" in said and "3 checks" in said
    assert "No job has run" in site.said("report", "--since", "0s")


def test_a_disk_that_fills_gets_its_day_and_needs_attention(site, roomy_disk):
    site.repo(), roomy_disk.leave(50_000_000)
    measure_in_the_past(site, {}, filling_a_day=5_000_000)
    (report,) = site.json("report")
    full_on = datetime.fromisoformat(report["full_on"]).timestamp()
    assert full_on == pytest.approx(time.time() + 10 * DAY, abs=DAY / 2)
    assert "it is full on" in site.said("report", status=1)


def test_one_list_of_what_needs_attention_reaches_every_place(site):
    rot(packed(turn_gits_gc_off(site.repo())))
    (turn_gits_gc_off(site.repo("bob/locked.git")) / "gc.pid").write_text("1 another-box")
    site.said("check", "alice/app", status=1), site.said("gc", "bob/locked", status=1)
    server = site.serve()
    messages = {each["code"]: each["message"] for each in site.json("report")[0]["attention"]}
    for code in ("damaged", "gc-failed"):
        assert messages[code] in site.said("report", status=1) and messages[code] in site.said("status")
        assert f"{code}: " in site.said("doctor", status=1)
    count = len(server.http.get("/v1/report").json()["attention"])
    assert f"gclane_attention {count}.0" in server.http.get("/metrics").text
    assert server.owner("alice").get("/v1/report").status_code == 403


@pytest.mark.parametrize("verb", ["report", "history"])
def test_a_time_that_is_none_is_refused_with_an_example(site, verb):
    site.repo()
    assert "7d" in site.said(verb, "--since", "last week", status=2)


def test_history_is_narrowed_by_time_and_kind(site):
    site.repo(), site.said("gc", "alice/app"), site.said("check"), site.said("gc", "alice/app")
    assert "no damage found" in site.said("status", "check-1")
    assert "no repository" in site.said("status", "check-9", status=2)
    with state_of(site) as database:
        database.execute(
            "UPDATE history SET finished_at = finished_at - 9e5 WHERE kind = 'gc' AND number = 1"
        )
    assert [job["id"] for job in site.json("history", "--since", "7d")] == ["gc-2", "check-1"]
    assert [job["id"] for job in site.json("history", "--since", "30d", "--kind", "gc")] == ["gc-2", "gc-1"]


def test_the_webhook_hears_of_trouble_once_and_of_each_week_once(site, receiver):  # noqa: F811
    rot(packed(repo := site.repo())), turn_gits_gc_off(repo), site.said("check", status=1)
    site.constants |= {"gclane.service.digest.FIRST_LOOK_AFTER": 0, "gclane.service.digest.LOOK_EVERY": 0.05}
    server = site.serve(GCLANE_WEBHOOK=receiver.url, no_proxy="*")

    def heard(kind, words):
        return [body for body in receiver.bodies if body["kind"] == kind and words in body["text"]]

    def pass_a_week():
        with state_of(site) as database:
            sql = "UPDATE announcements SET said = :then WHERE topic = 'digest' AND said != '' RETURNING said"
            return database.execute(sql, then=str(time.time() - 7 * DAY - 1))

    eventually(lambda: heard("attention", "damaged"))
    assert not heard("digest", "")
    for week in (1, 2):
        eventually(pass_a_week)
        eventually(lambda week=week: len(heard("digest", "Largest accounts")) == week)
        server.stop(), server.start()
    assert len(heard("attention", "damaged")) == 1 and len(heard("digest", "")) == 2
    assert heard("digest", "")[0]["accounts"][0]["name"] == "alice"
