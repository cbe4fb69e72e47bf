"""How fast Repos.GcStatus answers a crowd while a gc runs."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

from benchmarks.figures import Figure
from benchmarks.histories import generate
from benchmarks.rig import described, finish, in_turns, median_ratio, percentile, scratch
from tests.support.servers import Server

NAME, POLLERS = "alice/polled.git", 50
# Four polls a second each. With no pause they would starve the gc, and measure only each other.
MEAN_PAUSE = 0.25


def poll(server: Server, seed: int, until: float) -> list[float]:
    """With http.client, because httpx would spend more CPU on a request than the server does."""
    chance, latencies = random.Random(seed), []
    with closing(HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.connect()
        while time.monotonic() < until:
            time.sleep(chance.uniform(0, 2 * MEAN_PAUSE))
            start = time.perf_counter()
            connection.request(
                "GET", f"/v1/repos/gc?repo={NAME}", headers={"Authorization": f"Bearer {server.token}"}
            )
            answer = connection.getresponse()
            body = answer.read()
            latencies.append(time.perf_counter() - start)
            if answer.status != 200:
                raise RuntimeError(f"Repos.GcStatus answered {answer.status}: {body!r}")
    return latencies


def p99(server: Server, seconds: float, collecting: bool) -> float:
    until = time.monotonic() + seconds
    with ThreadPoolExecutor(POLLERS) as pool:
        pollers = [pool.submit(poll, server, seed, until) for seed in range(POLLERS)]
        while collecting and not all(poller.done() for poller in pollers):
            finish(server, server.press(NAME, full=True))
    return percentile([latency for poller in pollers for latency in poller.result()], 99)


def run(quick: bool = False) -> list[Figure]:
    commits, rounds, seconds = (500, 1, 3) if quick else (8000, 15, 5)
    with scratch() as site:
        generate(site.root / NAME, commits)
        server = site.serve()
        finish(server, server.press(NAME))
        p99(server, 1, collecting=False)  # the server starts its threads
        pairs = in_turns(rounds, lambda: p99(server, seconds, True), lambda: p99(server, seconds, False))
    detail = (
        f"{described(pairs, 'ms', 1000)}; about {seconds * POLLERS / MEAN_PAUSE:,.0f} polls a side and round"
    )
    work = f"p99 of Repos.GcStatus, {POLLERS} pollers, during full gcs back to back"
    return [Figure(work, "no gc", median_ratio(pairs), "x", 1.5, 1.1, detail)]
