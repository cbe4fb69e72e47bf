"""What only a database across a network can do: be misnamed, go away, fall silent."""

import traceback
from contextlib import closing

import pytest

from gclane.db import postgres as module
from gclane.db.postgres import PostgresDatabase
from gclane.util.errors import Refused, Unavailable
from tests.queue.rig import Gate, Rig, ended
from tests.support.postgres import PASSWORD, Relay, free_port
from tests.support.waiting import eventually


@pytest.fixture
def rig(postgres):
    with Rig(postgres.new_url(), "disk") as opened:
        yield opened


@pytest.fixture
def relay(postgres):
    with closing(Relay(postgres)) as opened:
        yield opened


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://gclane:hunter2@127.0.0.1:{closed}/postgres",
        "postgresql://gclane:hunter2@127.0.0.1:{port}/postgres",
        "postgresql://127.0.0.1:{port}/postgres?user=gclane&password=hunter2",
        "postgresql://gclane:hunter2%zz@127.0.0.1:{port}/postgres",
        "postgresql://gclane:x@hunter2@127.0.0.1:{port}/postgres",
        "postgresql://127.0.0.1:{port}/hunter2@127.0.0.1/postgres",
        "postgresql://127.0.0.1:{port}/postgres?password=x&hunter2",
        "postgresql://gclane:hunter2@[::1/postgres",
        "postgresql://127.0.0.1:hunter2",
        "postgresql://gclane:hunter2\udcff@127.0.0.1:{port}/postgres",
        "postgresql:/gclane:hunter2@127.0.0.1",
        "mysql://gclane:hunter2@127.0.0.1",
    ],
)
def test_a_bad_url_gets_one_sentence_without_its_password(postgres, url, caplog):
    url = url.format(port=postgres.port, closed=free_port())
    with pytest.raises(Refused, match="GCLANE_DATABASE_URL") as refusal:
        PostgresDatabase(url, "disk")
    assert "\n" not in str(refusal.value)
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value)) + caplog.text


def test_lanes_run_side_by_side_and_keep_their_own_jobs(rig, gate):
    with Rig(rig.where, "another disk") as other:
        queues = rig.queue(gate), other.queue(gate)
        assert [rig.press(queue, "a") for queue in queues] == [["bake-1"]] * 2
        gate.reached(2)
        queues[0].pause()
        assert gate.peak == 2 and not queues[1].summary().paused


def test_a_server_keeps_two_connections_and_a_third_only_while_it_works(postgres, rig, gate):
    def connections():
        name = rig.where.rpartition("/")[2]
        return postgres.sql(f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{name}'")[0][0]

    queue, _standby = rig.queue(gate), rig.queue(gate)
    rig.press(queue, "a")
    gate.reached()
    eventually(lambda: connections() == 5)
    gate.let()
    eventually(lambda: connections() == 4)


def test_a_restart_interrupts_the_running_job_refuses_meanwhile_and_loses_nothing(
    postgres, rig, gate, caplog
):
    queue = rig.queue(gate)
    jobs = rig.press(queue, "a", "b")
    gate.reached()
    postgres.stop()
    try:
        eventually(lambda: not gate.inside and "database is away" in caplog.text)
        for request in (lambda: rig.press(queue, "c"), queue.summary, queue.pause):
            with pytest.raises(Unavailable):
                request()
    finally:
        postgres.start()
    gate.let()
    assert ended(queue, *jobs) == ["failed", "done"] and queue.status("c") is None
    assert queue.get(jobs[0]).error_code == "interrupted" and PASSWORD not in caplog.text


def test_the_first_request_after_a_restart_succeeds(postgres, rig):
    database = rig.database()
    postgres.stop(), postgres.start()
    assert database.read("SELECT :lane AS lane")[0]["lane"] == "disk"


def test_what_was_asked_while_a_server_was_deaf_wakes_it_afterwards(rig, relay):
    with Rig(relay.url(rig.where), rig.lane) as far:
        deaf, near = far.queue(), rig.queue()
        near.pause()
        (job,) = rig.press(near, "a")
        near.close()
        relay.cut()
        near.resume()
        relay.mend()
        assert ended(near, job) == ["done"] and deaf.runs == 1


def test_a_server_that_hears_nothing_stops_its_job_before_the_next_holder_starts(rig, relay, monkeypatch):
    monkeypatch.setattr(module, "SILENCE_SECONDS", 2)
    first, overlaps, standby = Gate(), [], rig.database()
    standby.handover = 5
    with Rig(relay.url(rig.where), rig.lane) as far:
        cut_off = far.queue(first)
        jobs = far.press(cut_off, "a", "b")
        first.reached()
        queue = rig.queue(lambda name, context: overlaps.append(first.inside), database=standby)
        relay.fall_silent()
        with pytest.raises(Unavailable):
            cut_off.summary()
        assert ended(queue, *jobs) == ["failed", "done"] and overlaps == [0]
        relay.mend()


def test_colons_and_percent_signs_in_sql_text_are_not_parameters(rig):
    sql = "SELECT 'a:b 5%' AS text, :n::int % 4 AS rest -- not :this, it's a comment\n"
    assert rig.database().read(sql, n=7) == [{"text": "a:b 5%", "rest": 3}]
