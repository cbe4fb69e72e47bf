"""Git's own locks, and what is left when a gc is cancelled, timed out or killed."""

import fcntl
import itertools
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gclane.queue.kind import Cancelled, Context
from gclane.repo import locks
from gclane.util.errors import ErrorCode, JobFailure
from tests.support.repos import add_commit, backdate, count_loose, git, gits_files, is_whole
from tests.support.waiting import eventually, is_gone

HOST = socket.gethostname()
NO_SUCH_PID = 2**22 + 1
GC_IN_A_PROCESS = """
import sys
from gclane import Context, GcOrder, GcPolicy, gc_one
gc_one(GcOrder(sys.argv[1], True), Context(), GcPolicy(root=sys.argv[2], git=sys.argv[3]))
"""


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(locks, "BRIEF_SECONDS", 0.1)


def leave(path, text="", hours=0):
    path.write_text(text)
    backdate(path, hours / 24)
    return path


@pytest.mark.parametrize(
    ("name", "text", "hours"),
    [
        ("gc.pid", f"{os.getpid()} {HOST}", 0),
        ("gc.pid", f"{NO_SUCH_PID} another-host", 11),
        ("objects/maintenance.lock", "", 0.5),
    ],
    ids=["here", "elsewhere", "maintenance"],
)
def test_a_live_holder_is_named_and_left_alone(site, name, text, hours):
    repo = site.repo()
    lock = leave(repo / name, text, hours)
    before = gits_files(repo)
    failure = site.failure(repo)
    assert failure.code is ErrorCode.BUSY and (text.split() or [name])[0] in str(failure)
    assert gits_files(repo) == before and lock.read_text() == text


def test_a_gc_that_waited_for_gits_maintenance_works_from_what_that_left(site, monkeypatch):
    repo, create = site.repo(), locks._create
    git(repo, "repack", "-dq")
    add_commit(repo)
    lock = leave(repo / "objects/maintenance.lock")

    def ending_once_met(path, if_taken):
        try:
            return create(path, if_taken)
        except JobFailure:
            git(repo, "repack", "-adq")
            lock.unlink()
            raise

    monkeypatch.setattr(locks, "_create", ending_once_met)
    monkeypatch.setattr(locks, "BRIEF_SECONDS", 60)
    assert "repack-full" in site.gc(repo, full=True).steps


def test_an_old_maintenance_lock_that_is_still_open_is_live(site):
    repo = site.repo()
    with leave(repo / "objects/maintenance.lock", hours=2).open():
        assert site.failure(repo).code is ErrorCode.BUSY


@pytest.mark.parametrize(
    "left",
    [
        {"gc.pid": (f"{NO_SUCH_PID} {HOST}", 0)},
        {"gc.pid": (f"{os.getpid()} {HOST}", 13)},
        {"gc.pid": ("nonsense", 0)},
        {"gc.pid": (f"{os.getpid()} old-container\ngclane pack-loose\n", 0)},
        {"gc.pid": ("", 0), "objects/maintenance.lock": ("", 0)},
        {"gc.pid.lock": ("", 0)},
        {"objects/maintenance.lock": ("", 2)},
        {"objects/maintenance.lock": (f"1 {HOST}\ngclane \n", 0)},
    ],
)
def test_a_dead_holders_lock_is_taken_over(site, left):
    repo = site.repo()
    for name, (text, hours) in left.items():
        leave(repo / name, text, hours)
    assert site.gc(repo).steps[:2] == ("clear-debris", "pack-loose")


def test_gits_own_gc_and_maintenance_keep_out_while_we_work(site):
    repo = site.repo()
    site.intercept(
        "pack-objects",
        before=f"$git gc 2>{site.home}/said; $git maintenance run --task=loose-objects\n"
        f"ls objects/pack >{site.home}/packs",
    )
    site.gc(repo)
    assert f"pid {os.getpid()}" in (site.home / "said").read_text()
    assert (site.home / "packs").read_text() == ""


def stall(site, words="pack-objects", litter="objects/pack/tmp_pack_half"):
    """Git leaves a file and hangs, in a child. Returns a call that waits for that child."""
    pid = site.home / "pid"
    site.intercept(
        words, before=f"touch {litter}; sleep 600 & echo $! >{pid}.new; mv {pid}.new {pid}; wait; exit 1"
    )
    return lambda: eventually(pid.exists) and int(pid.read_text())


def test_cancel_ends_gits_children_and_removes_what_they_half_wrote(site):
    repo, context, stalled = site.repo(), Context(), stall(site)
    before = gits_files(repo)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(site.run, repo, context=context)
        child = stalled()
        context.cancelled = True
        assert isinstance(running.exception(), Cancelled)
    assert eventually(lambda: is_gone(child)) and gits_files(repo) == before


def test_a_timeout_fails_the_job(site):
    repo = site.repo()
    stall(site)
    before = gits_files(repo)
    assert site.failure(repo, timeout=1).code is ErrorCode.TIMEOUT
    assert gits_files(repo) == before


def test_mopping_up_spares_an_open_file_and_an_older_one(site):
    repo = site.repo()
    older = leave(repo / "objects/pack/tmp_pack_older", hours=1)
    with (repo / "objects/pack/tmp_pack_fetch").open("w") as fetching:
        site.intercept("pack-objects", before=f"touch {fetching.name}; kill -9 $$")
        assert "signal 9" in str(site.failure(repo))
    assert older.exists() and os.path.exists(fetching.name)


@pytest.mark.parametrize(
    ("words", "litter"),
    [
        ("pack-objects", "objects/pack/tmp_pack_half"),
        ("--cruft-expiration", "objects/pack/.tmp-gclane-1-a.pack"),
        ("rev-list --objects --quiet", "/dev/null"),
        ("pack-refs", "packed-refs.lock packed-refs.new refs/heads/main.lock"),
        ("commit-graph write", "objects/info/commit-graph.lock"),
    ],
)
def test_after_a_kill_the_orphan_keeps_others_out_and_then_the_next_gc_succeeds(site, words, litter):
    repo, dead = site.with_garbage()
    tip, stalled = add_commit(repo), stall(site, words, litter)
    backdate(repo, 30)
    with subprocess.Popen([sys.executable, "-c", GC_IN_A_PROCESS, repo, site.root, site.policy.git]) as gc:
        orphan = stalled()
        gc.kill()
    try:
        assert site.failure(repo).code is ErrorCode.BUSY
    finally:
        group = os.getpgid(orphan)
        os.killpg(group, 9)
    eventually(lambda: is_gone(orphan) and is_gone(group))
    assert "locked" not in site.notes(repo, full=True)
    assert is_whole(repo, tip) and not is_whole(repo, dead) and count_loose(repo) == 0
    assert not [*repo.rglob("*.lock"), *repo.rglob("*tmp*"), *repo.rglob("*.new"), *repo.rglob("unchecked")]
    assert "refs/heads/main" in (repo / "packed-refs").read_text()
    git(repo, "commit-graph", "verify")


@pytest.mark.parametrize("words", ["pack-objects", "pack-refs", "commit-graph write"])
@pytest.mark.parametrize("deed", ["mv {repo} {repo}-new", "trap '' TERM; rm -rf {repo}"])
def test_a_repository_that_leaves_during_its_gc_leaves_nothing_behind(site, words, deed):
    repo = site.repo()
    site.intercept(words, before=deed.format(repo=repo))
    assert site.failure(repo).code is ErrorCode.INTERRUPTED and not repo.exists()
    for renamed in repo.parent.iterdir():
        assert not [*renamed.rglob("*.lock"), *renamed.glob("gc.pid")] and is_whole(renamed, "main")


def test_a_gclane_that_is_cleaning_up_after_a_dead_one_is_waited_for(site, monkeypatch):
    """It holds gc.pid.lock for as long as it waits for the owners of ref locks."""
    monkeypatch.setattr(locks, "BRIEF_SECONDS", 0.01)
    gate, tries = site.repo() / "gc.pid.lock", itertools.count(1)
    with gate.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with locks.holding(str(gate.parent), lambda: next(tries) == 5 and gate.unlink()):
            assert next(tries) == 6
