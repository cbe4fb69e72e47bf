import os
import shutil
import subprocess
import tracemalloc

import pytest

from gclane.git.process import Launcher
from gclane.hosts.disk import mounts_in, unlink
from gclane.hosts.plain import PlainForge
from gclane.queue.job import JobState
from gclane.util.errors import Conflict, Refused
from gclane.util.usage import Usage
from tests.support.programs import lacking, need
from tests.support.repos import du, git, make_repo
from tests.tasks.purge.rig import purge, purging_with


@pytest.fixture
def root(home):
    make_repo(home / "root/bob/lib.git")
    return home / "root"


@pytest.fixture
def purging(root, home):
    with purging_with(PlainForge(str(root)), home) as purging:
        yield purging


def stand_in_for_rm(home, monkeypatch, script):
    (rm := home / "bin/rm").parent.mkdir()
    rm.write_text(f"#!/bin/sh\n{script}\n")
    rm.chmod(0o755)
    monkeypatch.setenv("PATH", str(rm.parent), prepend=os.pathsep)


def test_the_preview_and_the_report_agree_with_du(root, purging):
    make_repo(root / "bob/group/deep.git")
    make_repo(root / "bob/-tree", options=())
    (root / "bob/notes.txt").write_text("not a repository")
    size, preview = du(root / "bob"), purging.preview("bob")
    assert preview.repos == ("bob/-tree", "bob/group/deep.git", "bob/lib.git")
    assert (preview.bytes_reclaimable, preview.obstacles) == (size, ())
    assert not purging.is_locked("bob")
    report = purge(purging, "bob").report
    assert (report.bytes_reclaimed, report.repos_removed, os.listdir(root)) == (size, 3, [])


def test_bytes_that_a_fork_hard_links_are_not_reclaimed(root, purging):
    git(root, "clone", "--bare", "bob/lib.git", "bob/own-fork.git")
    git(root, "clone", "--bare", make_repo(root / "bob/popular.git"), "alice/fork.git")
    before, preview = du(root), purging.preview("bob")
    report = purge(purging, "bob").report
    assert report.bytes_reclaimed == preview.bytes_reclaimable == before - du(root)
    assert [note.code for note in report.notes] == ["hard-linked"]
    git(root / "alice/fork.git", "fsck")


@pytest.mark.parametrize(
    "name",
    [
        *("", ".", "..", "/", "bob/", "bob/..", "bob/lib.git", r"\x2e\x2e", r"bob\x2flib.git", "bob\0"),
        *("\ud800", "x" * 5000, "nobody", "Bob", ".ssh", "link", "file", "top.git", "tree"),
    ],
    ids=lambda name: ascii(name)[:20],
)
def test_what_is_not_an_account_is_refused(root, purging, name):
    (root / ".ssh").mkdir()
    (root / "link").symlink_to("bob")
    (root / "file").touch()
    make_repo(root / "top.git", commits=0)
    make_repo(root / "tree", commits=0, options=())
    before = sorted(root.rglob("*"))
    with pytest.raises(Refused) as refusal:
        purging.request(name, asked_by="root")
    assert refusal.value.status in (404, 422) and len(str(refusal.value)) < 400
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize(
    ("folder", "name"), [("caf\udce9", r"caf\xe9"), ("-r f\n", "-r f\n"), ("é" * 127,) * 2]
)
def test_an_awkward_name_is_an_account_like_any_other(root, purging, folder, name):
    make_repo(root / folder / "app.git")
    assert purge(purging, name).report.repos_removed == 1
    assert os.listdir(root) == ["bob"]


def test_a_borrower_is_named_and_the_advice_detaches_it(site, root, purging):
    git(root, "clone", "--bare", "--shared", "bob/lib.git", "bob/own-fork.git")
    git(root, "clone", "--bare", "--shared", "bob/lib.git", "alice/fork.git")
    (obstacle,) = purging.preview("bob").obstacles
    assert "alice/fork.git" in obstacle and "own-fork" not in obstacle
    with pytest.raises(Conflict, match="gclane detach REPO"):
        purging.request("bob", asked_by="root")
    assert site.run("detach", "alice/fork", GCLANE_ROOT=str(root)).returncode == 0
    assert purge(purging, "bob").state is JobState.DONE
    git(root / "alice/fork.git", "fsck", "--full")


def test_a_repository_that_borrows_from_the_trash_stops_the_purge(root, purging):
    purging.queue.pause()
    job, _ = purging.request("bob", asked_by="root")
    git(root, "clone", "--bare", "--shared", *root.glob(".gclane-trash-*/lib.git"), "alice/fork.git")
    purging.queue.resume()
    assert "alice/fork.git" in purging.queue.wait(job.id, 60).error
    git(root / "bob/lib.git", "fsck")


def test_no_symlink_is_followed(root, home, purging):
    outside = make_repo(home / "outside/app.git")
    (root / "bob/link.git").symlink_to(outside)
    (root / "bob/lib.git/elsewhere").symlink_to(outside.parent)
    (root / "bob/group").symlink_to(outside.parent)
    assert unlink(str(root), str(root / "bob/group/app.git"), Launcher("/"))
    assert purge(purging, "bob").report.repos_removed == 1
    git(outside, "fsck")


def test_a_bind_mount_stands_in_the_way(root, home):
    (point := root / "bob/lib.git/a mount").mkdir()
    (home / "kept").mkdir()
    if subprocess.run([need("mount"), "--bind", home / "kept", point], capture_output=True).returncode:
        lacking("the right to mount")
    try:
        assert str(point) in PlainForge(str(root)).inspect("bob", None).obstacles[0]
    finally:
        subprocess.run(["umount", point], check=True)


def test_mounts_are_read_from_the_kernel(root):
    assert "/proc" in mounts_in("/proc") and mounts_in("/pro") == mounts_in(str(root)) == []


@pytest.mark.parametrize(("mark", "host"), [("hooks/pre-receive.d/gitea", "Gitea"), ("gl-conf", "gitolite")])
def test_another_hosts_root_is_refused(root, purging, mark, host):
    (marked := make_repo(root / "alice/app.git") / mark).parent.mkdir(parents=True, exist_ok=True)
    marked.touch()
    with pytest.raises(Refused, match=f"This root is {host}'s"):
        purging.request("bob", asked_by="root")


def test_a_real_gitolite_root_is_refused(home):
    subprocess.run(
        [need("gitolite"), "setup", "-a", "admin"],
        env={"PATH": os.environ["PATH"], "HOME": str(home), "USER": "git"},
        check=True,
        capture_output=True,
    )
    make_repo(home / "repositories/bob/app.git")
    with pytest.raises(Refused, match="gitolite"):
        PlainForge(str(home / "repositories")).inspect("bob", None)


def test_a_deletion_that_removes_nothing_puts_the_account_back(root, home, purging, monkeypatch):
    stand_in_for_rm(home, monkeypatch, "echo 'rm: Permission denied' >&2; exit 1")
    job = purge(purging, "bob")
    assert "Permission denied" in job.error and "back as it was" in job.error
    git(root / "bob/lib.git", "fsck")


def test_a_deletion_that_removes_one_file_does_not(root, home, purging, monkeypatch):
    stand_in_for_rm(home, monkeypatch, f'{shutil.which("rm")} "$4/config"; exit 1')
    assert "What is left of bob" in purge(purging, "bob").error
    assert not (root / "bob").exists() and purging.is_locked("bob")


@pytest.mark.idle_priority
def test_unlinking_runs_at_idle_priority(root, home, purging, monkeypatch):
    log = home / "priority"
    stand_in_for_rm(home, monkeypatch, f'(chrt -p $$; ionice -p $$) >{log}; exec {shutil.which("rm")} "$@"')
    assert purge(purging, "bob").state is JobState.DONE
    assert "SCHED_IDLE" in log.read_text() and log.read_text().endswith("idle\n")


def test_counting_keeps_nothing_for_each_file(home):
    for folder in ("account", "fork"):
        (home / folder).mkdir()
    for number in range(3000):
        (home / f"account/{number}").touch()
        os.link(home / f"account/{number}", home / f"fork/{number}")
    tracemalloc.start()
    entries = Usage.of(str(home / "account"), account=True).entries
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert entries == 3001 and peak < 60_000


@pytest.mark.parametrize("need", ["worktree", "symlink", "listed", "unmatched", "dangling"])
def test_whatever_may_need_the_account_is_an_obstacle(root, home, need):
    other = make_repo(root / "alice/app.git")
    if need == "worktree":
        git(root / "bob/lib.git", "worktree", "add", "-q", root / "alice/checkout")
    elif need == "symlink":
        (root / "alice/lib.git").symlink_to("../bob/lib.git")
    elif need == "dangling":
        (other / "objects/info/alternates").write_text(f"{root}/robert/lib.git/objects\n")
    lenders = {"listed": ("Bob/lib",), "unmatched": ("robert/lib.git",)}.get(need, ())
    with purging_with(PlainForge(str(root), lenders), home) as purging, pytest.raises(Conflict):
        purging.request("bob", asked_by="root")
    git(root / "bob/lib.git", "fsck")


def test_the_preview_names_what_is_in_no_repository(root, purging):
    make_repo(root / "bob/group/deep.git", commits=0)
    (root / "bob/thesis").mkdir()
    for name in ("thesis/draft.pdf", "group/notes.txt"):
        (root / "bob" / name).touch()
    assert purging.preview("bob").files == ("bob/group/notes.txt", "bob/thesis/")


@pytest.mark.parametrize("when", ["before the request", "while it is queued"])
def test_what_was_made_after_the_preview_stops_the_purge(root, purging, when):
    fingerprint = purging.preview("bob").fingerprint
    purging.queue.pause()
    if when == "before the request":
        make_repo(root / "bob/new.git")
        with pytest.raises(Conflict, match="changed since the preview"):
            purging.request("bob", asked_by="root", fingerprint=fingerprint)
    else:
        job, _ = purging.request("bob", asked_by="root", fingerprint=fingerprint)
        make_repo(next(root.glob(".gclane-trash-*")) / "new.git")
        purging.queue.resume()
        assert "bob/new.git" in purging.queue.wait(job.id, 60).error
    assert sorted(os.listdir(root / "bob")) == ["lib.git", "new.git"]


def test_a_forgejo_that_writes_no_hooks_is_recognised_by_its_git_config(root, home, purging):
    (home / "home").mkdir()
    (home / "home/.gitconfig").write_text("[receive]\n\tprocReceiveRefs = refs/for\n")
    with pytest.raises(Refused, match="Forgejo's"):
        purging.request("bob", asked_by="root")
