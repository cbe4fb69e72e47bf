"""Forks that share a base pack: what they save, and that each stays its own."""

import os
import shutil

import pytest

from tests.support.programs import need_root
from tests.support.repos import GIT, add_commit, backdate, du, git, is_whole, try_git
from tests.support.waiting import eventually

MB = 1_000_000


def objects_of(repo):
    return git(repo, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")


def drifted_family(site, count=3, options=("--bare",)):
    """Each has a commit of its own, and a private copy of 2 MB."""
    add_commit(parent := site.repo(options=options), size=2 * MB)
    family = [parent, *(site.root / f"user{number}/app.git" for number in range(count))]
    for repo in reversed(family):
        if repo != parent:
            git(site.root, "clone", "-q", "--bare", "--template=", parent, repo)
        add_commit(repo)
        git(repo, "gc", "-q")
    return family


def clones_quietly(repo, site):
    cloned = try_git(site.home, "clone", "-q", "--mirror", "--no-local", repo, "clone")
    shutil.rmtree(site.home / "clone")
    return (cloned.returncode, cloned.stderr, try_git(repo, "fsck").returncode) == (0, b"", 0)


@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
def test_they_save_what_the_dry_run_said_and_each_keeps_just_its_objects(site, hash_name):
    family = drifted_family(site, options=("--bare", f"--object-format={hash_name}"))
    git(family[1], "hash-object", "-w", "--stdin", stdin=b"unreachable")
    add_commit(site.repo("bob/unrelated.git"), size=MB)
    objects, before = list(map(objects_of, family)), du(site.root)
    (promised,) = site.json("share", "--dry-run")[0]["report"]["families"]
    assert du(site.root) == before and len(promised["members"]) == 4
    report = site.json("share")[0]["report"]
    assert report["bytes_reclaimed"] == before - du(site.root) == pytest.approx(promised["saving"], rel=0.05)
    assert list(map(objects_of, family)) == objects and promised["saving"] > 5.9 * MB
    assert all(len(list(repo.glob("objects/pack/*.bitmap"))) == 1 for repo in family)
    assert not site.json("share")[0]["report"]["families"]
    shutil.rmtree(family[0])
    assert all(clones_quietly(fork, site) for fork in family[1:])


@pytest.mark.parametrize("flags", [[], ["--full"], ["--grace", "0s", "--force"]])
def test_later_gcs_leave_the_base_shared(site, flags):
    family = drifted_family(site)
    site.run("share")
    for repo in family:
        add_commit(repo)
    backdate(site.root, 30)
    assert site.run("gc", *flags).returncode == 0 and du(site.root) < 3 * MB
    assert all(clones_quietly(repo, site) for repo in family)


def test_a_fork_that_left_early_does_not_shrink_the_base(site):
    git(site.root, "clone", "-q", "--bare", parent := drifted_family(site)[0], "--no-local", "early.git")
    git(site.root / "early.git", "update-ref", "refs/heads/main", git(parent, "rev-parse", "main~3"))
    (family,) = site.json("share", "alice/app")[0]["report"]["families"]
    assert "early.git" not in family["members"] and family["base_bytes"] > 2 * MB


def test_a_member_that_lacks_an_object_is_not_given_it(site):
    _, thief, *_ = family = drifted_family(site)
    secret, pack = git(thief, "rev-parse", "main~2:data"), next(thief.glob("objects/pack/*.pack"))
    git(
        thief,
        "pack-objects",
        "objects/pack/pack",
        stdin=objects_of(thief).replace(secret + "\n", "").replace("\n" + secret, "").encode() + b"\n",
    )
    for file in thief.glob(f"objects/pack/{pack.stem}.*"):
        file.unlink()
    add_commit(thief, "padding", MB)
    ran = site.run("share")
    assert ran.returncode == 1 and "user0/app.git was left out" in ran.stdout
    assert secret not in objects_of(thief) and is_whole(family[2], "main")


def test_other_owners_and_borrowers_stay_out(site):
    need_root()
    parent, other, *_ = drifted_family(site)
    for file in (other, *other.rglob("*")):
        os.chown(file, 65534, 65534)
    git(site.root, "clone", "-q", "--bare", "--shared", parent, "borrower.git")
    (family,) = site.json("share")[0]["report"]["families"]
    assert family["members"] == ["alice/app.git", "user1/app.git", "user2/app.git"]
    git(site.root / "borrower.git", "fsck")


@pytest.mark.parametrize("fatal", [1, 2, 3, 4])
def test_a_killed_share_loses_nothing_and_the_next_finishes(site, fatal):
    family, script = drifted_family(site), site.home / "dying-git"
    objects = list(map(objects_of, family))
    script.write_text(
        f'#!/bin/sh\n[ "$2" = --delta-base-offset ] || exec {GIT} "$@"\n{GIT} "$@"\necho >>{script}.calls\n'
        f"[ $(wc -l <{script}.calls) != {fatal} ] || kill -9 $PPID\n"
    )
    script.chmod(0o755)
    assert site.run("share", GCLANE_GIT=str(script)).returncode == -9
    assert list(map(objects_of, family)) == objects
    assert site.run("share").returncode == site.run("gc").returncode == 0
    assert list(map(objects_of, family)) == objects and du(site.root) < 3 * MB


def test_a_server_shares_unasked_only_if_told_to_and_owners_see_nothing_of_it(site):
    drifted_family(site)
    server = site.serve(GCLANE_AUTO="true", GCLANE_SHARE_FORKS="true")
    eventually(lambda: server.job({"id": "share-1"}).get("state") == "done")
    assert du(site.root) < 3 * MB and "saved" in server.http.get("/space").text
    alice = server.owner("alice")
    assert alice.post("/v1/queues/share/jobs", json={}).status_code == 403
    assert alice.get("/v1/jobs/share-1").status_code == 404 and "user0" not in alice.get("/space").text


def test_a_share_whose_git_is_killed_leaves_no_temporary_pack(site):
    add_commit(repo := site.repo(), size=500_000)
    git(site.root, "clone", "-q", "--bare", "--no-local", repo, "bob/fork.git")
    (dying := site.home / "git").write_text(
        f'#!/bin/sh\n[ "$2" = --delta-base-offset ] || exec {GIT} "$@"\n'
        f"touch objects/pack/tmp_pack_abcdef {site.home}/fired\nkill -9 $$\n"
    )
    dying.chmod(0o755)
    assert site.run("share", GCLANE_GIT=str(dying)).returncode == 1 and (site.home / "fired").exists()
    assert not list(site.root.rglob("tmp_pack_*"))


def test_a_git_that_starved_and_ran_again_leaves_no_temporary_file(site):
    family = drifted_family(site, count=1)
    starved, wrapper = site.home / "starved", site.home / "starving-git"
    wrapper.write_text(
        f'#!/bin/sh\nif [ "$2" = --delta-base-offset ] && mkdir {starved} 2>/dev/null; then\n'
        f'  touch objects/pack/tmp_pack_half; sleep 600\nfi\nexec {GIT} "$@"\n'
    )
    wrapper.chmod(0o755)
    site.env |= {"GCLANE_GIT": str(wrapper), "GCLANE_PATIENCE": "1s"}
    assert site.json("share")[0]["report"]["families"] and starved.exists()
    assert not [file for repo in family for file in repo.glob("objects/pack/tmp_*")]
