"""Sizes over time: what is kept of them, and the day on which the disk is full."""

import random
from contextlib import closing

import pytest

from gclane.db.sqlite import SqliteDatabase
from gclane.scheduling.growth import Growth, Point, Reading, full_at
from gclane.util.units import DAY
from tests.support.postgres import postgres  # noqa: F401 (a fixture)

START = 1_800_000_000


@pytest.fixture(params=["sqlite", "postgresql"])
def growth(request):
    if request.param == "sqlite":
        database = SqliteDatabase()
    else:
        from gclane.db.postgres import PostgresDatabase

        database = PostgresDatabase(request.getfixturevalue("postgres").new_url(), "disk")
    with closing(database):
        yield Growth(database)


def test_every_measurement_that_is_kept_gives_each_size_as_it_was(growth):
    dice, sizes, truth = random.Random(1), dict.fromkeys("abc", 1), {}
    for at in range(START, START + 400 * DAY, DAY):
        if dice.random() < 0.3:
            continue  # the server was off
        sizes[dice.choice("abc")] = dice.randrange(10**9)
        truth[at] = dict(sizes)
        growth.record(at, sum(sizes.values()), {name: Reading(name, size) for name, size in sizes.items()})
    kept = growth.disk()
    assert kept[0].at == min(truth) and len(kept) < len(truth) / 4
    assert {point.at for point in kept} >= {at for at in truth if at > max(truth) - 30 * DAY}
    for at, used in kept:
        assert {name: each.size for name, each in growth.sizes_at(at).items()} == truth[at]
        assert used == sum(truth[at].values())


def test_a_renamed_repository_keeps_its_past_and_a_deleted_or_purged_one_leaves_none(growth):
    names = ("a/old", "a/deleted", "b/purged", "bb/kept")
    growth.record(START, 0, {name: Reading(name, 10) for name in names})
    now = {"a/new": Reading("a/old", 20), **{name: Reading(name, 10) for name in names[2:]}}
    growth.record(START + DAY, 0, now)
    growth.forget_account("b")
    assert growth.sizes_at(START) == {"a/new": Reading("a/old", 10), "bb/kept": Reading("bb/kept", 10)}


def test_a_clock_that_was_far_ahead_does_not_stop_the_measuring(growth):
    for day in (0, 1000, 1, 2):
        growth.record(START + day * DAY, day, {"a": Reading("1", day)})
    assert [point.size for point in growth.disk()] == [0, 1, 2]
    assert growth.sizes_at(START + 2 * DAY)["a"].size == 2


def test_ten_years_of_10000_repositories_that_change_every_day_take_under_100_mb(tmp_path):
    with closing(SqliteDatabase()) as memory:
        for day in range(3653):
            Growth(memory).record(START + day * DAY, 0, {"a": Reading("1", 10**11 + day)})
        (row,) = memory.read("SELECT points_json FROM sizes WHERE name = 'a'")

    def copy(query):
        for number in range(10_000):
            name = f"an-account/a-repository-with-a-long-name-{number}.git"
            query("INSERT INTO sizes VALUES ('', :name, '1234567890', :points)", name=name, points=row[0])

    with closing(SqliteDatabase(tmp_path / "state.db")) as database:
        database.write(copy)
    assert 10e6 < (tmp_path / "state.db").stat().st_size < 100e6


@pytest.mark.parametrize(
    ("sizes", "days_left"),
    [
        ([100, 200, 300], 10),
        ([0] * 60 + list(range(0, 3100, 100)), 10),
        ([100, 200], None),
        ([300, 200, 100], None),
        ([100, 100, 100], None),
    ],
)
def test_the_disk_is_full_when_its_recent_trend_says(sizes, days_left):
    points = [Point(START + day * DAY, size) for day, size in enumerate(sizes)]
    assert full_at(points, 1000) == (days_left and pytest.approx(points[-1].at + days_left * DAY, abs=1))
