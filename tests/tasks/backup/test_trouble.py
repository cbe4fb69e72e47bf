"""Damage on either side, full disks, kills and wrong settings spoil no snapshot."""

import random
import shutil
import subprocess
from dataclasses import replace

import pytest

from gclane.settings import Settings
from tests.model import driver
from tests.support.lfs import add_lfs_file, checked_out
from tests.support.lfs import rot as rot_lfs
from tests.support.repos import GIT, add_commit, git
from tests.support.waiting import eventually
from tests.tasks.backup.rig import (
    APP,
    back_up,
    files_of,
    refs_and_head,
    restored,
    small_disk,
    snapshots,
    wipe,
)
from tests.tasks.damage.harm import complaint, damage_file, loose_file, overwrite, packed, rot

pytestmark = pytest.mark.soak


@pytest.mark.parametrize("harm", ["new object", "refs", "config"])
def test_a_damaged_repository_keeps_its_last_good_state_and_fails_alone(site, harm):
    repo, other = site.repo(), site.repo("bob/other.git")
    git(repo, "pack-refs", "--all")
    good = refs_and_head(repo)
    back_up(site)
    if harm == "new object":  # sound as a file, and under another object's id
        add_commit(repo)
        overwrite(loose_file(repo, "main:data"), loose_file(repo, "main~:data").read_bytes())
    else:
        (repo / ("packed-refs" if harm == "refs" else "config")).unlink()
    tip = add_commit(other)
    for _ in range(2):
        assert "NOT SAVED: alice/app.git" in site.said("backup", status=1, GCLANE_BACKUP_KEEP="1 last")
    assert len(snapshots(site)) == 1 and site.json("backup", "list")[0]["failed"] == [f"{APP}.git"]
    assert "could not save alice/app.git" in site.said("status")
    assert (
        refs_and_head(restored(site)) == good and git(restored(site, "bob/other"), "rev-parse", "main") == tip
    )


def test_repair_takes_objects_and_lfs_files_from_the_backup(site):
    pack = packed(repo := site.repo())
    data = (file := add_lfs_file(repo)).read_bytes()
    back_up(site)
    rot(pack), rot_lfs(file)
    site.said("repair", APP, status=1, GCLANE_BACKUP_DIR="")
    site.said("repair", APP)
    assert not complaint(repo) and checked_out(repo) == data


def test_a_rotten_or_missing_lfs_file_does_not_replace_its_saved_copy(site):
    data = (file := add_lfs_file(repo := site.repo())).read_bytes()
    back_up(site)
    file.unlink()
    for _ in range(2):
        assert "its saved copy stays" in site.said("backup", status=1, GCLANE_BACKUP_KEEP="1 last")
        shutil.rmtree(repo / "lfs", ignore_errors=True)
    site.said("check", status=1)
    rot_lfs(add_lfs_file(repo, "new"))
    assert "is corrupt" in site.said("backup", status=1, GCLANE_BACKUP_KEEP="1 last")
    assert checked_out(restored(site)) == data


@pytest.mark.parametrize("seed", range(4))
def test_rot_in_any_file_of_the_backup_is_found_and_then_mended(site, seed):
    chance, repo = random.Random(seed), site.repo()
    data, states = add_lfs_file(repo).read_bytes(), {}
    for _ in range(2):
        add_commit(repo, "topic", size=5000)
        states[back_up(site)] = refs_and_head(repo)
    backup = site.home / "backup"
    files = [
        *backup.glob("snapshots/*"),
        *backup.glob("files/*/*"),
        *backup.glob("families/*/objects/pack/*"),
    ]
    for file in sorted(files, key=lambda file: (file.parts[-3] != "files", file.suffix))[seed::4]:
        if not file.exists():  # mended under another name
            continue
        before = file.read_bytes()
        way = f"{damage_file(file, chance)} {file}"
        if not file.exists() or file.read_bytes() != before:
            assert site.run("backup", "verify").returncode == 1, way
            assert "damaged" in site.said("status")
            back_up(site)
            assert site.run("backup", "verify").returncode == 0, way
    for id, state in states.items():
        assert refs_and_head(again := restored(site, APP, "--at", id)) == state and checked_out(again) == data


def test_rot_that_nothing_can_mend_fails_its_own_restore_only(site):
    packed(site.repo()), site.repo("bob/other.git")
    back_up(site)
    wipe(site)
    rot(max(site.home.glob("backup/families/*/objects/pack/*.pack"), key=lambda pack: pack.stat().st_size))
    assert "alice/app.git" in site.said("backup", "verify", status=1)
    assert "alice/app.git was not restored" in site.said("backup", "restore", "--all", status=1)
    assert not complaint(site.root / "bob/other.git") and not list(site.root.glob("alice/*"))


def test_a_full_backup_disk_spoils_nothing_and_leaves_nothing(site):
    with small_disk(site.home / "backup", "2m"):
        good = refs_and_head(repo := site.repo())
        first = back_up(site)
        add_commit(repo, "large", size=3_000_000)
        assert "is full" in site.said("backup", status=1)
        assert snapshots(site) == [first] and shutil.disk_usage(site.home / "backup").used < 300_000
        assert "is full" in site.said("status")
        site.said("backup", "verify")
        assert refs_and_head(restored(site)) == good
        git(repo, "branch", "-D", "large")
        back_up(site)


def test_with_no_byte_free_a_verify_is_content_and_a_lower_backup_keep_makes_room(site):
    with small_disk(site.home / "backup", "2m"):
        file = add_lfs_file(repo := site.repo(), "old", random.randbytes(500_000))
        back_up(site)
        git(repo, "branch", "-D", "old"), git(repo, "prune"), file.unlink()
        back_up(site)
        subprocess.run(["cp", "/dev/zero", site.home / "backup/filler"], capture_output=True)
        assert not shutil.disk_usage(site.home / "backup").free
        site.said("backup", status=1), site.said("backup", "verify")
        assert "The last backup or its upload failed" in site.said("doctor", status=1)
        back_up(site, GCLANE_BACKUP_KEEP="1 last")
        assert "backup" not in site.run("doctor").stdout.replace(str(site.home), "")


def test_a_restore_onto_a_full_disk_goes_on_when_there_is_room(site):
    packed(repo := site.repo("zoe/large.git"), size=1_500_000), site.repo()
    before = refs_and_head(repo)
    back_up(site)
    wipe(site)
    with small_disk(site.root, "3m"):
        (site.home / "filler").write_bytes(bytes(2_000_000))
        filler = shutil.copy(site.home / "filler", site.root)
        assert "disk is full" in site.said("backup", "restore", "--all", status=1)
        assert not repo.exists()
        (site.root / filler).unlink()
        site.said("backup", "restore", "--all")
        assert refs_and_head(repo) == before and not complaint(repo)


def test_a_kill_before_any_change_spoils_no_snapshot(site, monkeypatch):
    driver.hurry(monkeypatch.setattr)
    places = {"root": str(site.root), "state": f"{site.home}/state", "lock": f"{site.home}/box.lock"}
    settings = Settings(**places, git=GIT, backup_dir=f"{site.home}/backup")
    settings = replace(settings, backup_keep=settings.backup_keep.parse("1 last"))
    repo, nth, states = site.repo(), 0, []
    data = add_lfs_file(repo).read_bytes()
    while True:
        git(repo, "update-ref", "-d", "refs/heads/topic"), add_commit(repo, "topic")
        states = [*states[-1:], refs_and_head(repo)]
        if nth and not driver.run_and_die(settings, nth, "backup"):
            break
        if nth:
            assert driver.run_job(settings, "backup-verify").report.faults == (), nth
            assert refs_and_head(restored(site)) in states
        assert driver.run_job(settings, "backup").report.failed == ()
        nth += 3
    assert nth > 40 and checked_out(restored(site)) == data


def test_a_repository_that_is_renamed_in_the_middle_is_saved_under_its_new_name(site):
    site.repo("a/first.git"), (last := site.repo("z/last.git"))
    before, gate = refs_and_head(last), site.gate()
    process = site.start("backup")
    eventually(gate.entered)
    last.rename(site.root / "a/early.git")
    gate.open()
    assert process.wait() == 0, process.communicate()
    assert refs_and_head(restored(site, "a/early")) == before


def test_a_persons_job_waits_for_one_repository_and_not_for_the_whole_backup(site):
    for name in ("a", "b", "c", "d"):
        site.repo(f"alice/{name}.git")
    gate, server = site.gate(), site.serve()
    backup = server.http.post("/v1/queues/backup/jobs", json={}).json()
    eventually(gate.entered)
    gc = server.press("alice/d", full=True)
    eventually(lambda: server.job(gc)["waiting_for"])
    gate.open()
    assert server.wait(gc)["state"] == server.wait(backup)["state"] == "done"
    assert gate.entered()[:2] == ["a", "d"] and gate.peak() == 1


def test_an_empty_root_and_another_root_are_refused(site):
    site.repo()
    back_up(site)
    before = files_of(site.home / "backup")
    shutil.rmtree(site.root / "alice")
    assert "Is its disk mounted?" in site.said("backup", status=2)
    site.repo("../other/bob/app.git")
    assert "another root" in site.said("backup", "--root", site.home / "other", status=2)
    assert files_of(site.home / "backup") == before


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [
        ("BACKUP_DIR", "{root}/backup", "overlaps the root"),
        ("BACKUP_DIR", "{home}", "overlaps the root"),
        ("BACKUP_DIR", "{home}/photos", "holds other files"),
        ("BACKUP_DIR", "", "not set up"),
        ("BACKUP_KEEP", "14 days", "14 daily"),
        ("RESTIC_REPOSITORY", "far", "absolute path"),
        ("RESTIC_REPOSITORY", "{home}/backup/far", "inside"),
        ("RESTIC_REPOSITORY", "{home}/far", "restic_password_file"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_work(site, setting, value, words):
    site.repo(), (site.home / "photos/holiday").mkdir(parents=True)
    value = value.format(root=site.root, home=site.home)
    assert words in site.said("backup", status=2, **{f"GCLANE_{setting}": value})
    assert not list(site.home.rglob("snapshots"))
