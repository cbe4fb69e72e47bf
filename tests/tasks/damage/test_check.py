"""What a check finds, what it passes, and what it remembers."""

import hashlib
import json
import os
import shutil
from contextlib import suppress

import psutil
import pytest

from gclane import ErrorCode, JobFailure
from gclane.repo.record.health import read_health
from tests.support.programs import need_root
from tests.support.repos import GIT, add_commit, backdate, git, is_whole, try_git
from tests.support.waiting import eventually
from tests.tasks.damage.harm import clone_of, complaint, loose_file, overwrite, packed, rot


def gits_files(repo):
    files = (
        file for file in repo.rglob("*") if file.is_file() and "gclane" not in file.relative_to(repo).parts
    )
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def failing_git(site, verb, stderr, status=128):
    script = site.home / "failing-git"
    script.write_text(
        f'#!/bin/sh\n[ "$1" = {verb} ] || exec {GIT} "$@"\necho "{stderr}" >&2\nexit {status}\n'
    )
    script.chmod(0o755)
    return str(script)


def test_only_a_first_or_full_check_runs_fsck_and_none_changes_a_file(site, tools):
    pack = packed(repo := site.repo())
    assert tools.check(repo).full
    add_commit(repo)
    before, later = gits_files(repo), tools.check(repo)
    assert not later.full and later.bytes_read > pack.stat().st_size and gits_files(repo) == before
    site.run("gc", "alice/app", "--full")
    assert not tools.check(repo).full and tools.check(repo, full=True).full


@pytest.mark.parametrize("content", ["", "[", '{"format": 2}', '{"format": 1, "damage": [7], "files": 7}'])
def test_a_record_that_cannot_be_read_counts_as_none(site, tools, content):
    tools.check(repo := site.repo())
    for name in ("health.json", "covered.json"):
        (repo / "gclane" / name).write_text(content)
    assert site.json("repos")[0]["checked_at"] is None
    assert (found := tools.check(repo)).full and not found.damage


def test_damage_names_the_file_the_refs_and_the_paths(site, tools):
    repo = site.repo()
    git(repo, "branch", "before", "main")
    pack = packed(repo)
    git(repo, "tag", "after", "main")
    rot(pack)
    (damage,) = tools.check(repo).damage
    assert (damage.file, damage.paths) == (f"objects/pack/{pack.name}", ("data",))
    assert damage.refs == ("refs/heads/main", "refs/tags/after") and "1 object" in damage.message


@pytest.mark.parametrize("name", ["main", "main~", "main~^{tree}", "main~:data"])
@pytest.mark.parametrize("checked_before", [False, True])
def test_a_missing_object_is_named_with_its_ref(site, tools, name, checked_before):
    repo = site.repo()
    id = git(repo, "rev-parse", name)
    assert not (checked_before and tools.codes(repo))
    loose_file(repo, name).unlink()
    (damage,) = tools.check(repo).damage
    assert id in damage.message and "refs/heads/main" in damage.refs


def test_each_kind_of_damage_has_its_own_remedy(site, tools):
    harms = {
        "derived": lambda repo: overwrite(repo / "objects/info/commit-graph", b"cut"),
        "pack": lambda repo: rot(next(repo.glob("objects/pack/*.pack"))),
        "refs": lambda repo: (repo / "refs/heads/main").touch(),
        "head": lambda repo: (repo / "HEAD").unlink(),
        "config": lambda repo: (repo / "config").write_text("[cut"),
        "folder": lambda repo: shutil.rmtree(repo / "objects"),
        "alternates": lambda repo: (repo / "objects/info/alternates").write_text("/gone/objects\n"),
    }
    remedies = set()
    for code, harm in harms.items():
        packed(repo := site.repo(f"{code}.git"))
        git(repo, "gc", "-q")
        harm(repo)
        (damage,) = tools.check(repo).damage
        assert damage.code == code
        remedies.add(damage.remedy)
    assert len(remedies) == len(harms)


@pytest.mark.parametrize("part", ["HEAD", "objects", "refs"])
def test_a_repository_that_cannot_be_opened_is_listed_as_damaged_with_no_check(site, part):
    (site.repo() / part).rename(site.home / "lost")
    assert site.json("repos")[0]["damage"][0]["file"] == part and "damaged: " in site.run("repos").stdout


def test_an_oddity_of_old_history_is_a_note(site):
    repo = site.repo()
    who = "A <a@example.invalid> 1 +051800"
    odd = f"tree {git(repo, 'rev-parse', 'main^{tree}')}\nauthor {who}\ncommitter {who}\n\nOld\n"
    git(
        repo,
        "branch",
        "odd",
        git(repo, "hash-object", "-w", "-t", "commit", "--literally", "--stdin", stdin=odd.encode()),
    )
    assert try_git(repo, "fsck").returncode
    ran = site.run("check", "alice/app")
    assert ran.returncode == 0 and "badTimezone" in ran.stdout


@pytest.mark.parametrize(("stderr", "status"), [("fatal: Out of memory, malloc failed", 128), ("", 137)])
def test_a_check_that_cannot_finish_is_neither_damage_nor_a_pass(site, tools, stderr, status):
    repo, tools.git = site.repo(), failing_git(site, "fsck", stderr, status)
    with pytest.raises(JobFailure) as raised:
        tools.check(repo)
    assert raised.value.code is ErrorCode.CRASHED and read_health(str(repo)) == (None, ())


def test_what_only_one_run_of_fsck_sees_is_a_push_and_no_damage(site, tools):
    repo, script = site.repo(), site.home / "racing-git"
    complaint = f"error: refs/heads/main: invalid sha1 pointer {git(repo, 'rev-parse', 'main')}"
    script.write_text(
        f'#!/bin/sh\n[ "$1" = fsck ] && mkdir {script}.fired 2>&- || exec {GIT} "$@"\n'
        f"echo {complaint}\nexit 2\n"
    )
    script.chmod(0o755)
    tools.git = str(script)
    assert not tools.codes(repo) and os.path.exists(f"{script}.fired")


def test_a_format_that_this_git_does_not_know_is_no_damage(site, tools):
    repo = site.repo()
    (repo / "config").write_text("[core]\nrepositoryformatversion = 1\n[extensions]\nfromTheFuture = true\n")
    with pytest.raises(JobFailure, match="fromthefuture") as raised:
        tools.repair(repo)
    assert raised.value.code is ErrorCode.CRASHED and "Future" in (repo / "config").read_text()


def test_a_mark_follows_a_rename_stops_expiry_and_goes_with_a_sound_check(site, tools):
    tip = add_commit(repo := site.repo(), "doomed")
    git(repo, "update-ref", "-d", "refs/heads/doomed")
    (file := loose_file(repo, "main:data")).rename(site.home / "away")
    assert tools.codes(repo) == ["missing"]
    (site.home / "away").rename(file)
    repo = repo.rename(site.root / "alice/renamed.git")
    site.repo()
    assert {row["name"]: bool(row["damage"]) for row in site.json("repos")} == {
        "alice/app.git": False,
        "alice/renamed.git": True,
    }
    backdate(repo, 30)
    said = site.run("gc", "alice/renamed", "--full").stdout
    assert "until it is repaired" in said and "gclane check alice/renamed.git" in said and is_whole(repo, tip)
    assert not tools.codes(repo)
    assert site.run("gc", "alice/renamed", "--full").returncode == 0 and not is_whole(repo, tip)


def test_a_failed_gc_marks_the_forks_too_and_leaves_no_pack(site):
    add_commit(repo := site.repo(), "unreachable", 50_000)  # a larger shared pack is not rewritten
    git(repo, "repack", "-adq")
    git(repo, "update-ref", "-d", "refs/heads/unreachable")
    clone_of(repo, site.root / "bob/fork.git", "--bare")
    (pack,) = repo.glob("objects/pack/*.pack")
    lost = git(repo, "verify-pack", "-v", pack).splitlines()
    reachable = git(repo, "rev-list", "--objects", "--all")
    offset = next(int(row[4]) for row in map(str.split, lost) if row[1] == "blob" and row[0] not in reachable)
    overwrite(pack, bytes(50), at=offset + 1000)
    for _ in range(2):
        (job,) = site.json("gc", "alice/app", "--full")
        assert (
            job["error_code"] == "damaged" and pack.name in job["error"] and "gclane repair" in job["error"]
        )
        assert list(repo.glob("objects/pack/*.pack")) == [pack]
    assert all(row["damage"] for row in site.json("repos"))


@pytest.mark.parametrize(
    "junk", [["7d/" + "1" * 38], ["pack/pack-1.pack", "pack/pack-1.idx"], ["pack/._a.pack", "pack/._a.idx"]]
)
@pytest.mark.parametrize("flags", [[], ["--full"]])
def test_junk_stops_no_gc_and_is_kept(site, junk, flags):
    packed(repo := site.repo())
    add_commit(repo)
    for file in (repo / "objects" / name for name in junk):
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(b"\0\5\26\7" * 999 if "._" in file.name else b"")
    assert site.run("gc", "alice/app", *flags).returncode == 0 and not complaint(repo)
    assert len([file for file in repo.glob("gclane/damaged/**/*") if file.is_file()]) == len(junk)


def test_a_round_reads_a_shared_pack_once_and_a_single_check_reads_it_again(site):
    pack = packed(repo := site.repo())
    clone_of(repo, site.root / "bob/fork.git", "--bare")
    site.serve()
    first, second = (job["report"]["bytes_read"] for job in site.json("check"))
    assert first > pack.stat().st_size > 100 * second
    assert site.json("check", "bob/fork")[0]["report"]["bytes_read"] == first
    rot(pack)
    ran = site.run("check")
    assert ran.returncode == 1 and "0 sound, 2 damaged" in ran.stdout


def test_under_root_it_all_happens_as_the_owner(site, tools):
    need_root()
    pack = packed(repo := site.repo())
    good = clone_of(repo, site.home / "private/good.git")
    good.parent.chmod(0o700)
    for file in (repo, *repo.rglob("*")):
        os.chown(file, 65534, 65534)
    rot(pack)
    assert tools.codes(repo) == ["pack"] and tools.repair(repo, good).objects_found == 1
    assert {file.lstat().st_uid for file in repo.rglob("*")} == {65534} and is_whole(repo, "main")


def test_what_an_owner_writes_into_the_record_stays_text(site):
    (folder := site.repo() / "gclane").mkdir()
    damage = dict.fromkeys(("code", "file", "message", "remedy"), "<b>\x1b[2J\ud800") | {
        "refs": [],
        "paths": [],
    }
    (folder / "health.json").write_text(json.dumps({"format": 1, "checked_at": 1e99, "damage": [damage]}))
    page = site.serve().http.get("/repo", params={"name": "alice/app.git"})
    assert "&lt;b&gt;\\x1b[2J" in page.text and "\\x1b[2J" in site.run("doctor").stdout


def test_rot_is_reported_without_waiting_for_the_fsck_that_ran_beside_the_reading(site, tools):
    rot(packed(repo := site.repo()))
    script, started = site.home / "stuck-git", site.home / "fsck.pid"
    script.write_text(
        f'#!/bin/sh\n[ "$1" = fsck ] && mkdir {started}.once || exec {GIT} "$@"\n'
        f"echo $$ >{started}.new; mv {started}.new {started}; exec sleep 6000\n"
    )
    script.chmod(0o755)
    tools.git = str(script)
    assert tools.codes(repo, to_read=lambda files: eventually(started.exists) and files) == ["pack"]
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(started.read_text())).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("index", ["info/commit-graph", "pack/multi-pack-index"])
def test_a_first_check_finds_an_index_that_is_wrong_though_its_checksum_is_right(site, tools, index):
    packed(repo := site.repo())
    add_commit(repo, "topic")
    git(repo, "repack", "-dq", "--write-midx")
    git(repo, "commit-graph", "write", "--reachable")
    body = bytearray((file := repo / "objects" / index).read_bytes()[:-20])
    tree = bytes.fromhex(git(repo, "rev-parse", "main^{tree}"))
    body[body.index(tree) if "graph" in index else -1] ^= 1  # a commit's tree, or an object's offset
    overwrite(file, body + hashlib.sha1(body).digest())
    assert try_git(repo, "fsck").returncode and tools.codes(repo)


def test_a_gc_of_a_repository_that_is_marked_as_damaged_is_no_all_clear(site, tools):
    repo = site.repo()
    site.run("gc", "alice/app", "--full")
    overwrite(next(repo.glob("objects/pack/*.bitmap")), b"cut")  # which a gc with nothing to do never reads
    assert tools.codes(repo)
    site.run("gc", "alice/app")
    assert "nothing to do" not in (said := site.run("gc", "alice/app").stdout) and "damaged" in said
