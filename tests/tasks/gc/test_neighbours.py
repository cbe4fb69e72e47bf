"""What others are doing in and around a repository: their locks, pushes, packs and forks."""

import os
import shutil
import subprocess

import pytest

from gclane import Context
from gclane.hosts.opening import open_repository
from gclane.repo import locks
from gclane.repo.objects import packs
from gclane.repo.retention.recovery import recover
from tests.support.programs import need_root
from tests.support.repos import add_commit, backdate, git, is_whole, try_git


@pytest.mark.parametrize("contained", [False, True])
def test_cleaning_up_takes_no_lock_while_a_push_may_own_it_and_comes_back_later(site, held_push, contained):
    repo = site.repo()
    with open_repository(str(repo), site.policy) as opened:
        with opened.locked() as held:
            held.begin(locks.Locking.REFS)
            push, release = held_push(
                repo, "main:refs/heads/new", "reference-transaction", contained=contained
            )
            (repo / "packed-refs.lock").touch()  # the step's own
            held.clean_up()
        assert (repo / "refs/heads/new.lock").exists() and locks.left_by_dead_gc(str(repo))
        release()
        assert push.wait() == 0 and is_whole(repo, "new")
        recover(opened)
    assert not list(repo.rglob("*.lock")) and not locks.left_by_dead_gc(str(repo))


def test_an_old_lock_stays_while_its_push_runs(site, held_push):
    repo = site.repo()
    push, release = held_push(repo, "main:refs/heads/new", "reference-transaction")
    backdate(repo, 1)
    site.run(repo)
    assert (repo / "refs/heads/new.lock").exists()
    release()
    assert push.wait() == 0


def test_a_push_in_a_container_is_waited_for(site, held_push):
    repo, tip = site.in_cruft()
    push, release = held_push(repo, f"{tip}:refs/heads/back", "update", contained=True)
    looks_from_limbo = []

    def release_if_it_waits():
        if not is_whole(repo, tip):
            looks_from_limbo.append(None)
        if len(looks_from_limbo) == 40:  # a gc that does not wait is over after a dozen
            release()

    site.gc(repo, grace=0, context=Context(raise_if_stopped=release_if_it_waits))
    release()
    assert push.wait() == 0 and is_whole(repo, "back")


def test_git_cannot_come_to_rely_on_a_pack_that_is_still_staged(site):
    repo = site.repo()
    site.intercept("pack-objects", after="$git prune-packed; exit 1")
    site.failure(repo)
    assert is_whole(repo, "main")


def test_a_staged_pack_of_an_earlier_release_is_kept_if_it_is_the_only_copy(site):
    repo = site.repo()
    git(repo, "pack-objects", "--all", "objects/pack/.tmp-gclane-0123abcd")
    git(repo, "prune-packed")
    with open_repository(str(repo), site.policy) as opened, opened.locked():
        packs.remove_staged(opened)
    assert is_whole(repo, "main") and not list(repo.glob("objects/pack/.tmp*"))


def test_a_step_that_finds_a_pack_gone_is_not_skipped_as_locked(site):
    repo = site.repo()
    site.large_pack_and_a_copy(repo)
    site.intercept("pack-objects", after="set +f; rm objects/pack/pack-*")
    assert site.failure(repo, full=True).code == "damaged"


@pytest.mark.parametrize("parent_is_renamed", [False, True])
def test_a_fork_that_copied_its_parent_during_a_gc_is_healed(site, parent_is_renamed):
    parent, fork = site.repo(), site.root / "bob/fork.git"
    site.intercept("pack-objects", before=f"$git clone -q --bare --template= {parent} {fork}")
    site.gc(parent)
    for folder in list(fork.glob("objects/??")):  # the clone came to these after the gc had packed them
        shutil.rmtree(folder)
    (fork / "objects/info/commit-graph.lock").touch()
    if parent_is_renamed:
        parent.rename(parent.with_name("new.git"))
    assert "fork-healed" in site.notes(fork) and not list(fork.rglob("*.lock"))


def test_a_fork_that_was_made_between_gcs_is_not_walked(site):
    site.gc(parent := site.repo())
    backdate(parent, 1)
    git(site.root, "clone", "-q", "--bare", parent, "bob/fork.git")
    assert "check-fork" not in site.gc(site.root / "bob/fork.git").steps


def test_limbo_comes_back_for_a_reflog_entry_whose_parent_it_has(site):
    repo, tip = site.in_limbo()
    who = "T <t@example.invalid> 2000000000 +0000"
    text = (
        f"tree {git(repo, 'rev-parse', 'main^{tree}')}\nparent {tip}\nauthor {who}\ncommitter {who}\n\nLate\n"
    )
    late = git(repo, "hash-object", "-w", "-t", "commit", "--stdin", stdin=text.encode())
    for value in (late, "main"):
        git(repo, "update-ref", "--create-reflog", "refs/heads/late", value)
    with open_repository(str(repo), site.policy) as opened:
        recover(opened)
    assert is_whole(repo, late)


def test_a_lenders_gc_keeps_the_commit_graph_that_a_borrower_rests_on(site):
    site.gc(lender := site.repo())
    git(site.root, "clone", "-q", "--bare", "--shared", lender, fork := site.root / "bob/fork.git")
    add_commit(fork)
    git(fork, "commit-graph", "write", "--reachable", "--split=no-merge")
    add_commit(lender)
    site.gc(lender, full=True)
    assert not try_git(fork, "rev-list", "main").stderr
    shutil.rmtree(lender / "objects/info/commit-graphs")  # as Git's own gc of the lender would
    assert try_git(fork, "rev-list", "main").stderr
    site.gc(fork)
    assert not try_git(fork, "rev-list", "main").stderr


def test_a_pack_stays_for_as_long_as_another_repository_has_a_symlink_to_it(site):
    git(repo := site.repo(), "repack", "-adq")
    guest = site.repo("bob/guest.git", commits=0)
    for file in repo.glob("objects/pack/*"):
        (guest / "objects/pack" / file.name).symlink_to(file)
    git(guest, "branch", "main", git(repo, "rev-parse", "main"))
    add_commit(repo)
    site.gc(repo, full=True)
    assert is_whole(guest, "main")
    shutil.rmtree(guest)
    site.gc(repo, full=True)
    assert len(list(repo.glob("objects/pack/*.pack"))) == 1 and not list(repo.glob("objects/pack/*.keep"))


def test_jgits_old_temporary_files_are_cleared(site):
    repo = site.repo()
    old = [repo / "objects" / name for name in ("incoming_42.pack", "noz42.tmp", "pack/gc_42.pack_tmp")]
    for file in old:
        file.write_text("half written")
    backdate(repo, 4)
    (young := repo / "objects/incoming_43.pack").touch()
    site.gc(repo)
    assert young.exists() and not any(map(os.path.exists, old))


def test_under_root_the_owner_keeps_her_groups(site, monkeypatch):
    need_root()
    repo, group = site.repo(), 54321
    subprocess.run(["chown", "-R", "nobody:", repo], check=True)
    os.chown(repo.parent, 0, group)
    repo.parent.chmod(0o750)
    monkeypatch.setattr("gclane.git.owner.Owner.groups", (group,), raising=False)
    groups = os.getgroups()
    assert "pack-loose" in site.gc(repo).steps and "repack-full" in site.gc(repo, full=True).steps
    assert os.getgroups() == groups
