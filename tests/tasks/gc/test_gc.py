"""The ordinary path."""

import os
import shutil
from pathlib import Path

import pytest

from gclane.hosts.opening import open_repository
from gclane.maintenance.packing import repack
from gclane.queue.kind import Context
from gclane.tasks.gc.order import GcOrder
from gclane.tasks.gc.preview import preview
from gclane.util.errors import ErrorCode
from tests.support.repos import add_commit, backdate, count_loose, du, git, gits_files, is_whole


def snapshot(repo):
    return {path: path.stat().st_mtime_ns for path in (repo, *gits_files(repo))}


def packs(repo):
    return set(repo.glob("objects/pack/*.pack"))


def test_it_packs_indexes_and_reports_the_blocks_that_left(site, full):
    repo = site.repo(commits=4)
    before, refs = du(repo), git(repo, "for-each-ref")
    report = site.gc(repo, full=full)
    assert (count_loose(repo), len(packs(repo)), git(repo, "for-each-ref")) == (0, 1, refs)
    assert (report.bytes_before, report.bytes_after) == (before, du(repo))
    assert report.bytes_reclaimed == before - du(repo) > 0
    packing = ("repack-full", "pack-refs") if full else ("pack-loose", "pack-refs", "write-bitmap")
    assert report.steps == (*packing, "write-commit-graph")
    git(repo, "rev-list", "--test-bitmap", "main")
    git(repo, "commit-graph", "verify")


def test_a_second_gc_writes_nothing(site, full):
    repo, _ = site.with_garbage(days=7)
    site.gc(repo, full=full)
    before = snapshot(repo)
    report = site.gc(repo)
    assert (report.steps, report.bytes_reclaimed, snapshot(repo)) == ((), 0, before)


def test_a_preview_writes_nothing(site):
    repo = site.repo()
    before = snapshot(repo)
    assert any(each.step == "pack-loose" for each in preview(GcOrder("alice/app.git"), site.policy).steps)
    assert snapshot(repo) == before


def test_a_few_pushes_leave_the_large_pack_and_its_bitmap_alone(site):
    repo = site.repo(commits=0)
    commit = b"commit refs/heads/main\ncommitter T <t@example.invalid> %d +0000\ndata 0\n"
    git(repo, "fast-import", stdin=b"".join(commit % number for number in range(6000)))
    site.gc(repo, full=True)
    large = {path: path.stat().st_ino for path in repo.glob("objects/pack/*")}
    add_commit(repo)
    assert site.gc(repo).steps == ("pack-loose", "pack-refs", "write-commit-graph")
    assert all(path.stat().st_ino == inode for path, inode in large.items())


@pytest.mark.parametrize("step", ["merge-packs", "pack-loose"])
@pytest.mark.parametrize("most_named", [0, 1000])
def test_small_packs_are_merged_and_keep_their_unreachable_objects(site, monkeypatch, most_named, step):
    monkeypatch.setattr(repack, "MOST_NAMED", most_named)
    repo = site.repo()
    for _ in range(4):
        tip = add_commit(repo, "topic")
        git(repo, "repack", "-dq")
    git(repo, "multi-pack-index", "write")
    git(repo, "update-ref", "-d", "refs/heads/topic")
    if step == "pack-loose":
        add_commit(repo)
    assert {"merge-packs", "pack-loose"} & set(site.gc(repo).steps) == {step}
    assert len(packs(repo)) == 1 and is_whole(repo, tip)


def test_a_small_pack_is_absorbed_without_its_copies(site):
    repo = site.repo()
    large, small = site.large_pack_and_a_copy(repo)
    add_commit(repo)
    site.gc(repo)
    distinct = git(repo, "cat-file", "--batch-all-objects", "--batch-check").splitlines()
    assert large.exists() and not small.exists()
    assert len(distinct) == 4 * 3 + 1 and f"in-pack: {len(distinct)}\n" in git(repo, "count-objects", "-v")


def test_a_step_that_starved_and_ran_again_leaves_no_temporary_file(site):
    repo = site.repo()
    starved = site.intercept("pack-objects", before="touch objects/pack/tmp_pack_half; sleep 600")
    site.gc(repo, patience=1)
    assert starved.exists() and not count_loose(repo) and not list(repo.glob("objects/pack/tmp_*"))


def test_versions_of_a_file_are_stored_as_deltas(site):
    repo = site.repo(commits=0)
    files, parent = [os.urandom(20_000) for _ in range(15)], []
    for version in range(3):
        blobs = [git(repo, "hash-object", "-w", "--stdin", stdin=data + b"x" * version) for data in files]
        entries = "".join(f"100644 blob {blob}\tfile{number}\n" for number, blob in enumerate(blobs))
        tip = git(repo, "commit-tree", *parent, git(repo, "mktree", stdin=entries.encode()), stdin=b"Edit")
        parent = ["-p", tip]
    git(repo, "update-ref", "refs/heads/main", tip)
    site.gc(repo)
    assert sum(pack.stat().st_size for pack in packs(repo)) < 320_000


def test_loose_copies_are_unlinked_without_a_new_pack(site):
    repo = site.repo()
    git(repo, "pack-objects", "--all", "objects/pack/pack")
    before = packs(repo)
    assert site.gc(repo).steps[0] == "unlink-copies"
    assert (packs(repo), list(repo.glob("objects/??"))) == (before, [])


def test_a_full_repack_that_changes_nothing_keeps_the_same_file(site):
    repo = site.repo()
    site.gc(repo, full=True)
    inodes = [pack.stat().st_ino for pack in packs(repo)]
    site.gc(repo, full=True)
    assert [pack.stat().st_ino for pack in packs(repo)] == inodes


def test_a_little_garbage_is_not_worth_a_full_repack(site):
    repo = site.repo()
    add_commit(repo, size=3_000_000)
    tip = site.packed_branch(repo)
    site.abandon(repo)
    assert "not-worthwhile" in site.notes(repo)
    assert is_whole(repo, tip)


def test_dumb_http_lists_the_packs_that_exist(site, full):
    repo, _ = site.with_garbage()
    tip = add_commit(repo)
    site.gc(repo, full=full)
    assert set((repo / "objects/info/packs").read_text().split()) == {
        "P",
        *(pack.name for pack in packs(repo)),
    }
    assert tip in (repo / "info/refs").read_text()


def test_old_reflog_entries_expire_and_their_objects_get_a_grace(site):
    repo = site.repo()
    tip = site.packed_branch(repo)
    main = git(repo, "rev-parse", "main")
    (repo / "logs/refs/heads").mkdir(parents=True)
    (repo / "logs/refs/heads/main").write_text(
        f"{tip} {main} T <t@example.invalid> 1000000000 +0000\treset\n"
    )
    site.abandon(repo)
    assert "expire-reflogs" in site.gc(repo, full=True).steps
    assert git(repo, "reflog", "show", "main") == "" and is_whole(repo, tip)


def test_progress_has_steps_and_gits_counts(site):
    seen = []

    class Recorder(Context):
        def progress(self, step, done=None, total=None):
            seen.append((step, done, total))

    repo = site.repo(commits=3)
    backdate(repo, 1)
    site.gc(repo, context=Recorder())
    assert ("pack-loose", 9, 9) in seen and ("pack-refs", None, None) in seen


def test_a_repository_that_has_gone_fails_the_job(site):
    repo = site.repo()
    shutil.rmtree(repo)
    failure = site.failure(repo)
    assert failure.code is ErrorCode.DAMAGED and "is gone" in str(failure)


def test_a_second_thread_that_starves_leaves_the_first_ones_files_alone(site):
    with open_repository(str(site.repo()), site.policy) as repo, repo.locked():
        (temporary := Path(repo.objects, "pack/tmp_pack_123456")).touch()
        with repo.meanwhile(repo.launcher.after_starving) as helper:
            helper.result()
        assert temporary.exists()
        repo.launcher.after_starving()
        assert not temporary.exists()
