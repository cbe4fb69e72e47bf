"""The planner, on surveys that no disk was needed for."""

import pytest

from gclane.maintenance.packing.choice import packs_to_merge
from gclane.repo.config import RepoConfig
from gclane.repo.policy import GcPolicy
from gclane.repo.root.names import matches
from gclane.repo.survey import LimboPack, Pack, Survey
from gclane.tasks.gc.needs import assess, explain
from gclane.tasks.gc.plan import plan
from gclane.tasks.gc.state import GcState, SoFar
from gclane.util.units import DAY, MIB

NOW = 2_000_000_000


def pack(size, days=0, **flags):
    return Pack(f"pack-{size}", size, size // 100, NOW - days * DAY, **flags)


def cruft(days):
    return pack(1000, ages=frozenset({NOW - days * DAY}))


def limbo(days):
    return [LimboPack("parked", 1000, NOW - days * DAY)]


BASE, OLD = pack(MIB, bitmap=True), pack(MIB, days=6, bitmap=True)


def plan_input(*, full=False, grace=None, root="/srv", shape=None, tried=(), garbage=None, **found):
    tidy = {"packs": [BASE], "has_refs": True, "graph_written": NOW, "refs_changed": NOW - DAY}
    basis = "alice/app.git", Survey(**tidy | found), shape or RepoConfig(), GcPolicy(root=root), NOW
    return GcState(*basis, asked_grace=grace, full=full, so_far=SoFar(set(tried), garbage))


@pytest.mark.parametrize(
    ("found", "steps"),
    [
        ({}, ""),
        ({"packs": [], "has_refs": False, "full": True}, ""),
        ({"loose": 1}, "unlink-copies pack-loose write-commit-graph"),
        ({"loose": 1, "tried": ["unlink-copies"]}, "pack-loose write-commit-graph"),
        ({"loose": 1, "borrows": True}, "unlink-copies pack-loose"),
        ({"loose_refs": 1}, "pack-refs"),
        ({"debris": ["x"], "limbo_unchecked": True}, "clear-debris check-limbo"),
        ({"oldest_reflog": 0}, ""),
        ({"oldest_reflog": 0, "packs": [OLD]}, "expire-reflogs measure-garbage"),
        ({"reftable": True, "packs": [OLD]}, "expire-reflogs measure-garbage"),
        ({"packs": [OLD], "garbage_measured_at": NOW - 4 * DAY}, ""),
        ({"packs": [OLD], "garbage_measured_at": NOW - 6 * DAY, "refs_changed": NOW - 7 * DAY}, ""),
        ({"garbage": MIB // 11}, ""),
        ({"garbage": MIB // 9}, "repack-full expire-cruft write-commit-graph"),
        ({"full": True, "loose_refs": 1}, "repack-full expire-cruft pack-refs write-commit-graph"),
        ({"grace": 0}, "repack-full expire-cruft write-commit-graph"),
        ({"grace": 99 * DAY, "packs": [BASE, cruft(20)]}, ""),
        ({"full": True, "root": None}, "repack-full write-commit-graph"),
        ({"full": True, "shape": RepoConfig(precious=True)}, "write-commit-graph"),
        ({"full": True, "shape": RepoConfig(partial=True)}, ""),
        ({"packs": [BASE, cruft(13)]}, ""),
        ({"packs": [BASE, cruft(15)]}, "expire-cruft"),
        ({"packs": [BASE, cruft(15)], "shape": RepoConfig(own_grace=20 * DAY)}, ""),
        ({"limbo": limbo(2)}, ""),
        ({"limbo": limbo(4)}, "empty-limbo"),
        ({"limbo": limbo(4), "root": None}, ""),
        ({"packs": [BASE, pack(MIB // 20)]}, ""),
        ({"packs": [BASE, pack(MIB // 5)]}, "write-bitmap"),
        ({"packs": [pack(MIB)], "cut_history": True, "graph_written": 0}, ""),
        ({"packs": [BASE, pack(1000), pack(1001)]}, "merge-packs write-commit-graph"),
        ({"server_info_written": NOW - 1}, "update-server-info"),
    ],
)
def test_plan(found, steps):
    planned = plan(plan_input(**found))
    assert [each.step.name for each in planned] == steps.split() and all(each.reason for each in planned)


@pytest.mark.parametrize(
    ("packs", "merged"),
    [
        ([pack(1), pack(2), pack(6), pack(18)], []),
        ([pack(2), pack(3), pack(100)], [2, 3]),
        ([pack(2), pack(3), pack(9), pack(100)], [2, 3, 9]),
        ([pack(2), pack(3, kept=True), pack(3, promisor=True), cruft(1)], []),
        ([pack(MIB, shared=True), pack(MIB + 1)], []),
        ([pack(2, shared=True), pack(3)], [2, 3]),
    ],
)
def test_packs_are_merged_until_each_doubles_the_smaller_ones(packs, merged):
    assert [each.size for each in packs_to_merge(plan_input(packs=packs))] == merged


@pytest.mark.parametrize(
    ("found", "needy"),
    [
        ({"loose": 999, "loose_refs": 20}, False),
        ({"loose": 1000}, True),
        ({"loose_refs": 250}, True),
        ({"packs": [pack(100 + extra) for extra in range(7)]}, False),
        ({"packs": [pack(100 + extra) for extra in range(8)]}, True),
        ({"gc_locked": True}, True),
        ({"packs": [OLD]}, True),
        ({"packs": [cruft(15)]}, True),
        ({"packs": [cruft(15)], "expired": NOW - 60}, False),
        ({"packs": [cruft(15)], "root": None}, False),
        ({"limbo": limbo(4)}, True),
        ({"limbo": limbo(4), "expired": NOW - 60}, False),
        ({"limbo": limbo(4), "expired": NOW - 4 * DAY}, True),
    ],
)
def test_a_sweep_has_thresholds(found, needy):
    assert bool(assess(plan_input(**found)).reasons) == needy


@pytest.mark.parametrize(
    ("found", "codes"),
    [
        ({}, ""),
        ({"root": None}, "no-root"),
        ({"root": None, "shape": RepoConfig(precious=True)}, "no-root precious"),
        ({"packs": [cruft(1)], "limbo": limbo(1)}, "in-grace in-limbo"),
        ({"packs": [pack(MIB, kept=True, shared=True)]}, "kept shared"),
        ({"packs": [pack(100 * MIB)], "garbage": MIB}, "not-worthwhile"),
    ],
)
def test_notes_say_why_bytes_stayed(found, codes):
    assert [note.code for note in explain(plan_input(**found))] == codes.split()


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [("alice", True), ("alice/app", True), ("*/app.git", True), ("ali", False), ("alice/ap", False)],
)
def test_a_pattern_names_a_repository_or_a_folder_above_it(pattern, matched):
    assert matches("alice/app.git", (pattern,)) == matched
