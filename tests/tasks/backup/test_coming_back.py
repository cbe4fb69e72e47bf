"""Every sort of repository comes back from the backup alone."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support import repos
from tests.support.lfs import add_lfs_file, checked_out
from tests.support.programs import need_root
from tests.support.repos import GIT, add_commit, du, git, is_whole, try_git, use_new_git
from tests.tasks.backup.rig import APP, back_up, files_of, owner_and_mode, refs_and_head, restored, wipe
from tests.tasks.damage.harm import complaint, packed


def furnished(repo):
    """With one of each thing that a repository can have."""
    add_commit(repo, "dev"), add_commit(repo, "refs/pull/1/head"), add_commit(repo, "caf\udce9")
    git(repo, "tag", "-am", "A release", "v1", "main")
    git(repo, "tag", "a-file", "main:data")
    git(repo, "symbolic-ref", "HEAD", "refs/heads/dev")
    git(repo, "symbolic-ref", "refs/heads/master", "refs/heads/main")
    git(repo, "config", "receive.denyDeletes", "true")
    (repo / "hooks").mkdir()
    (repo / "hooks/update").write_text("#!/bin/sh\n")
    (repo / "hooks/update").chmod(0o750)
    return repo


@pytest.mark.parametrize(
    "option", ["--object-format=sha1", "--object-format=sha256", "--ref-format=reftable"]
)
def test_refs_config_and_hooks_come_back_with_gclane_and_with_the_readmes_commands(site, monkeypatch, option):
    if "reftable" in option:
        site.env["GCLANE_GIT"] = use_new_git(monkeypatch)
    repo = furnished(site.repo(options=("--bare", option)))
    before, config = refs_and_head(repo), (repo / "config").read_bytes()
    back_up(site)
    wipe(site)
    site.said("backup", "restore", "--all")
    assert (repo / "config").read_bytes() == config and (site.home / "backup").stat().st_mode & 0o777 == 0o700

    (script,) = re.findall(r"(?s)```sh\n(.*?)```", (site.home / "backup/README.md").read_text())
    values = {"name": f"{APP}.git", "to": str(by_hand := site.home / "by-hand.git")}
    subprocess.run(["sh", "-c", script], cwd=site.home / "backup", env=repos.GIT_ENV | values, check=True)
    for each in (repo, by_hand):
        assert refs_and_head(each) == before and not complaint(each)
        assert (each / "hooks/update").stat().st_mode & 0o777 == 0o750


def test_odd_names_empty_repositories_and_the_roots_other_files_come_back(site):
    names = [
        "-rf.git",
        "a b/ta\tb.git",
        "caf\udce9/new\nline.git",
        "back\\slash\\x41.git",
        "deep/er/still/app",
    ]
    before = {name: refs_and_head(site.repo(name)) for name in names}
    empty, detached = site.repo("bob/empty.git", commits=0), site.repo("bob/detached.git")
    git(detached, "update-ref", "--no-deref", "HEAD", tip := add_commit(detached, "gone"))
    git(detached, "branch", "-D", "gone")
    (site.root / "projects.list").write_text("bob/empty.git\n")
    (site.root / "alias.git").symlink_to("bob/empty.git")
    back_up(site)
    wipe(site)
    site.said("backup", "restore", "--all")
    assert {name: refs_and_head(site.root / name) for name in names} == before
    assert git(empty, "symbolic-ref", "HEAD") == "refs/heads/main"
    assert git(detached, "rev-parse", "HEAD") == tip and not complaint(detached)
    assert (site.root / "projects.list").read_text() == "bob/empty.git\n"
    assert os.readlink(site.root / "alias.git") == "bob/empty.git"
    assert not list(site.root.rglob(".gclane*"))


def test_a_checkout_comes_back_with_its_files(site):
    work = site.repo("notes", commits=0, options=())
    (work / "kept").write_text("committed")
    git(work, "add", "."), git(work, "commit", "-qm", "Notes")
    (work / "draft").write_text("not committed")
    back_up(site)
    shutil.rmtree(work)
    site.said("backup", "restore", "notes")
    assert git(work, "status", "--porcelain") == "?? draft" and not complaint(work / ".git")


def test_forks_of_each_sort_are_stored_once_and_each_comes_back_alone_with_only_its_own(site):
    packed(parent := site.repo(), size=2_000_000)
    tips = {}
    for sort in ("local", "shared", "no-local"):
        git(site.root, "clone", "-q", "--bare", "--template=", f"--{sort}", parent, f"{sort}/app.git")
        tips[f"{sort}/app"] = add_commit(site.root / f"{sort}/app.git")
    back_up(site)
    assert (first := du(site.home / "backup")) < 2_500_000
    site.said("gc", "--full")
    back_up(site)
    assert du(site.home / "backup") - first < 100_000
    wipe(site)
    for name, tip in tips.items():
        repo = restored(site, name)
        assert [each for each in tips.values() if is_whole(repo, each)] == [tip]
        assert not (repo / "objects/info/alternates").exists()


def test_a_backup_walks_the_history_that_forks_share_once(site):
    parent, script, log = site.repo(commits=5), site.home / "logging-git", site.home / "walks"
    for name in ("bob", "carol"):
        git(site.root, "clone", "-q", "--bare", "--template=", parent, f"{name}/app.git")
        add_commit(site.root / f"{name}/app.git")
    script.write_text(
        f'#!/bin/sh\ncase "$*" in "rev-list --objects"*) tips=$(cat); echo $tips >>{log}; '
        f'printf "%s\\n" $tips | {GIT} "$@";; *) exec {GIT} "$@";; esac\n'
    )
    script.chmod(0o755)
    back_up(site, GCLANE_GIT=str(script))
    # Each is walked to list its objects, and again to prove that the backup has them.
    assert ["^" in tips for tips in log.read_text().splitlines()] == [False] * 2 + [True] * 4
    wipe(site)
    assert is_whole(restored(site, "carol/app"), "main")


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_a_shallow_or_partial_clone_comes_back_as_it_was_and_spoils_no_whole_one(site, option):
    git(origin := site.repo("zoe/app.git", commits=4), "config", "uploadpack.allowFilter", "true")
    git(site.root, "clone", "-q", "--bare", option, f"file://{origin}", cut := site.root / f"{APP}.git")

    def objects(repo):
        return sorted(git(repo, "rev-list", "--objects", "--all", "--missing=print").split("\n"))

    before = objects(cut), objects(origin)
    back_up(site)
    site.said("backup", "verify")
    wipe(site)
    site.said("backup", "restore", "--all")
    assert (objects(cut), objects(origin)) == before and before[0] != before[1]
    assert try_git(cut, "fsck").returncode == 0 and not complaint(origin)


def test_owners_and_modes_come_back(site):
    need_root()
    for number, name in enumerate(("alice", "bob")):
        repo = site.repo(f"{name}/app.git")
        subprocess.run(["chown", "-R", f"{6100 + number}:6200", repo.parent], check=True)
        repo.chmod(0o2770), repo.parent.chmod(0o750)
    paths = [
        site.root / name for name in ("alice", "bob", "alice/app.git", "bob/app.git", "bob/app.git/config")
    ]
    before = list(map(owner_and_mode, paths))
    back_up(site)
    wipe(site)
    site.said("backup", "restore", "--all")
    assert list(map(owner_and_mode, paths)) == before
    assert {path.stat().st_uid for path in (site.root / "bob").rglob("*")} == {6101}
    assert {path.stat().st_uid for path in (site.home / "backup").rglob("*")} == {0}


def test_lfs_files_come_back_with_a_repository_and_with_a_branch(site):
    repo = site.repo()
    data, old = add_lfs_file(repo).read_bytes(), (file := add_lfs_file(repo, "old")).read_bytes()
    back_up(site)
    assert checked_out(restored(site)) == data
    git(repo, "branch", "-D", "old"), git(repo, "prune"), file.unlink()
    site.said("restore", APP, "--ref", "old", "--at", "today")
    assert checked_out(repo, "old") == old


def test_a_wiki_comes_back_with_its_repository_and_a_folder_stands_for_all_in_it(site):
    for name in ("alice/app.git", "alice/app.wiki.git", "alice/other.git", "bob/app.git"):
        site.repo(name)
    back_up(site)
    assert [path.name for path in sorted(restored(site).parent.iterdir())] == ["app.git", "app.wiki.git"]
    site.said("backup", "restore", "alice", "--to", out := site.home / "all")
    assert len(list(out.glob("alice/*"))) == len(list(out.glob("*/*"))) == 3


def test_a_restore_overwrites_nothing(site):
    repo, other = site.repo(), site.repo("bob/other.git")
    back_up(site)
    add_commit(repo), shutil.rmtree(other)
    before = files_of(site.root)
    for names in (["--all"], [APP], ["bob/other", APP]):
        assert "alice/app.git" in site.said("backup", "restore", *names, status=2)
    assert files_of(site.root) == before and not other.exists()


def test_a_renamed_repository_is_not_deleted_and_has_its_earlier_days(site):
    tip = add_commit(repo := site.repo(), "topic")
    then = back_up(site)
    repo = repo.rename(repo.with_name("new.git"))
    git(repo, "branch", "-D", "topic"), git(repo, "prune")
    for _ in range(2):
        assert "repository-deleted" not in site.said("lost")
        back_up(site)
    site.said("restore", "alice/new", "--ref", "topic", "--at", then)
    assert git(repo, "rev-parse", "topic") == tip and not complaint(repo)


def test_an_unchanged_repository_starts_no_git_and_any_change_is_seen(site):
    repo, gate = site.repo(), site.home / "started"
    back_up(site)
    (wrapper := site.home / "logging-git").write_text(
        f'#!/bin/sh\necho "$PWD" >>{gate}\nexec {repos.GIT} "$@"\n'
    )
    wrapper.chmod(0o755)
    back_up(site, GCLANE_GIT=str(wrapper))
    assert str(repo) not in gate.read_text()
    times = (ref := repo / "refs/heads/main").stat()
    ref.write_text((tip := git(repo, "rev-parse", "main~")) + "\n")
    os.utime(ref, ns=(times.st_atime_ns, times.st_mtime_ns))
    back_up(site, GCLANE_GIT=str(wrapper))
    assert str(repo) in gate.read_text() and git(restored(site), "rev-parse", "main") == tip
