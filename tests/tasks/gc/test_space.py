"""Fresh deltas, shallow mirrors, a repository's own limits, and the notes on what holds bytes."""

import random
import shutil

import pytest

from gclane.repo.root import borrower_cache, borrowers
from gclane.tasks.gc import actions
from gclane.tasks.gc.order import RepoPlan
from gclane.tasks.gc.task import GcPreview
from tests.scheduling.test_space import loose_versions
from tests.support.repos import add_commit, backdate, du, git, is_whole

MB = 1_000_000


def test_a_full_gc_computes_deltas_afresh_only_where_that_wins(site):
    git(repo := loose_versions(site.repo()), "repack", "-adfq", "--window=0")
    add_commit(repo, size=MB)
    before = du(repo)
    assert "recompressed" in site.notes(repo, full=True) and du(repo) < before - 2.5 * MB
    assert "recompressed" not in site.notes(repo, full=True)


@pytest.mark.parametrize(
    ("files", "lines", "versions", "films", "is_worthwhile"),
    [(120, 200, 10, 10, True), (12, 200, 10, 10, False), (1, 1100, 200, 30, True)],
)
def test_large_files_that_gain_nothing_count_only_for_their_share_of_the_bytes(
    site, files, lines, versions, films, is_worthwhile
):
    repo, stream = site.repo(), []
    texts = [random.randbytes(30 * lines).hex("\n", 30) for _ in range(files)]
    for version in range(versions):
        stream.append(b"commit refs/heads/text\ncommitter T <t@example.invalid> 1 +0000\ndata 0\n")
        changed = {f"text/{number}": f"{text}{version}".encode() for number, text in enumerate(texts)}
        if version < films:
            changed[f"film/{version}"] = random.randbytes(12 * MB // films)
        stream += (
            b"M 644 inline %s\ndata %d\n%s\n" % (path.encode(), len(data), data)
            for path, data in changed.items()
        )
    git(repo, "fast-import", "--quiet", stdin=b"".join(stream))
    git(repo, "repack", "-adfq", "--window=0")
    before = du(repo)
    assert ("recompressed" in site.notes(repo, full=True)) == is_worthwhile
    git(repo, "repack", "-adfq", "--window=250")
    assert (du(repo) < 0.8 * before) == is_worthwhile


def test_fresh_deltas_that_come_out_larger_are_not_kept(site, monkeypatch):
    git(repo := loose_versions(site.repo()), "repack", "-adfq")
    monkeypatch.setattr(actions, "fresh_deltas_win", lambda *_: 1000)
    fired = site.intercept("--no-reuse-delta")
    assert "recompressed" not in site.notes(repo, full=True) and fired.exists()
    assert len(list(repo.glob("objects/pack/*.pack"))) == 1


def test_a_shallow_mirrors_old_snapshot_expires_and_comes_back_whole(site):
    origin, mirror = site.repo("../origin.git"), site.root / "mirror.git"
    old = add_commit(origin, size=200_000)
    git(site.root, "clone", "-q", "--mirror", "--depth=1", f"file://{origin}", mirror)
    add_commit(origin), add_commit(origin)
    git(mirror, "fetch", "-q", "--depth=1")
    backdate(mirror, 30)
    site.gc(mirror)
    assert not is_whole(mirror, old) and old not in (mirror / "shallow").read_text()
    assert site.restore(mirror).tips == (old,) and is_whole(mirror, old)


def test_what_only_a_reflog_or_a_vanished_worktree_holds_is_named(site, full):
    git(repo := site.repo(), "config", "core.logAllRefUpdates", "true")
    add_commit(repo, "topic", 300_000)
    git(repo, "update-ref", "refs/heads/topic", "main")
    git(repo, "worktree", "add", "-q", "--detach", site.home / "tree", add_commit(repo, "gone", 500_000))
    git(repo, "update-ref", "-d", "refs/heads/gone")
    shutil.rmtree(site.home / "tree")
    backdate(repo, 6)
    notes = site.notes(repo, full=full)
    assert "about 300" in notes["reflogs"] and "about 500" in notes["worktrees"]


def test_a_repositorys_lower_limits_and_choices_hold(site, full):
    repo = site.repo()
    for _ in range(4):
        add_commit(repo, size=700_000)
    own = {
        "threads": "1",
        "windowMemory": "9m",
        "deltaCacheSize": "900m",
        "packSizeLimit": "1m",
        "useBitmaps": "false",
        "writeReverseIndex": "false",
    }
    for key, value in own.items():
        git(repo, "config", f"pack.{key}", value)
    keys = " ".join(f"pack.{key}" for key in ("threads", "windowMemory", "deltaCacheSize"))
    site.intercept(
        "pack-objects --delta", before=f"for key in {keys}; do git config $key; done >{site.home}/used"
    )
    site.gc(repo, full=full)
    assert (site.home / "used").read_text().split() == ["1", "9m", str(2**28)]
    assert sorted(file.suffix for file in repo.glob("objects/pack/*")) == [".idx"] * 4 + [".pack"] * 4
    assert site.gc(repo).steps == ()


def borrow(fork, lender):
    (fork / "objects/info").mkdir(exist_ok=True)
    (fork / "objects/info/alternates").write_text(f"{lender}/objects\n")


def replace_by_link(folder, target):
    shutil.rmtree(folder)
    folder.symlink_to(target)


CHANGES = {
    "a new borrower": lambda site, old, lender: borrow(site.repo("new/deep/fork.git", commits=0), lender),
    "alternates written": lambda site, old, lender: borrow(old, lender),
    "a borrower moved in": lambda site, old, lender: (
        borrow(away := site.repo("../away.git", commits=0), lender),
        away.rename(old.with_name("moved.git")),
    ),
    "a linked object folder": lambda site, old, lender: replace_by_link(old / "objects", lender / "objects"),
    "a linked pack": lambda site, old, lender: (old / "objects/pack/a.pack").symlink_to(
        next(lender.glob("objects/pack/*.pack"))
    ),
    "an outside lender borrows": lambda site, old, lender: borrow(site.home / "outside.git", lender),
}


@pytest.mark.parametrize("change", [None, *CHANGES])
def test_a_run_of_expiries_searches_the_root_once_and_misses_no_new_borrower(site, monkeypatch, change):
    old = site.repo("old/bystander.git", commits=0)
    (old / "objects/info/alternates").write_text("")
    borrow(site.repo("old/borrower.git", commits=0), site.repo("../outside.git", commits=0))
    *earlier, (last, tip) = (site.with_garbage(name=f"alice/{number}.git") for number in range(4))
    searches = []
    monkeypatch.setattr(
        borrower_cache, "find_borrowers", lambda *args: searches.append(1) or borrowers.find_borrowers(*args)
    )
    for repo, _ in earlier:
        site.gc(repo)
    assert len(searches) == borrower_cache.PLAIN_SEARCHES + 1
    if change:
        CHANGES[change](site, old, last)
    site.run(last)
    assert is_whole(last, tip) == bool(change)


@pytest.mark.parametrize(
    ("plan", "said"),
    [
        ({"frees": -2 * MB}, "would grow by about 2.0 MB"),
        ({"fits": False, "room_needed": 2 * MB}, "needs 2.0 MB"),
    ],
)
def test_a_previews_line_in_the_history_says_if_the_disk_would_get_fuller(plan, said):
    assert said in GcPreview.summary(RepoPlan("alice/app.git", (), (), 0, **plan))
