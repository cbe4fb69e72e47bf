"""lfs prune frees what nothing names, and nothing else."""

import itertools
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from gclane.repo.lfs.store import Store
from gclane.settings import Settings
from tests.model import driver
from tests.support.clock import pass_days
from tests.support.lfs import add_lfs_file, checked_out, commit_blob, pointer_to, upload
from tests.support.programs import need, need_root
from tests.support.repos import GIT, backdate, du, git
from tests.support.waiting import eventually

APP = "alice/app"


def prune(site, *options, **keys):
    """With a grace that is over at once, since a file's ctime cannot be set back."""
    return site.said("lfs", "prune", *(options or ["--yes"]), GCLANE_GRACE="0s", **keys)


def waits_in_limbo(file):
    return not file.exists() and (file.parents[3] / "gclane-limbo" / file.name).exists()


def test_a_file_goes_through_limbo_and_the_disk_agrees(site):
    live, dead = add_lfs_file(repo := site.repo()), upload(repo, os.urandom(300_000))
    files = set(site.root.rglob("*"))
    preview = prune(site, "--dry-run")
    assert f"{dead.name}  " in preview and "in alice/app.git: no pointer names it" in preview
    assert "must be confirmed" in site.said("lfs", "prune", status=2) and set(site.root.rglob("*")) == files
    site.said("gc", "--full", "--grace", "0s", "--force")
    assert dead.exists()
    assert "moved 1 file" in prune(site) and waits_in_limbo(dead)
    assert "entered limbo within" in prune(site) and waits_in_limbo(dead)
    assert "LFS limbo: 300.0 kB" in site.said("repos")
    pass_days(site.root, 4)
    before = du(repo / "lfs")
    (job,) = site.json("lfs", "prune", "--yes")
    assert 0 <= before - du(repo / "lfs") - job["report"]["bytes_reclaimed"] <= 4096
    assert not list(repo.rglob(dead.name)) and checked_out(repo) == live.read_bytes()


def test_an_upload_waits_for_its_push_whatever_date_it_bears(site):
    file = upload(site.repo())
    backdate(site.root, 400)
    assert "whose push may still come" in site.said("lfs", "prune", "--yes") and file.exists()


def with_crlf(site, repo, pointer):
    commit_blob(repo, pointer.replace(b"\n", b"\r\n"))


def with_conflict_markers(site, repo, pointer):
    commit_blob(repo, b"<<<<<<< ours\n" + pointer + b"=======\n>>>>>>> theirs\n")


def in_another_repository(site, repo, pointer):
    commit_blob(site.repo("bob/app.wiki.git"), pointer)


def in_a_linked_repository(site, repo, pointer):
    commit_blob(outside := site.repo("../outside.git"), pointer)
    (site.root / "link.git").symlink_to(outside)


def in_no_commit(site, repo, pointer):
    git(repo, "hash-object", "-w", "--stdin", stdin=pointer)


def in_limbo(site, repo, pointer):
    blob = git(repo, "hash-object", "-w", "--stdin", stdin=pointer)
    backdate(repo, 60)
    site.said("gc", APP, "--full")
    assert list(repo.glob("gclane-limbo/*.pack")) and blob not in git(
        repo, "cat-file", "--batch-all-objects", "--batch-check"
    )


@pytest.mark.parametrize(
    "name_it",
    [with_crlf, with_conflict_markers, in_another_repository, in_a_linked_repository, in_no_commit, in_limbo],
)
def test_any_pointer_of_the_box_keeps_a_file(site, name_it):
    named, dead = upload(repo := site.repo()), upload(repo)
    name_it(site, repo, pointer_to(named.read_bytes()))
    prune(site)
    assert named.exists() and waits_in_limbo(dead)


def pointer_is_gone(other):
    blob = git(other, "rev-parse", "main:model.bin")
    (other / "objects" / blob[:2] / blob[2:]).unlink()


def pack_is_gone(other):
    git(other, "repack", "-adq")
    next(other.glob("objects/pack/*.pack")).unlink()


def index_is_gone(other):
    git(other, "repack", "-adq")
    next(other.glob("objects/pack/*.idx")).unlink()


def all_is_gone(other):
    for folder in ("objects", "refs/heads"):
        shutil.rmtree(other / folder)
        (other / folder).mkdir()


def config_is_garbled(other):
    (other / "config").write_text("[core\n")


def is_partial(other):
    git(other, "config", "remote.origin.promisor", "true")


@pytest.mark.parametrize(
    "harm", [pointer_is_gone, pack_is_gone, index_is_gone, all_is_gone, config_is_garbled, is_partial]
)
def test_no_file_goes_while_a_repository_cannot_be_searched(site, harm):
    file = upload(site.repo())
    commit_blob(other := site.repo("bob/other.git"), pointer_to(file.read_bytes()))
    site.said("check")
    harm(other)
    assert "bob/other.git" in prune(site, status=1) and file.exists()


def test_a_store_that_others_may_use_loses_nothing(site):
    (linked := site.repo("a/linked.git") / "lfs").symlink_to(upload(site.home / "shared").parents[3])
    files = [next(linked.glob("objects/*/*/*")), upload(site.repo("b/empty.git", commits=0))]
    files += upload(site.repo("c/lender.git")), upload(never := site.repo("d/never.git"))
    git(never, "config", "gc.pruneExpire", "never")
    assert prune(site, GCLANE_LENDERS="c/lender.git").count("kept 1 file") == 4
    assert all(file.exists() for file in files)


@pytest.mark.parametrize("by", ["serve", "gc", "gc alice/app", "check", "lfs prune --yes"])
def test_a_file_comes_back_unasked_when_a_pointer_names_it(site, by):
    file = upload(repo := site.repo())
    data = file.read_bytes()
    prune(site)
    pass_days(site.root, 4)
    assert waits_in_limbo(file)
    if by == "serve":
        site.serve()
    commit_blob(repo, pointer_to(data))
    eventually(file.exists) if by == "serve" else site.said(*by.split())
    assert checked_out(repo) == data


def test_leaving_puts_limbo_back(site):
    file = upload(site.repo())
    prune(site), site.said("uninstall")
    assert file.exists() and not list(site.root.rglob("gclane*"))


def test_a_push_that_lands_during_the_prune_gets_its_file_back(site, monkeypatch):
    file = upload(repo := site.repo())
    data, move, pushed = file.read_bytes(), Store.move_to_limbo, []

    def push_first(store, id):
        pushed.append(commit_blob(repo, pointer_to(data)))
        move(store, id)

    monkeypatch.setattr(Store, "move_to_limbo", push_first)
    job = driver.run_job(settings_of(site), "lfs-prune")
    assert pushed and not job.report.stores and checked_out(repo) == data


def test_what_is_confirmed_is_what_was_previewed(site):
    first, second = upload(repo := site.repo()), upload(repo)
    server = site.serve(GCLANE_GRACE="0s")

    def ask(**body):
        return server.wait(server.http.post("/v1/queues/lfs-prune/jobs", json=body).json())

    stale = ask(dry_run=True)["report"]["fingerprint"]
    commit_blob(repo, pointer_to(first.read_bytes()))
    assert "Nothing was pruned" in ask(fingerprint=stale)["error"] and second.exists()
    fresh, later = ask(dry_run=True)["report"]["fingerprint"], upload(repo)
    os.utime(later, (moment := int(fresh.partition("-")[0]) / 1000 + 0.01, moment))
    assert ask(fingerprint=fresh)["state"] == "done"
    assert first.exists() and later.exists() and waits_in_limbo(second)
    assert server.owner("alice").post("/v1/queues/lfs-prune/jobs", json={}).status_code == 403


def settings_of(site):
    return Settings(
        root=str(site.root), state=f"{site.home}/state", lock=f"{site.home}/lock", git=GIT, grace=0
    )


@pytest.mark.soak
def test_a_kill_at_any_moment_costs_no_file_and_shortens_no_limbo(site):
    live = add_lfs_file(repo := site.repo())
    dead = []
    for nth in itertools.count(1):
        dead.append(upload(repo))
        backdate(dead[-1].parent, 60)
        was_killed = driver.run_and_die(settings_of(site), nth, "lfs-prune")
        assert driver.run_job(settings_of(site), "lfs-prune").report.is_complete
        assert live.exists() and all(map(waits_in_limbo, dead))
        if not was_killed:
            break
    assert nth > 5  # the record, the folder, the date and the move


@pytest.mark.parametrize("is_giteas", [False, True])
def test_on_a_disk_with_no_block_left_the_largest_files_enter_limbo(site, is_giteas):
    need_root()
    (image := site.home / "disk").touch()
    os.truncate(image, 16 << 20)
    subprocess.run([need("mkfs.ext4", "/sbin"), "-q", "-m0", "-b4096", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, site.root], check=True)
    try:
        live = add_lfs_file(repo := site.repo())
        dead = [upload(repo, os.urandom(size)) for size in (*range(1000, 1070), 1_000_000)]
        content, store = dead[-1].read_bytes(), Store(str(site.root / "store"), is_giteas=True)
        os.mkdir(store.folder)
        with dead[-1].open("rb") as file:
            store.receive(dead[-1].name, file)
        with suppress(OSError), open(site.root / "filler", "wb", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass
        os.sync()
        with pytest.raises(OSError, match="No space"):
            for number in range(1000):
                (site.root / f"filler{number}").mkdir()
        if is_giteas:
            store.move_to_limbo(dead[-1].name)
            assert os.listdir(store.limbo) == [dead[-1].name] and not list(store.files())
            assert Path(store.limbo, dead[-1].name).read_bytes() == content
            return
        assert "too full for limbo to list" in prune(site, status=1) and waits_in_limbo(dead[-1])
        assert "deleted" in site.run("lfs", "prune", "--yes", "--empty-limbo", GCLANE_GRACE="0s").stdout
        assert shutil.disk_usage(site.root).free > 1_000_000
        prune(site)
        assert live.exists() and not any(file.exists() for file in dead)
    finally:
        subprocess.run(["umount", "-l", site.root], check=True)
