"""Every kind of repository, who the work is done as, and what must never run."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from gclane.git.program import find_git
from tests.support import repos
from tests.support.programs import lacking, need, need_root
from tests.support.repos import add_commit, backdate, count_loose, git, gits_files, is_whole

NOBODY = 65534


@pytest.fixture
def new_git(site, monkeypatch):
    program, version = find_git(os.environ.get("GCLANE_TEST_NEW_GIT", repos.GIT))
    if version < (2, 54):
        lacking("Git 2.54 or newer, named by GCLANE_TEST_NEW_GIT")
    monkeypatch.setattr(repos, "GIT_COMMAND", [program, *repos.GIT_COMMAND[1:]])
    site.policy = replace(site.policy, git=program)


@pytest.mark.parametrize(
    "options",
    [
        {"options": ("--bare", "--object-format=sha256")},
        {"options": ("--bare", "--ref-format=reftable")},
        {"name": "-rf/a b\n\t'\"$(x)*:é.git"},
        {"name": os.fsdecode(b"caf\xe9/\\x41.git")},
    ],
    ids=["sha256", "reftable", "odd name", "not utf-8"],
)
def test_it_is_packed_given_a_grace_and_pruned(site, request, full, options):
    if "reftable" in str(options):
        request.getfixturevalue("new_git")
    repo = site.repo(**options)
    tip = site.packed_branch(repo)
    add_commit(repo)
    backdate(repo, 60)
    shutil.copytree(repo, quiet := site.root / "quiet.git")
    git(repo, "update-ref", "-d", "refs/heads/doomed")
    site.gc(repo, full=full)
    assert count_loose(repo) == 0 and is_whole(repo, tip)
    assert site.gc(repo).steps == ()
    site.gc(repo, grace=0)
    assert not is_whole(repo, tip)
    site.abandon(quiet)
    site.gc(quiet, full=full)
    assert not is_whole(quiet, tip)


def test_an_empty_repository_needs_nothing(site, full):
    assert site.gc(site.repo(commits=0), full=full).steps == ()


def test_a_repository_whose_last_branch_went_is_emptied(site):
    repo = site.repo()
    site.gc(repo)
    git(repo, "update-ref", "-d", "refs/heads/main")
    site.gc(repo, grace=0)
    assert not list(repo.glob("objects/pack/*"))


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none", "--filter=tree:0"])
def test_a_clone_that_lacks_objects_is_maintained_without_its_origin(site, full, option):
    origin = site.repo("../origin.git", commits=3)
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(site.root, "clone", "-q", "--bare", option, f"file://{origin}", repo := site.root / "clone.git")
    git(repo, "config", "remote.origin.uploadpack", f"touch {site.home}/ran; false")
    for _ in range(3):
        add_commit(repo)
        backdate(repo, 30)
        assert ("partial" in site.notes(repo, full=full)) == ("filter" in option)
    assert count_loose(repo) == 0 and not (site.home / "ran").exists()


@pytest.mark.parametrize(
    "holder", ["hidden ref", "replaced", "grafted", "tag of a blob", "reflog", "detached HEAD"]
)
def test_whatever_holds_an_object_keeps_it(site, holder):
    repo = site.repo()
    wanted = add_commit(repo, "doomed")
    if holder == "hidden ref":
        git(repo, "update-ref", "refs/pull/1/head", wanted)
        git(repo, "config", "transfer.hideRefs", "refs/pull")
    elif holder in ("replaced", "grafted"):
        child = add_commit(repo, "doomed")
        git(repo, "update-ref", "refs/heads/child", child)
        if holder == "replaced":
            git(repo, "replace", child, "main")
        else:
            (repo / "info").mkdir()
            (repo / "info/grafts").write_text(child + "\n")
    elif holder == "tag of a blob":
        git(repo, "tag", "-am", "A key", "key", wanted := git(repo, "rev-parse", "doomed:data"))
    elif holder == "reflog":
        for tip in (wanted, "main"):
            git(repo, "update-ref", "--create-reflog", "refs/heads/moved", tip)
    else:
        git(repo, "update-ref", "--no-deref", "HEAD", wanted)
    site.abandon(repo)
    assert "put-back" not in site.notes(repo, full=True, grace=0)
    assert is_whole(repo, wanted)


@pytest.mark.parametrize("kind", ["checkout", "bare", "reftable"])
def test_linked_worktrees_keep_their_heads_indexes_and_private_refs(site, request, kind):
    options = {"checkout": (), "bare": ("--bare",), "reftable": ("--ref-format=reftable",)}[kind]
    if kind == "reftable":
        request.getfixturevalue("new_git")
    repo, tree = site.repo("work", options=options), site.home / "tree"
    git(repo, "config", "core.logAllRefUpdates", "false")
    head, private, dead = (add_commit(repo, name) for name in ("a", "b", "c"))
    git(repo, "worktree", "add", "-q", "--detach", tree, head)
    git(tree, "update-ref", "refs/bisect/bad", private)
    (tree / "staged").write_text("only in the index")
    git(tree, "add", "staged")
    git(repo, "branch", "-D", "a", "b", "c")
    wanted = [head, private, git(tree, "rev-parse", ":staged")]
    tree.rename(site.home / "unplugged")
    backdate(repo, 30)
    assert "put-back" not in site.notes(repo, full=True)
    assert all(is_whole(repo, each) for each in wanted) and not is_whole(repo, dead)


def test_a_keep_file_that_appears_during_the_repack_is_honoured(site):
    repo, tip = site.with_garbage()
    (pack,) = repo.glob("objects/pack/*.pack")
    site.intercept("pack-objects", after=f"touch {pack.with_suffix('.keep')}")
    site.gc(repo, full=True)
    assert pack.exists() and is_whole(repo, tip)


@pytest.mark.parametrize("mode", [0o700, 0o755, 0o2770])
def test_root_works_as_the_owner_and_keeps_files_as_readable(site, mode):
    need_root()
    repo, _ = site.with_garbage()
    git(repo, "repack", "-dq", "--cruft")
    add_commit(repo)
    for path in (repo, *repo.rglob("*")):
        os.chown(path, NOBODY, NOBODY)
        path.chmod(mode if path.is_dir() else mode & 0o666)
    umask = os.umask(0o077)
    try:
        assert "in-limbo" in site.notes(repo)
        site.restore(repo)
        site.gc(repo, full=True)
    finally:
        os.umask(umask)
    assert {path.stat().st_uid for path in repo.rglob("*")} == {NOBODY}
    for path in gits_files(repo):
        status = path.stat()
        assert (status.st_uid, status.st_gid, status.st_mode & 0o444) == (NOBODY, NOBODY, mode & 0o444), path
        assert not path.is_dir() or status.st_mode & 0o777 == mode & 0o777, path


def test_root_that_cannot_become_the_owner_does_not_work_as_itself(site):
    need_root()
    repo = site.repo()
    subprocess.run(["chown", "-R", "54321:54321", repo], check=True)
    gc = "from gclane import *; import sys; gc_one(GcOrder(sys.argv[1]), Context())"
    command = [need("setpriv"), "--bounding-set=-setuid", sys.executable, "-c", gc, repo]
    assert "AmbientCapabilities" in subprocess.run(command, capture_output=True, text=True).stderr
    assert {path.stat().st_uid for path in repo.rglob("*")} == {54321}


def test_a_group_shared_repository_may_hold_other_members_files(site):
    need_root()
    repo, tip = site.with_garbage(options=("--bare", "--shared=group"))
    git(repo, "repack", "-dq", "--cruft")
    add_commit(repo)
    subprocess.run(["chown", "-R", f"{NOBODY - 1}:{NOBODY}", repo], check=True)
    os.chown(repo, NOBODY, NOBODY)
    assert "in-limbo" in site.notes(repo)
    assert site.restore(repo).tips == (tip,) and count_loose(repo) == 0


def test_root_lends_the_owner_no_rights(site):
    need_root()
    repo, roots = site.repo(), site.home / "roots"
    roots.mkdir()
    (roots / "tmp_precious").touch()
    backdate(roots, 30)
    (repo / "objects/info/commit-graphs").symlink_to(roots)
    subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", repo], check=True)
    assert "Permission denied" in str(site.failure(repo))
    assert os.listdir(roots) == ["tmp_precious"]


@pytest.mark.parametrize("newest", [False, True], ids=["git under test", "new git"])
def test_nothing_that_the_repository_or_the_environment_names_is_run(site, request, monkeypatch, newest):
    if newest:
        request.getfixturevalue("new_git")
    repo, tip = site.with_garbage(name="work", options=())
    git(repo, "read-tree", "main")
    program = site.home / "hooks/reference-transaction"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\ntouch {site.home}/ran\n")
    program.chmod(0o755)
    shutil.copytree(program.parent, repo / ".git/hooks")
    included = site.home / "included"
    included.write_text(
        f"[core]\nhooksPath={program.parent}\nfsmonitor={program}\nalternateRefsCommand={program}\npager={program}\n"
        f'[hook "Mixed.Case"]\nevent=reference-transaction\ncommand={program}\n'
        f"[gc]\nrepackFilterTo={site.home}/ran\n"
    )
    git(repo, "config", "include.path", included)
    for name in (
        "GIT_CONFIG_GLOBAL",
        "GIT_CONFIG_SYSTEM",
        "GIT_DIR",
        "GIT_OBJECT_DIRECTORY",
        "GIT_EXEC_PATH",
    ):
        monkeypatch.setenv(name, str(included))
    monkeypatch.setenv("GIT_TRACE", str(site.home / "ran"))
    assert "pack-refs" in site.run(repo, full=True, grace=0).steps
    assert not (site.home / "ran").exists() and not is_whole(repo, tip)
