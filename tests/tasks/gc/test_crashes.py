"""A gc that dies just before any one of its changes to the disk loses nothing, and the next one succeeds."""

import itertools
import os
import shutil
import subprocess
import sys

import pytest

from gclane.repo import locks
from tests.support.repos import add_commit, backdate, count_loose, git, is_whole

# Every moment is tried with a stride of 1, which takes some minutes.
STRIDE = int(os.environ.get("GCLANE_TEST_STRIDE", "13"))
DYING_GC = """
import os, sys
from gclane import Context, GcOrder, GcPolicy, gc_one
repo, root, git, left = sys.argv[1:4] + [int(sys.argv[4])]
def count_down(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.link", "os.mkdir", "os.chmod", "os.utime", "subprocess.Popen"):
        left -= 1
        if left < 0:
            os._exit(9)
sys.addaudithook(count_down)
gc_one(GcOrder(repo, sys.argv[5] == "True"), Context(), GcPolicy(root=root, git=git))
"""


@pytest.mark.soak
def test_a_death_at_any_moment_loses_nothing(site, monkeypatch, full):
    monkeypatch.setattr(locks, "BRIEF_SECONDS", 0.05)
    model, revived = site.with_garbage(name="../model.git")
    dead = add_commit(model, "doomed")
    git(model, "update-ref", "-d", "refs/heads/doomed")
    backdate(model, 30)
    git(model, "repack", "-dq", "--cruft", "--write-midx")
    git(model, "update-ref", "refs/heads/back", revived)
    young = add_commit(model, "doomed")
    git(model, "repack", "-dq")
    git(model, "update-ref", "-d", "refs/heads/doomed")
    add_commit(model)
    git(model, "commit-graph", "write", "--reachable")
    refs = git(model, "for-each-ref")

    for moment in itertools.count(0, STRIDE):
        repo = shutil.copytree(model, site.root / "app.git")
        arguments = map(str, (repo, site.root, site.policy.git, moment, full))
        status = subprocess.run([sys.executable, "-c", DYING_GC, *arguments]).returncode
        assert status in (0, 9)
        git(repo, "fsck", "--full", "--no-dangling")
        assert set(site.notes(repo)) <= {"in-grace", "in-limbo"}, moment
        assert git(repo, "for-each-ref") == refs and count_loose(repo) == 0, moment
        assert is_whole(repo, young), moment
        assert site.restore(repo).tips == (dead,) or status == 9  # a death may restart its grace
        assert is_whole(repo, dead), moment
        shutil.rmtree(repo)
        if status == 0:
            break
    assert moment > 50
