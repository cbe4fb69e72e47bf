import signal
import time

from prometheus_client.parser import text_string_to_metric_families

from tests.support.repos import GIT
from tests.support.waiting import eventually


def scrape(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {
        (sample.name.removeprefix("gclane_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def once(server, *series, value):
    return eventually(lambda: (found := scrape(server))[series] == value and found)


def test_only_an_admin_reads_metrics_and_they_name_no_repository(site):
    site.repo()
    server = site.serve()
    server.wait(server.press("alice/app"))
    assert server.client().get("/metrics").status_code == 401
    assert server.owner("alice").get("/metrics").status_code == 403
    text = server.http.get("/metrics").text
    assert "alice" not in text
    assert all(line.startswith(("gclane_", "# ")) for line in text.splitlines())


def test_metrics_follow_the_line_and_the_last_success_outlives_a_restart(site):
    site.repo()
    site.repo("bob/lib.git")
    (site.repo("bob/broken.git") / "refs/heads/main").write_text("1" * 40 + "\n")
    gate, started = site.gate(), time.time()
    server = site.serve()
    assert scrape(server)["last_success_timestamp_seconds", "gc"] == 0
    done, cancelled, failed = (server.press(name) for name in ("alice/app", "bob/lib", "bob/broken"))
    eventually(gate.entered)
    site.run("pause")
    busy = scrape(server)
    assert [busy[name, "gc"] for name in ("queue_length", "in_flight", "paused")] == [2, 1, 1]
    assert 0 < busy["oldest_queued_seconds", "gc"] < time.time() - started
    site.run("cancel", cancelled["id"])
    site.run("resume")
    gate.open()
    report = server.wait(done)["report"]
    assert server.wait(failed)["state"] == "failed"

    after = once(server, "runs_total", "gc", "failed", value=1)
    assert after["runs_total", "gc", "done"] == after["runs_total", "gc", "cancelled"] == 1
    assert after["runs_total", "purge", "done"] == after["queue_length", "gc"] == 0
    assert after["run_seconds_count", "gc"] == 2
    assert after["peak_in_flight", "gc"] == 1
    assert (
        after["reclaimed_bytes_total", "gc"] - after["grown_bytes_total", "gc"] == report["bytes_reclaimed"]
    )
    assert (after["repositories",], after["repositories_failing",]) == (3, 1)
    assert after["last_success_timestamp_seconds", "gc"] > started

    server.stop()
    server.start()
    restarted = scrape(server)
    assert restarted["last_success_timestamp_seconds", "gc"] == after["last_success_timestamp_seconds", "gc"]
    assert (restarted["runs_total", "gc", "done"], restarted["repositories_failing",]) == (0, 1)


def test_a_repository_needs_work_until_it_is_excluded_or_has_had_it(site):
    for repo in (site.repo(), site.repo("mirrors/big.git")):
        for number in range(300):
            (repo / f"refs/tags/v{number}").write_bytes((repo / "refs/heads/main").read_bytes())
    server = site.serve(GCLANE_EXCLUDE="mirrors")
    assert scrape(server)["repositories_needing_work",] == 1
    server.wait(server.press("alice/app"))
    assert scrape(server)["repositories_needing_work",] == 0


def test_a_crash_that_is_found_at_the_start_is_counted(site):
    site.repo()
    gate, server = site.gate(), site.serve()
    job = server.press("alice/app")
    eventually(gate.entered)
    server.stop(signal.SIGKILL)
    gate.open()
    server.start()
    assert server.wait(job)["error_code"] == "interrupted"
    once(server, "runs_total", "gc", "failed", value=1)


def test_a_gc_under_another_lock_counts_as_an_overlap(site):
    site.repo(), site.repo("bob/lib.git")
    gate = site.gate()
    # The gate holds a script. This holds a process that reads as Git, until its input ends.
    wrapper = site.home / "held-git"
    wrapper.write_text(
        f'#!/bin/sh\n[ "$1" = pack-objects ] || exec {GIT} "$@"\n'
        f'{{ cat; while [ -e {site.home}/gate.shut ]; do sleep 0.02; done; }} | {GIT} "$@"\n'
    )
    wrapper.chmod(0o755)
    server = site.serve()
    server.press("alice/app")
    eventually(gate.entered)
    assert scrape(server)["overlaps_total",] == 0
    elsewhere = {"GCLANE_LOCK": f"{site.home}/other.lock", "GCLANE_STATE": f"{site.home}/other"}
    with site.start("gc", "bob/lib", GCLANE_GIT=str(wrapper), **elsewhere):
        try:
            assert once(server, "overlaps_total", value=1)["foreign_gcs_total",] == 0
        finally:
            gate.open()
