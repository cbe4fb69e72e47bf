"""The manual's backup script, with something happening between its two copies."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import repos
from tests.support.programs import need
from tests.support.repos import add_commit, git, is_whole, use_new_git
from tests.tasks.damage.harm import packed, rot

MANUAL = (Path(__file__).parents[2] / "docs/backup.md").read_text()
BACKUP, RESTORE = re.findall(r"(?s)```sh\n(.*?)```", MANUAL)


def for_site(site, script):
    script = script.replace("/srv/git", str(site.root)).replace("/backup/git", f"{site.home}/backups")
    return script.replace("/srv/", f"{site.home}/")


@pytest.fixture
def back_up(site):
    """Runs the script, and `between` after its first copy. Returns its status."""
    (tools := site.home / "bin").mkdir()
    (site.home / "backups").mkdir()
    (tools / "rsync").write_text(
        f'#!/bin/sh\n{need("rsync")} "$@" || exit\ncase "$*" in *--checksum*) echo copied; read done;; esac\n'
    )
    (tools / "date").write_text("#!/bin/sh\necho $$\n")  # two runs may fall into one second
    for tool in tools.iterdir():
        tool.chmod(0o755)

    def run(between=lambda: None):
        path = os.pathsep.join([str(tools), os.path.dirname(repos.GIT_COMMAND[0]), os.environ["PATH"]])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = ["sh", "-c", for_site(site, BACKUP)]
        with subprocess.Popen(command, env=site.env | {"PATH": path}, **pipes) as script:
            assert script.stdout.readline() == "copied\n"
            between()
            script.communicate("\n")
        return script.returncode

    return run


def test_it_is_restored_over_rot_and_newer_refs_though_a_push_came_in_between(site, back_up):
    pack = packed(repo := site.repo())
    before, lost = git(repo, "rev-parse", "main"), add_commit(repo, "topic")
    site.said("lost")
    git(repo, "update-ref", "-d", "refs/heads/topic")
    site.said("lost")
    assert back_up(lambda: add_commit(repo)) == 0
    rot(pack)
    add_commit(repo, "later")
    subprocess.run(["sh", "-ec", for_site(site, RESTORE.partition("gclane")[0])], check=True)
    site.said("check")
    site.said("restore", "alice/app", "--ref", "topic")
    assert repos.git(repo, "for-each-ref", "--format=%(objectname)").split() == [before, lost]


def test_a_rename_between_the_copies_fails_the_run_and_harms_no_earlier_one(site, back_up):
    repo, latest = site.repo(), site.home / "backups/latest"
    assert back_up() == 0
    assert back_up(lambda: repo.rename(repo.with_name("new.git"))) != 0
    assert is_whole(latest / "alice/app.git", "main")
    assert back_up() == 0 and is_whole(latest / "alice/new.git", "main")


def test_a_reftable_that_was_copied_by_halves_fails_the_run(site, back_up, monkeypatch):
    use_new_git(monkeypatch)
    tip = add_commit(site.repo(options=("--bare", "--ref-format=reftable")))
    copy = site.home / "backups/new/alice/app.git"
    # As when a push compacts the tables after rsync has listed them.
    assert back_up(lambda: max(copy.glob("reftable/*.ref")).unlink()) != 0
    assert back_up() == 0 and git(site.home / "backups/latest/alice/app.git", "rev-parse", "main") == tip
