"""What one client may hold of a server, and a server whose state has gone."""

import os
import resource
import shutil
import socket
from contextlib import ExitStack, suppress

import pytest


def connect(server):
    return socket.create_connection((server.http.base_url.host, server.http.base_url.port), timeout=60)


def read_all(client):
    answer = b""
    with suppress(ConnectionError):
        while chunk := client.recv(65536):
            answer += chunk
    return answer


@pytest.mark.parametrize(
    "start",
    [b"GET /healthz HTTP/1.1\r\nX: ", b"GET /", b"GET /healthz HTTP/1.1\r\n" + b"X: y\r\n" * 9000],
    ids=["one header", "the path", "many headers"],
)
def test_headers_past_the_limit_are_refused_before_they_end(site, start):
    with connect(server := site.serve()) as client:
        client.sendall(start.ljust(64 * 1024 + 1, b"x"))
        assert read_all(client).startswith(b"HTTP/1.1 431")
    assert server.http.get("/healthz", headers={"X": "x" * 60_000}).status_code == 200


def test_stalled_clients_are_dropped_and_one_that_waits_for_a_job_is_not(site):
    site.repo()
    site.constants["gclane.web.connections.STALL_SECONDS"] = 2
    server = site.serve()
    server.http.post("/v1/queues/gc/pause")
    job, token = server.press("alice/app"), f"Authorization: Bearer {server.token}\r\n"
    post = f"POST /v1/repos/gc HTTP/1.1\r\n{token}Content-Length: 9\r\n\r\n{{"
    wait = f"GET /v1/jobs/{job['id']}?wait=55 HTTP/1.1\r\n{token}Connection: close\r\n\r\n"
    with ExitStack() as stack:
        waiter, *stalled = clients = [stack.enter_context(connect(server)) for _ in range(4)]
        for client, sent in zip(clients, (wait, "", "GET /healthz HTTP/1.1\r\nHo", post), strict=True):
            client.sendall(sent.encode())
        assert [read_all(client) for client in stalled] == [b""] * 3
        server.http.post("/v1/queues/gc/resume")
        assert b'"state":"done"' in read_all(waiter)
    assert "Traceback" not in server.log.read_text()


def test_a_flood_of_connections_keeps_nobody_out_and_fills_no_log(site):
    site.repo()
    server = site.serve()
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (200, 200))
    with ExitStack() as stack:
        for number in range(600):
            stack.enter_context(connect(server)).sendall(b"\0\r\n" if number % 2 else b"GET")
        # On a new connection, since the flood closes the oldest, idle ones first.
        job = server.client(server.token).post("/v1/repos/gc", json={"repo": "alice/app"}).json()
        assert server.wait(job)["state"] == "done"
    assert server.log.stat().st_size < 2000


@pytest.mark.parametrize("harm", ["deleted", "its folder deleted", "replaced", "overwritten"])
def test_without_its_state_a_server_accepts_no_job_and_is_not_healthy(site, harm):
    site.repo()
    server = site.serve()
    (state,) = site.home.glob("state/*/state.db")
    if harm == "overwritten":
        state.write_bytes(os.urandom(state.stat().st_size))
    elif harm == "replaced":
        os.replace(shutil.copy(state, site.home / "copy"), state)
    else:
        state.unlink() if harm == "deleted" else shutil.rmtree(state.parent)
    for answer in (server.http.post("/v1/repos/gc", json={"repo": "alice/app"}), server.http.get("/healthz")):
        assert answer.status_code == 503 and "state" in answer.json()["detail"]
