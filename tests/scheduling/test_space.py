"""Sizes and estimates against du, and sweeps on a disk that is nearly full."""

import random
import re
import shutil
import subprocess

import pytest

from tests.support.programs import lacking
from tests.support.repos import add_commit, backdate, count_loose, du, git, is_whole, make_needy

MB = 1_000_000


def loose_versions(repo, versions=60, lines=1500):
    """Loose revisions of one file, which pack to little more than one."""
    text, stream = [random.randbytes(30).hex() for _ in range(lines)], ""
    for number in range(versions):
        text[random.randrange(lines)] = str(number)
        content = "\n".join(text)
        stream += "commit refs/heads/text\ncommitter T <t@example.invalid> 1 +0000\ndata 0\n"
        stream += f"M 644 inline file\ndata {len(content)}\n{content}\n"
    git(repo, "-c", "fastimport.unpackLimit=9999", "fast-import", "--quiet", stdin=stream.encode())
    return repo


def loose_copies(repo):
    add_commit(repo, size=3 * MB)
    git(repo, "pack-objects", "--all", "objects/pack/pack")


def repeated_packs(repo):
    add_commit(repo, size=3 * MB)
    for _ in range(3):
        add_commit(repo)
        git(repo, "pack-objects", "--all", "objects/pack/pack")
    git(repo, "prune-packed")


def old_garbage(repo):
    add_commit(repo, "doomed", 3 * MB)
    git(repo, "update-ref", "-d", "refs/heads/doomed")
    backdate(repo, 30)


@pytest.mark.parametrize(
    "make",
    [loose_versions, loose_copies, repeated_packs, old_garbage, lambda repo: add_commit(repo, size=3 * MB)],
)
def test_the_size_is_dus_and_the_estimate_is_near_what_a_gc_frees(site, make):
    make(repo := site.repo())
    (listed,), (plan,) = site.json("repos"), site.json("gc", "alice/app", "--dry-run")
    assert listed["size"] == du(repo)
    freed = site.json("gc", "alice/app")[0]["report"]["bytes_reclaimed"]
    assert plan["frees"] == listed["reclaimable"] == pytest.approx(freed, rel=0.3, abs=200_000)


def test_totals_count_a_shared_pack_once_and_show_what_is_not_gits(site):
    add_commit(repo := site.repo(), size=3 * MB)
    git(repo, "repack", "-adq")
    server = site.serve()
    server.http.get("/v1/space")
    git(site.root, "clone", "-q", "--bare", repo, "bob/fork.git")
    (site.root / "lfs/ab").mkdir(parents=True)
    (site.root / "lfs/ab/file").write_bytes(bytes(2 * MB))
    assert "Not Git objects: 2.0 MB in lfs" in site.run("repos").stdout
    space = server.http.get("/v1/space").json()
    assert space["size"] == pytest.approx(du(site.root) - 2 * MB, rel=0.02)
    (metric,) = re.findall(r"(?m)^gclane_size_bytes (.*)", server.http.get("/metrics").text)
    assert float(metric) == space["size"] and "lfs" in server.http.get("/space").text
    mine = server.owner("bob").get("/v1/space").json()
    assert (mine["repos"], mine["not_git"]) == (1, {})


def test_a_sweep_takes_a_few_loose_files_of_old_garbage(site):
    old_garbage(site.repo())
    assert "expire-cruft" in site.json("gc")[0]["report"]["steps"]
    assert site.json("repos")[0]["freed_later"] > 3 * MB


@pytest.mark.parametrize("where", ["own", "global"])
def test_what_is_never_pruned_is_not_picked_again(site, where):
    old_garbage(repo := site.repo())
    config = repo / "config" if where == "own" else site.home / ".gitconfig"
    git(repo, "config", "--file", config, "gc.pruneExpire", "never")
    assert len(site.json("gc")) == 1 and site.json("gc") == []


def test_refs_that_must_stay_loose_are_no_work(site):
    git(repo := make_needy(site.repo()), "config", "gc.packRefs", "false")
    assert site.json("gc") == [] and site.run("gc", "alice/app").returncode == 0
    assert not (repo / "packed-refs").exists()


@pytest.fixture
def full_disk(site):
    """The root is a file system of 60 MB. Call it to fill that to 95%."""
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=60m", "tmpfs", site.root], capture_output=True
    ).returncode:
        lacking("the right to mount a tmpfs")

    def fill(free_share=0.05):
        disk = shutil.disk_usage(site.root)
        (site.root / "filler").write_bytes(bytes(disk.free - int(disk.total * free_share)))

    yield fill
    site.close()
    subprocess.run(["umount", "-l", site.root], check=True)


def test_on_a_full_disk_what_frees_most_goes_first_and_makes_room_for_the_rest(site, full_disk):
    add_commit(hungry := make_needy(site.repo("a/hungry.git"), 900), size=2 * MB)
    loose_copies(make_needy(site.repo("b/copies.git")))
    old_garbage(site.repo("c/garbage.git"))
    site.run("gc", "c/garbage")
    full_disk()
    assert "WHICH IS NOT FREE" in site.run("gc", "a/hungry", "--dry-run").stdout
    ran = site.run("gc")
    assert (
        ran.returncode == 0
        and ran.stdout.index("b/copies") < ran.stdout.index("a/hungry")
        and not count_loose(hungry)
    )
    (site.root / "filler").unlink()
    full_disk()
    assert "gclane space" in site.run("gc").stdout
    assert re.search(
        r"3.0 MB  Delete the expired objects that wait in limbo.*\n *gclane space --delete limbo",
        site.said("space"),
    )
    free = shutil.disk_usage(site.root).free
    site.said("space", "--delete", "limbo", "--yes")
    assert shutil.disk_usage(site.root).free > free + 2.9 * MB and is_whole(hungry, "main")


def test_sharing_frees_a_full_disk(site, full_disk):
    add_commit(parent := site.repo(), size=MB)
    for number in range(8):
        git(site.root, "clone", "-q", "--bare", "--no-local", parent, f"forks/{number}.git")
    full_disk()
    assert site.json("share")[0]["report"]["bytes_reclaimed"] > 7.9 * MB


def test_with_no_byte_free_a_check_still_answers_and_the_rest_say_why_they_cannot(site, full_disk):
    add_commit(repo := site.repo(), size=MB)
    git(repo, "repack", "-adq")
    git(site.root, "clone", "-q", "--bare", "--no-local", repo, "bob/fork.git")
    add_commit(repo, "topic")
    site.run("lost", "alice/app")
    git(repo, "update-ref", "-d", "refs/heads/topic")
    site.run("lost", "alice/app")
    full_disk(0)
    checked = site.run("check")
    assert checked.returncode == 0 and "could not be recorded" in checked.stdout
    assert not list(site.root.rglob("*.new"))
    assert "nothing was shared" in site.run("share").stdout
    assert "does not fit" in site.said("gc", "bob/fork", "--full", status=1)
    assert site.json("restore", "alice/app", "--ref", "topic")[0]["error_code"] == "no-space"
