"""Where a repair finds what is missing, what it refuses to take, and that it can be killed."""

import os
import shutil
import signal
from itertools import count

import pytest

from gclane.repo.locks import left_by_dead_gc
from tests.support.repos import GIT, add_commit, backdate, git, is_whole, try_git
from tests.support.waiting import eventually
from tests.tasks.damage.harm import clone_of, complaint, loose_file, overwrite, packed, refs_of, rot

# The kill comes after every so many Git commands. Set it to 1 for all of them.
STRIDE = int(os.environ.get("GCLANE_TEST_KILL_STRIDE", "4"))


def objects_of(repo):
    return set(git(repo, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())


def test_a_sound_repository_is_left_alone(site, tools):
    packed(repo := site.repo())
    files = set(repo.glob("objects/**/*"))
    assert not tools.repair(repo).was_damaged and set(repo.glob("objects/**/*")) == files


def test_with_no_source_all_that_is_readable_stays_and_the_rest_is_named(site, tools):
    pack = packed(repo := site.repo())
    before, blob = objects_of(repo), git(repo, "rev-parse", "main:data")
    rot(pack)
    content = pack.read_bytes()
    assert blob in tools.failed_repair(repo) and objects_of(repo) == before - {blob}
    assert [file.read_bytes() for file in repo.glob("gclane/damaged/**/*.pack")] == [content]


@pytest.mark.parametrize("harm", ["header", "no trailer", "grown", "both files"])
def test_a_pack_that_git_refuses_to_open_needs_no_source(site, tools, harm):
    pack = packed(repo := site.repo())
    data, before = pack.read_bytes(), objects_of(repo)
    overwrite(pack, {"header": bytes(12) + data[12:], "grown": data + b"more"}.get(harm, data[:-20]))
    if harm == "both files":
        overwrite(pack, data[:-20] + bytes(20))
        overwrite(pack.with_suffix(".idx"), b"")
    assert complaint(repo)
    tools.repair(repo)
    assert not complaint(repo) and objects_of(repo) == before


@pytest.mark.parametrize("kind", ["mirror", "checkout", "bundle", "neighbour"])
def test_only_what_its_refs_reach_is_taken(site, tools, kind):
    pack = packed(repo := site.repo(commits=5))
    before, refs = objects_of(repo), refs_of(repo)
    where = site.root / "bob/lib.git" if kind == "neighbour" else site.home / "a: 'copy'"
    source = clone_of(repo, where, "--no-local", *["--mirror"] * (kind != "checkout"))
    private = add_commit(source, "private")
    (info := source / (".git" * (kind == "checkout")) / "info").mkdir(exist_ok=True)
    (info / "grafts").write_text(f"{git(repo, 'rev-parse', 'main~5')} {private}\n")
    if kind == "bundle":
        git(source, "bundle", "create", "-q", source := site.home / "all.bundle", "--all")
    pack.unlink()
    tools.repair(repo, None if kind == "neighbour" else source)
    assert not complaint(repo) and objects_of(repo) == before and refs_of(repo) == refs


def test_what_is_in_limbo_is_taken_from_there(site, tools):
    tip = add_commit(repo := site.repo(), "doomed")
    git(repo, "update-ref", "-d", "refs/heads/doomed")
    backdate(repo, 30)
    site.run("gc", "alice/app", "--full")
    (repo / "refs/heads/back").write_text(tip + "\n")
    assert "taken from limbo" in str(tools.repair(repo).notes) and is_whole(repo, "back")


def test_a_source_that_lies_about_an_object_gets_nothing_in(site, tools):
    repo = site.repo()
    shutil.copytree(repo, source := site.home / "liar.git")
    overwrite(
        loose_file(source, "main:data"),
        loose_file(source, git(source, "hash-object", "-w", "--stdin", stdin=b"forged")).read_bytes(),
    )
    loose_file(repo, "main:data").unlink()
    before = objects_of(repo)
    assert "cannot be found" in tools.failed_repair(repo, source) and objects_of(repo) == before


def test_nothing_that_a_source_names_is_run(site, tools):
    pack = packed(repo := site.repo())
    source, trap = clone_of(repo, site.home / "source.git"), site.home / "trap"
    trap.write_text(f"#!/bin/sh\ntouch {trap}.sprung\n")
    trap.chmod(0o755)
    keys = "core.fsmonitor core.pager core.sshCommand core.alternateRefsCommand uploadpack.packObjectsHook"
    for key in (*keys.split(), "gc.recentObjectsHook", "remote.origin.uploadpack", "pager.rev-list"):
        git(source, "config", key, trap)
    git(source, "config", "remote.origin.promisor", "true")
    rot(pack)
    loose_file(repo, add_commit(repo) + ":data").unlink()  # the source would fetch this one
    tools.failed_repair(repo, source)
    assert is_whole(repo, "main~") and not trap.with_suffix(".sprung").exists()


@pytest.mark.parametrize("source", ["nowhere", "config.toml", ".", " "])
def test_a_source_that_is_none_is_refused(site, source):
    site.repo()
    ran = site.run("repair", "alice/app", "--from", source)
    assert ran.returncode == 2 and "clone or" in ran.stderr


@pytest.mark.parametrize("source", ["https://example.invalid/app.git", "git@example.invalid:app.git"])
def test_an_address_is_refused_with_the_way_to_copy_it(site, source):
    site.repo()
    ran = site.run("repair", "alice/app", "--from", source)
    assert ran.returncode == 2 and "git clone --mirror" in ran.stderr


def test_a_bitmap_is_written_though_a_found_commit_leads_to_loose_objects(site, tools):
    good = clone_of(repo := site.repo(), site.home / "good.git")
    loose_file(repo, "main").unlink()
    assert [note.code for note in tools.repair(repo, good).notes] == ["found"]
    assert list(repo.glob("objects/pack/*.bitmap")) and not complaint(repo)


@pytest.mark.parametrize("name", ["gclane/app.git", "objects/pack/a:b.git"])
def test_a_repositorys_path_may_look_like_its_own_folders(site, tools, name):
    pack = packed(repo := site.repo(name))
    good = clone_of(repo, site.home / "good.git")
    rot(pack)
    assert tools.repair(repo, good).objects_found == 1 and not complaint(repo)


def test_forks_are_healed_and_share_again(site, tools):
    add_commit(repo := site.repo(), size=500_000)
    pack = packed(repo)
    forks = [clone_of(repo, site.root / f"bob/{name}.git", "--bare") for name in "ab"]
    good = clone_of(repo, site.home / "good.git")
    rot(pack)
    tools.failed_repair(repo)
    assert tools.repair(repo, good).forks_healed == 2
    for each in (repo, *forks):
        assert not complaint(each) and not tools.codes(each)
        assert (
            max(each.glob("objects/pack/*.pack"), key=lambda file: file.stat().st_nlink).stat().st_nlink == 3
        )


def test_an_empty_ref_gets_its_newest_known_value_and_is_never_guessed(site, tools):
    repo = site.repo()
    tools.check(repo)
    tip = add_commit(repo)
    good = clone_of(repo, site.home / "good.git")
    add_commit(repo, "unknown")
    for name in ("main", "unknown"):
        (repo / "refs/heads" / name).write_text("")
    assert "refs/heads/unknown" in tools.failed_repair(repo, good)
    assert git(repo, "rev-parse", "main") == tip and (repo / "refs/heads/unknown").read_text() == ""


def test_a_ref_whose_commit_is_nowhere_is_not_moved(site, tools):
    tools.check(repo := site.repo())
    loose_file(repo, tip := add_commit(repo)).unlink()
    assert tip in tools.failed_repair(repo) and (repo / "refs/heads/main").read_text() == tip + "\n"


def test_a_lost_config_keeps_everything_until_it_is_reviewed(site, tools):
    (repo := site.repo()).joinpath("config").write_text("[cut")
    tools.repair(repo)
    assert git(repo, "config", "gc.pruneExpire") == "never"


def test_a_borrower_whose_lender_was_renamed_is_made_whole(site, tools):
    fork = clone_of(lender := site.repo(), site.root / "bob/fork.git", "--bare", "--shared")
    lender.rename(site.root / "alice/renamed.git")
    tools.repair(fork)
    assert not complaint(fork) and not (fork / "objects/info/alternates").exists()


@pytest.mark.parametrize("text", ["", "garbled\n"])
def test_a_shallow_mirror_gets_its_boundary_back(site, tools, text):
    source = site.repo("../source.git", commits=4)
    git(site.root, "clone", "-q", "--bare", "--depth=2", f"file://{source}", repo := site.root / "mirror.git")
    assert not tools.codes(repo)
    boundary = (repo / "shallow").read_text()
    (repo / "shallow").write_text(text)
    tools.repair(repo)
    assert (repo / "shallow").read_text() == boundary


def test_a_checkouts_index_and_a_stale_reflog_are_repaired(site, tools):
    git(work := site.repo("work", options=()), "read-tree", "HEAD")
    gone = add_commit(work, "topic")
    git(work, "branch", "-f", "topic", "main")
    loose_file(repo := work / ".git", gone).unlink()
    overwrite(repo / "index", b"x", at=30)
    assert tools.codes(repo) == ["index"]
    tools.repair(repo)
    assert not complaint(repo) and git(work, "ls-files") == "data"


@pytest.mark.soak
def test_a_kill_at_any_moment_loses_nothing_and_the_next_repair_finishes(site, tools):
    pack = packed(model := site.repo("../model.git"))
    good = clone_of(model, site.home / "good.git")
    add_commit(model, "only-here")
    git(model, "repack", "-dq")
    add_commit(model, "only-here")
    git(model, "commit-graph", "write", "--reachable")
    tools.check(shutil.copytree(model, repo := site.root / "alice/app.git"))
    shutil.copytree(repo / "gclane", model / "gclane")
    before, refs, script = objects_of(model), refs_of(model), site.home / "dying-git"
    rot(pack)
    (model / "refs/heads/main").write_text("")
    for fatal in count(STRIDE, STRIDE):
        shutil.rmtree(repo)
        shutil.copytree(model, repo)
        (calls := site.home / "calls").write_text("")
        script.write_text(
            f'#!/bin/sh\necho >>{calls}\n{GIT} "$@"\nstatus=$?\n'
            f"[ $(wc -l <{calls}) -ge {fatal} ] && kill -9 $(cat {script}.pid)\nexit $status\n"
        )
        script.chmod(0o755)
        command = site.start("repair", "alice/app", "--from", good, GCLANE_GIT=str(script))
        script.with_suffix(".pid").write_text(str(command.pid))
        said = command.communicate()
        if command.returncode == 0:
            break
        assert command.returncode == -signal.SIGKILL, said
        eventually(lambda: not (repo / "gc.pid").exists() or left_by_dead_gc(str(repo)))
        tools.repair(repo, good)
        assert not complaint(repo) and objects_of(repo) == before and refs_of(repo) == refs
    assert fatal > 20 and not try_git(repo, "fsck").returncode
