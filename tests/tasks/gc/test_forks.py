"""Lenders, borrowers and hard links."""

import shutil

import pytest

from gclane import Context, GcOrder
from gclane.repo.root import borrowers
from gclane.tasks.gc.preview import preview
from gclane.tasks.inspect.task import measure
from tests.support.repos import add_commit, backdate, count_loose, du, git, is_whole


def borrow(fork, line):
    (fork / "objects/info/alternates").write_text(f"{line}\n")


def share(folder, target):
    shutil.rmtree(folder)
    folder.symlink_to(target)


@pytest.mark.parametrize(
    "wiring",
    ["absolute", "relative", "quoted", "by a link", "at a remove", "objects", "pack", "nested", "published"],
)
def test_a_lender_loses_nothing(site, wiring):
    lender = site.repo()
    tip = site.packed_branch(lender)
    name = {"nested": "alice/app.git/modules/fork.git", "published": "../elsewhere/fork.git"}
    fork = site.repo(name.get(wiring, "bob/fork.git"), commits=0)
    if wiring == "objects":
        share(fork / "objects", lender / "objects")
    elif wiring == "pack":
        share(fork / "objects/pack", lender / "objects/pack")
    elif wiring == "at a remove":
        borrow(middle := site.repo("../middle.git", commits=0), lender / "objects")
        borrow(fork, middle / "objects")
    elif wiring == "by a link":
        (site.home / "link").symlink_to(lender)
        borrow(fork, site.home / "link/objects")
    else:
        lines = {"relative": "../../../alice/app.git/objects", "quoted": f'"{lender}/\\157bjects"'}
        borrow(fork, lines.get(wiring, lender / "objects"))
    if wiring == "published":
        (site.root / "bob").symlink_to(site.home / "elsewhere")
    git(fork, "update-ref", "refs/heads/main", tip)
    site.abandon(lender)
    assert "bob" not in site.notes(lender, full=True)["lends"]
    assert is_whole(fork, tip)


@pytest.mark.parametrize("days", [1, 30])
def test_a_lender_is_promised_no_date(site, days):
    lender, _ = site.with_garbage(days)
    borrow(site.repo("bob/fork.git", commits=0), lender / "objects")
    assert all(
        each.step != "expire-cruft" for each in preview(GcOrder(str(lender), full=True), site.policy).steps
    )
    assert list(site.notes(lender, full=True)) == ["lends"]
    (part,) = (
        part for part in measure(str(lender), Context(), site.policy).parts if part.kind == "unreachable"
    )
    assert "borrows" in part.note


def test_a_repository_with_a_linked_object_folder_spares_the_other_users_objects(site):
    owner, guest = site.repo(), site.repo("bob/guest.git", commits=0)
    share(guest / "objects", owner / "objects")
    backdate(owner, 30)
    backdate(guest, 30)
    assert "lends" in site.notes(guest, full=True)
    git(owner, "fsck", "--full")


def test_a_link_to_a_pack_is_no_second_copy_of_it(site):
    repo, mirror = site.repo(), site.repo("../mirror.git", commits=0)
    git(repo, "repack", "-adq")
    share(mirror / "objects/pack", repo / "objects/pack")
    borrow(repo, mirror / "objects")
    site.gc(repo, full=True)
    assert is_whole(repo, "main")


def test_repositories_that_borrow_from_each_other_keep_one_copy(site):
    first = site.repo()
    git(first, "repack", "-adq")
    shutil.copytree(first, second := site.root / "bob/fork.git")
    borrow(first, second / "objects")
    borrow(second, first / "objects")
    for repo in (first, second, first):
        site.gc(repo, full=True, grace=0)
    assert is_whole(first, "main") and is_whole(second, "main")


def test_a_lender_is_recognised_by_the_path_that_a_container_has_for_it(site):
    lender, tip = site.with_garbage()
    borrow(site.repo("bob/fork.git", commits=0), site.home / "not-mounted-here/alice/app.git/objects")
    assert "lends" in site.notes(lender, full=True)
    assert is_whole(lender, tip)


def test_a_listed_lender_loses_nothing(site):
    repo, tip = site.with_garbage()
    assert "lends" in site.notes(repo, full=True, lenders=("alice/*",))
    assert is_whole(repo, tip)


def test_a_fork_made_during_expiry_brings_the_pack_back(site):
    lender, tip = site.with_garbage()
    site.intercept("--cruft-expiration", after=f"$git clone -q --bare --shared . {site.root}/bob/fork.git")
    assert "lends" in site.notes(lender, full=True)
    assert is_whole(lender, tip)


def test_a_search_that_cannot_finish_deletes_nothing(site, monkeypatch):
    repo, tip = site.with_garbage()
    (site.root / "bob").mkdir()
    listing = borrowers.listing

    def refusing(folder):
        if folder.endswith("/bob"):
            raise PermissionError(13, "Permission denied", folder)
        return listing(folder)

    monkeypatch.setattr("gclane.repo.root.walk.listing", refusing)
    assert "bob" not in site.notes(repo, full=True)["search-failed"]
    assert is_whole(repo, tip)


@pytest.mark.parametrize("lent", ["packed", "loose"])
def test_a_borrower_copies_nothing_and_drops_its_own_garbage(site, full, lent):
    lender = site.repo()
    add_commit(lender, size=500_000)
    if lent == "packed":
        site.gc(lender)
    git(site.root, "clone", "-q", "--bare", "--shared", lender, fork := site.root / "bob/fork.git")
    add_commit(fork)
    tip = add_commit(fork, "doomed")
    site.abandon(fork)
    site.gc(fork, full=full)
    assert count_loose(fork) == 0 and du(fork) < 300_000 and not is_whole(fork, tip)


def test_hard_linked_packs_stay_shared_and_are_not_counted_as_freed(site):
    parent = site.repo()
    add_commit(parent, size=1_000_000)
    git(parent, "repack", "-adq")
    git(site.root, "clone", "-q", "--bare", parent, fork := site.root / "bob/fork.git")
    backdate(site.root, 30)
    add_commit(parent)
    before = du(site.root)
    assert "shared" in site.notes(parent)
    assert du(site.root) < before + 100_000
    before = du(site.root)
    for options in ({"full": True}, {"grace": 0}):
        add_commit(parent)
        before = du(site.root)
        assert site.gc(parent, **options).bytes_reclaimed == before - du(site.root) > -100_000
    git(fork, "fsck", "--full")


def test_a_lender_that_was_renamed_loses_nothing(site):
    lender = site.repo()
    tip = site.packed_branch(lender)
    git(site.root, "clone", "-q", "--bare", "--shared", lender, fork := site.root / "bob/fork.git")
    site.abandon(lender)
    lender = lender.parent.rename(site.root / "alicia") / "app.git"
    assert "bob" not in site.notes(lender, full=True)["lender-unknown"]
    borrow(fork, lender / "objects")
    assert is_whole(fork, tip)


@pytest.mark.parametrize(
    "entry",
    [
        *("alice/app", "Alice/App.git", "alice/alias.git", "alice//app.git/", "./alice", "."),
        *("alice/app.git/objects", "{root}/alice/app.git", "linked/*"),
    ],
)
def test_a_listed_lender_is_protected_however_it_is_spelt(site, entry):
    repo, tip = site.with_garbage()
    (site.root / "alice/alias.git").symlink_to("app.git")
    (site.root / "linked").symlink_to("alice")
    assert "lends" in site.notes(repo, full=True, lenders=(entry.format(root=site.root),))
    assert is_whole(repo, tip)


def test_a_lenders_entry_that_matches_nothing_protects_everything(site):
    repo, tip = site.with_garbage()
    assert "lender-unknown" in site.notes(repo, full=True, lenders=("alise/app.git",))
    assert is_whole(repo, tip)


def test_a_copy_in_a_lender_that_is_too_deep_for_git_stands_in_for_nothing(site):
    first = site.repo("chain/0.git")
    git(first, "repack", "-adq")
    shutil.copytree(first, last := site.root / "chain/8.git")
    for number in range(1, 8):
        site.repo(f"chain/{number}.git", commits=0)
    for number in range(8):
        borrow(site.root / f"chain/{number}.git", site.root / f"chain/{number + 1}.git/objects")
    tip = git(last, "rev-parse", "main")
    unreachable = add_commit(last, "only")
    git(last, "repack", "-adq")
    for file in last.glob("objects/pack/pack-*"):
        shutil.copy(file, first / "objects/pack")
    site.run(first, full=True)
    assert is_whole(first, tip) and is_whole(first, unreachable)


def test_a_fork_that_copied_two_gcs_locks_gets_its_bitmap(site):
    fork = site.repo()
    (lock := fork / "objects/pack/multi-pack-index.lock").touch()
    backdate(lock, 0.001)
    (fork / "objects/maintenance.lock").write_text("1 box\ngclane brief\n")
    assert "write-bitmap" in site.gc(fork).steps and not lock.exists()


def test_a_fork_made_during_a_gc_keeps_none_of_its_locks_or_temporary_files(site):
    parent, fork = site.repo(), site.root / "bob/fork.git"
    site.intercept(
        "pack-objects",
        before=f"half=objects/pack/tmp_pack_half; touch $half; $git clone -q --bare . {fork}; rm $half",
    )
    site.gc(parent)
    assert not [*fork.rglob("*.lock"), *fork.rglob("tmp_*")] and is_whole(fork, "main")
