"""Objects in odd places and behind odd refs: the answer is never "nowhere", and an erase breaks nothing."""

import pytest

from gclane.tasks.erase import copies
from tests.support.repos import add_commit, backdate, git, is_whole
from tests.tasks.erase.conftest import SECRET


def found(site, *ids):
    (job,) = site.json("find", *ids)
    return {each["repo"]: each["refs"] for each in job["report"]["found"]}


@pytest.mark.parametrize("place", ["bob/site/vendor.git", "bob/site/.git/modules/lib", "bob/app.git/old.git"])
def test_a_repository_inside_another_is_searched_and_erased(site, leak, place):
    site.repo("bob/site", options=())
    site.repo("bob/app.git")
    nested = leak.fork(place)
    assert found(site, leak.blob) == {"alice/app.git": ["refs/heads/leak"], place: ["refs/heads/leak"]}
    leak.drop(leak.repo, nested)
    assert leak.erase().returncode == 0
    leak.assert_gone()


def test_an_account_that_was_moved_to_another_disk_is_searched(site, leak):
    moved = leak.fork(site.home / "disk/bob/app.git")
    (site.root / "bob").symlink_to(moved.parent)
    assert found(site, leak.blob)[str(moved)] == ["refs/heads/leak"]
    leak.drop(leak.repo, moved)
    refused = leak.erase()
    assert refused.returncode == 2 and "its own --root" in refused.stdout
    assert leak.erase("--root", str(site.home / "disk")).returncode == leak.erase().returncode == 0


def test_a_lender_that_is_no_repository_makes_the_answer_unknown(site):
    (store := site.home / "store").mkdir()
    (site.repo() / "objects/info/alternates").write_text(f"{store}\n")
    answer = site.run("find", "1" * 40)
    assert answer.returncode == 3 and str(store) in answer.stdout


def test_a_file_from_windows_is_found_as_git_stored_it(site, leak):
    (site.home / ".env").write_bytes(SECRET.replace(b"\n", b"\r\n"))
    assert list(found(site, ".env")) == ["alice/app.git"]


def test_a_commits_own_tree_is_held_by_its_branch(site, leak):
    tree = git(leak.repo, "rev-parse", f"{leak.commit}^{{tree}}")
    assert found(site, tree) == {"alice/app.git": ["refs/heads/leak"]}


def test_a_symbolic_ref_holds_what_its_target_does(site, leak):
    git(leak.repo, "update-ref", "refs/remotes/origin/leak", leak.tip)
    for alias in ("refs/heads/alias", "refs/remotes/origin/HEAD"):
        git(leak.repo, "symbolic-ref", alias, "refs/remotes/origin/leak")
    leak.drop()
    assert leak.erase("--drop-refs").returncode == 2 and is_whole(leak.repo, "alias")
    git(leak.repo, "symbolic-ref", "--delete", "refs/heads/alias")
    assert leak.erase("--drop-refs").returncode == 0
    leak.assert_gone()


def test_a_branch_whose_parents_are_hidden_by_a_graft_loses_none(site, leak):
    (grafts := leak.repo / "info/grafts").parent.mkdir()
    grafts.write_text(f"{leak.tip}\n")
    refused = leak.erase()
    grafts.unlink()
    assert (
        refused.returncode == 2 and "--convert-graft-file" in refused.stdout and is_whole(leak.repo, "leak")
    )


def test_a_submodules_entry_does_not_hold_a_commit_and_its_files_are_said_to_stay(site, leak):
    tree = git(leak.repo, "mktree", stdin=f"160000 commit {leak.commit}\tpages".encode())
    git(leak.repo, "update-ref", "refs/heads/main", git(leak.repo, "commit-tree", "-p", "main", tree))
    leak.drop()
    erased = site.run("erase", leak.commit, "--yes")
    assert erased.returncode == 0 and "files of a commit" in erased.stdout
    assert list(found(site, leak.blob)) == ["alice/app.git"]


def test_a_repack_during_the_search_does_not_hide_it(leak, monkeypatch):
    git(leak.repo, "repack", "-adq")
    add_commit(leak.repo)
    backdate(leak.repo, 1)
    listing, repacks = copies.listing, []

    def repacking_after(folder):
        entries = listing(folder)
        if folder.endswith("/pack") and not repacks:
            repacks.append(git(leak.repo, "repack", "-adq"))
        return entries

    monkeypatch.setattr(copies, "listing", repacking_after)
    (copy,) = copies.copies_in(str(leak.repo), {leak.blob}, None)
    assert repacks and (leak.repo / copy.file).exists()
