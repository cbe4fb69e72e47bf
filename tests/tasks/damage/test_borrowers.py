"""Damage in a lender is damage in all that borrow from it through alternates."""

import pytest

from gclane.repo.record.health import read_health
from tests.support.repos import add_commit, git
from tests.tasks.damage.harm import clone_of, complaint, packed, rot

NAMES = ("alice/app.git", "bob/fork.git", "carol/fork.git")


@pytest.fixture
def family(site):
    packed(lender := site.repo(NAMES[0]))
    return [lender, *(clone_of(lender, site.root / name, "--bare", "--shared") for name in NAMES[1:])]


def codes(family):
    return [[each.code for each in read_health(str(repo)).damage] for repo in family]


@pytest.mark.parametrize("name", NAMES[:2])
def test_a_check_of_any_marks_all_and_a_repair_of_any_heals_all(site, tools, family, name):
    good = clone_of(family[0], site.home / "good.git")
    assert site.run("check").returncode == 0
    rot(next(family[0].glob("objects/pack/*.pack")))
    assert site.run("check", name).returncode == 1
    assert codes(family) == [["pack" if name == NAMES[0] else "shared"], ["lender"], ["lender"]]
    assert "alice" not in str(read_health(str(family[1])))
    tools.failed_repair(site.root / name)
    assert tools.repair(site.root / name, good).forks_healed == 2
    assert codes(family) == [[], [], []] and not any(map(complaint, family))


def test_a_later_round_needs_no_fsck_and_reads_the_lender_once_for_all_borrowers(site, family):
    site.run("check")
    add_commit(family[0])
    add_commit(family[1], "topic")
    git(family[0], "repack", "-adq", "--write-midx")
    git(family[0], "commit-graph", "write", "--reachable")
    reports = [job["report"] for job in site.json("check")]
    assert [report["full"] for report in reports] == [False] * 3
    assert reports[1]["bytes_read"] > 200_000 > 100 * reports[2]["bytes_read"]


def test_a_lender_that_dropped_what_a_borrower_needs_shows_in_a_later_check(site, tools, family):
    assert tools.codes(family[1]) == []
    git(family[0], "update-ref", "refs/heads/main", "main~1")
    git(family[0], "repack", "-adq")
    assert tools.codes(family[1]) == ["missing"]
