"""How fast a server works off short jobs while many clients wait for one."""

import socket
import time
from contextlib import ExitStack
from datetime import datetime

from benchmarks.figures import Figure
from benchmarks.histories import tidy_repositories
from benchmarks.rig import described, finish, in_turns, median_ratio, scratch

WAITERS = 200


def run(quick: bool = False) -> list[Figure]:
    count, rounds = (20, 1) if quick else (300, 5)
    with scratch() as site:
        repos, server = tidy_repositories(site.root, count), site.serve()
        host, _, port = server.url.removeprefix("http://").partition(":")

        def seconds(waiters: int) -> float:
            server.http.post("/v1/queues/gc/pause")
            first, *_, last = [server.press(str(repo)) for repo in repos]
            request = f"GET /v1/jobs/{last['id']}?wait=55 HTTP/1.1\r\nHost: x\r\n"
            request += f"Authorization: Bearer {server.token}"
            with ExitStack() as stack:
                for _ in range(waiters):
                    client = stack.enter_context(socket.create_connection((host, int(port))))
                    client.sendall(request.encode() + b"\r\n\r\n")
                time.sleep(1)  # until all of them wait
                server.http.post("/v1/queues/gc/resume")
                while not server.job(last)["finished_at"]:
                    time.sleep(0.5)
            ended, begun = finish(server, last)["finished_at"], finish(server, first)["started_at"]
            return (datetime.fromisoformat(ended) - datetime.fromisoformat(begun)).total_seconds()

        seconds(0)  # the first gcs have more to do
        pairs = in_turns(rounds, lambda: seconds(WAITERS), lambda: seconds(0))
    work = f"Time for {count} jobs with {WAITERS} clients waiting on ?wait="
    return [Figure(work, "with none", median_ratio(pairs), "x", 1.25, 1.0, described(pairs))]
