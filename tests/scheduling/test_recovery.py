"""What is put right unasked, and the settings that a job keeps, through the command and a real server."""

import signal

import pytest

from tests.support.repos import GIT, add_commit, backdate, git, is_whole
from tests.support.waiting import eventually


def with_garbage(site, days):
    repo = site.repo()
    tip = add_commit(repo, "doomed", 200_000)
    git(repo, "update-ref", "-d", "refs/heads/doomed")
    backdate(repo, days)
    return repo, tip


def in_limbo(site):
    repo, tip = with_garbage(site, 30)
    assert site.run("gc", "alice/app", "--full").returncode == 0 and not is_whole(repo, tip)
    return repo, tip


def land(repo, tip):
    (repo / "refs/pull/7").mkdir(parents=True)
    (repo / "refs/pull/7/head").write_text(tip + "\n")


def test_a_server_heals_a_ref_that_lands_on_limbo_even_while_it_starts_no_job(site):
    repo, tip = in_limbo(site)
    site.serve(GCLANE_SCAN_EVERY="1s", GCLANE_EXCLUDE="alice").http.post("/v1/queues/gc/pause")
    land(repo, tip)
    eventually(lambda: is_whole(repo, tip))


@pytest.mark.parametrize("served", [False, True])
def test_a_sweep_heals_it_and_a_dry_run_does_not(site, served):
    repo, tip = in_limbo(site)
    if served:
        site.serve().http.get("/v1/repos")
        eventually(lambda: not (repo / "gc.pid").exists())
    land(repo, tip)
    site.run("gc", "--dry-run")
    assert served or not is_whole(repo, tip)  # a server heals it unasked
    assert site.run("gc").returncode == 0 and is_whole(repo, tip)


def test_a_killed_gcs_locks_go_without_waiting_for_the_queue(site):
    repo, script = site.repo(), site.home / "dying-git"
    git(repo, "branch", "old", "main")
    script.write_text(
        f'#!/bin/sh\n[ "$1" = pack-refs ] || exec {GIT} "$@"\ntouch packed-refs.lock\nkill -9 $PPID\n'
    )
    script.chmod(0o755)
    server = site.serve(GCLANE_GIT=str(script))
    server.press("alice/app")
    assert server.process.wait(60) == -signal.SIGKILL and (repo / "packed-refs.lock").exists()
    site.run("pause")
    server.start()
    eventually(lambda: not (repo / "gc.pid").exists())
    git(repo, "branch", "-D", "old")


@pytest.mark.parametrize(
    ("days", "asked", "picked_up"),
    [(7, {}, {"GCLANE_GRACE": "1d"}), (30, {"GCLANE_LENDERS": "alice"}, {}), (30, {}, {"GCLANE_LIMBO": "0"})],
    ids=["grace", "lenders", "limbo"],
)
def test_a_command_runs_anothers_job_under_that_jobs_settings_and_says_so(site, days, asked, picked_up):
    repo, tip = with_garbage(site, days)
    site.repo("bob/scratch.git")
    server = site.serve(**asked)
    site.run("pause")
    job = server.press("alice/app", full=True)
    server.stop()
    site.run("resume")
    assert f"{job['id']} of alice/app.git" in site.run("gc", "bob/scratch", **picked_up).stderr
    assert site.json("status", "--job", job["id"])[0]["state"] == "done"
    if "GCLANE_LIMBO" in picked_up:
        site.run("restore", "alice/app")
    assert is_whole(repo, tip)
