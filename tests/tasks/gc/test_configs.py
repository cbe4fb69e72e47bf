"""Git configs outside the repository count for how long things are kept, and for nothing else."""

import time

import pytest

from gclane.util.units import DAY
from tests.support.repos import add_commit, backdate, git, is_whole


@pytest.fixture(params=["home", "xdg", "included", "system", "gitea"])
def outer(request, site, monkeypatch):
    """Writes one of the config files that Git reads for these repositories."""
    paths = {"home": ".gitconfig", "xdg": "git/config", "gitea": "home/.gitconfig"}
    (file := site.home / paths.get(request.param, "other")).parent.mkdir(exist_ok=True)
    if request.param == "included":
        (site.home / ".gitconfig").write_text(f'[includeIf "gitdir:{site.root}/"]\npath = ~/other\n')
    if request.param == "system":
        monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(file))
        monkeypatch.delenv("GIT_CONFIG_NOSYSTEM", raising=False)
    return lambda text: file.write_text(f"[receive]\nprocReceiveRefs = refs/for\n{text}\n")


def with_old_reflog_entry(site):
    """A commit that only a reflog entry from 100 days ago holds."""
    repo = site.repo()
    tip, main = add_commit(repo, "doomed"), git(repo, "rev-parse", "main")
    who = f"Test <test@example.invalid> {int(time.time() - 100 * DAY)} +0000"
    (repo / "logs/refs/heads").mkdir(parents=True)
    (repo / "logs/refs/heads/main").write_text(f"{tip} {main} {who}\tforced\n")
    site.abandon(repo, 100)
    return repo, tip


def test_a_longer_prune_expire_wins_over_the_repositorys_own(site, outer):
    repo, tip = site.with_garbage()
    git(repo, "config", "gc.pruneExpire", "1.day.ago")
    outer("[gc]\npruneExpire = never")
    assert "never-pruned" in site.notes(repo, full=True) and is_whole(repo, tip)


def test_a_longer_reflog_expire_wins(site, outer):
    repo, tip = with_old_reflog_entry(site)
    outer("[gc]\nreflogExpire = never\nreflogExpireUnreachable = never")
    site.gc(repo, full=True, grace=0)
    assert is_whole(repo, tip)
    outer("")
    site.gc(repo, full=True, grace=0)
    assert not is_whole(repo, tip)


def test_a_shorter_expiry_is_ignored(site):
    repo, tip = site.with_garbage(days=1)
    (site.home / ".gitconfig").write_text("[gc]\npruneExpire = now\n")
    assert "in-grace" in site.notes(repo, full=True) and is_whole(repo, tip)


def test_a_global_config_that_cannot_be_read_keeps_everything(site):
    repo, tip = with_old_reflog_entry(site)
    (site.home / ".gitconfig").write_text("[gc\n")
    assert "cannot be read" in site.notes(repo, full=True, grace=0)["never-pruned"]
    assert is_whole(repo, tip) and (repo / "logs/refs/heads/main").read_text()


def test_no_program_that_a_global_config_names_is_run(site):
    repo, tip = site.with_garbage()
    (site.home / ".gitconfig").write_text(f"[gc]\nrecentObjectsHook = touch {site.home}/ran\n")
    assert "never-pruned" in site.notes(repo, full=True)
    assert is_whole(repo, tip) and not (site.home / "ran").exists()


@pytest.mark.parametrize("key", ["core.excludesFile", "include.path"])
def test_a_path_from_the_home_folder_is_understood(site, key):
    git(repo := site.repo(), "config", key, "~/file")
    assert "repack-full" in site.run(repo, full=True).steps


def test_an_extension_that_is_not_known_keeps_everything(site):
    repo, tip = site.with_garbage()
    git(repo, "config", "extensions.futureRefs", "true")  # in format 0, Git itself ignores it
    assert "futurerefs" in site.notes(repo, full=True)["never-pruned"] and is_whole(repo, tip)


@pytest.mark.parametrize("name", ["refs", "refs/heads"])
def test_refs_behind_a_symlink_keep_everything(site, name):
    repo = site.repo()
    tip = site.packed_branch(repo)
    (repo / name).symlink_to((repo / name).rename(site.home / "refs"))
    site.abandon(repo)
    notes = site.run(repo, full=True).notes  # newer Gits' fsck refuses the symlink itself
    assert "never-pruned" in {note.code for note in notes} and is_whole(repo, tip)


@pytest.mark.parametrize("worktree", [False, True])
def test_a_stopped_rebase_keeps_its_autostash(site, worktree):
    repo = checkout = site.repo("work", options=())
    git(repo, "reset", "-q", "--hard")
    if worktree:
        git(repo, "worktree", "add", "-q", checkout := site.home / "linked")
    (checkout / "data").write_text("in no commit")
    git(checkout, "-c", "sequence.editor=sed -i 1s/pick/edit/", "rebase", "-qi", "--autostash", "HEAD~")
    backdate(repo, 30)
    site.gc(repo, full=True, grace=0)
    git(checkout, "rebase", "--abort")
    assert (checkout / "data").read_text() == "in no commit"
