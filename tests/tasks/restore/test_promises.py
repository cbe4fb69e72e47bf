"""The date that lost work is given, who is shown it, and what happens when the record cannot be written."""

import shutil
import subprocess

import pytest

from gclane.util.units import DAY
from tests.support.clock import pass_days
from tests.support.programs import need_root
from tests.support.repos import add_commit, backdate, git, is_whole, turn_gits_gc_off
from tests.support.waiting import eventually
from tests.tasks.damage.harm import loose_file

APP = "alice/app.git"


def lose_a_branch(site, repo):
    tip = add_commit(repo, "topic")
    site.said("lost")
    git(repo, "branch", "-D", "topic")
    return tip


def test_no_date_is_given_while_another_gc_may_prune(site):
    lose_a_branch(site, repo := site.repo())
    assert "no date" in (said := site.said("lost", APP)) and "gclane doctor --fix" in said
    site.run("doctor", "--fix")
    assert site.json("lost", APP)[0]["restorable_until"]
    git(repo, "config", "--file", site.home / ".gitconfig", "maintenance.repo", repo)
    (row,) = site.json("lost")
    assert not row["restorable_until"] and "git maintenance" in row["why_no_date"]


def test_no_date_is_given_for_a_commit_whose_file_is_gone(site):
    tip = lose_a_branch(site, repo := turn_gits_gc_off(site.repo()))
    loose_file(repo, f"{tip}:data").unlink()
    (row,) = site.json("lost", APP)
    assert not row["restorable_until"] and "history" in row["why_no_date"]


@pytest.mark.parametrize("hides_its_origin", [False, True])
def test_a_forks_owner_sees_nothing_that_its_parent_had_deleted(site, hides_its_origin):
    secret = add_commit(parent := site.repo(), "mistake", size=5000)
    git(parent, "branch", "-D", "mistake")
    git(site.root, "clone", "-q", "--bare", parent, fork := site.root / "bob/fork.git")
    if hides_its_origin:
        git(fork, "remote", "remove", "origin")
    (fork / "objects/00").mkdir(exist_ok=True)  # a first folder with nothing of its parent's in it
    own = lose_a_branch(site, fork)
    site.said("gc", "--full")
    server, blob = site.serve(), git(fork, "rev-parse", f"{secret}:data")
    bob, repo = server.owner("bob"), {"repo": "bob/fork"}
    assert [row["commit"] for row in bob.get("/v1/lost", params=repo).json()["items"]] == [own]
    assert secret in server.http.get("/v1/lost", params=repo).text
    assert bob.post("/v1/queues/restore/jobs", json=repo | {"ref": secret}).status_code == 404
    job = server.wait(bob.post("/v1/repos/inspect", json=repo).json())
    assert blob in str(job) and blob not in bob.get(f"/v1/jobs/{job['id']}").text
    backdate(fork, 30)
    server.stop()
    site.said("gc", "bob/fork", GCLANE_GRACE="0s")
    restored = site.serve().owner("bob").post("/v1/repos/restore", json=repo).json()
    assert restored["bytes_restored"] and not restored["tips"]


def test_on_a_full_disk_a_lost_branch_keeps_its_name_and_all_say_why_it_is_not_recorded(site):
    need_root()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "small", site.root], check=True)
    try:
        tip = lose_a_branch(site, site.repo())
        subprocess.run(["cp", "/dev/zero", site.root / "filler"], capture_output=True)
        assert not shutil.disk_usage(site.root).free
        assert [(row["ref"], row["commit"]) for row in site.json("lost", APP)] == [("refs/heads/topic", tip)]
        for command in (["lost", APP], ["lost"], ["status"], ["check"], ["gc"]):
            ran = site.run(*command)
            assert "its refs cannot be recorded (No space" in ran.stdout + ran.stderr, command
    finally:
        subprocess.run(["umount", "-l", site.root], check=True)


def test_a_killed_restore_leaves_no_lock_on_a_ref(site):
    tip = lose_a_branch(site, repo := site.repo())
    (wrapper := site.home / "dying-git").write_text(
        '#!/bin/sh\n[ "$1" = update-ref ] && touch refs/heads/topic.lock && kill -9 $PPID && exit\n'
        f'exec {site.env["GCLANE_GIT"]} "$@"\n'
    )
    wrapper.chmod(0o755)
    site.said("restore", APP, "--ref", "topic", status=-9, GCLANE_GIT=str(wrapper))
    assert (repo / "refs/heads/topic.lock").exists()
    site.said("restore", APP, "--ref", "topic")
    assert git(repo, "rev-parse", "topic") == tip and is_whole(repo, tip)


def test_no_date_is_given_for_a_commit_that_a_check_has_found_rotten(site):
    tip = lose_a_branch(site, repo := turn_gits_gc_off(site.repo()))
    rotten = loose_file(repo, f"{tip}:data")
    rotten.write_bytes(rotten.read_bytes()[:-8] + b"XXXXXXXX")
    assert site.run("check", APP).returncode
    (row,) = site.json("lost", APP)
    assert not row["restorable_until"] and "history" in row["why_no_date"]


def test_a_nameless_commit_is_completed_from_a_given_clone_and_from_no_neighbour(site):
    tip = add_commit(repo := site.repo(), "topic")
    git(site.root, "clone", "-q", "--bare", "--no-local", repo, neighbour := site.root / "bob/private.git")
    git(repo, "branch", "-D", "topic")
    loose_file(repo, f"{tip}:data").unlink()
    assert "nothing to repair" in site.said("repair", APP)
    assert "--from" in site.run("restore", APP, "--ref", tip).stdout
    site.said("repair", APP, "--from", neighbour)
    site.said("restore", APP, "--ref", tip, "--as", "back")
    assert git(repo, "rev-parse", "back") == tip and is_whole(repo, tip)


def test_a_restore_waits_for_the_gc_that_runs_in_its_repository(site):
    tip = lose_a_branch(site, repo := site.repo())
    site.constants["gclane.repo.locks.BRIEF_SECONDS"] = 0
    gate, server = site.gate(), site.serve()
    gc = server.press(APP)
    eventually(gate.entered)
    restore = server.http.post("/v1/queues/restore/jobs", json={"repo": APP, "ref": "topic"}).json()
    eventually(lambda: (server.job(restore)["progress"] or {}).get("step") == "wait-for-job")
    gate.open()
    assert [server.wait(job)["state"] for job in (gc, restore)] == ["done", "done"]
    assert git(repo, "rev-parse", "topic") == tip and is_whole(repo, tip)


def test_a_long_push_that_deletes_many_branches_is_one_event(site):
    repo, names = site.repo(), [f"topic-{number}" for number in range(18)]
    for name in names:
        git(repo, "branch", name, "main")
    site.said("lost")
    for start in (0, 6, 12):
        git(repo, "branch", "-D", *names[start : start + 6])
        site.said("lost"), pass_days(repo, 5 / DAY)
    assert "18 of its 19 refs" in site.said("status")
    site.said("restore", APP, "--event", "1")
    assert len(git(repo, "branch").splitlines()) == 19


def test_what_a_restore_has_brought_back_is_no_longer_said_to_leave_the_disk(site):
    git(repo := site.repo(), "config", "core.logAllRefUpdates", "true")
    add_commit(repo, size=2_000_000), site.said("lost")
    git(repo, "update-ref", "refs/heads/main", "main~")
    assert site.json("repos")[0]["freed_later"] > 1_900_000
    site.said("restore", APP, "--ref", "main", "--as", "before")
    assert site.json("repos")[0]["freed_later"] == 0


def test_after_a_rename_the_old_name_has_the_history_and_an_owner_learns_who_can_restore(site):
    repo, site.env["GCLANE_BACKUP_DIR"] = site.repo(), str(site.home / "backup")
    site.said("gc", APP), site.said("backup"), repo.rename(repo.with_name("new.git"))
    assert "gc-1" in site.said("history", "alice/app")
    owner = site.serve().owner("alice")
    asked = {"repo": "alice/new", "ref": "main", "at": "1", "new_name": "old"}
    assert "Only an admin" in owner.post("/v1/queues/restore/jobs", json=asked).json()["detail"]
    assert "since it was renamed" in owner.get("/repo?name=alice/new").text


def test_reflogs_that_were_expired_by_hand_are_no_longer_said_to_hold_anything(site):
    git(repo := site.repo(), "config", "core.logAllRefUpdates", "true")
    add_commit(repo, size=2_000_000), site.said("lost")
    git(repo, "update-ref", "refs/heads/main", "main~"), site.said("lost")
    assert "only by reflogs" in site.said("gc", APP, "--dry-run")
    git(repo, "reflog", "expire", "--expire-unreachable=now", "--all")
    assert "only by reflogs" not in site.said("gc", APP, "--dry-run")
