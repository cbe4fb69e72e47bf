"""Grace, limbo and restore."""

import os
import time
from dataclasses import replace

import pytest

from gclane.hosts.opening import open_repository
from gclane.queue.kind import Context
from gclane.repo import repository
from gclane.repo.retention.recovery import recover
from gclane.repo.survey import GARBAGE_MEASURED, LIMBO, UNCHECKED
from gclane.tasks.restore.task import Restored
from gclane.util.errors import ErrorCode
from gclane.util.units import DAY
from tests.support.repos import add_commit, backdate, git, is_whole


def test_history_dead_for_longer_than_the_grace_leaves_through_limbo_however_quiet_the_refs(site, full):
    repo, tip = site.with_garbage()
    assert "in-limbo" in site.notes(repo, full=full) and not is_whole(repo, tip)
    assert site.restore(repo).tips == (tip,)


@pytest.mark.parametrize("stored", ["packed", "loose"])
@pytest.mark.parametrize("how", ["deleted", "deleted from packed-refs", "forced"])
def test_grace_counts_from_when_the_refs_last_moved(site, full, stored, how):
    repo = site.repo()
    tip = site.packed_branch(repo) if stored == "packed" else add_commit(repo, "doomed", 200_000)
    if how == "deleted from packed-refs":
        git(repo, "pack-refs", "--all")
    backdate(repo, 60)
    git(
        repo,
        "update-ref",
        *(["refs/heads/doomed", "main"] if how == "forced" else ["-d", "refs/heads/doomed"]),
    )
    for _ in range(2):
        assert "in-grace" in site.notes(repo, full=full)
        assert is_whole(repo, tip)


def test_a_ref_that_goes_just_before_the_walk_still_gets_its_grace(site):
    repo = site.repo()
    tip = site.packed_branch(repo)
    backdate(repo, 60)
    site.intercept("pack-objects", before="$git update-ref -d refs/heads/doomed")
    assert "in-grace" in site.notes(repo, full=True)
    assert is_whole(repo, tip) and not git(repo, "branch", "--list", "doomed")


def test_repacks_do_not_restart_the_grace_of_cruft(site):
    repo, tip = site.with_garbage(days=10)
    for _ in range(2):
        site.gc(repo, full=True)
        add_commit(repo)
    assert is_whole(repo, tip)
    site.policy = replace(site.policy, grace=9 * DAY)
    site.gc(repo)
    assert not is_whole(repo, tip)


def test_tidying_among_the_refs_does_not_restart_the_grace(site):
    repo = site.repo()
    git(repo, "config", "core.logAllRefUpdates", "true")
    tip = site.packed_branch(repo)
    (repo / "refs/pull/1").mkdir(parents=True)
    (repo / "refs/heads/main.lock").touch()
    site.abandon(repo)
    assert "clear-debris" in site.gc(repo).steps
    assert not is_whole(repo, tip)


def test_a_young_unreachable_commit_keeps_the_old_ones_it_needs(site, full):
    repo, tip = site.in_cruft()
    child = git(repo, "commit-tree", "-p", tip, f"{tip}^{{tree}}", stdin=b"Young")
    site.gc(repo, full=full)
    assert is_whole(repo, child)
    assert site.gc(repo).steps == ()


def test_a_young_unreachable_commit_in_an_ordinary_pack_keeps_them_too(site):
    repo, tip = site.in_cruft()
    site.gc(repo, grace=365 * DAY)
    child = git(repo, "commit-tree", "-p", tip, f"{tip}^{{tree}}", stdin=b"Young")
    site.gc(repo, grace=365 * DAY)
    site.gc(repo)
    assert is_whole(repo, child)


def test_writing_a_cruft_object_again_restarts_its_grace(site, full):
    repo = site.repo()
    blob = git(repo, "hash-object", "-w", "--stdin", stdin=b"wanted twice")
    backdate(repo, 30)
    git(repo, "repack", "-dq", "--cruft")
    git(repo, "hash-object", "-w", "--stdin", stdin=b"wanted twice")
    site.gc(repo, full=full)
    assert is_whole(repo, blob)


def test_a_pack_inherits_the_grace_of_a_fresher_loose_copy(site):
    repo = site.repo()
    tip = add_commit(repo, "doomed")
    git(repo, "pack-objects", "--all", "objects/pack/pack")
    site.abandon(repo)
    for folder in repo.glob("objects/??"):
        backdate(folder, 0)
    site.gc(repo, full=True)
    assert is_whole(repo, tip)


def test_a_pack_inherits_the_grace_of_a_fresher_packed_copy(site):
    repo = site.repo(commits=0)
    tip = add_commit(repo, "doomed")
    add_commit(repo, size=500_000)
    git(repo, "repack", "-adq")
    git(repo, "hash-object", "-w", "--stdin", stdin=b"loose")
    git(repo, "pack-refs", "--all")  # or the gc would, and that restarts every grace
    site.abandon(repo)
    git(repo, "pack-objects", "--revs", "objects/pack/pack", stdin=tip.encode())
    (repo / GARBAGE_MEASURED).touch()
    site.gc(repo)
    site.gc(repo, full=True)
    assert is_whole(repo, tip)


@pytest.mark.parametrize("stored", ["packed", "loose"])
def test_an_object_that_is_written_again_during_the_repack_stays(site, stored):
    repo = site.repo()
    blob = git(repo, "hash-object", "-w", "--stdin", stdin=b"again\n")
    if stored == "packed":
        git(
            repo,
            "pack-objects",
            "objects/pack/pack",
            stdin=f"{blob}\n{git(repo, 'rev-parse', 'main')}\n".encode(),
        )
        git(repo, "prune-packed")
    backdate(repo, 30)
    ran = site.intercept("--progress objects/", before="echo again | $git hash-object -w --stdin")
    site.gc(repo, full=True)
    assert ran.exists() and is_whole(repo, blob)


def test_a_branch_revived_from_expired_cruft_stays(site, full):
    repo, tip = site.in_cruft()
    git(repo, "update-ref", "refs/heads/back", tip)
    assert "put-back" not in site.notes(repo, full=full)
    assert is_whole(repo, tip)


def test_a_ref_that_appears_during_expiry_brings_the_pack_back(site):
    repo, tip = site.in_cruft()
    site.intercept("--cruft-expiration", after=f"$git update-ref refs/heads/back {tip}")
    assert "put-back" in site.notes(repo)
    assert is_whole(repo, tip) and not (repo / LIMBO).exists()


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize(
    "sign", ["mkdir objects/tmp_objdir-incoming-abcdef", "echo receive-pack 1 on x >objects/pack/p.keep"]
)
def test_nothing_expires_while_a_push_is_in_flight(site, when, sign):
    repo, tip = site.in_cruft()
    site.intercept("--no-walk --all" if when == "before" else "--cruft-expiration", after=sign)
    assert "postponed" in site.notes(repo)
    assert is_whole(repo, tip)


def test_limbo_is_private_and_restore_names_what_came_back(site):
    repo, tip = site.in_limbo()
    assert (repo / LIMBO).stat().st_mode & 0o077 == 0
    restored = site.restore(repo)
    assert restored.tips == (tip,) and restored.bytes_restored > 200_000
    assert site.restore(repo) == Restored(0, ())
    assert "in-grace" in site.notes(repo, full=True)
    assert is_whole(repo, tip)


def test_limbo_is_emptied_when_its_time_has_come(site):
    repo, _ = site.in_limbo()
    backdate(repo / LIMBO, 2)
    assert site.gc(repo).steps == ()
    backdate(repo / LIMBO, 4)
    report = site.gc(repo)
    assert report.steps == ("empty-limbo",) and report.bytes_reclaimed > 200_000
    assert site.restore(repo) == Restored(0, ())


@pytest.mark.parametrize("state", ["of age", "unchecked", "young"])
def test_limbo_that_a_ref_needs_is_put_back(site, state):
    repo, tip = site.in_limbo()
    (repo / "refs/heads/back").write_text(tip + "\n")
    if state == "of age":
        backdate(repo / LIMBO, 4)
    elif state == "unchecked":
        (repo / LIMBO / UNCHECKED).touch()
    assert "put-back" in site.notes(repo)
    assert is_whole(repo, tip)


def test_a_gc_that_fails_before_its_check_puts_the_pack_back(site):
    repo, tip = site.in_cruft()
    site.intercept("rev-list --objects --quiet", before="kill -9 $$")
    assert site.failure(repo).code is ErrorCode.CRASHED
    assert is_whole(repo, tip)


def test_an_admin_can_have_a_secret_gone_now(site):
    repo = site.repo()
    tip = add_commit(repo, "doomed")
    site.gc(repo)
    git(repo, "update-ref", "-d", "refs/heads/doomed")
    site.gc(repo, grace=0)
    assert not is_whole(repo, tip) and not (repo / LIMBO).exists()
    git(repo, "commit-graph", "verify")


@pytest.mark.parametrize(
    ("key", "value", "code"),
    [
        ("gc.pruneExpire", "never", "never-pruned"),
        ("gc.pruneExpire", "90", "never-pruned"),
        ("gc.pruneExpire", "nonsense", "never-pruned"),
        ("gc.pruneExpire", "60.days.ago", "in-grace"),
        ("gc.recentObjectsHook", "true", "never-pruned"),
        ("extensions.preciousObjects", "true", "precious"),
    ],
)
def test_a_repository_can_lengthen_its_grace(site, key, value, code):
    repo, tip = site.with_garbage()
    git(repo, "config", key, value)
    assert code in site.notes(repo, full=True, grace=0)
    assert is_whole(repo, tip)


def test_a_repository_cannot_shorten_its_grace(site):
    repo, tip = site.with_garbage(days=1)
    git(repo, "config", "gc.pruneExpire", "now")
    site.gc(repo, full=True)
    assert is_whole(repo, tip)


def test_an_mtime_in_the_future_does_not_keep_garbage_for_ever(site):
    repo, _ = site.with_garbage(days=-400)
    assert (
        time.strftime("%Y", time.localtime(time.time() + 14 * DAY)) in site.notes(repo, full=True)["in-grace"]
    )


def test_a_damaged_table_of_ages_counts_as_young(site):
    repo, tip = site.in_cruft()
    (table,) = repo.glob("objects/pack/*.mtimes")
    table.unlink()
    table.write_bytes(b"MTME")
    assert "in-grace" in site.notes(repo, full=True)
    assert is_whole(repo, tip)


def test_with_no_root_nothing_expires_and_it_says_so(site):
    repo, tip = site.with_garbage()
    for _ in range(2):
        assert "no-root" in site.notes(repo, full=True, root=None)
    assert is_whole(repo, tip)


@pytest.mark.parametrize("grace", [None, 0])
def test_a_push_in_a_slow_hook_is_waited_for(site, held_push, grace):
    repo, tip = site.in_cruft()
    push, release = held_push(repo, f"{tip}:refs/heads/back", "update")
    context = Context(
        raise_if_stopped=lambda: (repo / LIMBO).exists() and not is_whole(repo, tip) and release()
    )
    assert "put-back" in site.notes(repo, full=True, grace=grace, context=context)
    assert push.wait() == 0 and is_whole(repo, "back")


def test_a_push_that_outlasts_the_wait_finds_its_objects_put_back(site, held_push, monkeypatch):
    monkeypatch.setattr(repository, "PUSH_WAIT_SECONDS", 0)
    repo, tip = site.in_cruft()
    push, release = held_push(repo, f"{tip}:refs/heads/back", "update")
    assert "could not be deleted" in str(site.failure(repo, grace=0))
    release()
    assert push.wait() == 0 and is_whole(repo, "back")


def test_a_new_commit_on_top_of_limbo_is_healed_too(site):
    repo, tip = site.in_cruft()
    child = git(repo, "commit-tree", "-p", tip, "main^{tree}", stdin=b"On top")
    content = git(repo, "cat-file", "commit", child) + "\n"
    (repo / "objects" / child[:2] / child[2:]).unlink()
    site.gc(repo)
    child = git(repo, "hash-object", "-w", "-t", "commit", "--stdin", stdin=content.encode())
    (repo / "refs/heads/back").write_text(child + "\n")
    assert not is_whole(repo, "back")
    assert "put-back" in site.notes(repo)


def test_a_clock_that_jumps_ahead_takes_an_object_through_the_grace_or_limbo_but_not_both(site, monkeypatch):
    repo, tip = site.with_garbage(days=1)
    site.gc(repo, full=True)
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 15 * DAY)
    for _ in range(2):
        assert "in-limbo" in site.notes(repo, full=True)
    monkeypatch.setattr(time, "time", real)
    assert site.restore(repo).tips == (tip,)


def test_a_ref_that_lands_on_limbo_and_moves_on_leaves_no_broken_reflog(site):
    repo, tip = site.in_limbo()
    main = git(repo, "rev-parse", "main")
    (log := repo / "logs/refs/heads/main").parent.mkdir(parents=True)
    who = f"Test <test@example.invalid> {int(time.time())} +0000"
    log.write_text(f"{main} {tip} {who}\tpush\n{tip} {main} {who}\tpush\n")
    with open_repository(str(repo), site.policy) as opened:
        recover(opened)
    git(repo, "fsck", "--full", "--no-dangling")


def test_a_reflog_whose_commit_is_nowhere_does_not_bring_limbo_back(site):
    repo, tip = site.in_limbo()
    (log := repo / "logs/refs/heads/main").parent.mkdir(parents=True)
    main, who = git(repo, "rev-parse", "main"), f"Test <test@example.invalid> {int(time.time())} +0000"
    log.write_text(f"{'1' * len(main)} {main} {who}\tpush\n")
    with open_repository(str(repo), site.policy) as opened:
        recover(opened)
    assert not is_whole(repo, tip)


def test_a_cruft_pack_that_would_come_out_the_same_expires_without_being_written_again(site):
    repo, tip = site.with_garbage()
    git(repo, "repack", "-dq", "--cruft")
    backdate(repo, 30)
    (cruft,) = repo.glob("objects/pack/*.mtimes")
    os.link(cruft, witness := site.home / "ages")
    site.intercept("--cruft-expiration", before=f"[ {witness} -ef {cruft} ] && touch {site.home}/same")
    assert "in-limbo" in site.notes(repo) and not is_whole(repo, tip)
    assert (site.home / "same").exists()
