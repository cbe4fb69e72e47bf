"""Listing lost work and bringing it back, from the command line and the API."""

import os
import shutil
import time
from datetime import datetime

import pytest

from gclane import Client, GcPolicy, Refused
from gclane.hosts.opening import open_repository
from gclane.repo.retention import tracking
from gclane.util.units import DAY
from tests.support.repos import GIT, add_commit, backdate, git, is_whole, try_git, turn_gits_gc_off
from tests.support.waiting import eventually

APP = "alice/app.git"


def lost(site, *repo):
    return {(row["ref"], row["commit"], row["how"]) for row in site.json("lost", *repo)}


def delete(repo, *branches):
    git(repo, "update-ref", "--stdin", stdin="".join(f"delete refs/heads/{b}\n" for b in branches).encode())


@pytest.fixture(params=["files", "sha256", "reftable"])
def repo(request, site):
    options = {"files": [], "sha256": ["--object-format=sha256"], "reftable": ["--ref-format=reftable"]}
    if request.param == "reftable" and b"ref-format" not in try_git(site.home, "init", "-h").stdout:
        return site.repo(options=["--bare", "--object-format=sha256", "--shared"])  # this Git has no reftable
    return site.repo(options=["--bare", *options[request.param]])


def test_deletions_force_pushes_and_tags_are_listed_and_come_back(site, repo):
    turn_gits_gc_off(repo)
    topic, rewound = add_commit(repo, "team/topic"), git(repo, "rev-parse", "main")
    git(repo, "branch", "ahead", "main")
    git(repo, "tag", "-am", "First release", "v1", topic)
    tag = git(repo, "rev-parse", "v1")
    site.run("gc")
    delete(repo, "team/topic")
    git(repo, "tag", "-d", "v1")
    git(repo, "update-ref", "refs/heads/main", "main~")
    add_commit(repo, "ahead")
    rows = {row["ref"]: row for row in site.json("lost", APP)}
    assert {ref: (row["commit"], row["how"], row["subject"], row["author"]) for ref, row in rows.items()} == {
        "refs/heads/team/topic": (topic, "deleted", "More data", "Test"),
        "refs/heads/main": (rewound, "force-pushed", "More data", "Test"),
        "refs/tags/v1": (tag, "deleted", "First release", "Test"),
    }
    lost_at, until = (
        datetime.fromisoformat(rows["refs/tags/v1"][key]) for key in ("lost_at", "restorable_until")
    )
    assert (until - lost_at).total_seconds() == pytest.approx(17 * DAY, abs=1)

    refused = site.run("restore", APP, "--ref", "main")
    assert refused.returncode == 2 and "--as main-" in refused.stderr
    for options in (["team/topic"], ["v1"], ["main", "--as", "before"]):
        assert site.run("restore", APP, "--ref", *options).returncode == 0
    assert git(repo, "rev-parse", "team/topic", "v1", "before").split() == [topic, tag, rewound]
    assert lost(site, APP) == set() and [job["kind"] for job in site.json("history")].count("restore") == 3


def test_reflogs_name_what_happened_before_and_other_tips_come_back_by_id(site, repo):
    git(repo, "config", "core.logAllRefUpdates", "true")
    add_commit(repo, "topic")
    pushed_away = add_commit(repo, "topic")
    git(repo, "update-ref", "refs/heads/topic", "main")
    add_commit(repo, "gone")
    nameless = add_commit(repo, "gone")
    delete(repo, "gone")
    git(repo, "repack", "-adkq")
    assert lost(site, APP) == {("refs/heads/topic", pushed_away, "force-pushed"), (None, nameless, "unknown")}
    site.run("restore", APP, "--ref", nameless[:9])
    assert git(repo, "rev-parse", f"restored-{nameless[:8]}") == nameless


def test_it_comes_back_from_limbo_and_is_forgotten_once_that_is_emptied(site):
    repo = turn_gits_gc_off(site.repo())
    for branch in ("first", "second"):
        tip = add_commit(repo, branch, 300_000)
        site.run("gc", APP)
        delete(repo, branch)
        backdate(repo, 15)
        site.run("gc", APP)
        (row,) = site.json("lost", APP)
        until = datetime.fromisoformat(row["restorable_until"]).timestamp()
        assert not is_whole(repo, tip) and until == pytest.approx(time.time() + 3 * DAY, abs=600)
        if branch == "first":
            assert site.run("restore", APP, "--ref", "first").returncode == 0 and is_whole(repo, "first")
    backdate(repo / "gclane-limbo", 4)
    site.run("gc", APP)
    assert lost(site, APP) == set() and not (repo / "gclane/lost.jsonl").exists()


def test_a_mirror_that_lost_its_branches_is_an_alert_and_one_command(site):
    repo, branches = site.repo(), [f"b{number}" for number in range(5)]
    tips = [add_commit(repo, branch) for branch in branches]
    server = site.serve(GCLANE_SCAN_EVERY="1h")
    eventually((repo / "gclane/seen.json").exists)
    git(repo, "update-ref", "refs/heads/b0", "main")
    delete(repo, *branches[1:])
    eventually(lambda: "gclane_repositories_refs_lost 1" in server.http.get("/metrics").text)
    event = site.json("lost")[0]["event"]
    assert f"gclane restore {APP} --event {event}" in site.run("status").stdout
    partly = site.run("restore", APP, "--event", str(event))
    assert git(repo, "rev-parse", *branches[1:]).split() == tips[1:] and is_whole(repo, "b0")
    (left,) = site.json("lost")
    assert partly.returncode == (left["event"] == event)
    site.run("restore", APP, "--event", str(left["event"]), "--as", "old")
    assert git(repo, "rev-parse", "old/b0") == tips[0]
    assert "gclane_repositories_refs_lost 0" in server.http.get("/metrics").text


def test_an_owner_sees_and_restores_only_her_own(site):
    mine, other = site.repo(), site.repo("bob/app.git")
    tip, foreign = add_commit(mine, "topic"), add_commit(other, "topic")
    (mine / "objects/info/alternates").write_text(f"{other}/objects\n")
    site.run("gc")
    delete(mine, "topic"), delete(other, "topic")
    server = site.serve()
    with Client(server.url, site.token("alice")) as alice:
        assert [row.commit for row in eventually(lambda: alice.lost().items)] == [tip]
        for repo, ref in (("bob/app", "topic"), (APP, foreign)):
            with pytest.raises(Refused) as refusal:
                alice.restore_ref(repo, ref, new_name="mine")
            assert refusal.value.status == 404
        job = alice.wait(alice.restore_ref(APP, "topic", new_name="refs/replace/x").id)
    assert job.asked_by == ("owner alice",) and job.report.refs == ("refs/heads/refs/replace/x",)


def test_the_record_follows_a_rename_and_does_not_pass_to_a_namesake(site):
    tip = add_commit(repo := site.repo(), "topic")
    site.run("gc")
    delete(repo, "topic")
    repo.rename(repo.with_name("moved.git"))
    site.repo()
    assert [(row["repo"], row["commit"]) for row in site.json("lost")] == [("alice/moved.git", tip)]


def test_names_and_subjects_stay_text(site):
    repo, name = site.repo(), os.fsdecode(b"caf\xe9<b>")
    tip = git(repo, "commit-tree", "main^{tree}", stdin=b"\x1b[2Jwiped\n")
    git(repo, "update-ref", f"refs/heads/{name}", tip)
    site.run("gc")
    git(repo, "update-ref", "-d", f"refs/heads/{name}")
    shown = site.run("lost", APP).stdout
    assert "\x1b" not in shown and "\\x1b[2Jwiped" in shown and "caf\\xe9<b>" in shown
    assert "no ref named" in site.run("restore", APP, "--ref", name, "--as", "a b").stderr
    site.run("restore", APP, "--ref", "caf\\xe9<b>")
    assert git(repo, "rev-parse", name) == tip


@pytest.mark.parametrize("harm", ["removed", "cut", "newer"])
def test_a_record_that_cannot_be_read_only_keeps_more(site, harm):
    tip = add_commit(repo := site.repo(), "topic", 300_000)
    site.run("gc", APP)
    delete(repo, "topic")
    backdate(repo, 15)
    site.run("lost", APP)
    add_commit(repo)
    file = repo / "gclane/lost.jsonl"
    if harm == "removed":
        shutil.rmtree(file.parent)
    else:
        text = file.read_text()
        file.write_text(text.splitlines()[0] if harm == "cut" else text.replace('"format": 1', '"format": 2'))
    assert site.run("gc", APP, "--full").returncode == 0 and is_whole(repo, tip)


def test_one_branch_that_is_forced_again_and_again_is_no_mass_loss(site, monkeypatch):
    monkeypatch.setattr(tracking, "EVENT_SECONDS", DAY)
    repo = site.repo()
    with open_repository(APP, GcPolicy(root=str(site.root), git=GIT)) as opened:
        for _ in range(4):
            add_commit(repo, "preview")
            tracking.note_refs(opened)
            delete(repo, "preview")
            look = tracking.note_refs(opened)
    assert len(look.losses) == 4 and not any(event.is_mass_loss for event in look.events)


def test_no_branch_is_named_head(site):
    add_commit(repo := site.repo(), "topic")
    lost(site, APP)
    delete(repo, "topic")
    assert site.run("restore", APP, "--ref", "topic", "--as", "HEAD").returncode == 2


def test_the_number_of_an_event_that_was_undone_restores_no_later_loss(site):
    add_commit(repo := site.repo(), "first"), add_commit(repo, "second")
    site.run("gc")
    delete(repo, "first")
    (event,) = (str(row["event"]) for row in site.json("lost", APP))
    site.said("restore", APP, "--event", event)
    assert not lost(site, APP)
    delete(repo, "second")
    assert site.run("restore", APP, "--event", event).returncode
    assert git(repo, "branch", "--format=%(refname:short)").split() == ["first", "main"]


def test_an_event_that_cannot_come_back_names_the_ref_in_its_way(site):
    add_commit(repo := site.repo(), "old/a")
    site.run("gc")
    delete(repo, "old/a")
    git(repo, "branch", "old", "main")
    assert "(refs/heads/old)" in site.said("restore", APP, "--event", "1", status=2)
    assert "another prefix" in site.said("restore", APP, "--event", "1", "--as", "old", status=2)
    site.said("restore", APP, "--event", "1", "--as", "restored")
