import io
import os

import pytest

from gclane.git.command import Git
from gclane.git.failures import failure
from gclane.git.process import Finished, Launcher
from gclane.git.program import find_git
from gclane.util.errors import ErrorCode, Refused
from gclane.util.units import MIB
from tests.support.repos import GIT, make_repo

PRIORITY = ["sh", "-c", "chrt -p $$; ionice -p $$"]


@pytest.mark.idle_priority
def test_children_run_at_idle_priority_unless_pushes_wait_for_them(home):
    idle, normal = (Launcher(str(home)).run(PRIORITY, idle=idle).stdout.read() for idle in (True, False))
    assert b"SCHED_IDLE" in idle and idle.endswith(b"\nidle\n")
    assert b"idle" not in normal.lower()


@pytest.mark.idle_priority
def test_a_starved_child_starts_again_at_normal_priority_with_the_same_input(home):
    launcher = Launcher(str(home), patience=0.2)
    script = "cat; if chrt -p $$ | grep -q IDLE; then sleep 600; fi"
    assert launcher.run(["sh", "-c", script], [b"in", b"put"]).stdout.read() == b"input"
    assert launcher.starved


def test_large_input_and_output_do_not_block(home):
    finished = Launcher(str(home)).run(["sh", "-c", "tee /dev/stderr; exit 3"], [bytes(4 * MIB)])
    assert (finished.status, len(finished.stdout.read())) == (3, 4 * MIB)


def test_children_inherit_the_held_locks(home):
    with (home / "lock").open("w") as lock:
        launcher = Launcher(str(home), held_fds=(lock.fileno(),))
        answer = launcher.run(["readlink", f"/proc/self/fd/{lock.fileno()}"]).stdout.read()
    assert os.fsdecode(answer).strip() == lock.name


def test_the_memory_setting_overrides_the_repositorys(home):
    repo = make_repo(home / "app.git", commits=0)
    with (repo / "config").open("a") as config:
        config.write("[pack]\nwindowMemory=0\ndeltaCacheSize=99g\nthreads=64\n")
    git = Git(GIT, Launcher(str(repo)), memory=64 * MIB)
    window, threads, cache = (
        int(git("config", f"pack.{key}").read()) for key in ("windowMemory", "threads", "deltaCacheSize")
    )
    assert 0 < window * threads < 64 * MIB - cache


@pytest.mark.parametrize(
    ("status", "said", "code", "may_be_damage"),
    [
        (128, "fatal: sha1 file 'x' write error. Out of diskspace", ErrorCode.NO_SPACE, False),
        (128, "fatal: Unable to create 'packed-refs.lock': File exists.", ErrorCode.BUSY, False),
        (128, "fatal: bad object refs/heads/main", ErrorCode.CRASHED, True),
        (128, "fatal: something new", ErrorCode.CRASHED, True),
        (-9, "error: bad luck", ErrorCode.CRASHED, False),
    ],
)
def test_gits_complaint_gives_the_error_code_but_never_proves_damage(status, said, code, may_be_damage):
    error = failure("git x", Finished(status, io.BytesIO(), said))
    assert (error.code, error.may_be_damage) == (code, may_be_damage)


@pytest.mark.parametrize(
    ("answer", "reason"), [(None, "not found"), ("git version 2.38.1", "too old"), ("hi", "as Git")]
)
def test_a_git_that_will_not_do_is_refused(home, answer, reason):
    if answer:
        (home / "git").write_text(f"#!/bin/sh\necho {answer}\n")
        (home / "git").chmod(0o755)
    with pytest.raises(Refused, match=reason):
        find_git(str(home / "git"))
