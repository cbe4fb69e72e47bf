import sqlite3
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from gclane import Refused
from gclane.db import database


@pytest.fixture
def empty(rig, request):
    if rig.lane:
        rig.where = request.getfixturevalue("postgres").new_url()
    return rig


def applied(opened):
    return [row["number"] for row in opened.read("SELECT number FROM migrations ORDER BY number")]


def test_those_who_start_together_migrate_once(empty):
    with ThreadPoolExecutor(6) as pool:
        opened = list(pool.map(lambda _: empty.database(), range(6)))
    assert applied(opened[0]) == [int(script.name[:3]) for script in database.MIGRATIONS]


def test_an_older_state_is_upgraded_and_keeps_its_jobs(empty, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(database, "MIGRATIONS", database.MIGRATIONS[:1])
        empty.database().execute(
            "INSERT INTO jobs (lane, kind, number, subject, state, ticket, order_json, asked_by_json, "
            "enqueued_at) VALUES (:lane, 'bake', 1, 'a', 'queued', 1, :order, '[]', 0)",
            order='{"name": "a"}',
        )
    assert empty.queue().wait("bake-1", 60).state == "done"
    assert len(applied(empty.database())) == len(database.MIGRATIONS) > 1


def test_a_newer_state_is_refused(empty):
    empty.database().execute("INSERT INTO migrations VALUES (999)")
    with pytest.raises(Refused, match="newer gclane"):
        empty.database()


def test_a_migration_that_fails_changes_nothing(empty, monkeypatch, tmp_path):
    opened, script = empty.database(), tmp_path / "next.sql"
    script.write_text("CREATE TABLE half (lane TEXT);\nNONSENSE;\n")
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, script])
    with pytest.raises(Refused):
        empty.database()
    with pytest.raises(Refused, match="half"):
        opened.read("SELECT * FROM half")


@pytest.mark.parametrize("change", ["subject = 'a'", "state = 'running', ticket = NULL"])
def test_the_schema_itself_forbids_two_live_jobs_for_a_subject_and_two_running(rig, change):
    opened = rig.database()
    queue = rig.queue(database=opened)
    queue.pause()
    rig.press(queue, "a", "b")
    with pytest.raises((sqlite3.IntegrityError, psycopg.IntegrityError)):
        opened.execute(f"UPDATE jobs SET {change} WHERE lane = :lane")


@pytest.mark.parametrize(("kinds", "stay"), [(["gc", "purge"], [2, 4]), (["gc"], [1, 2, 3, 4])])
def test_queued_gcs_with_no_retention_are_cancelled_unless_a_library_has_them(
    empty, monkeypatch, kinds, stay
):
    with monkeypatch.context() as older:
        older.setattr(database, "MIGRATIONS", database.MIGRATIONS[:5])
        opened = empty.database()
        for kind in kinds:
            opened.execute("INSERT INTO lines (lane, kind, paused) VALUES (:lane, :kind, 1)", kind=kind)
        for number, retention in enumerate([None, "[]", None, "[]"], start=1):
            opened.execute(
                "INSERT INTO jobs (lane, kind, number, subject, state, ticket, order_json, asked_by_json, "
                "enqueued_at, terms_json) "
                "VALUES (:lane, 'gc', :n, :name, 'queued', :n, :order, '[]', 0, :kept)",
                n=number,
                name=f"r{number}",
                order=f'{{"repo": "r{number}"}}',
                kept=retention,
            )
    empty.kind = "gc"
    queue = empty.queue()
    assert [(job.id, job.position) for job in queue.jobs(live=True)] == [
        (f"gc-{number}", position) for position, number in enumerate(stay)
    ]
    assert [job.state for job in queue.jobs(live=False)] == ["cancelled"] * (4 - len(stay))
    assert queue.cancel(queue.enqueue("new").id).id == "gc-5"
