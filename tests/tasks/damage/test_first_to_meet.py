"""Damage that no check has marked, met by another job, or in a repository that has no record yet."""

import shutil

import pytest

from tests.support.repos import add_commit, backdate, git, is_whole
from tests.tasks.damage.harm import clone_of, complaint, loose_file, overwrite, refs_of


def age_and_collect(site, repo):
    for _ in range(3):
        backdate(repo, 30)
        site.said("gc", "alice/app", "--full")


def test_find_does_not_trust_a_rotten_index(site, tools):
    blob = git(repo := site.repo(), "rev-parse", "main:data")
    git(repo, "repack", "-adq")
    (index,) = repo.glob("objects/pack/*.idx")
    at = (old := index.read_bytes()).index(bytes.fromhex(blob)) + 19
    overwrite(index, bytes([old[at] ^ 1]), at)
    assert "found in 1" in (said := site.said("find", blob)) and "unreachable" not in said
    assert "checksum" in site.said("erase", blob, "--yes", status=2)
    tools.repair(repo)
    assert not complaint(repo) and git(repo, "rev-parse", "main:data") == blob


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_restore_reads_what_it_would_make_reachable(site, tools, is_packed):
    add_commit(repo := site.repo(), "topic", size=200_000)
    source, file = clone_of(repo, site.home / "source.git"), loose_file(repo, "topic:data")
    assert not tools.codes(repo)
    git(repo, "branch", "-D", "topic")
    if is_packed:
        site.said("gc", "alice/app", "--full")
        file = next(repo.glob("objects/pack/*.mtimes")).with_suffix(".pack")
    overwrite(file, bytes(50), 9000)
    assert "gclane repair" in site.said("restore", "alice/app", "--ref", "topic", status=1)
    git(site.home, "clone", "-q", "--no-local", repo, "clone")
    tools.repair(repo, source)
    site.said("restore", "alice/app", "--ref", "topic")
    assert not complaint(repo)


@pytest.mark.parametrize("is_bundle", [False, True])
def test_a_source_gives_refs_only_if_it_has_a_commit_in_common(site, tools, is_bundle):
    repo, stranger = site.repo(commits=3), site.repo("../stranger.git", commits=0)
    add_commit(stranger, size=1234)
    tip = add_commit(ahead := clone_of(repo, site.home / "ahead.git"))
    if is_bundle:
        for each in (stranger, ahead):
            git(each, "bundle", "create", "-q", each.with_suffix(".bundle"), "--all")
        stranger, ahead = (each.with_suffix(".bundle") for each in (stranger, ahead))
    overwrite(repo / "refs/heads/main", b"")
    assert "no commit in common" in tools.failed_repair(repo, stranger)
    tools.repair(repo, ahead)
    assert git(repo, "rev-parse", "main") == tip and "warning" not in site.said("status")


def test_commits_that_a_stale_source_leaves_without_a_name_are_kept(site, tools):
    stale = clone_of(repo := site.repo(), site.home / "stale.git")
    tip = add_commit(repo)
    overwrite(repo / "refs/heads/main", b"")
    tools.repair(repo, stale)
    age_and_collect(site, repo)
    assert is_whole(repo, tip) and "lost refs to damage" in site.said("status")


def test_a_second_source_adds_the_refs_that_the_first_did_not_have(site, tools, new_git):
    add_commit(repo := site.repo(options=("--bare", "--ref-format=reftable")), "topic")
    refs, full = refs_of(repo), clone_of(repo, site.home / "full.git")
    git(poor := clone_of(repo, site.home / "poor.git"), "branch", "-D", "topic")
    git(repo, "pack-refs")
    overwrite(table := max(repo.glob("reftable/*.ref")), table.read_bytes()[:40])
    assert "refs-missing" in {note.code for note in tools.repair(repo, poor).notes}
    assert tools.repair(repo, full).was_damaged
    assert refs_of(repo) == refs and "warning" not in site.said("status")


@pytest.mark.parametrize("main_is_loose", [False, True])
def test_packed_refs_was_emptied_before_gclane_came(site, tools, main_is_loose):
    tip = add_commit(repo := site.repo(commits=4), "topic")
    git(repo, "pack-refs", "--all")
    if main_is_loose:
        add_commit(repo)
    refs, source = refs_of(repo), clone_of(repo, site.home / "source.git")
    overwrite(repo / "packed-refs", b"")
    assert "--accept" in site.said("check", "alice/app")
    age_and_collect(site, repo)
    assert is_whole(repo, tip)
    tools.repair(repo, source)
    assert refs_of(repo) == refs and "warning" not in site.said("status")


def test_an_empty_packed_refs_that_took_nothing_is_no_alarm(site):
    (site.repo() / "packed-refs").touch()
    assert "--accept" not in site.said("check", "alice/app")


def test_a_source_brings_no_deleted_branch_back_to_a_sound_repository(site, tools):
    add_commit(repo := site.repo(commits=4), "topic")
    source = clone_of(repo, site.home / "source.git")
    git(repo, "branch", "-D", "topic")
    refs = refs_of(repo)
    assert not tools.repair(repo, source).was_damaged and refs_of(repo) == refs


@pytest.mark.parametrize("folder", ["refs", "refs/heads"])
def test_a_folder_of_refs_was_gone_before_gclane_came(site, tools, folder):
    git(repo := site.repo(commits=4), "tag", "v1", "main")
    stale, tip = clone_of(repo, site.home / "stale.git"), add_commit(repo, "late")
    refs, fresh = refs_of(repo), clone_of(repo, site.home / "fresh.git")
    shutil.rmtree(repo / folder)
    tools.repair(repo, stale)
    age_and_collect(site, repo)
    assert is_whole(repo, tip)
    tools.repair(repo, fresh)
    assert refs_of(repo) == refs and "warning" not in site.said("status")


def test_a_repair_names_the_refs_of_its_source_that_it_did_not_make(site, tools):
    git(source := clone_of(repo := site.repo(), site.home / "source.git"), "tag", "v1", "main")
    (note,) = tools.repair(repo, source).notes
    assert "refs/tags/v1" in note.message and not git(repo, "tag")
