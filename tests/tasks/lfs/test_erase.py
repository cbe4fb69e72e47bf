"""find and erase reach LFS files, by whichever of its ids the content is asked for."""

import os

import pytest

from tests.support.lfs import add_lfs_file, checked_out, commit_blob, lfs_id, upload
from tests.support.repos import git

SECRET = b"password = " + os.urandom(20).hex().encode()


def names_for(site, repo):
    (local := site.home / "key.pem").write_bytes(SECRET)
    pointer, blob = (
        git(repo, "rev-parse", "leak:model.bin"),
        git(repo, "hash-object", "--stdin", stdin=SECRET),
    )
    return {"file": local, "LFS id": lfs_id(SECRET), "pointer": pointer, "blob": blob}


@pytest.mark.parametrize("by", ["file", "LFS id", "pointer", "blob"])
def test_the_content_is_found_and_then_nowhere(site, by):
    other = add_lfs_file(repo := site.repo())
    add_lfs_file(repo, "leak", SECRET)
    upload(fork := site.repo("bob/fork.git"), SECRET)
    for place in ("tmp/12345", f"gclane-limbo/{lfs_id(SECRET)}", f"gclane-damaged/{lfs_id(SECRET)}.0a"):
        (copy := fork / "lfs" / place).parent.mkdir()
        copy.write_bytes(SECRET + b"!" if "damaged" in place else SECRET)
    commit_blob(fork, SECRET, "plain")
    git(fork, "branch", "-D", "plain")
    site.said("check")
    name = names_for(site, repo)[by]
    said = site.said("find", name)
    assert "alice/app.git: kept by refs/heads/leak" in said and "bob/fork.git: no ref leads to it" in said
    assert said.count("LFS file: ") == 5
    assert "history of refs/heads/leak" in site.said("erase", name, "--yes", status=2)
    git(repo, "branch", "-D", "leak")
    assert "and from LFS; a new search says: nowhere" in site.said("erase", name, "--yes")
    for file in filter(os.path.isfile, site.root.rglob("*")):
        assert SECRET not in file.read_bytes() and lfs_id(SECRET).encode() not in file.read_bytes(), file
    assert SECRET not in git(fork, "cat-file", "--batch-all-objects", "--batch").encode(errors="replace")
    site.said("find", name, status=1)
    assert "without" not in site.said("check") and checked_out(repo) == other.read_bytes()


def test_a_file_that_no_pointer_names_is_erased_too(site):
    file = upload(site.repo(), SECRET)
    assert "found only in LFS" in site.said("find", file.name)
    site.said("erase", file.name, "--yes")
    assert not file.exists()


def test_a_file_stays_while_a_repository_that_may_need_it_cannot_be_searched(site):
    file = upload(site.repo(), SECRET)
    add_lfs_file(other := site.repo("bob/other.git"))
    (other / "config").write_text("[core\n")
    assert "bob/other.git" in site.said("erase", file.name, "--yes", status=2) and file.exists()


def test_no_pointer_is_erased_while_its_file_may_be_on_a_disk_that_is_away(site):
    file = add_lfs_file(repo := site.repo(), "leak", SECRET)
    site.said("check")
    git(repo, "branch", "-D", "leak")
    (repo / "lfs").rename(site.home / "away")
    assert "missing from the store of alice/app.git" in site.said("erase", file.name, "--yes", status=2)
    site.said("repair", "alice/app", "--accept-loss"), site.said("erase", file.name, "--yes")
