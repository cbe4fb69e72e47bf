"""A disk that is really full: what is freed, what is left out, and what is taken back."""

import itertools
import os
import random
import re
import subprocess
import time

import pytest

from gclane.git.owner import Owner, acting_as
from gclane.util.time import show_day
from gclane.util.units import DAY
from tests.support.disks import small_disk
from tests.support.gitea import Gitea, Project
from tests.support.repos import GIT, add_commit, backdate, du, git, gits_files, is_whole, make_needy
from tests.support.waiting import eventually
from tests.tasks.erase.rig import put
from tests.tasks.space.rig import MB, new_repo

pytestmark = pytest.mark.soak

NOW = ("--grace", "0s", "--force")


@pytest.fixture
def disk(site):
    with small_disk(site.root, 100) as mounted:
        yield mounted
        site.close()


def with_garbage(site, where, size=9 * MB):
    """A repository, and the tip of a deleted branch that is loose, packed with the rest, or cruft."""
    add_commit(repo := site.repo(), size=MB // 2)
    tip = add_commit(repo, "dump", size)
    if where != "loose":
        git(repo, "repack", "-adq")
    git(repo, "branch", "-D", "dump")
    if where == "cruft":
        git(repo, "repack", "-dq", "--cruft")
    return repo, tip


def wrap_git(site, words, script):
    """Run shell code, once, before the first Git command that has these words. Returns a path that tells."""
    (wrapper := site.home / "git").write_text(
        f'#!/bin/sh\ncase "$*" in *"{words}"*) mkdir {wrapper}.fired 2>/dev/null && {{ {script}; }};; esac\n'
        f'exec {GIT} "$@"\n'
    )
    wrapper.chmod(0o755)
    site.env["GCLANE_GIT"] = str(wrapper)
    return wrapper.with_suffix(".fired")


@pytest.mark.parametrize("where", ["loose", "packed", "cruft"])
def test_garbage_goes_though_there_is_no_room_to_copy_it(site, disk, where):
    repo, tip = with_garbage(site, where)
    disk.leave(2 * MB)
    (plan,) = site.json("gc", "alice/app", *NOW, "--dry-run")
    assert plan["fits"] and plan["frees"] == pytest.approx(9 * MB, rel=0.05)
    site.said("gc", "alice/app", *NOW)
    assert disk.free > 10.9 * MB and not is_whole(repo, tip) and not (repo / "gclane-limbo").exists()
    git(repo, "fsck")


@pytest.mark.parametrize("where", ["loose", "packed", "cruft"])
def test_expired_garbage_enters_limbo_without_taking_space_and_can_come_back(site, disk, where):
    repo, tip = with_garbage(site, "packed" if where == "cruft" else where, 2 * MB)
    backdate(repo, 30)
    if where == "cruft":
        git(repo, "repack", "-dq", "--cruft")
    disk.leave(MB if where == "cruft" else 6 * MB)
    free = disk.free
    assert "expire-in-place" in site.json("gc", "alice/app")[0]["report"]["steps"]
    assert disk.free > free - 50_000 and not is_whole(repo, tip)
    site.said("restore", "alice/app")
    assert is_whole(repo, tip)


@pytest.mark.parametrize("where", ["loose", "packed"])
def test_what_is_in_grace_stays_with_all_that_it_needs(site, disk, where):
    repo, old = with_garbage(site, where, MB)
    junk = git(repo, "hash-object", "-w", "--stdin", stdin=b"needed by nothing")
    backdate(repo, 30)
    young = git(repo, "commit-tree", "-p", old, "-m", "Later work", f"{old}^{{tree}}")
    disk.leave(5 * MB)
    site.said("gc", "alice/app", "--grace", "1d")
    assert is_whole(repo, young) and not is_whole(repo, junk)


@pytest.mark.parametrize("where", ["loose", "packed", "cruft"])
@pytest.mark.parametrize("mishap", ["a ref lands on it", "a kill"])
def test_what_was_being_deleted_is_put_back(site, disk, where, mishap):
    repo, tip = with_garbage(site, where, MB)
    disk.leave(3 * MB)
    script = "kill -9 $PPID" if mishap == "a kill" else f"echo {tip} >refs/heads/back"
    fired = wrap_git(
        site,
        "rev-list",
        f"if [ -e gclane-limbo/unchecked ]; then {script}; else rmdir {site.home}/git.fired; fi",
    )
    site.run("gc", "alice/app", *NOW)
    assert fired.exists()
    site.run("gc")
    assert is_whole(repo, tip)
    git(repo, "fsck")


def test_a_gc_that_could_not_delete_what_was_asked_fails_and_says_what_it_needs(site, disk):
    add_commit(site.repo("alice/large.git"), size=5 * MB)
    tip = add_commit(repo := site.root / "alice/large.git", "dump", MB)
    git(repo, "repack", "-adq"), git(repo, "branch", "-D", "dump")
    disk.leave(4 * MB)
    assert "needs 5.0 MB of room, WHICH IS NOT FREE" in site.said("gc", "alice/large", *NOW, "--dry-run")
    assert "10.5 MB must be free first" in site.said("space")
    before = du(repo / "objects")
    assert "for which 10.5 MB must be free" in site.said("gc", "alice/large", *NOW, status=1)
    assert is_whole(repo, tip) and du(repo / "objects") == before


def test_a_repository_with_no_garbage_is_not_written_to(site, disk):
    add_commit(repo := site.repo(), size=MB)
    git(repo, "repack", "-adq", "--no-write-bitmap-index"), git(repo, "pack-refs", "--all")
    disk.leave(6 * MB)
    before = {file: file.stat().st_ino for file in gits_files(repo / "objects")}
    assert "no bitmap or commit-graph" in site.said("gc", "--grace", "13d")
    assert {file: file.stat().st_ino for file in gits_files(repo / "objects")} == before


def test_a_pack_that_another_repeats_goes_with_no_room(site, disk):
    add_commit(repo := site.repo(), size=4 * MB)
    for _ in range(2):
        add_commit(repo)
        git(repo, "pack-objects", "--all", "objects/pack/pack")
    git(repo, "prune-packed")
    disk.leave(100_000)
    assert site.json("repos")[0]["reclaimable"] > 4 * MB
    site.said("gc", "alice/app")
    assert disk.free > 4 * MB and is_whole(repo, "main")


def family(site, name, size):
    add_commit(parent := site.repo(f"alice/{name}.git"), size=size)
    git(parent, "repack", "-adq")
    for owner in ("bob", "carol"):
        git(site.root, "clone", "-q", "--bare", "--no-local", parent, f"{owner}/{name}.git")
    return parent


def test_the_family_that_needs_least_goes_first_and_makes_room_for_the_next(site, disk):
    family(site, "a-large", 6 * MB), family(site, "b-small", 3 * MB), family(site, "c-huge", 16 * MB)
    disk.leave(7 * MB)
    said = site.said("share", "--dry-run")
    assert said.count("which is free") == 2 and re.search("c-huge.*WHICH IS NOT FREE", said)
    free, (job,) = disk.free, site.json("share")
    assert job["error_code"] == "incomplete"
    assert (
        job["report"]["bytes_reclaimed"]
        == pytest.approx(disk.free - free)
        == pytest.approx(18 * MB, rel=0.02)
    )


def test_a_share_that_gives_up_takes_its_base_pack_back(site, disk):
    family(site, "app", 3 * MB)
    for repo in site.root.glob("*/app.git"):
        add_commit(repo), git(repo, "repack", "-adq")
    fired, before = (
        wrap_git(site, "--keep-true-parents", "echo 'fatal: out of luck' >&2; exit 1"),
        du(site.root),
    )
    site.said("share", status=1)
    assert fired.exists() and du(site.root) <= before


def test_share_says_who_stays_out_and_why(site):
    parent = family(site, "app", MB)
    git(site.root, "clone", "-q", "--bare", "--shared", parent, "dan/app.git")
    git(site.root, "clone", "-q", "--bare", "--no-local", parent, "erin/app.git")
    os.chmod(site.root / "erin/app.git", 0o700)
    said = site.said("share", "--dry-run")
    assert (
        "dan/app.git: it borrows" in said and "erin/app.git: its relatives have another owner, mode" in said
    )


def test_one_command_takes_the_ways_that_lose_nothing_and_lists_the_rest(site, disk):
    family(site, "lib", 2 * MB)
    repo, pusher = new_repo(site)
    for _ in range(5):
        pusher.edit(30)
    tip = pusher.add_binary(2 * MB, "dump")
    pusher.delete("dump")
    disk.leave(8 * MB)
    free, ways = disk.free, site.json("space")[0]["report"]["ways"]
    assert [(way["code"], bool(way["loses"])) for way in ways] == [
        ("gc", False),
        ("share", False),
        ("just-lost", True),
    ]
    (job,) = site.json("space", "--free")
    assert disk.free - free == pytest.approx(ways[0]["size"] + ways[1]["size"], rel=0.1)
    assert [way["code"] for way in job["report"]["ways"]] == ["just-lost"] and is_whole(repo, tip)


@pytest.mark.parametrize("where", ["loose", "cruft"])
def test_garbage_goes_on_an_ext4_with_no_block_left_for_limbo(site, where):
    with small_disk(site.root, 40, "ext4") as disk:
        repo, tip = with_garbage(site, where, 3 * MB)
        subprocess.run(["chown", "-R", "nobody", repo], check=True)
        disk.leave(0)
        with pytest.raises(OSError, match="No space"), acting_as(Owner.of(str(repo))):
            (repo / "folder").mkdir()
        site.said("gc", "alice/app", *NOW)
        assert disk.free > 2.9 * MB and not is_whole(repo, tip)
        git(repo, "fsck")


def test_garbage_that_forks_hard_link_goes_on_an_ext4_with_no_block_left(site):
    with small_disk(site.root, 40, "ext4") as disk:
        repo, _ = with_garbage(site, "loose", 3 * MB)
        git(site.root, "clone", "-q", "--bare", "--template=", repo, "bob/app.git")
        subprocess.run(["chown", "-R", "nobody", site.root], check=True)
        disk.leave(0)
        site.run("gc", *NOW)
        assert disk.free > 2.5 * MB


def test_a_live_file_that_is_a_delta_of_garbage_is_counted_as_live(site):
    data = random.randbytes(2 * MB)
    put(repo := site.repo(), data, "refs/heads/main", "file"), put(repo, data + bytes(500), path="file")
    git(repo, "repack", "-adfq"), git(repo, "branch", "-D", "oops")
    parts = site.json("inspect", "alice/app")[0]["report"]["parts"]
    assert sum(part["size"] for part in parts if part["kind"] == "unreachable") < MB / 10
    assert site.json("gc", "alice/app", *NOW, "--dry-run")[0]["frees"] < MB / 10
    (plan,), before = site.json("gc", "alice/app", "--full", "--dry-run"), du(repo)
    site.said("gc", "alice/app", "--full")
    assert plan["frees"] == pytest.approx(before - du(repo), rel=0.1) and plan["room_needed"] > 4 * MB


def test_a_jobs_own_grace_is_not_taken_for_the_date(site):
    with_garbage(site, "packed", MB)
    assert show_day(time.time() + 17 * DAY) in site.said("gc", "alice/app", "--grace", "1h")


def test_with_little_room_garbage_in_grace_is_named_and_promised_no_date(site, disk):
    with_garbage(site, "packed", 5 * MB)
    disk.leave(4 * MB)
    assert "too little room" in site.said("inspect", "alice/app")
    assert "5.0 MB became unreachable within this grace" in site.said("gc", "alice/app", "--grace", "1h")


@pytest.mark.parametrize("free", [9_500_000, 21 * MB])
def test_the_states_reserve_is_not_taken_from_a_disk_with_little_room(site, free):
    site.repo(), (folder := site.home / "disk").mkdir()
    with small_disk(folder, 100) as disk:
        disk.leave(free)
        site.said("space", GCLANE_STATE=str(folder / "state"))
        assert disk.free > free - MB // 2


def test_a_server_takes_a_small_reserve_from_a_tight_disk_and_works_when_it_is_full(site):
    make_needy(site.repo()), (folder := site.home / "disk").mkdir()
    with small_disk(folder, 600) as disk:
        disk.leave(55 * MB)
        site.env["GCLANE_STATE"] = str(folder / "state")
        site.serve()
        assert disk.free > 50 * MB and next(folder.rglob("*.reserve")).stat().st_size > MB
        disk.leave(0)
        site.said("space", "--free"), site.close()


def test_the_total_counts_what_a_gc_freed_before_it_failed(site, disk):
    repo, _ = with_garbage(site, "packed", 20 * MB)
    add_commit(repo, size=20 * MB), git(repo, "repack", "-adkq")
    git(repo, "hash-object", "-w", "--stdin", stdin=random.randbytes(6 * MB))
    site.repo("bob/other.git"), disk.leave(MB)
    said = site.said("gc", "alice/app", "bob/other", *NOW, status=1)
    total = float(re.search(r"Total: .* reclaimed ([\d.]+) MB", said)[1])
    assert total * MB == pytest.approx(disk.free - MB, rel=0.1) and total > 5


def test_under_gitea_a_full_disk_keeps_what_pull_requests_cite_and_frees_the_rest(site):
    gitea = Gitea(site.home / "gitea")
    gitea.root.mkdir(parents=True, exist_ok=True)
    with small_disk(gitea.root, 40) as disk:
        os.chown(gitea.root, gitea.user.pw_uid, gitea.user.pw_gid)
        with gitea:
            gitea.create_user("alice")
            project = Project(gitea, "alice", "app", site.home / "clone")
            cited = project.push("topic")
            project.force_push(project.pull("topic"), "topic")
            dropped = project.dropped(2 * MB)
            git(project.folder, "reflog", "expire", "--expire=now", "--all")
            subprocess.run(["chown", "-R", str(gitea.user.pw_uid), project.folder], check=True)
            disk.leave(0)
            site.said("gc", "alice/app", *NOW, **gitea.settings)
            assert is_whole(project.folder, cited) and not is_whole(project.folder, dropped)


def test_a_check_unmarks_a_sound_repository_with_no_byte_free(site, disk):
    add_commit(repo := site.repo())
    (file := next(repo.glob("objects/??/*"))).rename(site.root / "away")
    site.said("check", "alice/app", status=1)
    (site.root / "away").rename(file), disk.leave(0)
    site.said("check", "alice/app")
    assert not site.json("repos")[0]["damage"]


def test_a_large_first_record_waits_until_there_is_room(site, disk):
    git(make_needy(repo := site.repo(), 3000), "pack-refs", "--all"), disk.leave(3 * MB)
    free = disk.free
    assert "cannot be recorded (the disk is nearly full)" in site.said("gc", "alice/app")
    assert disk.free > free - 50_000
    disk.filler.unlink()
    assert "cannot be recorded" not in site.said("gc", "alice/app") and (repo / "gclane/seen-refs").exists()


@pytest.mark.parametrize("free", [0, 50 * MB])
def test_a_grace_for_the_whole_box_takes_no_main_history_that_has_lost_its_ref(site, disk, free):
    tip = add_commit(repo := site.repo(), size=MB)
    (repo / "refs/heads/main").unlink(), backdate(repo, 30), disk.leave(free)
    said = site.said("space")
    assert "no way to get more" in said and "keeps 1.0 MB: it has lost all its refs" in said
    assert "DELETES THAT HISTORY" in site.said("gc", "alice/app", "--grace", "1h", "--dry-run")
    site.run("gc", "--grace", "1h")
    assert is_whole(repo, tip)
    site.run("gc", "alice/app", *NOW)
    assert not is_whole(repo, tip)


def test_freeing_what_loses_nothing_does_not_restart_the_grace_of_garbage(site, disk):
    repo, tip = with_garbage(site, "packed")
    backdate(make_needy(repo), 2)
    disk.leave(3 * MB)
    assert "gclane gc --grace 1h" in site.said("space", "--free") and not any(repo.glob("refs/tags/*"))
    site.said("gc", "--grace", "1h")
    assert disk.free > 12 * MB and not is_whole(repo, tip)


def test_a_push_after_the_tidying_restarts_the_grace(site, disk):
    add_commit(repo := site.repo(), size=MB // 2)
    tip = add_commit(repo, "dump", 9 * MB)
    git(repo, "repack", "-adq"), backdate(make_needy(repo), 2)
    disk.leave(3 * MB)
    site.said("space", "--free")
    git(repo, "branch", "-D", "dump"), (repo / "gclane/seen.json").unlink()
    site.said("gc", "--grace", "1h")
    assert (repo / "gclane/tidied-to").exists() and is_whole(repo, tip)


def forks_with_shared_garbage(site):
    """Three repositories that link one pack. None has the branch dump, and only the last has the other."""
    add_commit(parent := site.repo(), size=MB // 2)
    tips = add_commit(parent, "dump", 9 * MB), add_commit(parent, "other", MB // 2)
    git(parent, "repack", "-adq")
    for name in ("bob/app.git", "carol/app.git"):
        git(site.root, "clone", "-q", "--bare", parent, name)
    family = sorted(site.root.glob("*/app.git"))
    for repo in family:
        git(repo, "branch", "-D", "dump", *(["other"] if repo != family[-1] else []))
    return family, *tips


def test_garbage_in_a_pack_that_forks_share_has_a_command_and_the_rest_stays_shared(site, disk):
    family, dump, other = forks_with_shared_garbage(site)
    disk.leave(3 * MB)
    (way,) = site.json("space")[0]["report"]["ways"]
    free = disk.free
    site.said(*way["command"].split()[1:], "--yes")
    assert way["size"] == pytest.approx(disk.free - free, rel=0.05) and way["size"] > 8.9 * MB
    assert is_whole(family[-1], other) and len({p.stat().st_ino for p in site.root.rglob("*.pack")}) == 1
    for repo in family:
        git(repo, "fsck")
        assert not is_whole(repo, dump)


@pytest.mark.parametrize("why", ["linked elsewhere", "borrowed from", "lost after the list"])
def test_a_shared_pack_stays_unless_every_fork_may_lose_its_garbage(site, disk, why):
    family, dump, _ = forks_with_shared_garbage(site)
    body = {"delete": "shared-garbage"}
    if why == "linked elsewhere":
        os.link(next(family[0].glob("objects/pack/*.pack")), site.root / "elsewhere")
    elif why == "borrowed from":
        git(site.root, "clone", "-q", "--bare", "--shared", family[1], "dave/app.git")
    else:
        git(family[1], "branch", "dump", dump)
        body["listed_at"] = site.json("space")[0]["report"]["listed_at"] - 1
        git(family[1], "branch", "-D", "dump")
    server, free = site.serve(), disk.free
    assert server.wait(server.http.post("/v1/queues/space/jobs", json=body).json())["state"] == "done"
    assert all(is_whole(repo, dump) for repo in family) and disk.free > free - MB // 2


def test_what_reflogs_hold_in_a_shared_pack_has_commands_that_free_it(site, disk):
    start = add_commit(parent := site.repo(), size=MB // 2)
    add_commit(parent, size=9 * MB), git(parent, "repack", "-adq")
    git(site.root, "clone", "-q", "--bare", parent, "bob/app.git")
    for repo in (family := list(site.root.glob("*/app.git"))):
        git(repo, "update-ref", "--create-reflog", "refs/heads/main", start)
    disk.leave(3 * MB)
    said = site.said("space")
    first, second = re.search(
        "9.0 MB  Delete what only reflogs.*\n.* git (.*), and then gclane (.*)", said
    ).groups()
    assert "in the pack of alice/app.git, bob/app.git" in said
    for repo in family:
        git(repo, *first.split())
    site.said(*second.split(), "--yes")
    assert disk.free > 11.5 * MB


def test_jobs_that_a_full_state_disk_holds_up_are_told_of_everywhere_and_go_on_later(site):
    make_needy(site.repo()), (folder := site.home / "disk").mkdir()
    site.constants["gclane.queue.worker.STUCK_SECONDS"] = 0
    gate = site.gate()
    with small_disk(folder, 12) as disk:
        site.env["GCLANE_STATE"] = str(folder / "state")
        server = site.serve()
        owner, waiting = server.owner("alice"), site.start("gc", "alice/app")
        eventually(gate.entered)
        with pytest.raises(AssertionError, match="free space"):
            for number in itertools.count():
                site.repo(name := f"bob/{number}.git"), disk.leave(0), server.press(name)
        gate.open()
        assert waiting.wait(60) != 0 and "GCLANE_STATE" in waiting.communicate()[1]
        assert "No job can start or end" in site.said("status")
        assert "No job can start or end" in site.said("report", status=1)
        assert "No job can start or end" in owner.get("/queue").text
        assert server.http.get("/healthz").status_code == 503
        disk.filler.unlink()
        eventually(lambda: server.job({"id": "gc-1"})["state"] == "done")
        eventually(lambda: "No job can" not in site.said("status"))
        site.close()
