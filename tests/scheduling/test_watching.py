"""A server that would scan once an hour, so whatever it notices comes from inotify."""

import os
import shutil
import signal
import subprocess

import pytest

from gclane.repo.locks import holding
from gclane.util.watch import why_unwatchable
from tests.support.programs import need, need_root
from tests.support.repos import add_commit, git, make_needy, make_repo
from tests.support.servers import GCLANE
from tests.support.waiting import eventually

SELDOM = {"GCLANE_SCAN_EVERY": "1h"}


def listed(server):
    return {repo["name"]: repo["need"] for repo in server.http.get("/v1/repos").json()["items"]}


def test_repositories_are_followed_as_they_come_move_and_go(site):
    site.repo("a/renamed.git"), site.repo("a/removed.git"), site.repo("team/deep/app.git")
    server = site.serve(**SELDOM)
    assert len(listed(server)) == 3 and "watching with inotify" in site.run("status").stdout
    shutil.rmtree(site.root / "a/removed.git")
    (site.root / "a/renamed.git").rename(site.root / "a/moved.git")
    (site.root / "team").rename(site.root / "crew")
    site.repo("new/account/fresh.git"), site.repo("new/checkout", options=())
    names = {"a/moved.git", "crew/deep/app.git", "new/account/fresh.git", "new/checkout"}
    eventually(lambda: listed(server).keys() == names)
    for name in names - {"new/checkout"}:
        make_needy(site.root / name)
    make_needy(site.root / "new/checkout/.git")
    eventually(lambda: all(listed(server).values()))
    (site.root / "crew").rename(site.home / "outside")
    eventually(lambda: listed(server).keys() == names - {"crew/deep/app.git"})


def test_refs_in_a_new_nested_folder_start_a_gc(site):
    repo = site.repo()
    server = site.serve(GCLANE_AUTO="true", **SELDOM)
    assert listed(server) == {"alice/app.git": []}
    tip = add_commit(repo, "refs/pull/7/head")
    eventually(lambda: "refs/pull/7/head" in (repo / "gclane/seen.json").read_text())
    for number in range(300):
        (repo / f"refs/pull/7/{number}").write_text(tip + "\n")
    eventually((repo / "packed-refs").exists)


def test_an_overflow_is_told_and_misses_nothing(site):
    repo = site.repo()
    server = site.serve(**SELDOM)
    assert listed(server)
    server.process.send_signal(signal.SIGSTOP)
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        for _ in range(int(limit.read())):
            os.close(os.open(repo / "noise", os.O_CREAT))
            os.unlink(repo / "noise")
    late = site.repo("bob/late.git")
    server.process.send_signal(signal.SIGCONT)
    eventually(lambda: "bob/late.git" in listed(server))
    eventually(lambda: "with inotify again" in server.log.read_text())
    assert "max_queued_events" in server.log.read_text()
    make_needy(late)
    eventually(lambda: listed(server)["bob/late.git"])


def test_with_too_few_watches_it_scans_and_doctor_says_what_to_raise(site, monkeypatch):
    """The limit is lowered in a user namespace of the test's own."""
    need_root()
    repos = [site.repo(f"alice/{number}.git") for number in range(3)]
    script = f'echo 10 >/proc/sys/user/max_inotify_watches && exec {GCLANE} "$@"'
    (limited := site.home / "limited").write_text(
        f"#!/bin/sh\nexec {need('unshare')} -Ur sh -c '{script}' - \"$@\"\n"
    )
    limited.chmod(0o755)
    monkeypatch.setattr("tests.support.servers.GCLANE", str(limited))
    server = site.serve(GCLANE_SCAN_EVERY="1s")
    assert "fs.inotify.max_user_watches = 42" in site.run("doctor").stdout
    monkeypatch.undo()
    assert "(scanning)" in (said := site.run("status").stdout) and "max_user_watches is too low" in said
    add_commit(repos[2], "team/deep/topic")
    eventually(lambda: "team/deep/topic" in (repos[2] / "gclane/seen.json").read_text())
    git(repos[2], "update-ref", "refs/heads/team/deep/topic", "main")
    eventually((repos[2] / "gclane/lost.jsonl").exists)
    site.repo("bob/new.git")
    eventually(lambda: "bob/new.git" in listed(server))


def test_a_network_file_system_is_not_trusted_to_report():
    mounted = {"/": "ext4", "/srv/git/far": "nfs4"}
    assert why_unwatchable("/srv/git/farther/app.git", mounted) is None
    assert "nfs4" in why_unwatchable("/srv/git/far/app.git", mounted)


@pytest.mark.parametrize("command", [["gc", "-q"], ["repack", "-adq"]])
def test_a_foreign_gc_is_seen_however_short_and_our_own_is_not(site, command):
    repo, other = site.repo(), site.repo("bob/other.git")
    server = site.serve(**SELDOM)
    assert listed(server)
    server.process.send_signal(signal.SIGSTOP)  # so that no look at the processes can see either
    git(repo, *command)
    with holding(str(other), lambda: None, brief=True):
        pass
    assert site.run("gc", "bob/other", "--full", GCLANE_STATE=str(site.home / "other")).returncode == 0
    server.process.send_signal(signal.SIGCONT)
    make_needy(other)
    eventually(lambda: listed(server)["bob/other.git"])
    assert "gclane_foreign_gcs_total 1" in server.http.get("/metrics").text
    assert f"git {command[0]} in alice/app.git" in site.run("status").stdout


def test_a_repository_whose_gc_runs_has_no_debris(site):
    site.repo()
    gate, server = site.gate(), site.serve()
    server.press("alice/app")
    eventually(gate.entered)
    server.http.post("/v1/repos/scan", json={})
    assert listed(server) == {"alice/app.git": []}


def test_nothing_is_written_into_a_repository_that_is_being_deleted(site):
    repo, other = site.repo(), site.repo("bob/other.git")
    server = site.serve(**SELDOM)
    assert listed(server)
    shutil.rmtree(repo / "gclane"), shutil.rmtree(repo / "refs/heads")
    make_needy(other)
    eventually(lambda: listed(server)["bob/other.git"])
    server.http.post("/v1/repos/scan", json={})
    assert not (repo / "gclane").exists()


def test_busy_repositories_can_be_deleted_under_a_server(site):
    model = site.repo("../model.git", commits=30)
    server = site.serve(**SELDOM)
    for number in range(10):
        shutil.copytree(model, repo := site.root / f"alice/{number}.git")
        eventually((repo / "gclane/seen.json").exists)
        shutil.rmtree(repo)
    eventually(lambda: not listed(server))


def test_a_root_that_is_mounted_after_the_start_is_seen(site):
    need_root()
    make_repo(site.home / "disk/alice/app.git")
    server = site.serve(**SELDOM)
    assert not listed(server) and "mounted" in site.said("check", status=1)
    subprocess.run(["mount", "--bind", site.home / "disk", site.root], check=True)
    try:
        eventually(lambda: "alice/app.git" in listed(server))
        make_needy(site.root / "alice/app.git")
        eventually(lambda: listed(server)["alice/app.git"])
    finally:
        subprocess.run(["umount", "-l", site.root], check=True)
