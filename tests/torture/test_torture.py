"""Real traffic against real gcs and shares, while a server or its Git child is killed at random moments.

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

from tests.support.repos import GIT, git, is_whole, try_git
from tests.support.waiting import eventually
from tests.torture.traffic import Revivers, Sharers, Users, refs_of

KILLS = int(os.environ.get("GCLANE_TEST_KILLS", "10"))
FIRST_SEED = int(os.environ.get("GCLANE_TEST_SEED", "0"))
KILLS_PER_BOX = 50
# Seconds, so that objects really expire and limbo is really emptied under the traffic.
HASTY = {"GCLANE_GRACE": "3s", "GCLANE_LIMBO": "2s", "GCLANE_PATIENCE": "1s", "GCLANE_SCAN_EVERY": "1s"}
HEAVY = "pack-objects|index-pack|multi-pack-index|commit-graph|pack-refs|reflog"


def witness_overlaps(site):
    """Every heavy Git that a gc starts takes one lock of ours, and reports if another still has it."""
    overlaps, wrapper = site.home / "overlaps", site.home / "witnessed-git"
    overlaps.touch()
    wrapper.write_text(
        f"#!/bin/bash\ncase $1 in {HEAVY})\n  exec {{lock}}<{overlaps}\n"
        f'  flock -n $lock || echo "$PWD $*" >>{overlaps}\nesac\nexec {GIT} "$@"\n'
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


def kill_during(jobs, servers, chance, children):
    """Kill a moment into a random child of these jobs. Says what was killed, if they lasted that long."""
    seen, nth, next_look = set(), chance.randint(*children), 0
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
            if all(servers[0].job(job)["finished_at"] for job in reversed(jobs)):
                return None
        time.sleep(0.002)


def assert_nothing_lost(everybody):
    for users in everybody:
        for repo, acknowledged in users.acknowledged.items():
            # A ref that landed on limbo while its gc was killed is the server's to heal, unasked.
            give_up = time.monotonic() + 20
            while True:
                had_limbo = (repo / "gclane-limbo").exists()
                if (fsck := try_git(repo, "fsck", "--full", "--no-dangling")).returncode == 0:
                    break
                assert had_limbo and time.monotonic() < give_up, (repo, fsck.stdout, fsck.stderr)
            assert refs_of(repo) == acknowledged


def assert_an_incomplete_fork_is_healed(server, users):
    """Unless its parent has let the objects expire meanwhile, which here takes only seconds."""
    if not users.fork_is_incomplete:
        return
    users.fork_is_incomplete, refs = False, refs_of(users.fork)
    job = server.wait(server.press(str(users.fork)))
    if job["state"] == "done" or all(is_whole(users.repo, tip) for tip in refs.values()):
        assert job["state"] == "done", str(job)
        users.acknowledged[users.fork] = refs
        users.tally["healed fork"] += 1
    else:
        users.retiring = True


@contextmanager
def no_job_running(site):
    """fsck is confused by an orphan that still writes, and by the server's own gc of a new fork."""
    with open(site.env["GCLANE_LOCK"]) as box_lock:
        fcntl.flock(box_lock, fcntl.LOCK_EX)
        yield


def assert_next_gc_succeeds(server, repo):
    job = server.wait(server.press(str(repo)))
    assert job["state"] == "done", str(job)
    assert not {"locked", "no-space"} & {note["code"] for note in job["report"]["notes"]}, str(job)
    # The server takes the locks for a moment whenever it looks at limbo.
    eventually(lambda: not [*repo.rglob("*.lock"), *repo.glob("gc.pid")], patience=20)
    return job


def assert_the_record_names_a_loss(server, users):
    """A branch that was there through the kill is deleted, listed and restored."""
    for ref, tip in sorted(users.acknowledged[users.repo].items())[:1]:
        git(users.repo, "update-ref", "-d", ref)
        listed = server.http.get("/v1/lost", params={"repo": str(users.repo)}).json()["items"]
        assert (ref, tip) in [(row["ref"], row["commit"]) for row in listed]
        asked = {"repo": str(users.repo), "ref": ref, "commit": tip}
        job = server.wait(server.http.post("/v1/queues/restore/jobs", json=asked).json())
        assert job["state"] == "done", str(job)
        users.tally["restore"] += 1


@pytest.mark.parametrize("batch", range(0, KILLS, KILLS_PER_BOX))
@pytest.mark.idle_priority
@pytest.mark.soak
def test_kills_lose_nothing(site, batch):
    chance, tally = random.Random(FIRST_SEED + batch), Counter()
    overlaps = witness_overlaps(site)
    everybody = [
        Users(site, "lender", random.Random(chance.random()), "--shared"),
        Users(site, "linked", random.Random(chance.random()), "--local"),
        Users(site, "logged", random.Random(chance.random()), "--no-local", core_logAllRefUpdates="true"),
        Users(site, "hooked", random.Random(chance.random()), "--no-local").slow_down(0.2),
        Sharers(site, "shared", random.Random(chance.random()), "--no-local"),
        Revivers(site, "quiet", random.Random(chance.random()), None).slow_down(1.5),
    ]
    # The second takes over at once, while the first one's orphans may still be at work.
    servers = [site.serve(**HASTY), site.serve(**HASTY)]
    kills = 0
    while kills < min(KILLS_PER_BOX, KILLS - batch):
        users = chance.choice(everybody)
        users.prepare()
        repos = chance.sample(list(users.acknowledged), len(users.acknowledged))
        old_name = None
        with traffic([users]):
            if isinstance(users, Sharers):
                jobs = [
                    servers[0].http.post("/v1/queues/share/jobs", json={"repos": [str(users.repo)]}).json()
                ]
            else:
                jobs = [chance.choice(servers).press(str(each), full=chance.random() < 0.5) for each in repos]
            if chance.random() < 0.15:
                time.sleep(chance.uniform(0, 0.1))
                old_name = users.rename()
                jobs.append(servers[0].press(str(users.repo), full=True))
            # Some gcs are left to run, because a kill makes one put everything back.
            victim = (
                kill_during(jobs, servers, chance, users.FATAL_CHILDREN) if chance.random() < 0.8 else None
            )
            alive = next(server for server in servers if server.process.poll() is None)
            ended = [alive.wait(job) for job in jobs]
        users.correct_alternates()
        for job in ended:
            # A share goes on without the member whose Git was killed.
            left_out = job["error_code"] == "incomplete" and "killed by signal 9" in str(job["report"])
            killed = victim and (job["error_code"] in ("interrupted", "crashed") or left_out)
            assert job["state"] == "done" or killed or (old_name and job["state"] == "failed"), str(job)
        for server in servers:
            if server.process.poll() is not None:
                server.start()
        if victim:
            kills += 1
            tally[f"killed {victim}"] += 1
        assert_an_incomplete_fork_is_healed(alive, users)
        if victim or old_name:
            with no_job_running(site):
                assert_nothing_lost(everybody)
            ended += [assert_next_gc_succeeds(alive, repo) for repo in users.acknowledged]
            assert not list(users.repo.glob("objects/pack/*tmp*"))
            assert_the_record_names_a_loss(alive, users)
        with no_job_running(site):
            assert_nothing_lost([users])
            users.drop_retiring_fork()
        assert not overlaps.read_text() and not (old_name and old_name.exists())
        reports = [job["report"] for job in ended if job["report"]]
        tally.update(
            step
            for report in reports
            for step in report.get("steps", ["share"] * len(report.get("families", ())))
        )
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
