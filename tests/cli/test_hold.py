import signal

from tests.support.waiting import eventually


def test_hold_waits_for_the_running_job_and_keeps_the_next_out(site):
    site.repo("a/first.git"), site.repo("a/second.git")
    gate, server, inside = site.gate(), site.serve(), site.home / "inside"
    first = server.press("a/first")
    eventually(gate.entered)
    holding = site.start(
        "hold", "sh", "-c", f"touch {inside}; while [ -e {inside} ]; do sleep 0.02; done; exit 7"
    )
    assert "Waiting for another gclane" in holding.stderr.readline() and not inside.exists()
    second = server.press("a/second")
    gate.open()
    eventually(inside.exists)
    assert server.wait(first)["state"] == "done"
    eventually(lambda: f"process {holding.pid}" in (server.job(second)["waiting_for"] or ""))
    inside.unlink()
    assert holding.wait() == 7 and server.wait(second)["state"] == "done"


def test_hold_passes_on_a_signal_and_names_a_missing_program(site):
    holding = site.start("hold", "--", "sh", "-c", "echo begun; exec sleep 600")
    assert holding.stdout.readline() == "begun\n"
    holding.terminate()
    assert holding.wait() == 128 + signal.SIGTERM
    missing = site.run("hold", "--", "no-such-program")
    assert missing.returncode == 127 and "no-such-program cannot be run" in missing.stderr


def test_pause_wait_returns_when_nothing_runs(site):
    site.repo()
    gate, server = site.gate(), site.serve()
    job = server.press("alice/app")
    eventually(gate.entered)
    pausing = site.start("pause", "--wait")
    assert "Waiting for gc-1" in pausing.stderr.readline() and pausing.poll() is None
    gate.open()
    assert pausing.wait() == 0 and server.job(job)["state"] == "done"
