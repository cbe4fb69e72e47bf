import fcntl
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gclane.cli.verbs import VERBS
from gclane.state import running_servers, short_path
from tests.support.repos import add_commit, backdate, count_loose, du, git, gits_files, is_whole, make_needy
from tests.support.servers import GCLANE
from tests.support.waiting import eventually


@pytest.fixture(params=["alone", "with a server"])
def either(site, request):
    """With a server, the command is given no root and has to find it."""
    if request.param == "with a server":
        site.serve()
        del site.env["GCLANE_ROOT"]
    return site


def test_a_day_with_the_verbs(either):
    site = either
    good, bad = site.repo("alice/app.git", commits=8), site.repo("bob/bad.git")
    (bad / "refs/heads/empty").touch()
    assert "pack-loose" in site.run("gc", "--dry-run", "alice/app").stdout and count_loose(good)
    before = du(good)
    ran = site.run("gc", "alice/app", "bob/bad", "alice/app.git/")
    first, second, total = ran.stdout.splitlines()
    assert ran.returncode == 1 and first.startswith("gc-1  alice/app.git  reclaimed")
    assert "failed" in second and "refs/heads/empty" in second and "1 did not finish" in total
    (job,) = site.json("status", ".", cwd=good)
    assert job["report"]["bytes_reclaimed"] == before - du(good)
    assert site.json("status", "--job", "gc-1") == site.json("history", "alice/app") == [job]
    assert [job["id"] for job in site.json("history", "--failed")] == ["gc-2"]
    assert "damaged:" in site.run("repos", "bob").stdout and "idle" in site.run("status").stdout
    assert "Branches and tags" in site.run("inspect", "alice/app").stdout
    assert "nothing to restore" in site.run("restore", "alice/app").stdout


def test_a_sweep_takes_the_needy_and_full_takes_all(either):
    site = either
    needy, tidy = make_needy(site.repo("a/needy.git")), site.repo("a/tidy.git")
    assert [job["subject"] for job in site.json("gc")] == ["a/needy.git"]
    assert (count_loose(needy), count_loose(tidy)) == (0, 6)
    assert site.run("gc").stdout == "No repository needs work.\n"
    assert len(site.json("gc", "--full")) == 2


def test_a_short_grace_takes_force(either):
    site, repo = either, either.repo()
    tip = add_commit(repo, "mistake")
    git(repo, "update-ref", "-d", "refs/heads/mistake")
    backdate(repo, 0.01)
    refused = site.run("gc", "alice/app", "--grace", "0")
    assert refused.returncode == 2 and "--force" in refused.stderr and is_whole(repo, tip)
    assert site.run("gc", "alice/app", "--grace", "0", "--force").returncode == 0 and not is_whole(repo, tip)


def test_a_name_that_is_not_utf8_can_be_typed_both_ways(either):
    name = os.fsdecode(b"alice/caf\xe9.git")
    either.repo(name)
    for spelling in (name, "alice/caf\\xe9"):
        assert [job["subject"] for job in either.json("gc", spelling)] == ["alice/caf\\xe9.git"]


def test_pause_holds_the_line_and_cancel_reaches_another_commands_job(either):
    site, repo = either, either.repo()
    site.run("pause")
    waiting = site.start("gc", "alice/app")
    assert "paused" in waiting.stderr.readline()
    assert "cancelled" in site.run("cancel", "gc-1").stdout
    assert waiting.wait(60) == 1 and count_loose(repo)
    site.run("resume")
    assert site.run("gc", "alice/app").returncode == 0


def test_with_no_root_a_folder_of_repositories_is_maintained_and_says_what_it_kept(site):
    repos = site.repo("a/one.git"), site.repo("a/two.git")
    del site.env["GCLANE_ROOT"]
    ran = site.run("gc", "root/a")
    assert ran.returncode == 0 and ran.stdout.count("no unreachable object is deleted") == 2
    assert not any(map(count_loose, repos)) and not (site.home / "state").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_cancels_the_commands_own_jobs_and_leaves_nothing_behind(site, how):
    site.repo("a/one.git"), site.repo("a/two.git")
    files, gate = gits_files(site.root), site.gate()
    command = site.start("gc", "a/one", "a/two")
    eventually(gate.entered)
    command.send_signal(how)
    assert command.wait(60) == 130
    assert [job["state"] for job in site.json("history")] == ["cancelled"] * 2
    assert gits_files(site.root) == files


def test_ctrl_c_leaves_a_servers_job_running(site):
    site.repo()
    gate, server = site.gate(), site.serve()
    command = site.start("gc", "alice/app")
    eventually(gate.entered)
    command.send_signal(signal.SIGINT)
    assert command.wait(60) == 130
    gate.open()
    assert server.wait({"id": "gc-1"})["state"] == "done"


def test_a_sweep_gets_past_what_a_killed_command_left_queued(site):
    site.repo("a/one.git"), site.repo("a/two.git"), make_needy(site.repo("b/needy.git"))
    gate = site.gate()
    command = site.start("gc", "a/one", "a/two")
    eventually(lambda: gate.entered() and len(site.json("status")) == 2)
    command.kill()
    command.wait()
    gate.open()
    assert site.run("gc").returncode == 0
    states = {job["subject"]: job["state"] for job in reversed(site.json("history"))}
    assert (states["a/two.git"], states["b/needy.git"]) == ("done", "done")


def test_a_command_says_who_holds_the_box_lock(site):
    site.repo()
    with open(site.env["GCLANE_LOCK"], "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = site.start("gc", "alice/app")
        assert f"process {os.getpid()}" in command.stderr.readline()
    assert command.wait(120) == 0


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["gc", "alice/app", "alice/typo"], {}, "alice/typo"),
        (["gc", "../outside.git"], {}, "no repository"),
        (["gc", ""], {}, "no repository"),
        (["gc", "alice/app", "--no-wait"], {}, "running server"),
        (["gc", "alice/app", "--grace", "7"], {}, "--grace"),
        (["gc", "alice/app"], {"GCLANE_GRACE": "soon"}, "GCLANE_GRACE"),
        (["gc", "alice/app"], {"GCLANE_GIT": "no-such-git"}, "Git was not found"),
        (["gc", "alice/app"], {"GCLANE_GIT": "./old-git"}, "too old"),
        (["gc", "alice/app"], {"GCLANE_STATE": "config.toml/state"}, "cannot be written"),
        (["gc", "alice/app"], {"GCLANE_STATE": "root/state"}, "inside the root"),
        (["gc", "alice/app"], {"GCLANE_LOCK": "missing/lock"}, "box lock"),
        (["gc"], {"GCLANE_ROOT": ""}, "--root"),
        (["serve"], {"GCLANE_ROOT": ""}, "gclane serve /srv/git"),
        (["cancel", "7"], {}, "gc-7"),
        (["token", "create"], {}, "--admin"),
        (["sign-in"], {}, "gclane serve"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(site, arguments, env, cause):
    site.repo(commits=1), site.repo("../outside.git", commits=1)
    (site.home / "old-git").write_text("#!/bin/sh\necho git version 2.30.2\n")
    (site.home / "old-git").chmod(0o755)
    files = gits_files(site.root)
    ran = site.run(*arguments, **env)
    assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (2, "", 1) and cause in ran.stderr
    assert gits_files(site.root) == files


def test_a_port_in_use_is_refused_before_any_state_is_made(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = site.run("serve", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert ran.returncode == 2 and "already in use" in ran.stderr and not (site.home / "state").exists()


def test_a_server_is_found_through_a_long_state_path_and_not_after_a_kill(site):
    site.env["GCLANE_STATE"] = str(site.home / ("long" * 40))
    server = site.serve()
    assert site.run("sign-in", GCLANE_ROOT="").stdout.startswith(f"{server.url}/sign-in#")
    server.stop(signal.SIGKILL)
    assert "no server is running" in site.run("status").stdout


def test_tokens_are_listed_and_revoked(site):
    server = site.serve()
    assert server.http.post("/v1/tokens", json={}).status_code == 403
    alice = server.client(
        site.run(
            "token", "create", "--account", "alice/", "--label", "laptop", "--expires", "30d"
        ).stdout.strip()
    )
    assert alice.get("/v1/repos").status_code == 200
    token = site.json("token", "list")[-1]
    assert (token["account"], token["label"]) == ("alice", "laptop") and token["expires_at"]
    site.run("token", "revoke", token["id"])
    assert alice.get("/v1/repos").status_code == 401


@pytest.mark.parametrize("arguments", [["--help"], ["status"], ["gc"]])
def test_commands_do_not_import_the_servers_libraries(site, arguments):
    command = [sys.executable, "-X", "importtime", GCLANE, *arguments]
    imported = subprocess.run(command, env=site.env, capture_output=True, text=True, check=True).stderr
    assert "click" in imported
    assert not [name for name in ("fastapi", "uvicorn", "jinja2", "prometheus") if name in imported]


@pytest.mark.soak
def test_the_demo_runs_ten_real_gcs_and_cleans_up(site):
    (scratch := site.home / "tmp").mkdir()
    ran = site.run("demo", TMPDIR=str(scratch))
    assert ran.returncode == 0 and ran.stdout.count("reclaimed") == 11
    assert "20 presses made 10 jobs. 10 ran, 1 at a time." in ran.stdout and not any(scratch.iterdir())


def test_every_verb_has_help_and_a_mistyped_option_is_refused(site):
    listed = site.run("--help").stdout.partition("Commands:")[2]
    assert [line.split()[0] for line in listed.strip().splitlines()] == list(VERBS)
    for verb in VERBS:
        assert site.run(verb, "-h").stdout.startswith(f"Usage: gclane {verb} ")
    assert "--full" in site.said("gc", "--ful", status=2)


def test_a_sweep_that_finds_nothing_does_not_import_pydantic(site):
    command = [sys.executable, "-X", "importtime", GCLANE, "gc"]
    ran = subprocess.run(command, env=site.env, capture_output=True, text=True, check=True)
    assert "No repository needs work" in ran.stdout and "pydantic" not in ran.stderr


@pytest.mark.parametrize(
    ("output", "status"), [(">/dev/full 2>&1", 1), (">/dev/full", 1), (">&-", 1), ("| true", 0)]
)
def test_the_work_is_done_though_nobody_takes_the_output(site, output, status):
    repos = [site.repo(f"alice/{name}.git") for name in "abc"]
    command = ["bash", "-o", "pipefail", "-c", f"{GCLANE} gc alice/a alice/b alice/c {output}"]
    ran = subprocess.run(command, env=site.env, capture_output=True, text=True)
    assert ran.returncode == status and "Traceback" not in ran.stderr
    assert ("No space left" in ran.stderr) == (output == ">/dev/full")
    assert not any(map(count_loose, repos))


@pytest.mark.parametrize(("answer", "status"), [("Ctrl-C", 130), (b"\x04", 2), (b"\xff\n", 2)])
def test_a_prompt_that_is_not_answered_deletes_nothing(site, answer, status):
    repo, (keyboard, terminal) = site.repo(), os.openpty()
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    env = site.env | {"GCLANE_FORGE": "plain"}
    with subprocess.Popen([GCLANE, "purge", "alice"], env=env, **streams) as command:
        shown = b""
        while b"to go on" not in shown and (more := command.stdout.read1()):
            shown += more
        if answer == "Ctrl-C":
            # Python overlooks a signal that comes in the instant between its prompt and its read.
            eventually(lambda: Path(f"/proc/{command.pid}/syscall").read_text().split()[1:2] == ["0x0"])
            command.send_signal(signal.SIGINT)
        else:
            os.write(keyboard, answer)
        shown += command.stdout.read()
    os.close(keyboard), os.close(terminal)
    assert command.returncode == status and repo.exists()
    assert b"to go on" in shown and b"Traceback" not in shown and b"Input should" not in shown


def test_a_server_restarts_only_once_it_has_the_whole_request(site):
    server = site.serve()
    (running,) = running_servers(site.env["GCLANE_STATE"])
    with socket.socket(socket.AF_UNIX) as connection, short_path(running.socket) as name:
        connection.connect(name)
        connection.sendall(b"POST /v1/restart HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n")
        site.said("status")  # by now it has read that
        assert not select.select([connection], [], [], 0)[0]
        connection.sendall(b"{}")
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
    eventually(lambda: server.log.read_text().count("serving") == 2)


@pytest.mark.parametrize(
    "command", ["gc zoë/é", "gc", "check", "status", "repos", "lost", "report", "doctor"]
)
def test_a_name_beyond_ascii_works_where_the_locale_is_ascii(site, command):
    git(repo := site.repo("zoë/é.git"), "branch", "été")
    site.said("gc", "zoë/é")
    git(repo, "branch", "-D", "été")
    usual, plain = (site.run(*command.split(), **env) for env in ({}, {"LC_ALL": "C", "PYTHONUTF8": "0"}))
    assert plain.returncode == usual.returncode, plain.stdout + plain.stderr
    assert [(row["repo"], row["ref"]) for row in site.json("lost")] == [("zoë/é.git", "refs/heads/été")]
