"""Sound and done are said only after a look, and damage is named in full."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support.disks import small_disk
from tests.support.programs import need, need_root
from tests.support.repos import add_commit, backdate, git, is_whole, try_git
from tests.tasks.damage.harm import complaint, loose_file, overwrite, packed, rot


@pytest.mark.parametrize("days", [0, 1])
def test_a_gc_fails_on_a_missing_pack_though_the_tips_are_there(site, days):
    pack = packed(repo := site.repo())
    git(repo, "pack-objects", "objects/pack/pack", stdin=git(repo, "rev-list", "main").encode() + b"\n")
    site.said("gc", "alice/app")
    backdate(repo, days)
    pack.unlink()
    assert f"{pack.name} is gone" in site.said("gc", "alice/app", status=1)
    assert pack.with_suffix(".idx").exists() and "damaged" in site.said("gc", status=1)


def test_a_tidy_repository_whose_tip_is_gone_fails_its_gc(site):
    repo = site.repo()
    site.said("gc", "alice/app")
    for file in repo.glob("objects/pack/*"):
        file.unlink()
    assert "damaged" in site.said("gc", "alice/app", status=1)


def test_a_sweep_names_a_fork_whose_lender_is_gone(site):
    git(site.root, "clone", "-q", "--bare", "--shared", lender := site.repo(), "bob/fork.git")
    shutil.rmtree(lender)
    assert "bob/fork.git is damaged" in site.said("gc", status=1)
    site.said("gc", "bob/fork", status=1)


@pytest.mark.parametrize(
    "lost", [["config"], ["HEAD", "config"], ["HEAD", "refs"], ["HEAD", "config", "refs"]]
)
def test_a_repository_that_lost_vital_files_stays_listed_and_gets_them_back(site, tools, lost):
    repo = site.repo()
    git(repo, "config", "remote.origin.url", "https://example.invalid/app")
    assert not tools.codes(repo)
    subprocess.run(["rm", "-r", *lost], cwd=repo, check=True)
    assert [(row["name"], bool(row["damage"])) for row in site.json("repos")] == [("alice/app.git", True)]
    assert tools.codes(repo)
    tools.repair(repo)
    assert git(repo, "config", "remote.origin.url") and is_whole(repo, "main")


@pytest.mark.parametrize("other", ["junk", "object", "refs"])
def test_other_damage_hides_no_missing_object(site, tools, other):
    repo = site.repo(commits=3)
    missing = git(repo, "rev-parse", "main~:data")
    if other == "object":
        overwrite(loose_file(repo, "main:data"), b"rot")
    else:
        (path := repo / ("refs/heads/empty" if other == "refs" else "objects/00/" + "0" * 38)).parent.mkdir(
            exist_ok=True
        )
        path.touch()
    loose_file(repo, missing).unlink()
    damage = {each.code: each.message for each in tools.check(repo).damage}
    assert damage.keys() == {other, "missing"} and missing in damage["missing"]


@pytest.mark.parametrize("lost", ["main~", "main~^{tree}", "main~:data"])
def test_every_broken_ref_is_named_and_no_other(site, tools, lost):
    repo = site.repo(commits=3)
    git(repo, "branch", "before", "main~2")
    broken = {"refs/heads/main"}
    for number in range(15):
        git(repo, "branch", f"b{number}", "main")
        add_commit(repo, f"b{number}")
        broken.add(f"refs/heads/b{number}")
    loose_file(repo, lost).unlink()
    (damage,) = tools.check(repo).damage
    assert set(damage.refs) == broken and all(ref in str(damage) for ref in broken)


def test_rot_under_a_cached_file_is_found(site, tools):
    need_root()
    image = site.home / "disk"
    image.touch()
    os.truncate(image, 16 << 20)
    subprocess.run([need("mkfs.ext4", "/sbin"), "-q", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, site.root], check=True)
    try:
        pack = packed(repo := site.repo())
        assert not tools.codes(repo)
        subprocess.run(["sync", "-f", site.root], check=True)
        cached = pack.read_bytes()
        with image.open("r+b") as disk:
            disk.seek(disk.read().index(cached[100_000:100_050]))
            disk.write(bytes(50))
        assert pack.read_bytes() == cached and tools.codes(repo) == ["pack"]
    finally:
        subprocess.run(["umount", "-l", site.root], check=True)


def test_a_repair_takes_objects_from_a_preserved_pack(site, tools):
    pack = packed(repo := site.repo())
    (preserved := pack.with_name("preserved")).mkdir()
    pack.rename(preserved / f"{pack.stem}.old-pack")
    tools.repair(repo)
    assert not complaint(repo) and not pack.with_suffix(".old-idx").exists()


def test_doctor_claims_no_server_where_none_runs(site):
    site.repo()
    assert "No gclane server runs" in site.run("doctor").stdout
    site.serve()
    assert "A server watches" in site.run("doctor").stdout


def test_a_gc_fails_on_a_reftable_that_git_reads_as_empty(site, new_git, tools):
    repo = site.repo(options=("--bare", "--ref-format=reftable"))
    max(repo.glob("reftable/*.ref")).unlink()
    assert "reftable/" in site.said("gc", "alice/app", status=1, GCLANE_GIT=tools.git)


def test_a_config_that_is_cut_is_damage_and_one_that_is_edited_is_not(site, tools):
    repo = site.repo()
    start = (repo / "config").read_bytes()
    git(repo, "config", "gc.pruneExpire", "never")
    backdate(repo, 1)
    assert not tools.codes(repo)
    overwrite(repo / "config", start)
    assert tools.codes(repo) == ["config"]
    tools.repair(repo)
    git(repo, "config", "--remove-section", "gc")
    assert not tools.codes(repo)


@pytest.mark.parametrize("suffix", [".idx", ".pack"])
def test_rot_in_limbo_is_found_and_repaired(site, tools, suffix):
    tip = add_commit(repo := site.repo(), "doomed", 200_000)
    git(repo, "branch", "-D", "doomed")
    backdate(repo, 30)
    site.said("gc", "alice/app", "--full")
    (file,) = repo.glob(f"gclane-limbo/*{suffix}")
    overwrite(file, bytes(9), at=file.stat().st_size - 9)
    assert tools.codes(repo)
    tools.repair(repo)
    site.said("restore", "alice/app")
    assert is_whole(repo, tip)


def test_a_lost_pack_folder_stops_neither_a_gc_nor_a_repair(site):
    repo = site.repo()
    git(site.home, "clone", "-q", "--mirror", "--no-local", repo, "clone.git")
    (repo / "objects/pack").rmdir()
    site.said("gc", "alice/app")
    shutil.rmtree(repo / "objects/pack")
    assert "whole again" in site.said("repair", "alice/app", "--from", site.home / "clone.git")
    assert is_whole(repo, "main")


def test_lost_work_that_makes_fsck_fail_is_named_with_a_way_out(site):
    blob = git(repo := site.repo(), "hash-object", "-w", "--stdin", stdin=b"*.bin binary\n")
    tree = git(repo, "mktree", stdin=f"100644 blob {blob}\t.gitattributes".encode())
    git(repo, "branch", "topic", git(repo, "commit-tree", "-m", "Attributes", tree))
    (repo / "objects" / blob[:2] / blob[2:]).unlink()
    said = site.said("repair", "alice/app", "--accept-loss")
    assert ("git fsck fails until" in said) == bool(try_git(repo, "fsck").returncode)
    site.said("gc", "alice/app", "--grace", "0s", "--force")
    git(repo, "fsck")


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_damage_that_is_found_on_a_full_disk_is_still_known_once_there_is_room(site, kind):
    with small_disk(site.root, 16, kind) as disk:
        pack = packed(repo := site.repo())
        site.said("check")
        sound = pack.read_bytes()
        rot(pack)
        disk.leave(0)
        assert "could not be marked" not in site.said("check", status=1)
        assert not json.loads((repo / "gclane/health.json").read_text())["damage"]
        disk.filler.unlink()
        assert "damaged" in site.said("report", status=1) and "damaged" in site.said("gc", status=1)
        assert pack.name in site.said("check", status=1)
        overwrite(pack, sound)
        site.said("check")
        assert not site.json("repos")[0]["damage"]
