import os

import pytest

from gclane.repo.root.borrowers import find_borrowers
from gclane.repo.root.names import TRASH_PREFIX, name_of, path_of, resolve
from gclane.repo.root.walk import RootWalk
from gclane.util.errors import NotFound
from tests.support.repos import git, make_repo


@pytest.fixture
def root(home):
    for name in ("root/alice/app.git", "outside.git", f"root/{TRASH_PREFIX}bob/gone.git"):
        make_repo(home / name, commits=0)
    (home / "root/inside").symlink_to("alice/app.git")
    (home / "root/escape.git").symlink_to(home / "outside.git")
    (home / "root/loop").symlink_to("loop")
    return home / "root"


def names(root):
    walk = RootWalk(str(root))
    found = [repo.name for repo in walk.repositories()]
    assert not walk.unreadable
    return found


@pytest.mark.parametrize(
    "spelling", ["alice/app", "alice/app.git", "alice/app.git/", "./alice//app", "inside", "{root}/alice/app"]
)
def test_every_spelling_leads_to_one_name(root, spelling):
    assert resolve(str(root), spelling.format(root=root)) == ("alice/app.git", f"{root}/alice/app.git")


@pytest.mark.parametrize(
    "name",
    [
        "",
        ".",
        "alice",
        "../outside.git",
        "escape",
        "loop",
        "a\0b",
        "\ud800",
        "x" * 5000,
        f"{TRASH_PREFIX}bob/gone",
    ],
    ids=lambda name: ascii(name[:20]),
)
def test_what_is_no_repository_of_the_root_is_not_found(root, name):
    with pytest.raises(NotFound):
        resolve(str(root), name)


def test_the_exact_name_wins(root):
    make_repo(root / "alice/app", commits=0)
    assert resolve(str(root), "alice/app").name == "alice/app"


def test_a_checkout_its_git_folder_and_its_worktrees_are_one_repository(root):
    git(make_repo(root / "work", options=()), "worktree", "add", "-q", "--detach", root / "tree")
    assert {resolve(str(root), name) for name in ("work", "work/.git", "tree")} == {
        ("work", f"{root}/work/.git")
    }
    assert names(root) == ["alice/app.git", "work"]


def test_with_no_root_a_name_is_a_path(root):
    assert resolve(None, f"{root}/inside").name == f"{root}/alice/app.git"


def test_discovery_goes_to_any_depth_but_through_no_link_trash_or_repository(root):
    for name in ("a/b/c/deep.git", "alice/app.git/modules/inner.git"):
        make_repo(root / name, commits=0)
    assert names(root) == ["a/b/c/deep.git", "alice/app.git"]


@pytest.mark.parametrize("path", [b"caf\xe9.git", b"\\xe9.git", b"\\x5cx.git", "é\n.git".encode()])
def test_any_path_has_a_name_of_valid_unicode_that_leads_back_to_it(root, path):
    repo = make_repo(root / os.fsdecode(path), commits=0)
    name = name_of(repo.name).encode().decode()
    assert path_of(name) == repo.name and name in names(root)
    assert resolve(str(root), name) == (name, str(repo))


def test_every_loan_under_the_root_is_found(root):
    for name in ("alice/own.git", "bob/fork.git"):
        git(root, "clone", "-q", "--bare", "--shared", "alice/app.git", name)
    lender = f"{root}/alice/app.git/objects"
    assert set(find_borrowers(str(root)).objects) == {
        (f"{root}/alice/own.git", lender),
        (f"{root}/bob/fork.git", lender),
    }
