"""Real traffic against real gcs, while a server or its Git child is killed at random moments.

`make torture` is the long run. The seed fixes every choice, though not the timing.
"""

import fcntl
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.repos import GIT, git
from tests.torture.traffic import Users, refs_of

KILLS = int(os.environ.get("GCLANE_TEST_KILLS", "10"))
FIRST_SEED = int(os.environ.get("GCLANE_TEST_SEED", "0"))
KILLS_PER_BOX = 50
# Seconds, so that objects really expire and limbo is really emptied under the traffic.
HASTY = {"GCLANE_GRACE": "3s", "GCLANE_LIMBO": "2s", "GCLANE_PATIENCE": "1s"}


def witness_overlaps(site):
    """Every Git that a gc starts takes one lock of ours, and reports if another still has it.

    Only a job sets GIT_CONFIG_COUNT. A server also reads configs by itself, which is no gc.
    """
    overlaps, wrapper = site.home / "overlaps", site.home / "witnessed-git"
    overlaps.touch()
    wrapper.write_text(
        f'#!/bin/bash\nif [ -n "$GIT_CONFIG_COUNT" ]; then\n  exec {{lock}}<{overlaps}\n'
        f'  flock -n $lock || echo "$GIT_DIR $*" >>{overlaps}\nfi\nexec {GIT} "$@"\n'
    )
    wrapper.chmod(0o755)
    site.env["GCLANE_GIT"] = str(wrapper)
    return overlaps


@contextmanager
def traffic(everybody):
    stop = threading.Event()

    def keep_busy(users):
        while not stop.is_set():
            users.act()

    with ThreadPoolExecutor(len(everybody)) as pool:
        running = [pool.submit(keep_busy, users) for users in everybody]
        try:
            yield
        finally:
            stop.set()
    for each in running:
        each.result()


def children_of(server):
    found = []
    for thread in Path(f"/proc/{server.process.pid}/task").iterdir():
        with suppress(OSError):
            found += (thread / "children").read_text().split()
    return [int(pid) for pid in found]


def kill_during(jobs, servers, chance):
    """Kill a moment into a random child of these jobs. Says what was killed, if they lasted that long."""
    seen, nth, next_look = set(), chance.randint(1, 16), 0
    victim = chance.choice(("server", "server and child", "child", "child", "child"))
    while True:
        for server in servers:
            for child in set(children_of(server)) - seen:
                seen.add(child)
                if len(seen) < nth:
                    continue
                with suppress(ProcessLookupError), open(os.pidfd_open(child), "rb") as handle:
                    time.sleep(chance.uniform(0, 0.012))
                    if "server" in victim:
                        server.stop(signal.SIGKILL)
                        with suppress(ProcessLookupError):
                            signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL * ("child" in victim))
                        return victim
                    if child in children_of(server):
                        signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
                        return victim
        if time.monotonic() > next_look:
            next_look = time.monotonic() + 0.1
            if servers[0].job(jobs[-1])["finished_at"]:
                return None
        time.sleep(0.002)


def assert_nothing_lost(everybody):
    for users in everybody:
        for repo, acknowledged in users.acknowledged.items():
            assert refs_of(repo) == acknowledged
            git(repo, "fsck", "--full", "--no-dangling")


@pytest.mark.parametrize("batch", range(0, KILLS, KILLS_PER_BOX))
def test_kills_lose_nothing(site, batch):
    chance, tally = random.Random(FIRST_SEED + batch), Counter()
    overlaps = witness_overlaps(site)
    everybody = [
        Users(site, "lender", random.Random(chance.random()), "--shared"),
        Users(site, "linked", random.Random(chance.random()), "--local"),
        Users(site, "logged", random.Random(chance.random()), "--no-local", core_logAllRefUpdates="true"),
    ]
    # The second takes over at once, while the first one's orphans may still be at work.
    servers = [site.serve(**HASTY), site.serve(**HASTY)]
    kills = 0
    while kills < min(KILLS_PER_BOX, KILLS - batch):
        users = chance.choice(everybody)
        repos = chance.sample(list(users.acknowledged), len(users.acknowledged))
        with traffic([users]):
            jobs = [chance.choice(servers).press(str(repo), full=chance.random() < 0.5) for repo in repos]
            victim = kill_during(jobs, servers, chance)
            alive = next(server for server in servers if server.process.poll() is None)
            ended = [alive.wait(job) for job in jobs]
        for job in ended:
            killed = victim and job["error_code"] in ("interrupted", "crashed")
            assert job["state"] == "done" or killed, str(job)
        for server in servers:
            if server.process.poll() is not None:
                server.start()
        if victim:
            kills += 1
            tally[f"killed {victim}"] += 1
            with open(site.env["GCLANE_LOCK"]) as box_lock:
                fcntl.flock(box_lock, fcntl.LOCK_EX)  # fsck is confused by an orphan that still writes
                assert_nothing_lost(everybody)
            for repo in repos:
                ended.append(job := alive.wait(alive.press(str(repo))))
                assert job["state"] == "done", str(job)
                assert not {"locked", "no-space"} & {note["code"] for note in job["report"]["notes"]}, str(
                    job
                )
                assert not [*repo.rglob("*.lock"), *repo.glob("gc.pid"), *repo.glob("objects/pack/*tmp*")]
        assert_nothing_lost([users])
        assert not overlaps.read_text()
        tally.update(step for job in ended if job["report"] for step in job["report"]["steps"])
        users.drop_retiring_fork()
    for users in everybody:
        tally += users.tally
    print(f"\nseed {FIRST_SEED + batch}: {dict(sorted(tally.items()))}")


def test_the_witness_can_see_an_overlap(site):
    site.repo()
    overlaps = witness_overlaps(site)
    with overlaps.open() as another_gc:
        fcntl.flock(another_gc, fcntl.LOCK_EX)
        assert site.run("gc", "alice/app").returncode == 0
    assert "pack-objects" in overlaps.read_text()
