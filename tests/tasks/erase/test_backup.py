"""An erase reaches every snapshot, and all else in them still comes back."""

import fcntl
import random
import shutil
import subprocess

import pytest

from gclane.settings import Settings
from tests.model import driver
from tests.support.gitea import Project
from tests.support.lfs import add_lfs_file, checked_out, pointer_to, upload
from tests.support.repos import GIT, add_commit, git
from tests.support.waiting import eventually
from tests.tasks.backup.rig import APP, back_up, restored, snapshots, wipe, with_restic
from tests.tasks.erase.rig import files_with, put
from tests.tasks.lfs.rig import push, serving

SECRET, OTHER = b"KEY=hunter2\n", b"KEY=hunter3\n"


@pytest.fixture(autouse=True)
def backups_are_on(site):
    site.env["GCLANE_BACKUP_DIR"] = str(site.home / "backup")


def branches(repo):
    return git(repo, "for-each-ref", "--format=%(refname:short)").split()


def test_what_only_the_backup_still_has_goes_and_the_rest_comes_back(site):
    data = add_lfs_file(repo := site.repo()).read_bytes()
    file = upload(repo, large := random.randbytes(5000))
    put(repo, SECRET), put(repo, pointer_to(large)), add_commit(repo, "topic")
    then = back_up(site)
    git(repo, "branch", "-D", "oops"), git(repo, "gc", "-q", "--prune=now"), file.unlink()
    shutil.rmtree(repo / "gclane")
    said = site.said("erase", "--path", ".env", "--yes")
    assert "taken out of the snapshots in which they had the file: alice/app.git: refs/heads/oops" in said
    assert not files_with(site.home, SECRET, large) and then in snapshots(site)
    site.said("backup", "verify")
    assert (
        branches(again := restored(site, APP, "--at", then)) == ["main", "topic"]
        and checked_out(again) == data
    )


def test_a_rewritten_main_branch_is_saved_before_the_old_one_goes(site):
    git(repo := site.repo(), "branch", "clean", "main")
    blob, then = put(repo, SECRET, "refs/heads/main"), back_up(site)
    git(repo, "update-ref", "refs/heads/main", "main~")
    tip = add_commit(repo)
    site.said("erase", blob, "--yes")
    said = site.said("backup", "restore", APP, "--at", then, "--to", str(site.home / "then"))
    assert "lacks its default branch refs/heads/main" in said
    assert git(restored(site), "rev-parse", "main") == tip and not files_with(site.home, SECRET)


def test_a_hook_with_the_same_bytes_stays_and_there_is_no_all_clear(site):
    put(repo := site.repo(), SECRET), (repo / "description").write_bytes(SECRET)
    back_up(site)
    git(repo, "branch", "-D", "oops"), (site.home / "copy").write_bytes(SECRET)
    assert "The backup still has it" in site.said("erase", "copy", "--yes", status=1)
    assert (restored(site) / "description").read_bytes() == SECRET


def test_a_backup_that_is_busy_or_away_gives_no_all_clear(site):
    put(repo := site.repo(), SECRET)
    back_up(site)
    git(repo, "branch", "-D", "oops")
    with open(site.home / "backup/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "A backup or a verify is running" in site.said("erase", "--path", ".env", "--yes", status=1)
    assert not files_with(site.root, SECRET)
    away = (site.home / "backup").rename(site.home / "away")
    assert "is its disk mounted?" in site.said("erase", "--path", ".env", "--yes", status=1)
    away.rename(site.home / "backup")
    site.said("erase", "--path", ".env", "--yes")
    assert not files_with(site.home, SECRET)


@pytest.mark.soak
def test_an_off_site_copy_that_was_not_reached_is_by_the_next_erase(site):
    right = (password := with_restic(site, site.home / "far")).read_text()
    put(repo := site.repo(), SECRET)
    back_up(site)
    git(repo, "branch", "-D", "oops"), password.write_text("a wrong one")
    assert "was not rewritten" in site.said("erase", "--path", ".env", "--yes", status=1)
    password.write_text(right)
    site.said("erase", "--path", ".env", "--yes")
    assert len(list(site.home.glob("far/snapshots/*"))) == 1


@pytest.mark.soak
def test_a_kill_before_any_change_spoils_no_snapshot_and_a_second_run_finishes(site, monkeypatch):
    driver.hurry(monkeypatch.setattr)
    places = {"root": str(site.root), "state": f"{site.home}/state", "lock": f"{site.home}/box.lock"}
    settings, repo = Settings(**places, git=GIT, backup_dir=f"{site.home}/backup"), site.repo()
    asked = {"path": ".env", "confirm": "erase"}
    for nth in range(60, 1000, 11):
        shutil.rmtree(site.home / "backup", ignore_errors=True)
        put(repo, secret := b"KEY=%d\n" % nth)
        then = back_up(site)
        git(repo, "branch", "-D", "oops")
        was_killed = driver.run_and_die(settings, nth, "erase", **asked)
        assert driver.run_job(settings, "backup-verify").report.faults == (), nth
        assert driver.run_job(settings, "erase", **asked).report.after.answer == "nowhere", nth
        assert not files_with(site.home / "backup", secret) and branches(
            restored(site, APP, "--at", then)
        ) == ["main"]
        if not was_killed:
            break
    assert nth > 100


@pytest.mark.soak
def test_on_a_real_gitea_no_file_anywhere_holds_a_version_afterwards(site):
    with serving(site) as gitea:
        large, _ = push(site, gitea, "model")
        project = Project(gitea, "alice", "lib", site.home / "lib.git")
        put(project.clone, SECRET), put(project.clone, OTHER)
        git(project.clone, "push", "-q", "origin", "oops")
        eventually(lambda: gitea.try_api("GET", "/repos/alice/lib/branches/oops").is_success)
        number = project.pull("oops")
        comment = {"path": ".env", "body": "No!", "new_position": 1}
        project.api("POST", f"/pulls/{number}/reviews", event="COMMENT", comments=[comment])
        project.api("POST", "/forks", name="lib")
        with_restic(site, site.home / "far")
        back_up(site)
        for name, branch in (("alice/lib", "oops"), ("keeper/lib", "oops"), ("alice/app", "model")):
            gitea.api("DELETE", f"/repos/{name}/branches/{branch}")
        said = site.said("erase", "--path", ".env", "--repo", "Alice/lib", "--yes", "--drop-refs")
        assert (
            f"STILL QUOTE it in {gitea.url}/alice/lib/pulls/{number}" in said
            and "THE PAGE of a merged one" in said
        )
        site.said("erase", "--path", "*.bin", "--yes")

        restic = ["restic", "-q", "--no-cache", "-r", site.home / "far", "-p", site.home / "password"]
        listed = subprocess.run(
            [*restic, "list", "snapshots"], capture_output=True, check=True
        ).stdout.split()
        subprocess.run([*restic, "restore", "latest", "--target", site.home / "fetched"], check=True)
        places = (
            gitea.root,
            gitea.data / "lfs",
            *(site.home / name for name in ("state", "backup", "fetched")),
        )
        left = [file for place in places for file in files_with(place, SECRET, OTHER, large)]
        assert len(listed) == 1 and all(file.read_bytes().startswith(b"SQLite") for file in left), left
        assert not files_with(site.home / "state", SECRET, OTHER, large)

        gitea.stop()
        wipe(site, gitea.folder, site.home / "backup")
        site.said("backup", "restore", "--all")
        gitea.start()
        project.push("after")


@pytest.mark.parametrize("where", ["the root", "the backup alone"])
def test_a_second_file_of_the_erased_commits_is_still_found_by_its_path(site, where):
    repo, key = site.repo(), random.randbytes(900)
    upload(repo, key)
    put(repo, SECRET), put(repo, pointer_to(key), path="key.bin"), put(repo, OTHER, path="other.txt")
    if where == "the backup alone":
        back_up(site)
        git(repo, "branch", "-D", "oops"), git(repo, "prune"), shutil.rmtree(repo / "lfs")
    else:
        git(repo, "branch", "-D", "oops"), back_up(site)
    site.said("erase", "--path", ".env", "--repo", "alice/app", "--yes")
    assert files_with(site.home, key)
    for path in ("key.bin", "other.txt") if where == "the root" else ("key.bin",):
        assert "would be erased" in site.said("erase", "--path", path, "--repo", "alice/app", "--dry-run")
        site.said("erase", "--path", path, "--repo", "alice/app", "--yes")
    assert not files_with(site.home, key, SECRET, pointer_to(key))
    assert where != "the root" or not files_with(site.home, OTHER)


@pytest.mark.soak
def test_an_off_site_copy_that_is_away_is_not_taken_for_erased(site):
    with_restic(site, off_site := site.home / "restic")
    put(site.repo("bob/other.git"), OTHER, "refs/heads/main", "another/.env")
    put(repo := site.repo(), SECRET), back_up(site), git(repo, "branch", "-D", "oops")
    off_site.rename(away := site.home / "away")
    assert "is not the one there is now" in site.said("erase", "--path", ".env", "--yes", status=1)
    shutil.rmtree(off_site), away.rename(off_site)
    assert "erase-4  Path .env  nowhere" in site.said("erase", "--path", ".env", "--yes")
    assert len(list(off_site.glob("snapshots/*"))) == 1
    wipe(site), shutil.rmtree(site.home / "backup")
    site.said("backup", "restore", "--all")
    assert not files_with(site.home / "backup", SECRET)


@pytest.mark.parametrize("gone", ["made again", "wiki", "wiki, then renamed", "deleted"])
def test_a_name_covers_all_that_the_backup_has_under_it(site, gone):
    git(site.root, "init", "-q", "--bare", "bob/other.git")
    name = "alice/app.wiki.git" if "wiki" in gone else APP
    if "renamed" in gone:
        git(site.root, "init", "-q", "--bare", "alice/old.git")
        name = "alice/old.wiki.git"
    put(site.repo(name), SECRET, "refs/heads/main")
    back_up(site), shutil.rmtree(site.root / name)
    if "renamed" in gone:
        (site.root / "alice/old.git").rename(site.root / APP)
    elif gone != "deleted":
        git(site.root, "init", "-q", "--bare", APP)
    assert "found only in the backup" in site.said("find", "--path", ".env", "--repo", "alice/app")
    site.said("erase", "--path", ".env", "--repo", "alice/app", "--yes")
    assert not files_with(site.home, SECRET)


def test_the_preview_names_the_saved_refs_of_every_fork_though_they_are_alike(site):
    put(repo := site.repo(), SECRET)
    git(site.root, "clone", "-q", "--bare", "--no-local", repo, "bob/app.git")
    back_up(site)
    for each in (repo, site.root / "bob/app.git"):
        git(each, "branch", "-D", "oops")
    (job,) = site.json("erase", "--path", ".env", "--dry-run")
    assert job["report"]["saved_refs"] == [f"{who}/app.git: refs/heads/oops" for who in ("alice", "bob")]


def test_the_snapshot_that_an_erase_takes_ends_the_alert_of_a_backup_that_failed(site):
    blob, other = put(repo := site.repo(), SECRET), site.repo("bob/other.git")
    git(repo, "branch", "-m", "oops", "leak"), back_up(site), git(repo, "branch", "-D", "leak")
    (broken := other / "refs/heads/broken").write_text("1" * 40 + "\n")
    site.said("backup", status=1), broken.unlink(), site.run("repair", "bob/other", "--accept-loss")
    assert "bob/other.git" in str(alerts_of_backups(site))
    site.said("erase", blob, "--yes")
    assert not alerts_of_backups(site)


def alerts_of_backups(site):
    return [each for each in site.json("report")[0]["attention"] if each["code"] == "backup-failed"]
