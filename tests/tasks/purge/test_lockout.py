"""The lockout is in force when the request returns, and is settled on every way out."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gclane.db.postgres import PostgresDatabase
from gclane.hosts.plain import PlainForge
from gclane.queue.job import JobState, Progress
from gclane.tasks.purge import task as purging_module
from gclane.util.errors import Conflict, ErrorCode, Refused, Unavailable
from tests.support.postgres import Cluster
from tests.support.repos import git, make_repo
from tests.support.waiting import eventually
from tests.tasks.purge.rig import before_deleting, doomed_process, purge, purging_with, until_stopped

BOB = ["one.git", "three.git", "two.git"]


@pytest.fixture
def root(home):
    for name in ("alice/app.git", *(f"bob/{repo}" for repo in BOB)):
        make_repo(home / "root" / name, commits=1)
    return home / "root"


@pytest.fixture
def forge(root):
    return PlainForge(str(root))


@pytest.fixture
def purging(forge, home):
    with purging_with(forge, home) as purging:
        yield purging


def names(folder):
    return sorted(os.listdir(folder))


def is_back(root, purging):
    return not purging.is_locked("bob") and names(root) == ["alice", "bob"] and names(root / "bob") == BOB


def is_gone(root, purging):
    return not purging.is_locked("bob") and names(root) == ["alice"]


def queued(purging, account="bob"):
    purging.queue.pause()
    return purging.request(account, asked_by="root")[0]


def test_purge_is_off_without_a_forge(root, home):
    with purging_with(None, home) as purging:
        with pytest.raises(Refused, match="GCLANE_FORGE"):
            purging.request("bob", asked_by="root")
        with pytest.raises(Refused, match="GCLANE_FORGE"):
            purging.preview("bob")
        assert is_back(root, purging)


def test_the_request_returns_with_the_account_locked_and_its_gcs_ended(root, purging):
    gcs = [purging.gcs.enqueue(f"bob/{number}.git") for number in range(120)]
    other = purging.gcs.enqueue("bobby/app.git")
    eventually(lambda: purging.gcs.runs)
    queued(purging)
    assert purging.is_locked("bob") and not purging.is_locked("alice")
    assert not (root / "bob").exists()
    assert {purging.gcs.get(gc.id).state for gc in gcs} == {JobState.CANCELLED}
    assert not purging.gcs.get(other.id).finished


def test_a_finished_purge_frees_the_name_and_records_who_asked(root, purging):
    job = purge(purging, "bob")
    assert (job.state, job.asked_by, job.report.repos_removed) == (JobState.DONE, ("root",), 3)
    assert is_gone(root, purging)


def test_a_purge_cancelled_while_queued_puts_the_account_back(root, purging):
    job = purging.queue.cancel(queued(purging).id)
    assert job.state is JobState.CANCELLED and "back as it was" in job.error
    assert is_back(root, purging)


def test_a_borrower_that_appears_while_queued_fails_the_purge_and_keeps_its_objects(root, purging):
    job = queued(purging)
    (root / "alice/app.git/objects/info/alternates").write_text(f"{root}/bob/one.git/objects\n")
    purging.queue.resume()
    job = purging.queue.wait(job.id, 60)
    assert job.error_code is ErrorCode.BUSY and "alice/app.git" in job.error
    assert is_back(root, purging)


def test_a_job_that_cannot_be_recorded_leaves_no_lockout(root, purging):
    purging.queue.close()
    with pytest.raises(Unavailable, match="back as it was"):
        purging.request("bob", asked_by="root")
    assert is_back(root, purging)


def test_a_purge_cancelled_halfway_says_what_is_left_and_a_second_finishes_it(root, forge, purging):
    before_deleting(forge, 1, until_stopped)
    job, _ = purging.request("bob", asked_by="root")
    eventually(lambda: purging.queue.get(job.id).progress == Progress("delete", 1, 3))
    purging.queue.cancel(job.id)
    job = purging.queue.wait(job.id, 60)
    assert job.state is JobState.CANCELLED and "2 repositories" in job.error and purging.is_locked("bob")
    assert purging.preview("bob").repos == ("bob/three.git", "bob/two.git")
    assert purge(purging, "bob").report.repos_removed == 2
    assert is_gone(root, purging)


def test_a_shutdown_before_deleting_puts_the_account_back(root, forge, purging):
    reached = threading.Event()
    forge.remove = lambda lockout, contents, job, deleting: reached.set() or until_stopped(job)
    job, _ = purging.request("bob", asked_by="root")
    assert reached.wait(60)
    purging.close()
    assert purging.queue.get(job.id).error_code is ErrorCode.INTERRUPTED
    assert is_back(root, purging)


def test_a_restart_finishes_what_a_shutdown_left_and_spares_a_namesake(root, forge, home):
    reached = before_deleting(forge, 1, until_stopped)
    with purging_with(forge, home) as purging:
        purging.request("bob", asked_by="carol")
        assert reached.wait(60)
    new = make_repo(root / "bob/new.git")
    with purging_with(forge, home) as purging:
        purging.recover()
        job = purging.queue.wait(eventually(lambda: purging.queue.get("purge-2")).id, 60)
        assert job.asked_by == ("carol",) and [note.code for note in job.report.notes] == ["namesake"]
        assert names(root) == ["alice", "bob"] and not purging.is_locked("bob")
    git(new, "fsck")


def test_a_queued_purge_outlasts_a_shutdown_and_says_so(root, forge, home, caplog):
    with purging_with(forge, home) as purging:
        purging.recover()
        job = queued(purging)
    assert "bob stays locked out until purge-1 has run" in caplog.text
    with purging_with(forge, home) as purging:
        purging.recover()
        assert purging.is_locked("bob")
        purging.queue.resume()
        assert purging.queue.wait(job.id, 60).state is JobState.DONE


@pytest.mark.parametrize("dying_in", ["lock_out", "submit", "remove"])
def test_a_restart_undoes_the_lockout_of_a_server_killed_before_deleting(root, forge, home, dying_in):
    assert doomed_process(home, "bob", dying_in, root).wait() == -signal.SIGKILL
    with purging_with(forge, home) as purging:
        purging.recover()
        eventually(lambda: is_back(root, purging))


@pytest.mark.parametrize("restart", [True, False])
def test_a_restart_or_a_second_purge_finishes_for_a_server_killed_while_deleting(
    root, forge, home, monkeypatch, restart
):
    (rm := home / "bin/rm").parent.mkdir()
    rm.write_text(f'#!/bin/sh\n{shutil.which("rm")} "$@"\nkill -9 $PPID\n')
    rm.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(rm.parent), prepend=os.pathsep)
        assert doomed_process(home, "bob", "", root).wait() == -signal.SIGKILL
    with purging_with(forge, home, embedded=not restart) as purging:
        purging.recover() if restart else purging.request("bob", asked_by="root")
        second = purging.queue.wait(eventually(lambda: purging.queue.get("purge-2")).id, 60)
        first = purging.queue.get("purge-1")
        assert first.error_code is ErrorCode.INTERRUPTED and "2 repositories" in first.error
        assert second.report.repos_removed == 2 and is_gone(root, purging)


def test_a_lockout_waits_for_the_forge_that_made_it(root, forge, home):
    doomed_process(home, "bob", "remove", root).wait()
    with purging_with(None, home) as purging:
        assert "GCLANE_FORGE=plain" in purging.queue.wait("purge-1", 60).error
    with purging_with(forge, home) as purging:
        purging.recover()
        eventually(lambda: is_back(root, purging))


def test_a_folder_that_took_the_name_is_not_overwritten(root, purging, monkeypatch):
    monkeypatch.setattr(purging_module, "RETRY_SECONDS", 0.02)
    job = queued(purging)
    make_repo(root / "bob/new.git")
    job = purging.queue.cancel(job.id)
    assert ".gclane-trash-" in job.error and "move it aside" in job.error
    assert names(root / "bob") == ["new.git"] and not purging.is_locked("bob")
    purging.recover()
    (root / "bob").rename(root.parent / "aside")
    eventually(lambda: is_back(root, purging))


def test_presses_from_two_processes_worth_of_threads_make_one_job(forge, home, purging):
    purging.queue.pause()
    with purging_with(forge, home) as other, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda door: door.request("bob", asked_by="root"), [purging, other] * 4))
    assert {job.id for job, _ in answers} == {"purge-1"}
    assert sum(is_new for _, is_new in answers) == 1


def test_a_request_does_not_join_a_job_that_has_already_settled(root, purging):
    first, settle, settled = queued(purging), purging.queue.kind.settle, threading.Event()
    waiting, wait = threading.Event(), purging.queue.wait
    purging.queue.wait = lambda *arguments: waiting.set() or wait(*arguments)
    purging.queue.kind.settle = lambda order: (settle(order), settled.set(), waiting.wait(60))[0]
    with ThreadPoolExecutor() as pool:
        pool.submit(purging.queue.cancel, first.id)
        assert settled.wait(60)
        second, is_new = purging.request("bob", asked_by="root")
    assert is_new and second.id != first.id
    assert purging.is_locked("bob") and not (root / "bob").exists()


def test_a_job_with_no_lockout_deletes_nothing(root, purging):
    job = purging.queue.enqueue(purging_module.PurgeOrder("bob"))
    assert purging.queue.wait(job.id, 60).state is JobState.FAILED
    assert is_back(root, purging)


def test_a_gc_that_will_not_stop_refuses_the_purge(root, purging, monkeypatch):
    monkeypatch.setattr(purging_module, "ENDING_SECONDS", 0)
    release = threading.Event()
    purging.gcs.kind.run = lambda order, context: release.wait(60) and context.check()
    purging.gcs.enqueue("bob/one.git")
    eventually(lambda: purging.gcs.runs)
    with pytest.raises(Conflict, match="has not stopped"):
        purging.request("bob", asked_by="root")
    release.set()
    assert is_back(root, purging)


def test_in_a_fleet_a_lockout_is_its_own_lanes(root, forge, home):
    with (
        closing(Cluster(fsync="off")) as postgres,
        purging_with(forge, home, database=PostgresDatabase(postgres.url(), "east")) as east,
        purging_with(None, home, database=PostgresDatabase(postgres.url(), "west")) as west,
    ):
        job = queued(east)
        assert east.is_locked("bob") and not west.is_locked("bob")
        east.queue.cancel(job.id)
        assert is_back(root, east)
        east.queue.resume()
        assert purge(east, "bob").state is JobState.DONE and is_gone(root, east)
