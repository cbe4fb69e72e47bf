"""Real servers that share a root and a lane, but neither a box lock nor a state folder."""

import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from gclane.auth.tokens import Tokens
from gclane.db.copy import COPY_BATCH, copy_state
from gclane.queue.lanes import LaneStatus, lanes
from gclane.util.errors import Conflict
from tests.queue.rig import Gate, Rig
from tests.support.postgres import PASSWORD, Relay
from tests.support.postgres import postgres as postgres
from tests.support.programs import lacking
from tests.support.repos import count_loose, git
from tests.support.waiting import eventually, is_gone

HOLDERS = (
    "SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid) "
    "WHERE locktype = 'advisory' AND datname = current_database() AND query LIKE '%pg_try_advisory_lock%'"
)


class Fleet:
    def __init__(self, site, url):
        self.site, self.url, self.gate = site, url, site.gate()

    def serve(self, lane="volume", **env):
        box = self.site.home / f"box{len(self.site.servers)}"
        own = {"GCLANE_STATE": str(box), "GCLANE_LOCK": f"{box}.lock"}
        return self.site.serve(**{"GCLANE_DATABASE_URL": self.url, "GCLANE_LANE": lane, **own, **env})

    def repos(self, *names):
        return [self.site.repo(f"alice/{name}.git") for name in names]

    def start_packing(self, server, name):
        """The job, and the process that the server has started for it."""
        job = server.press(f"alice/{name}")
        eventually(lambda: name in self.gate.entered())
        (packer,) = (
            child for child in psutil.Process(server.process.pid).children() if child.name() != "cat"
        )
        return job, packer


@pytest.fixture
def fleet(postgres, site):
    yield Fleet(site, postgres.new_url())
    for server in site.servers:
        assert PASSWORD not in server.log.read_text() and "Traceback" not in server.log.read_text()


@pytest.mark.soak
def test_three_servers_under_a_storm_of_presses_run_one_gc_at_a_time_in_order(fleet):
    names = [f"r{number}" for number in range(8)]
    repos, servers, chance = fleet.repos(*names), [fleet.serve() for _ in range(3)], random.Random(1)

    def storm():
        presses = [(server, f"alice/{name}") for server in servers for name in names] * 4
        chance.shuffle(presses)
        with ThreadPoolExecutor(12) as pool:
            return {job["id"]: job for job in pool.map(lambda press: press[0].press(press[1]), presses)}

    jobs = storm()
    assert sorted(jobs) == [f"gc-{number}" for number in range(1, 9)]
    fleet.gate.open()
    every = jobs | storm()  # while jobs start and end
    assert {chance.choice(servers).wait(job)["state"] for job in every.values()} == {"done"}
    assert [f"alice/{name}.git" for name in fleet.gate.entered()] == [
        jobs[id]["subject"] for id in sorted(jobs)
    ]
    assert fleet.gate.peak() == 1 and not any(map(count_loose, repos))
    assert sum(server.http.get("/v1/queues/gc").json()["runs"] for server in servers) == len(every)


@pytest.mark.soak
def test_after_kill_9_the_lane_waits_for_the_orphan_and_then_goes_on(fleet, postgres):
    repos, working = fleet.repos("first", "second"), fleet.serve()
    first, orphan = fleet.start_packing(working, "first")
    other = fleet.serve()
    second = other.press("alice/second")
    holder = postgres.sql(HOLDERS, fleet.url)
    working.stop(signal.SIGKILL)
    held = other.http.get(f"/v1/jobs/{first['id']}", params={"wait": 1})
    assert held.json()["state"] == "running" and not is_gone(orphan.pid)
    assert holder and postgres.sql(HOLDERS, fleet.url) == holder
    fleet.gate.open()
    assert (other.wait(first)["error_code"], other.wait(second)["state"]) == ("interrupted", "done")
    assert other.wait(other.press("alice/first"))["state"] == "done"
    git(repos[0], "fsck", "--full")
    assert fleet.gate.entered() == ["first", "second"]


@pytest.mark.soak
def test_while_the_database_restarts_git_is_ended_requests_get_503_and_no_job_is_lost(fleet, postgres):
    fleet.repos("first", "second")
    working = fleet.serve()
    first, packer = fleet.start_packing(working, "first")
    other = fleet.serve()
    second = other.press("alice/second")
    postgres.stop()
    try:
        eventually(lambda: is_gone(packer.pid))
        for server in (working, other):
            answer = server.http.post("/v1/repos/gc", json={"repo": "alice/first"})
            assert answer.status_code == 503 and PASSWORD not in answer.text
    finally:
        postgres.start()
    fleet.gate.open()
    assert (other.wait(first)["error_code"], working.wait(second)["state"]) == ("interrupted", "done")


@pytest.mark.parametrize("partition", [Relay.cut, Relay.fall_silent])
@pytest.mark.soak
def test_a_server_that_is_cut_off_ends_its_git_before_another_starts_one(fleet, postgres, partition):
    fleet.repos("first", "second")
    with closing(Relay(postgres)) as relay:
        far = fleet.serve(GCLANE_DATABASE_URL=relay.url(fleet.url))
        first, packer = fleet.start_packing(far, "first")
        near = fleet.serve()
        second = near.press("alice/second")
        partition(relay)
        eventually(lambda: near.job(first)["state"] != "running")
        assert is_gone(packer.pid)
        assert far.http.get("/v1/queues/gc").status_code == 503
        fleet.gate.open()
        assert (near.wait(first)["error_code"], near.wait(second)["state"]) == ("interrupted", "done")
        relay.mend()
        eventually(lambda: far.job(second).get("state") == "done")
        far.stop()


def test_pause_and_cancel_work_from_another_server(fleet):
    fleet.repos("first", "second", "third")
    working = fleet.serve()
    first, packer = fleet.start_packing(working, "first")
    second, third, other = working.press("alice/second"), working.press("alice/third"), fleet.serve()
    other.http.post("/v1/queues/gc/pause").raise_for_status()
    for job in (second, first):
        other.http.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()
        assert other.wait(job)["state"] == "cancelled"
    assert is_gone(packer.pid)
    fleet.gate.open()
    assert working.http.get(f"/v1/jobs/{third['id']}", params={"wait": 0.5}).json()["position"] == 0
    other.http.post("/v1/queues/gc/resume").raise_for_status()
    assert working.wait(third)["state"] == "done" and fleet.gate.entered() == ["first", "third"]


def test_a_root_mounted_at_two_paths_has_one_job_for_a_repository(fleet, request):
    (repo,), mount = fleet.repos("app"), fleet.site.home / "mount"
    mount.mkdir()
    if subprocess.run(["mount", "--bind", fleet.site.root, mount], capture_output=True).returncode:
        lacking("the right to bind a mount")
    request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", mount], check=True))
    here, there = fleet.serve(), fleet.serve(GCLANE_ROOT=str(mount))
    here.http.post("/v1/queues/gc/pause").raise_for_status()
    job = here.press(str(repo))
    assert there.press(str(mount / "alice/app.git"))["id"] == job["id"]
    here.stop()
    fleet.gate.open()
    there.http.post("/v1/queues/gc/resume").raise_for_status()
    assert there.wait(job)["state"] == "done" and count_loose(repo) == 0


def test_lanes_run_side_by_side_and_an_admin_sees_them_all(fleet):
    fleet.repos("first", "second")
    east, west = fleet.serve("east"), fleet.serve("west")
    fleet.start_packing(east, "first"), fleet.start_packing(west, "second")
    assert fleet.gate.peak() == 2  # so the measurement can fail
    seen = {
        line["lane"]: line["running"] for line in east.http.get("/v1/lanes").json() if line["kind"] == "gc"
    }
    assert seen == {"east": "alice/first.git", "west": "alice/second.git"}
    assert "west" in fleet.site.run("status", **east.env).stdout


def test_a_box_moves_into_the_fleet_with_its_tokens_history_and_line(fleet):
    fleet.repos("done", "queued")
    fleet.gate.open()
    alone = fleet.site.serve()
    done = alone.wait(alone.press("alice/done"))
    alone.http.post("/v1/queues/gc/pause").raise_for_status()
    queued = alone.press("alice/queued")
    alone.stop()
    joining = {"GCLANE_DATABASE_URL": fleet.url, "GCLANE_LANE": "volume"}
    assert fleet.site.run("copy-state", **joining).returncode == 0
    again = fleet.site.run("copy-state", **joining)
    assert again.returncode == 2 and "already has jobs" in again.stderr
    joined = fleet.serve()
    with joined.client(alone.token) as http:
        assert http.get("/v1/history").json()["items"] == [done]
        http.post("/v1/queues/gc/resume").raise_for_status()
    assert joined.wait(queued)["state"] == "done" and joined.press("alice/done")["id"] == "gc-3"


@pytest.fixture
def source(tmp_path):
    with Rig(tmp_path / "state.db") as rig:
        yield rig


@pytest.fixture
def target(postgres):
    with Rig(postgres.new_url(), "volume") as rig:
        yield rig


def test_a_long_line_is_copied_whole_into_a_lane_that_was_only_started(source, target):
    queue = source.queue()
    queue.pause()
    source.press(queue, *map(str, range(COPY_BATCH + 1)))
    joined = target.queue()
    assert copy_state(source.database(), target.database())["jobs"] == COPY_BATCH + 1
    assert joined.jobs(limit=1000) == queue.jobs(limit=1000)
    assert lanes(target.database()) == [LaneStatus("volume", "bake", COPY_BATCH + 1, None, True)]


def test_nothing_is_copied_while_a_job_runs(source, target):
    gate = Gate()
    source.press(source.queue(gate), "a", "b")
    gate.reached()
    assert lanes(source.database()) == [LaneStatus("", "bake", 1, "a", False)]
    with pytest.raises(Conflict, match="bake-1 is running"):
        copy_state(source.database(), target.database())
    assert lanes(target.database()) == []


def test_a_copy_that_meets_its_own_tokens_in_another_lane_leaves_nothing(source, target):
    source.queue()
    Tokens(source.database()).create(None)
    copy_state(source.database(), target.database())
    with Rig(target.where, "twin") as twin, pytest.raises(Conflict, match="credentials"):
        copy_state(source.database(), twin.database())
    assert [line.lane for line in lanes(target.database())] == ["volume"]
