import io
import itertools
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from gclane import JobKind, JobQueue
from gclane.git import giving_way
from gclane.git.command import Git
from gclane.git.failures import failure
from gclane.git.process import POLL_SECONDS, Finished, Launcher
from gclane.git.program import find_git
from gclane.hosts.disk import measure
from gclane.hosts.opening import open_repository
from gclane.queue.kind import Context
from gclane.repo.policy import GcPolicy
from gclane.util.errors import ErrorCode, Refused
from gclane.util.units import MIB
from tests.support.repos import GIT, make_repo
from tests.support.waiting import eventually

PRIORITY = ["sh", "-c", "chrt -p $$; ionice -p $$"]
COUNTING_STOPS = "n=0; trap 'n=$((n+1))' CONT; while [ $n -lt $0 ] && [ ! -e done ]; do :; done; echo $n"


@pytest.mark.idle_priority
def test_children_run_at_idle_priority_unless_pushes_wait_for_them(home):
    idle, normal = (Launcher(str(home)).run(PRIORITY, idle=idle).stdout.read() for idle in (True, False))
    assert b"SCHED_IDLE" in idle and idle.endswith(b"\nidle\n")
    assert b"idle" not in normal.lower()


@pytest.mark.idle_priority
def test_a_starved_child_starts_again_at_normal_priority_with_the_same_input(home):
    launcher = Launcher(str(home), patience=0.2)
    script = "cat; if chrt -p $$ | grep -q IDLE; then sleep 600; fi"
    assert launcher.run(["sh", "-c", script], [b"in", b"put"]).stdout.read() == b"input"
    assert launcher.pace.starved


def test_large_input_and_output_do_not_block(home):
    finished = Launcher(str(home)).run(["sh", "-c", "tee /dev/stderr; exit 3"], [bytes(4 * MIB)])
    assert (finished.status, len(finished.stdout.read())) == (3, 4 * MIB)


def test_children_inherit_the_held_locks(home):
    with (home / "lock").open("w") as lock:
        launcher = Launcher(str(home), held_fds=(lock.fileno(),))
        answer = launcher.run(["readlink", f"/proc/self/fd/{lock.fileno()}"]).stdout.read()
    assert os.fsdecode(answer).strip() == lock.name


def test_the_memory_setting_overrides_the_repositorys(home):
    repo = make_repo(home / "app.git", commits=0)
    with (repo / "config").open("a") as config:
        config.write("[pack]\nwindowMemory=0\ndeltaCacheSize=99g\nthreads=64\n")
    git = Git(GIT, Launcher(str(repo)), memory=64 * MIB)
    window, threads, cache = (
        int(git("config", f"pack.{key}").read()) for key in ("windowMemory", "threads", "deltaCacheSize")
    )
    assert 0 < window * threads < 64 * MIB - cache


@pytest.mark.parametrize(
    ("status", "said", "code", "may_be_damage"),
    [
        (128, "fatal: sha1 file 'x' write error. Out of diskspace", ErrorCode.NO_SPACE, False),
        (128, "fatal: Unable to create 'packed-refs.lock': File exists.", ErrorCode.BUSY, False),
        (128, "fatal: bad object refs/heads/main", ErrorCode.CRASHED, True),
        (128, "fatal: something new", ErrorCode.CRASHED, True),
        (-9, "error: bad luck", ErrorCode.CRASHED, False),
    ],
)
def test_gits_complaint_gives_the_error_code_but_never_proves_damage(status, said, code, may_be_damage):
    error = failure("git x", Finished(status, io.BytesIO(), said))
    assert (error.code, error.may_be_damage) == (code, may_be_damage)


@pytest.mark.parametrize(
    ("answer", "reason"), [(None, "not found"), ("git version 2.38.1", "too old"), ("hi", "as Git")]
)
def test_a_git_that_will_not_do_is_refused(home, answer, reason):
    if answer:
        (home / "git").write_text(f"#!/bin/sh\necho {answer}\n")
        (home / "git").chmod(0o755)
    with pytest.raises(Refused, match=reason):
        find_git(str(home / "git"))


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


@pytest.fixture
def serving(home):
    """Clones without a pause, on a box that counts as small."""
    cpus, repo, stop = os.sched_getaffinity(0), make_repo(home / "served.git"), threading.Event()
    os.sched_setaffinity(0, sorted(cpus)[: giving_way.MOST_CPUS])

    def clone():
        while not stop.is_set():
            with subprocess.Popen(
                [GIT, "upload-pack", repo], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
            ) as each:
                stop.wait(0.1)
                each.communicate(b"0000")

    (thread := threading.Thread(target=clone)).start()
    yield
    stop.set(), thread.join()
    os.sched_setaffinity(0, cpus)


@pytest.mark.idle_priority
def test_a_child_is_stopped_now_and_then_while_git_serves_but_only_within_patience(home, serving):
    launcher = Launcher(str(home))
    assert int(launcher.run(["sh", "-c", COUNTING_STOPS, "3"]).stdout.read()) >= 3
    launcher.patience, polls = launcher.pace.gave_way, itertools.count()
    launcher.check = lambda: next(polls) == 2 and (home / "done").touch()
    assert int(launcher.run(["sh", "-c", COUNTING_STOPS, "3"]).stdout.read()) == 0


@pytest.mark.idle_priority
def test_a_child_that_was_stopped_goes_on_when_gclane_is_killed(home, serving):
    script = (
        "import sys; from gclane.git import giving_way, process; giving_way.STOP_SECONDS = 600; "
        "process.Launcher(sys.argv[1]).run(['sh', '-c', 'until [ -e done ]; do :; done'])"
    )
    with subprocess.Popen([sys.executable, "-c", script, home]) as gclane:
        try:
            children = psutil.Process(gclane.pid).children
            child = eventually(lambda: next((each for each in children() if state_of(each.pid) == "T"), None))
        finally:
            gclane.kill()
    (home / "done").touch()
    eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.idle_priority
def test_a_job_that_has_given_way_also_pauses_between_short_children(home, serving, monkeypatch):
    monkeypatch.setattr(giving_way, "FIRST_RUN_SECONDS", 600)
    monkeypatch.setattr(giving_way, "RUN_SECONDS", 600)
    eventually(lambda: giving_way.is_wanted(None))
    (launcher := Launcher(str(home))).run(["true"])
    assert launcher.pace.gave_way == 0
    launcher.pace.gave_way = 1
    eventually(lambda: launcher.run(["true"]) and launcher.pace.gave_way > 1)


@pytest.mark.idle_priority
def test_patience_is_for_a_whole_job_and_not_for_each_of_its_repositories(home, serving):
    job = Context()
    first, second = (str(make_repo(home / name)) for name in ("first.git", "second.git"))
    with open_repository(first, GcPolicy(git=GIT), job) as repo:
        assert int(repo.launcher.run(["sh", "-c", COUNTING_STOPS, "3"]).stdout.read()) >= 3
        used_up = repo.launcher.pace.gave_way
    with open_repository(second, GcPolicy(git=GIT, patience=used_up), job) as repo:
        polls = itertools.count()
        repo.launcher.check = lambda: next(polls) == 4 and Path(second, "done").touch()
        assert int(repo.launcher.run(["sh", "-c", COUNTING_STOPS, "1"]).stdout.read()) == 0


def test_progress_is_read_now_and_then_and_its_last_count_arrives(home):
    counts, started = [], time.monotonic()
    launcher = Launcher(str(home), on_count=lambda *count: counts.append(count))
    launcher.run(["sh", "-c", 'for n in $(seq 100); do echo "($n/100)" >&2; sleep 0.001; done'], idle=False)
    assert counts[-1] == (100, 100)
    assert len(counts) <= 3 + (time.monotonic() - started) / POLL_SECONDS


@pytest.mark.idle_priority
def test_measuring_an_account_counts_towards_the_jobs_patience(home, serving):
    eventually(lambda: giving_way.is_wanted(None))
    (job := Context()).pace.gave_way = 1
    eventually(lambda: measure(str(home), job) and job.pace.gave_way > 1)


def test_a_shell_that_becomes_git_is_seen_as_soon_as_a_process_starts(home, monkeypatch):
    for name, seconds in {"LOOK_SECONDS": 0, "QUIET_LOOK_SECONDS": 600, "STARTING_SECONDS": 600}.items():
        monkeypatch.setattr(giving_way, name, seconds)
    processes, serving = {os.getpid()}, giving_way._Serving()
    monkeypatch.setattr(giving_way, "process_ids", lambda: set(processes))  # other tests serve too

    def look():
        subprocess.run(["true"])
        return serving.is_now(None)

    assert not look()
    command = ["sh", "-c", 'read _; exec "$@"', "sh", GIT, "upload-pack", make_repo(home / "served.git")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as shell:
        processes.add(shell.pid)
        assert not any(look() for _ in range(3))
        shell.stdin.write(b"\n")
        shell.stdout.read(4)
        assert look()
        shell.communicate(b"0000")


@pytest.mark.idle_priority
def test_many_short_children_give_way_even_if_each_job_has_only_one(home, serving, monkeypatch):
    for name, value in {
        "FIRST_RUN_SECONDS": 600,
        "RUN_SECONDS": 600,
        "LINGER_SECONDS": 600,
        "FEW_CHILDREN": 2,
    }.items():
        monkeypatch.setattr(giving_way, name, value)
    monkeypatch.setattr(giving_way, "_SERVING", giving_way._Serving())
    eventually(lambda: giving_way.is_wanted(None))
    all_queued = threading.Event()

    class Brief(JobKind):
        name, order_type, report_type = "brief", int, bool

        def subject(self, order):
            return str(order)

        def run(self, order, context):
            all_queued.wait()
            Launcher.for_job(str(home), context).run(["true"])
            return context.pace.gave_way > 0

    with JobQueue(Brief()) as queue:
        jobs = [queue.enqueue(number) for number in range(4)]
        all_queued.set()
        assert [queue.wait(job.id).report for job in jobs] == [False, False, True, True]
