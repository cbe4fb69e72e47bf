import shutil

import pytest

from tests.support.repos import add_commit, git, is_whole
from tests.tasks.damage.harm import loose_file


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


def test_a_borrower_that_has_lost_its_alternates_still_holds_its_lender(site):
    tip = add_commit(lender := site.repo(), "topic")
    git(site.root, "clone", "-q", "--bare", "--shared", lender, fork := site.root / "bob/fork.git")
    site.said("lost")
    git(lender, "branch", "-D", "topic")
    (fork / "objects/info/alternates").write_text("")
    assert "borrows" in site.said("gc", "alice/app", "--grace", "0s", "--force")
    assert "bob/fork.git" in site.said("purge", "alice", "--yes", status=2, GCLANE_FORGE="plain")
    site.said("repair", "bob/fork")
    site.said("purge", "alice", "--yes", GCLANE_FORGE="plain")
    assert is_whole(fork, tip)


@pytest.mark.parametrize("alternates", ["kept", "lost"])
def test_a_lender_that_was_moved_is_held_though_another_has_taken_its_name(site, alternates):
    tip = add_commit(lender := site.repo(), "topic")
    git(site.root, "clone", "-q", "--bare", "--shared", lender, fork := site.root / "bob/fork.git")
    site.said("lost")
    git(lender, "branch", "-D", "topic")
    (site.root / "carol").mkdir()
    lender.rename(site.root / "carol/app.git")
    site.repo(commits=0)
    if alternates == "lost":
        (fork / "objects/info/alternates").unlink()
    assert "was moved" in site.said("gc", "carol/app", "--grace", "0s", "--force")
    assert "bob/fork.git" in site.said("purge", "carol", "--yes", status=2, GCLANE_FORGE="plain")
    assert "repair it first" in site.said("erase", tip, "--yes", status=2)
    assert "The lender of" in site.said("doctor", status=1)
    site.said("repair", "bob/fork")
    site.said("purge", "carol", "--yes", GCLANE_FORGE="plain")
    assert is_whole(fork, tip)


def test_a_lender_that_was_copied_into_its_own_place_holds_up_no_other_gc(site):
    git(site.root, "clone", "-q", "--bare", "--shared", lender := site.repo(), site.root / "bob/fork.git")
    tip = add_commit(other := site.repo("carol/app.git"), "topic")
    site.said("lost")
    git(other, "branch", "-D", "topic")
    shutil.copytree(lender.rename(site.home / "old.git"), lender)
    site.said("gc", "carol/app", "--grace", "0s", "--force")
    assert not is_whole(other, tip) and "The lender of" not in site.run("doctor").stdout


def test_a_purge_waits_for_a_repair_that_may_need_the_account(site):
    git(site.root, "clone", "-q", "--bare", site.repo(), fork := site.root / "bob/fork.git")
    loose_file(fork, "main:data").unlink()
    site.said("check", status=1)
    assert "gclane repair" in site.said("purge", "alice", "--yes", status=2, GCLANE_FORGE="plain")
    site.said("repair", "bob/fork")
    site.said("purge", "alice", "--yes", GCLANE_FORGE="plain")
    assert is_whole(fork, "main")


def test_a_borrower_that_was_made_independent_by_hand_holds_nothing(site):
    tip = add_commit(lender := site.repo(), "topic")
    git(site.root, "clone", "-q", "--bare", "--shared", lender, fork := site.root / "bob/fork.git")
    site.said("lost")
    git(lender, "branch", "-D", "topic")
    git(fork, "repack", "-adq")
    (fork / "objects/info/alternates").unlink()
    assert "borrows" not in site.said("gc", "alice/app", "--grace", "0s", "--force", "--dry-run")
    assert (fork / "gclane/lenders.json").exists()
    site.said("gc", "alice/app", "--grace", "0s", "--force")
    assert is_whole(fork, tip) and not is_whole(lender, tip) and not (fork / "gclane/lenders.json").exists()
