"""Damage and a full disk end a job with the cause, and cost no object."""

import os
import subprocess
from contextlib import suppress

import pytest

from gclane.hosts.opening import open_repository
from gclane.repo.objects import packs
from gclane.repo.objects.sets import ObjectSet
from gclane.util.errors import ErrorCode
from gclane.util.units import MIB
from tests.support.programs import lacking
from tests.support.repos import add_commit, backdate, count_loose, git, is_whole


def object_files(repo):
    return {*repo.glob("objects/??/*"), *repo.glob("objects/pack/*")}


def loose_file(repo, name):
    id = git(repo, "rev-parse", name)
    return repo / "objects" / id[:2] / id[2:]


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0xFF
    path.unlink()
    path.write_bytes(data)


def fails_harmlessly(site, repo, **options):
    before = object_files(repo)
    failure = site.failure(repo, **options)
    assert failure.code is ErrorCode.DAMAGED, failure
    for gone in before - object_files(repo):  # a loose object may have been packed before the damage showed
        git(repo, "cat-file", "-p", gone.parent.name + gone.name)
    return str(failure)


@pytest.mark.parametrize("text", ["", "nonsense\n", "1" * 40 + "\n"])
def test_a_broken_ref_is_named(site, full, text):
    repo = site.repo()
    add_commit(repo, "topic")
    (repo / "refs/heads/topic").write_text(text)
    backdate(repo, 60)
    assert "refs/heads/topic" in fails_harmlessly(site, repo, full=full)


@pytest.mark.parametrize("name", ["packed-refs", "HEAD", "config", "index"])
def test_a_garbled_file_of_gits_fails_the_job(site, name):
    repo = site.repo()
    git(repo, "pack-refs", "--all")
    (repo / name).write_text("[garbled" * 20)
    backdate(repo, 60)
    fails_harmlessly(site, repo, full=True)


@pytest.mark.parametrize("name", ["main~", "main^{tree}", "main:data"])
@pytest.mark.parametrize("harm", ["missing", "empty", "corrupt"])
def test_a_bad_loose_object_fails_the_job(site, full, name, harm):
    repo = site.repo()
    file = loose_file(repo, name)
    flip(file, 20)
    if harm == "missing":
        file.unlink()
    elif harm == "empty":
        file.write_bytes(b"")
    fails_harmlessly(site, repo, full=full)


def test_a_gap_in_unreachable_history_is_no_damage(site, full):
    repo = site.repo()
    add_commit(repo, "doomed")
    loose_file(repo, "doomed^{tree}").unlink()
    git(repo, "update-ref", "-d", "refs/heads/doomed")
    site.gc(repo, full=full)
    assert count_loose(repo) == 0


@pytest.mark.parametrize(("suffix", "at"), [("pack", 200), ("idx", 1032 + 6 * 24 + 2), ("idx", 9)])
def test_a_good_loose_copy_outlives_a_corrupt_packed_one(site, full, suffix, at):
    repo = site.repo()
    git(repo, "pack-objects", "--all", "objects/pack/pack")
    flip(next(repo.glob(f"objects/pack/*.{suffix}")), at)
    fails_harmlessly(site, repo, full=full)


def test_a_good_copy_in_a_small_pack_outlives_a_corrupt_large_one(site):
    repo = site.repo()
    large, small = site.large_pack_and_a_copy(repo)
    add_commit(repo)
    flip(large, 250_000)
    assert large.name in fails_harmlessly(site, repo) and small.exists()


def test_a_corrupt_kept_pack_does_not_cost_the_good_copy(site):
    repo = site.repo()
    add_commit(repo, size=50_000)
    git(repo, "repack", "-adq")
    (good,) = repo.glob("objects/pack/*.pack")
    add_commit(repo)
    kept = repo / f"objects/pack/pack-{git(repo, 'pack-objects', '--all', 'objects/pack/pack')}.pack"
    git(repo, "prune-packed")
    kept.with_suffix(".keep").touch()
    flip(kept, 30_000)
    assert kept.name in fails_harmlessly(site, repo, full=True)
    assert good.exists()


def test_corruption_is_not_copied_into_a_new_pack(site, full):
    repo = site.repo(commits=0)
    for _ in range(2):
        add_commit(repo, size=50_000)
        git(repo, "repack", "-dq")
    flip(next(repo.glob("objects/pack/*.pack")), 30_000)
    fails_harmlessly(site, repo, full=full)


def test_no_file_is_deleted_unless_another_pack_holds_all_of_it(site):
    repo = site.repo()
    git(repo, "repack", "-dq")
    (first,) = repo.glob("objects/pack/*.pack")
    site.packed_branch(repo := site.repo("other.git", commits=0))
    for file in first.parent.glob("pack-*"):
        os.link(file, repo / "objects/pack" / file.name)
    add_commit(repo)
    before = object_files(repo)
    with open_repository("other.git", site.policy) as work:
        one, other = (pack.stem for pack in work.survey().packs)
        packs.retire(work, [one, other], packs.VerifiedPacks(work, [one]))
        packs.unlink_loose(work, ObjectSet.loose(work), packs.VerifiedPacks(work, [one, other]))
    assert object_files(repo) == before


def test_indexes_that_name_what_is_gone_are_rebuilt(site):
    repo = site.repo()
    add_commit(repo, "doomed")
    site.gc(repo)
    git(repo, "update-ref", "-d", "refs/heads/doomed")
    old = list(repo.glob("objects/pack/pack-*"))
    git(repo, "pack-objects", "--all", "objects/pack/pack")
    for file in old:
        file.unlink()
    for _ in range(3):
        add_commit(repo)
    site.gc(repo)
    git(repo, "rev-list", "--test-bitmap", "main")


@pytest.fixture
def small_disk(site):
    """Mounts 8 MiB on the root. Calling it fills all but so many bytes."""
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", site.root], capture_output=True
    ).returncode:
        lacking("the right to mount a tmpfs")

    def fill(spare):
        with (site.root / "filler").open("wb", buffering=0) as filler:
            with suppress(OSError):
                while filler.write(bytes(MIB)):
                    pass
            filler.truncate(filler.tell() - spare)

    yield fill
    subprocess.run(["umount", site.root], check=True)


@pytest.mark.parametrize("spare", [0, MIB])
def test_a_pack_that_does_not_fit_leaves_the_disk_as_it_was(site, small_disk, full, spare):
    repo = site.repo()
    tip = add_commit(repo, size=2 * MIB)
    small_disk(spare)
    before = object_files(repo)
    assert site.failure(repo, full=full).code is ErrorCode.NO_SPACE
    assert object_files(repo) == before and is_whole(repo, tip)
    (site.root / "filler").unlink()
    site.gc(repo, full=full)
    assert count_loose(repo) == 0


def test_on_a_full_disk_debris_makes_room_for_the_rest(site, small_disk):
    repo = site.repo()
    (repo / "objects/pack/tmp_pack_old").write_bytes(bytes(MIB))
    backdate(repo, 2)
    small_disk(0)
    assert site.gc(repo).steps[:2] == ("clear-debris", "pack-loose")


def test_what_fits_is_done_and_the_rest_is_noted(site, small_disk):
    repo = site.repo()
    site.packed_branch(repo, size=3 * MIB)
    site.abandon(repo)
    add_commit(repo)
    small_disk(MIB)
    assert any("repack-full is left out" in note.message for note in site.gc(repo).notes)
    assert count_loose(repo) == 0


def test_a_repack_that_nears_the_floor_is_stopped(site, small_disk):
    repo = site.repo()
    site.intercept(
        "pack-objects", before="touch objects/pack/tmp_pack_big; head -c 6M /dev/zero >filler; sleep 600"
    )
    assert "fell below" in str(site.failure(repo))
    assert not list(repo.glob("objects/pack/*"))


@pytest.mark.parametrize(
    "fault",
    [
        "kill -9 $$",
        "echo 'fatal: Out of memory, malloc failed'; exit 128",
        "echo 'fatal: write error: No space left on device'; echo 'fatal: corrupt'; exit 128",
    ],
    ids=["killed", "memory", "space"],
)
def test_a_failure_that_passes_is_no_damage_and_sets_no_pack_aside(site, fault):
    git(repo := site.repo(), "repack", "-adq")
    next(repo.glob("objects/pack/*.idx")).unlink()
    backdate(repo, 2)
    site.intercept("index-pack", before=fault)
    site.failure(repo)
    assert not (repo / "gclane-limbo").exists() and list(repo.glob("objects/pack/*.pack"))
    site.gc(repo)
    assert is_whole(repo, "main")


def test_gits_word_alone_does_not_make_a_sound_repository_damaged(site):
    site.intercept("pack-objects", before="echo 'fatal: bad, missing and corrupt'; exit 128")
    assert site.failure(site.repo()).code is ErrorCode.CRASHED
