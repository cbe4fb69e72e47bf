"""Checking and repairing the LFS files in a Git folder's own store."""

import random
import shutil

import pytest

from tests.support.lfs import add_lfs_file, checked_out, commit_blob, place_of, pointer_to, rot, upload
from tests.support.repos import git
from tests.support.waiting import eventually

APP = "alice/app"


def damage(site, name=APP):
    return [(each["code"], each["refs"], each["paths"]) for each in site.json("repos", name)[0]["damage"]]


@pytest.mark.parametrize("harm", [rot, lambda file: file.write_bytes(b""), lambda file: file.unlink()])
def test_a_file_that_checkouts_cannot_get_is_damage_and_another_store_mends_it(site, harm):
    file = add_lfs_file(repo := site.repo())
    add_lfs_file(site.repo("bob/other.git"), data=(data := file.read_bytes()))
    site.said("check")
    harm(file)
    assert checked_out(repo) != data
    assert "model.bin" in site.said("check", APP, status=1)
    assert damage(site) == [("lfs", ["refs/heads/main"], ["model.bin"])]
    assert "whole again" in site.said("repair", APP)
    assert checked_out(repo) == data and not damage(site)


@pytest.mark.parametrize("below", ["", "lfs", "lfs/objects"])
def test_rot_that_nothing_mends_is_set_aside_until_a_source_has_the_file(site, below):
    file = add_lfs_file(repo := site.repo())
    shutil.copytree(repo, copy := site.home / "copy.git")
    data = file.read_bytes()
    rot(file)
    assert "git lfs push --all" in site.said("repair", APP, status=1)
    (aside,) = repo.glob("lfs/gclane-damaged/*")
    assert b"rotten" in aside.read_bytes() and not file.exists()
    rot(place_of(copy, data))
    site.said("repair", APP, "--from", copy / below, status=1)
    upload(copy, data)
    assert "whole again" in site.said("repair", APP, "--from", copy / below)
    assert checked_out(repo) == data and aside.exists()


def test_an_accepted_loss_ends_the_alert_and_is_never_called_whole(site):
    file = add_lfs_file(repo := site.repo())
    data = file.read_bytes()
    site.said("check", APP)
    shutil.rmtree(repo / "lfs")
    site.said("repair", APP, status=1)
    assert "repaired (without some LFS files)" in site.said("repair", APP, "--accept-loss")
    assert "sound (without some LFS files)" in site.said("check", APP)
    upload(repo, data)
    assert "without" not in site.said("check", APP)
    file.unlink()
    site.said("check", APP, status=1)


def test_a_file_that_never_came_is_a_note_and_no_way_to_read_anothers(site):
    data = add_lfs_file(site.repo("bob/private.git")).read_bytes()
    commit_blob(repo := site.repo(), pointer_to(data))
    assert "never came" in site.said("check", APP)
    site.said("repair", APP)
    assert not place_of(repo, data).exists()
    site.said("repair", APP, "--from", site.root / "bob/private.git")
    assert checked_out(repo) == data


def test_a_blob_that_only_looks_like_a_pointer_is_no_damage(site):
    add_lfs_file(repo := site.repo())
    example = pointer_to(b"an example")
    for blob in (b"Like this:\n" + example, example.replace(b"sha256:", b"sha256:../../../")):
        commit_blob(repo, blob, "docs")
    assert "note" not in site.said("check", APP)


def test_a_hard_linked_file_is_read_once_in_a_round_and_its_rot_marks_and_heals_all(site):
    file = add_lfs_file(repo := site.repo(), data=random.randbytes(500_000))
    data, fork = file.read_bytes(), site.root / "bob/fork.git"
    git(site.root, "clone", "-q", "--bare", repo, fork)
    shutil.copytree(
        repo / "lfs", fork / "lfs", copy_function=lambda old, new: type(file)(new).hardlink_to(old)
    )
    assert sorted(job["report"]["bytes_read"] // len(data) for job in site.json("check")) == [0, 1]
    assert [row["lfs"] for row in site.json("repos")] == [len(data)] * 2
    assert "LFS: 500.0 kB" in site.said("repos")
    rot(file)
    site.said("check", APP, status=1)
    assert damage(site, "bob/fork")
    upload(store := site.home / "saved", data)
    assert "healed 1 fork" in site.said("repair", APP, "--from", store / "lfs")
    assert checked_out(fork) == data and not damage(site, "bob/fork")


def test_a_server_knows_of_a_pushed_file_before_any_check(site):
    repo = site.repo()
    site.serve()
    file = add_lfs_file(repo)
    eventually(lambda: (record := repo / "gclane/pointers").exists() and " came" in record.read_text())
    file.unlink()
    assert "missing" in site.said("check", APP, status=1)


def test_lost_work_says_which_files_are_gone_and_is_no_damage(site):
    file = add_lfs_file(repo := site.repo(), "topic")
    site.said("check", APP)
    git(repo, "branch", "-D", "topic")
    assert [row["lfs_gone"] for row in site.json("lost", APP)] == [[]]
    file.unlink()
    assert "lost work lacks 1 LFS file" in site.said("check", APP)
    assert "lacks LFS files: model.bin" in site.said("lost", APP)
    said = site.said("restore", APP, "--ref", "topic")
    assert "without some LFS files" in said and "model.bin" in said


def test_inspect_gives_a_file_its_real_size(site):
    file = add_lfs_file(site.repo(), data=random.randbytes(70_000))
    largest = site.json("inspect", APP)[0]["report"]["largest"][0]
    assert (largest["path"], largest["size"], largest["lfs_id"]) == ("model.bin", 70_000, file.name)
    assert "Their own LFS stores go too" in site.said("purge", "alice", "--dry-run", GCLANE_FORGE="plain")
