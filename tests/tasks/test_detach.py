import shutil

import pytest

from tests.support.repos import add_commit, git, is_whole


@pytest.fixture
def fork(site):
    """It borrows all of its main branch, and of the branch that it has lost."""
    add_commit(lender := site.repo(), "inherited")
    git(site.root, "clone", "-q", "--bare", "--shared", lender, fork := site.root / "bob/fork.git")
    return fork


def test_refs_and_lost_work_outlive_the_lender_and_nothing_else_is_copied(site, fork):
    lender = site.root / "alice/app.git"
    private = add_commit(lender, "private")
    git(fork, "branch", "own", "inherited")
    own, inherited = add_commit(fork, "own"), git(fork, "rev-parse", "inherited")
    site.said("lost")
    git(fork, "branch", "-D", "own", "inherited")
    assert "independent" in site.said("detach", "bob/fork")
    shutil.rmtree(lender)
    git(fork, "fsck", "--full")
    site.said("restore", "bob/fork", "--event", "1")
    assert git(fork, "rev-parse", "own", "inherited").split() == [own, inherited]
    assert not is_whole(fork, private) and "borrows nothing" in site.said("detach", "bob/fork")


def test_one_that_lends_in_turn_waits_for_its_borrowers(site, fork):
    git(site.root, "clone", "-q", "--bare", "--shared", fork, "carol/fork.git")
    assert "Detach those first" in site.said("detach", "bob/fork", status=1)
    site.said("detach", "carol/fork")
    site.said("detach", "bob/fork")


def test_a_kill_while_the_alternates_are_away_brings_them_back(site, fork):
    (wrapper := site.home / "dying-git").write_text(
        f"#!/bin/sh\n[ -e objects/info/alternates -o ! -e HEAD ] || {{ kill -9 $PPID; exit; }}\n"
        f'exec {site.env["GCLANE_GIT"]} "$@"\n'
    )
    wrapper.chmod(0o755)
    site.said("detach", "bob/fork", status=-9, GCLANE_GIT=str(wrapper))
    assert not (fork / "objects/info/alternates").exists() and is_whole(fork, "--all")
    site.said("gc")
    assert (fork / "objects/info/alternates").exists()
