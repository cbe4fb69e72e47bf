"""No request does heavy work itself."""

import threading

import pytest

from gclane.scheduling import measured
from gclane.util.errors import TooMany
from gclane.util.turns import MOST_WAITING, Reading
from tests.support.repos import add_commit, git
from tests.support.waiting import eventually


def large_with_a_nameless_tip(site):
    site.constants["gclane.tasks.restore.lost.MOST_SEARCHED"] = 5
    tip = add_commit(repo := site.repo(commits=4), "topic")
    git(repo, "repack", "-adq"), git(repo, "branch", "-D", "topic")
    return repo, tip


def test_a_large_repository_is_searched_for_nameless_commits_by_a_job(site):
    _, tip = large_with_a_nameless_tip(site)
    server = site.serve()
    alice = server.owner("alice")
    page = alice.get("/v1/lost", params={"repo": "alice/app"}).json()
    assert page["needs_search"] and not page["items"]
    server.wait(alice.post("/v1/queues/lost-search/jobs", json={"repo": "alice/app"}).json())
    assert [row["commit"] for row in alice.get("/v1/lost?repo=alice/app").json()["items"]] == [tip]


def test_the_command_searches_unless_it_would_have_to_wait_and_an_id_needs_no_search(site):
    repo, tip = large_with_a_nameless_tip(site)
    site.repo("bob/other.git")
    gate, server = site.gate(), site.serve()
    job = server.press("bob/other")
    eventually(gate.entered)
    said = site.said("lost", "alice/app")
    assert "--search waits" in said and tip[:10] not in said
    site.said("restore", "alice/app", "--ref", tip[:10], "--as", "back")
    assert git(repo, "rev-parse", "back") == tip
    gate.open(), server.wait(job)
    other = add_commit(repo, "unseen")
    server.stop(), git(repo, "repack", "-adq"), git(repo, "branch", "-D", "unseen")
    (repo / "gclane/seen.json").unlink()
    assert other[:10] in site.said("lost", "alice/app")


def test_thousands_of_lost_refs_are_listed_whole_and_restored_with_no_file_each(site):
    tip = git(repo := site.repo(), "rev-parse", "main")
    names = {f"refs/tags/v{number}" for number in range(2500)}
    (repo / "packed-refs").write_text("".join(f"{tip} {name}\n" for name in sorted(names)))
    git(repo, "tag", "-am", "Kept", "kept"), git(repo, "pack-refs", "--all")
    before = git(repo, "show-ref", "--dereference")
    site.said("gc")
    git(repo, "update-ref", "--stdin", stdin="".join(f"delete {name}\n" for name in names).encode())
    site.serve()
    listed = [row["ref"] for row in site.json("lost", "alice/app", "--limit", "0")]
    assert len(listed) == 2500 and set(listed) == names
    site.said("restore", "alice/app", "--event", "1")
    assert git(repo, "show-ref", "--dereference") == before and not any(repo.glob("refs/tags/*"))
    assert "sound" in site.said("check", "alice/app") and not site.json("lost", "alice/app")


def test_one_caller_cannot_take_all_threads():
    reading, arrived = Reading(), threading.Semaphore(0)

    def wait():
        with reading.turn("alice"):
            arrived.release()

    with reading.turn("bob"):
        threads = [threading.Thread(target=wait) for _ in range(MOST_WAITING)]
        for thread in threads:
            thread.start()
        eventually(lambda: reading._waiting["alice"] == MOST_WAITING)
        with pytest.raises(TooMany):
            wait()
        assert not arrived.acquire(blocking=False)
    assert all(arrived.acquire(timeout=60) for _ in threads)


def test_with_no_time_left_a_request_gets_the_last_size_and_a_thread_catches_up(monkeypatch):
    monkeypatch.setattr(measured, "REQUEST_SECONDS", 0)
    sizes, threads = measured.Measurements(in_background=True), []

    def ask(version):
        def measure():
            threads.append(threading.current_thread().name)
            return version

        return sizes.get("app", version, measure, sizes.deadline()).value

    assert (ask(1), ask(2)) == (1, 1)
    sizes.loop.start()
    eventually(lambda: ask(2) == 2)
    sizes.loop.stop()
    assert threads == [threading.current_thread().name, "measuring of sizes"]
