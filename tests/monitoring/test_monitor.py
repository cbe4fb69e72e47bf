import subprocess
from contextlib import contextmanager

import pytest

from gclane.monitoring.monitor import Monitor
from gclane.settings import Settings
from tests.support.repos import GIT, GIT_COMMAND, GIT_ENV, add_commit, make_repo
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def no_system_config(site):
    site.env |= {"GIT_CONFIG_NOSYSTEM": "1"}


@pytest.fixture
def monitor(site):
    return Monitor(Settings(root=str(site.root), state=str(site.home / "state"), git=GIT))


@contextmanager
def held_gc(site, repo, *words, cwd=None, **env):
    """A real Git that stays in its work, by a hook on packing refs, until the block ends."""
    hook, inside = site.home / "hooks/reference-transaction", site.home / "inside"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(
        f"#!/bin/sh\n[ -e {inside}.once ] && exit\ntouch {inside}.once {inside}\n"
        f"while [ -e {inside} ]; do sleep 0.02; done\n"
    )
    hook.chmod(0o755)
    add_commit(repo)
    command = [*GIT_COMMAND, "-c", f"core.hooksPath={hook.parent}", *words]
    with subprocess.Popen(command, cwd=cwd or site.home, env=GIT_ENV | env) as process:
        try:
            eventually(inside.exists)
            yield process
        finally:
            inside.unlink(missing_ok=True)
    inside.with_suffix(".once").unlink()


def test_a_foreign_gc_counts_once_however_it_names_its_repository(site, monitor):
    repo = site.repo()
    ways = [
        (["gc", "--quiet"], {"cwd": repo}),
        (["-C", repo, "maintenance", "run", "--task=gc"], {}),
        (["--git-dir", "root/alice/app.git", "gc"], {}),
        ([f"--git-dir={repo}", "gc"], {}),
        (["gc"], {"GIT_DIR": str(repo)}),
    ]
    for count, (words, options) in enumerate(ways, start=1):
        with held_gc(site, repo, *words, **options) as process:
            for _ in range(3):
                monitor.check_processes()
        monitor.check_processes()
        assert monitor.foreign_gcs == count
        (alert,) = monitor.alerts()
        assert alert.code == "foreign-gc" and f"in alice/app.git (process {process.pid} " in alert.message


def test_a_gc_outside_the_root_and_other_work_inside_it_are_not_reported(site, monitor):
    inside, outside = site.repo(), make_repo(site.home / "root-of-another")
    for repo, words in ((outside, ["gc"]), (inside, ["branch", "gc", "main"])):
        with held_gc(site, repo, *words, cwd=repo):
            monitor.check_processes()
    assert not monitor.alerts()


def test_gclanes_own_gc_is_not_foreign(site, monitor):
    site.repo()
    gate = site.gate()
    with site.start("gc", "--full", "alice/app") as command:
        eventually(gate.entered)
        monitor.check_processes()
        gate.open()
        eventually(lambda: monitor.check_processes() or command.poll() is not None)
    assert (command.returncode, monitor.foreign_gcs) == (0, 0)


def test_a_server_warns_until_the_fix_and_reports_a_gc_that_it_did_not_start(site):
    repo = site.repo()
    server = site.serve()
    eventually(lambda: "Git's own gc is on in 1 repository" in server.log.read_text())
    eventually(lambda: "doctor --fix" in site.run("status").stdout)
    assert "gclane_auto_gc_on 1" in server.http.get("/metrics").text
    site.run("doctor", "--fix")
    eventually(lambda: "gclane_auto_gc_on 0" in server.http.get("/metrics").text)
    assert "warning" not in site.run("status").stdout

    with held_gc(site, repo, "gc", cwd=repo):
        eventually(lambda: "gclane_foreign_gcs_total 1" in server.http.get("/metrics").text)
    assert "git gc in alice/app.git" in site.run("status").stdout
    assert server.log.read_text().count("a gc that gclane did not start") == 1
