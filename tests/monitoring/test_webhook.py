import json
import logging
import socket
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gclane.monitoring.webhook import BACKLOG, Webhook
from gclane.queue.job import Job, JobState
from gclane.tasks.gc.order import GcOrder
from tests.support.waiting import eventually

SECRET = "s3cret-path"
AT_ONCE = (0, 0)


class Receiver(ThreadingHTTPServer):
    """Answers with `statuses`, then with 200, and only while `answering` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/{SECRET}"
        self.bodies, self.statuses, self.answering = [], [], threading.Event()
        self.answering.set()

    def handle_error(self, request, address):
        pass  # a sender that timed out has gone


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.answering.wait()
        self.send_response_only(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.end_headers()


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.answering.set()
        server.shutdown()


def failed(number=1):
    order, now = GcOrder("alice/app.git"), datetime.now(UTC)
    return Job(f"gc-{number}", "gc", order.repo, JobState.FAILED, None, order, now, (), error="It broke.")


def test_a_command_tells_of_a_failed_job_before_it_exits_and_of_no_other(receiver, site):
    site.repo()
    (site.repo("bob/broken.git") / "refs/heads/main").write_text("1" * 40 + "\n")
    jobs = site.json("gc", "alice/app", "bob/broken", GCLANE_WEBHOOK=receiver.url, no_proxy="*")
    (body,) = receiver.bodies
    assert body.pop("text") == f"gclane: gc-2 of bob/broken.git failed: {jobs[1]['error']}"
    assert body == jobs[1]


@pytest.mark.parametrize(
    ("statuses", "attempts", "given_up"),
    [([503, 429], 3, False), ([500] * 9, 3, True), ([404], 1, True), ([302], 1, True)],
)
def test_only_a_passing_trouble_is_retried_and_not_for_ever(receiver, caplog, statuses, attempts, given_up):
    caplog.set_level(logging.DEBUG)
    receiver.statuses = list(statuses)
    webhook = Webhook(receiver.url, pauses=AT_ONCE)
    webhook.notify(failed())
    webhook.close(60)
    assert len(receiver.bodies) == attempts
    assert ("not told of gc-1" in caplog.text) == given_up
    assert SECRET not in caplog.text


def test_a_receiver_that_is_down_is_logged_without_its_url(receiver, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        webhook = Webhook(f"http://127.0.0.1:{closed.getsockname()[1]}/{SECRET}", pauses=AT_ONCE)
        webhook.notify(failed())
        webhook.close(60)
    assert "ConnectError" in caplog.text
    assert SECRET not in caplog.text


def test_a_receiver_that_never_answers_is_timed_out(receiver, caplog):
    receiver.answering.clear()
    webhook = Webhook(receiver.url, timeout=0.3, pauses=())
    webhook.notify(failed())
    webhook.close(60)
    assert "Timeout" in caplog.text


def test_a_stuck_receiver_holds_up_nobody_and_the_backlog_is_bounded(receiver, caplog):
    receiver.answering.clear()
    webhook = Webhook(receiver.url, timeout=600, pauses=())
    webhook.notify(failed(0))
    eventually(lambda: receiver.bodies)
    for number in range(1, BACKLOG + 3):
        webhook.notify(failed(number))
    webhook.close(0)
    assert caplog.text.count("messages are waiting") == 2
    assert len(receiver.bodies) == 1
    receiver.answering.set()
    webhook.close(60)
    assert [body["id"] for body in receiver.bodies] == [f"gc-{number}" for number in range(BACKLOG + 1)]
