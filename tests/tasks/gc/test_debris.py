import shutil

import pytest

from gclane.repo.survey import LIMBO
from tests.support.repos import add_commit, backdate, count_loose, git, is_whole

DEBRIS = [
    "HEAD.lock",
    "config.lock",
    "gc.log",
    "packed-refs.lock",
    "packed-refs.new",
    "shallow_abcdef",
    "info/refs_abcdef",
    "logs/refs/heads/main.lock",
    "refs/heads/main.lock",
    "objects/17/tmp_obj_abcdef",
    "objects/incoming-abcdef/pack/tmp_pack_abcdef",
    "objects/tmp_objdir-incoming-abcdef/17/half",
    "objects/info/commit-graph.lock",
    "objects/info/commit-graphs/commit-graph-chain.lock",
    "objects/info/commit-graphs/tmp_graph_abcdef",
    "objects/pack/.tmp-12-pack-abc.pack",
    "objects/pack/multi-pack-index.lock",
    "objects/pack/pack-gone.idx",
    "objects/pack/tmp_pack_abcdef",
]


def scatter(repo, names, days):
    for name in names:
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text("left over")
    backdate(repo, days)


def present(repo, names):
    return [name for name in names if (repo / name).exists()]


def test_old_debris_goes_and_the_work_then_happens(site):
    repo = site.repo()
    scatter(repo, DEBRIS, days=4)
    report = site.gc(repo)
    assert present(repo, DEBRIS) == [] and count_loose(repo) == 0
    assert {"clear-debris", "pack-refs", "write-commit-graph"} <= set(report.steps)


def test_what_a_live_writer_may_own_stays_and_the_report_says_what_it_blocked(site):
    repo = site.repo()
    scatter(repo, DEBRIS, days=0)
    report = site.run(repo)
    assert present(repo, DEBRIS) == DEBRIS and report.steps == ("pack-loose",)
    blocked = [note.message.split()[0] for note in report.notes if note.code == "locked"]
    assert blocked == ["pack-refs", "write-bitmap", "write-commit-graph"]


def test_what_is_not_debris_stays_however_old(site):
    repo, names = site.repo(), ["index.lock", "hooks/tmp_x", "lfs/tmp/tmp_x", "objects/pack/notes.txt"]
    scatter(repo, names, days=400)
    site.gc(repo, full=True)
    assert present(repo, names) == names


def test_a_quarantine_is_as_young_as_its_newest_file(site):
    repo, name = site.repo(), "objects/tmp_objdir-incoming-abcdef/pack/tmp_pack_abcdef"
    scatter(repo, [name], days=10)
    (repo / name).touch()
    site.gc(repo)
    assert (repo / name).exists()


def test_empty_ref_folders_go_short_of_the_namespace(site):
    repo = site.repo()
    (repo / "refs/changes/01/1").mkdir(parents=True)
    backdate(repo, 2)
    (repo / "refs/pull/2").mkdir(parents=True)
    site.gc(repo)
    assert present(repo, ["refs/changes/01", "refs/pull/2", "refs/tags"]) == ["refs/pull/2", "refs/tags"]


@pytest.mark.parametrize(
    ("text", "stays"), [("receive-pack 12 on box\n", False), ("do not touch", True), ("", True)]
)
def test_only_a_dead_transfers_keep_file_goes(site, text, stays):
    repo = site.repo()
    tip = site.packed_branch(repo)
    keep = next(repo.glob("objects/pack/*.pack")).with_suffix(".keep")
    keep.write_text(text)
    site.abandon(repo)
    add_commit(repo, "other")
    notes = site.notes(repo, full=True, grace=0)
    assert (keep.exists(), is_whole(repo, tip), "kept" in notes) == (stays, stays, stays)


def test_a_pack_that_lost_its_index_gets_a_new_one(site):
    repo = site.repo()
    tip = site.packed_branch(repo)
    next(repo.glob("objects/pack/*.idx")).unlink()
    backdate(repo, 2)
    site.gc(repo)
    assert is_whole(repo, tip)


def test_a_pack_that_cannot_be_indexed_leaves_through_limbo(site):
    repo = site.repo()
    scatter(repo, ["objects/pack/pack-torn.pack"], days=2)
    assert "in-limbo" in site.notes(repo)
    assert (repo / LIMBO / "pack-torn.pack").read_text() == "left over"
    assert site.restore(repo).bytes_restored == 0


@pytest.mark.parametrize("prefix", [".tmp-12-", ".tmp-gclane-12-"])
@pytest.mark.parametrize("only_copy", [True, False])
def test_a_finished_temporary_pack_goes_only_if_it_is_not_the_only_copy(site, prefix, only_copy):
    repo = site.repo()
    site.gc(repo, full=True)
    for file in list(repo.glob("objects/pack/pack-*")):
        (shutil.move if only_copy else shutil.copy)(file, file.with_name(prefix + file.name))
    git(repo, "fsck", "--full")
    backdate(repo, 2)
    site.gc(repo)
    assert not list(repo.glob("objects/pack/.tmp*"))
