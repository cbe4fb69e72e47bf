"""Which snapshots stay, what is freed, and what --at means."""

import random
import shutil
import time
from datetime import datetime

import pytest

from gclane.maintenance.backup.choosing import parse_moment
from gclane.util.errors import Refused
from gclane.util.keeping import Keep
from gclane.util.units import DAY, HOUR
from tests.support.lfs import add_lfs_file
from tests.support.repos import add_commit, du, git
from tests.tasks.backup.rig import APP, back_up, refs_and_head, restored, snapshots

NOW = datetime(2027, 3, 10, 12, 30).timestamp()


@pytest.mark.parametrize("seed", range(5))
def test_a_year_of_backups_keeps_each_day_week_and_month_and_nothing_past_its_day(seed):
    chance, keep, now, moments = random.Random(seed), Keep.parse("14 Daily, 8 weekly 6 monthly"), NOW, []
    for _ in range(400):
        now += chance.choice((DAY, DAY, DAY, HOUR))
        moments.insert(0, now)
        moments = [moments[at] for at in sorted(keep.kept(moments, now))]
        assert moments[0] == now and now - moments[-1] <= keep.longest(DAY)
    for format, count in (("%F", 14), ("%G %V", 8), ("%Y %m", 6)):
        assert len({time.strftime(format, time.localtime(moment)) for moment in moments}) >= count
    assert len(moments) < 35


def test_a_clock_that_jumps_ahead_drops_one_snapshot_at_most():
    moments = [NOW + 3650 * DAY, *(NOW - days * DAY for days in range(14))]
    assert len(Keep.parse("14 daily").kept(moments, moments[0])) == 14


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2027-03-01", "2027-03-01 23:59:59"),
        ("2027-03-01 14:05", "2027-03-01 14:05:59"),
        ("2027-03-01T14:05:10", "2027-03-01 14:05:10"),
        (" Yesterday", "2027-03-09 23:59:59"),
        ("9:15", "2027-03-10 09:15:59"),
        ("14:00", "2027-03-09 14:00:59"),
        ("3d", "2027-03-07 12:30:00"),
        ("2h ago", "2027-03-10 10:30:00"),
    ],
)
def test_times_as_people_type_them(typed, meant):
    assert str(datetime.fromtimestamp(int(parse_moment(typed, NOW)))) == meant


@pytest.mark.parametrize("typed", ["01/03/2027", "2027-13-01", "25:00", "last week", "9" * 400 + "d"])
def test_a_time_that_is_not_understood_is_refused(typed):
    with pytest.raises(Refused, match="2027-01-31"):
        parse_moment(typed, NOW)


def test_at_chooses_a_snapshot(site):
    first = refs_and_head(repo := site.repo())
    id = back_up(site)
    add_commit(repo)
    back_up(site)
    taken_at = site.json("backup", "list", APP)[1]["taken_at"]
    for at in (id, "1", taken_at):
        assert refs_and_head(restored(site, APP, "--at", at)) == first
    assert refs_and_head(restored(site, APP, "--at", "today")) == refs_and_head(repo)
    for at in ("3d", "7"):
        assert "no snapshot" in site.said("backup", "restore", APP, "--at", at, "--to", "x", status=2)


def test_what_only_dropped_snapshots_had_is_freed_and_the_rest_comes_back(site):
    site.env["GCLANE_BACKUP_KEEP"] = "2 last"
    add_commit(repo := site.repo(), "large", size=1_000_000)
    file = add_lfs_file(repo, "large", random.randbytes(1_000_000))
    back_up(site)
    git(repo, "branch", "-D", "large"), file.unlink()
    states = {}
    for most in (3_000_000, 400_000):
        add_commit(repo)
        states[back_up(site)] = refs_and_head(repo)
        assert most / 20 < du(site.home / "backup") < most
    assert snapshots(site) == list(states)
    site.said("backup", "verify")
    assert {id: refs_and_head(restored(site, APP, "--at", id)) for id in states} == states


def test_a_commit_that_was_freed_is_saved_again_when_it_returns(site):
    site.env["GCLANE_BACKUP_KEEP"] = "1 last"
    tip = add_commit(repo := site.repo(), "topic")
    back_up(site)
    git(repo, "branch", "-D", "topic")
    back_up(site)
    git(repo, "branch", "topic", tip)
    back_up(site)
    assert git(restored(site), "rev-parse", "topic") == tip


def test_a_deleted_repository_is_listed_and_gets_the_grace_whatever_the_rule(site):
    site.env["GCLANE_BACKUP_KEEP"] = "1 last"
    before, _ = refs_and_head(repo := site.repo()), site.repo("bob/other.git")
    back_up(site)
    shutil.rmtree(repo)
    for _ in range(3):
        assert [(row["repo"], row["how"]) for row in site.json("lost")] == [
            (f"{APP}.git", "repository-deleted")
        ]
        back_up(site)
    assert "gclane backup restore alice/app.git" in site.said("status")
    assert refs_and_head(restored(site)) == before
    back_up(site, GCLANE_GRACE="0s")
    assert len(snapshots(site)) == 1 and len(list(site.home.glob("backup/families/*"))) == 1
    assert site.json("lost") == []
