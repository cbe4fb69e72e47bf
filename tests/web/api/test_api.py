import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from gclane import Client, JobState, Refused
from tests.support.repos import add_commit, count_loose, git
from tests.support.waiting import eventually


def test_ten_owners_pressing_twice_make_ten_jobs_that_never_overlap(site):
    repos = [site.repo(f"owner{n}/repo{n}.git", commits=1) for n in range(10)]
    gate, server = site.gate(), site.serve()
    with ThreadPoolExecutor(20) as crowd:
        answers = list(
            crowd.map(lambda r: server.http.post("/v1/repos/gc", json={"repo": str(r)}), repos * 2)
        )
    assert sorted(answer.status_code for answer in answers) == [200] * 10 + [202] * 10
    eventually(gate.entered)
    line = server.http.get("/v1/jobs?live=true").json()["items"]
    assert [job["position"] for job in line] == [None, *range(9)]
    gate.open()
    assert {server.wait(job)["state"] for job in line} == {"done"}
    assert gate.peak() == 1 and gate.entered() == [job["subject"][-9:-4] for job in line]
    assert not any(map(count_loose, repos))


def test_full_raises_a_queued_job_and_another_grace_conflicts(site):
    site.repo()
    server = site.serve()
    server.http.post("/v1/queues/gc/pause")
    job = server.press("alice/app")
    assert server.press("alice/app.git/", full=True) == job | {"order": job["order"] | {"full": True}}
    assert server.http.post("/v1/repos/gc", json={"repo": "alice/app", "grace": "2d"}).status_code == 409


def test_sigterm_interrupts_one_job_answers_waiters_and_keeps_the_line(site):
    site.repo("a/running.git"), site.repo("a/queued.git")
    gate, server = site.gate(), site.serve()
    running, queued = server.press("a/running"), server.press("a/queued")
    eventually(gate.entered)
    with socket.create_connection((server.http.base_url.host, server.http.base_url.port)) as waiter:
        request = (
            f"GET /v1/jobs/{queued['id']}?wait=50 HTTP/1.1\r\nAuthorization: Bearer {server.token}\r\n\r\n"
        )
        waiter.sendall(request.encode())
        eventually(lambda: server.job(running)["progress"])
        assert server.stop(signal.SIGTERM) == 0
        assert waiter.recv(4096).startswith(b"HTTP/1.1 200")
    assert not list(site.root.rglob("gc.pid"))
    gate.open()
    server.start()
    assert server.job(running)["error_code"] == "interrupted" and server.wait(queued)["state"] == "done"


def test_every_refusal_is_a_problem_document(site):
    site.repo()
    server = site.serve()
    post, as_json = server.http.post, {"Content-Type": "application/json"}
    answers = [
        (401, server.client().get("/v1/jobs")),
        (401, server.client("wrong").get("/v1/jobs")),
        (404, post("/v1/repos/gc", json={"repo": "../state"})),
        (404, server.http.get("/v1/repos/gc", params={"repo": "alice/app"})),
        (404, server.http.get("/v1/jobs/gc-99999999999999999999")),
        (404, server.http.get("/v1/nothing")),
        (405, server.http.delete("/v1/jobs")),
        (413, post("/v1/repos/gc", content=iter([b" " * 50_000] * 2), headers=as_json)),
        (422, post("/v1/repos/gc", json={"repo": "alice/app", "ful": True})),
        (422, post("/v1/repos/gc", json={"repo": "alice/app", "full": "no"})),
        (422, post("/v1/repos/gc", json={"repo": "alice/app", "grace": "5m"})),
        (422, post("/v1/repos/gc", content=b'{"repo": "\\ud800"}', headers=as_json)),
        (422, post("/v1/repos/gc", content=b"\xff{", headers=as_json)),
        (422, post("/v1/repos/gc", content=b"[" * 30_000, headers=as_json)),
    ]
    for status, answer in answers:
        assert (answer.status_code, answer.headers["content-type"]) == (status, "application/problem+json")
        assert answer.json()["status"] == status and answer.json()["detail"]
    assert server.http.get("/v1/queues/gc").json()["runs"] == 0


def test_a_name_stays_one_line_in_the_log_and_no_token_is_there(site):
    site.repo("alice/a\nforged \x1b[31m.git")
    server = site.serve()
    assert server.wait(server.press("alice/a\nforged \x1b[31m"))["state"] == "done"
    server.stop()
    log = server.log.read_text()
    assert "alice/a\\nforged \\x1b[31m.git: reclaimed" in log and "gclane_" not in log


def test_an_owner_sees_and_steers_one_account_only(site):
    site.repo("alice/app.git"), site.repo("alice/lib.git")
    (site.root / "alice/link.git").symlink_to(site.repo("alice2/secret.git"))
    server = site.serve()
    alice, theirs = server.owner("alice"), server.wait(server.press("alice2/secret"))
    server.http.post("/v1/queues/gc/pause")
    queued = server.press("alice2/secret")

    def refusal(name):
        answer = alice.post("/v1/repos/gc", json={"repo": name})
        return answer.status_code, answer.text.replace(name, "")

    assert refusal("alice2/secret") == refusal("alice/link") == refusal("alice2/absent") != (202, "")
    for route in ("gc", "plan"):
        assert alice.get(f"/v1/repos/{route}?repo=alice2/secret").status_code == 404
    for route in ("inspect", "restore"):
        assert alice.post(f"/v1/repos/{route}", json={"repo": "alice2/secret"}).status_code == 404
    assert alice.get("/v1/history?repo=alice2/secret.git").status_code == 404
    assert alice.get(f"/v1/jobs/{theirs['id']}").status_code == 404
    assert alice.post(f"/v1/jobs/{queued['id']}/cancel").status_code == 404
    for route in ("repos", "jobs", "history", "queues/gc"):
        assert "secret" not in alice.get(f"/v1/{route}").raise_for_status().text
    forbidden = [alice.get(f"/v1/{route}") for route in ("lanes", "alerts", "accounts/purge?account=alice")]
    forbidden += [
        alice.post(f"/v1/{route}", json={})
        for route in ("queues/gc/resume", "repos/scan", "sign-in-link", "tokens")
    ]
    forbidden.append(alice.post("/v1/repos/gc", json={"repo": "alice/app", "grace": "2d"}))
    assert {answer.status_code for answer in forbidden} == {403}

    mine, shared = (
        alice.post("/v1/repos/gc", json={"repo": f"alice/{name}"}).json() for name in ("app", "lib")
    )
    server.press("alice/lib")
    assert mine["position"] == 1
    assert alice.post(f"/v1/jobs/{shared['id']}/cancel").status_code == 403
    assert alice.post(f"/v1/jobs/{mine['id']}/cancel").json()["state"] == "cancelled"


def test_an_owner_gets_one_full_gc_an_hour(site):
    site.repo()
    gate, server = site.gate(), site.serve()
    alice = server.owner("alice")
    first, double = (alice.post("/v1/repos/gc", json={"repo": "alice/app", "full": True}) for _ in range(2))
    assert (first.status_code, double.status_code) == (202, 200)
    gate.open()
    server.wait(first.json())
    assert alice.post("/v1/repos/gc", json={"repo": "alice/app", "full": True}).status_code == 429
    assert alice.post("/v1/repos/gc", json={"repo": "alice/app"}).status_code == 202


def test_a_forks_failure_does_not_name_its_lender_to_the_owner(site):
    parent = site.repo("bob/secret.git")
    git(site.root, "clone", "--bare", "--shared", parent, "alice/fork.git")
    add_commit(site.root / "alice/fork.git")
    parent.rename(site.home / "gone")
    server = site.serve()
    job = server.wait(server.press("alice/fork"))
    alice = server.owner("alice")
    assert job["state"] == "failed"
    for route in (f"jobs/{job['id']}", "history", "repos", "repos/plan?repo=alice/fork"):
        assert "secret" not in alice.get(f"/v1/{route}").text


def test_the_client_is_typed_pages_and_raises_refusals(site):
    for name in ("a/one.git", "a/two.git", "b/three.git"):
        site.repo(name)
    server = site.serve()
    with Client(server.url, server.token) as client:
        assert client.plan("a/one").steps[0].step == "pack-loose"
        job = client.wait(client.gc("a/one").id, timeout=120)
        assert job.state is JobState.DONE and job.report.bytes_reclaimed > 0
        assert client.gc_status("a/one") == client.history(repo="a/one").items[0] == job
        first = client.repos(sort="maintained", limit=2)
        assert (first.items[0].name, first.total, first.next_offset) == ("a/one.git", 3, 2)
        assert [repo.name for repo in client.repos(search="THR").items] == ["b/three.git"]
        client.pause()
        with pytest.raises(TimeoutError):
            client.wait(client.gc("a/two").id, timeout=0)
        with pytest.raises(Refused, match="no repository") as refusal:
            client.gc("a/none")
        assert refusal.value.status == 404
        server.stop()
        with pytest.raises(Refused, match="did not answer"):
            client.queue()
