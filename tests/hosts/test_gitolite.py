import os
import subprocess

import pytest

from tests.hosts.rig import (
    AUTO,
    FILES,
    Trace,
    await_gcs_by_itself,
    await_gits_own_gc,
    away_from_real_homes,
    commit,
)
from tests.support.programs import need
from tests.support.repos import count_loose, git, make_repo, try_git

RULES = "repo team/app\n  RW+ = alice\nrepo users/CREATOR/..*\n  C = @all\n  RW+ = CREATOR\n"


def set_up_gitolite(home):
    """Returns Git's options for reaching it as sshd would start it. A URL's host names the user."""
    home.mkdir()
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}

    def gitolite(*arguments):
        return subprocess.run([need("gitolite"), *arguments], env=env, check=True, capture_output=True).stdout

    gitolite("setup", "-a", "admin")
    with (home / ".gitolite/conf/gitolite.conf").open("a") as conf:
        conf.write(RULES)
    gitolite("setup")
    shell = gitolite("query-rc", "GL_BINDIR").decode().strip() + "/gitolite-shell"
    (ssh := home / "ssh").write_text(
        f'#!/bin/sh\nexec env -i PATH="$PATH" HOME={home} GIT_CONFIG_NOSYSTEM=1 '
        f'SSH_CONNECTION="127.0.0.1 1 127.0.0.1 22" SSH_ORIGINAL_COMMAND="$2" {shell} "$1"\n'
    )
    ssh.chmod(0o755)
    return "-c", f"core.sshCommand={ssh}", "-c", "ssh.variant=simple"


@pytest.mark.soak
def test_gitolite_is_looked_after_and_goes_on_working(site):
    home = site.home / "gitolite"
    ssh, root = set_up_gitolite(home), home / "repositories"
    away_from_real_homes(site, root, home)
    trace, work = Trace(home / ".gitconfig", site.home / "trace"), make_repo(site.home / "work", commits=0)

    commit(work, "main", FILES)
    git(work, *ssh, "push", "alice:team/app", "main")
    await_gits_own_gc(root / "team/app.git")
    assert trace.commands() & {"gc", "maintenance"}
    assert site.run("doctor").returncode == 1

    assert site.run("doctor", "--fix").returncode == 0
    tip = commit(work, "main", FILES)
    urls = {"team/app.git": "alice:team/app", "users/bob/later.git": "bob:users/bob/later"}
    for url in urls.values():
        git(work, *ssh, "push", url, "main")
    commands = trace.commands()
    assert "receive-pack" in commands and not commands & {"gc", "maintenance", "repack"}
    assert all(count_loose(root / name) > FILES for name in urls)

    await_gcs_by_itself(site.serve(**AUTO), root, *urls)

    for number, (name, url) in enumerate(urls.items()):
        git(site.home, *ssh, "clone", "--quiet", "--bare", url, again := site.home / f"again-{number}")
        assert git(again, "rev-parse", "main") == tip
        commit(again, "main")
        git(again, *ssh, "push", "origin", "main")
        git(root / name, "fsck", "--full")
        assert not [path for path in (root / name).glob("objects/pack/*") if path.stat().st_mode & 0o077]
    assert b"DENIED" in try_git(work, *ssh, "push", "bob:team/app", "main").stderr
    assert not trace.commands() & {"gc", "maintenance", "repack"}
    assert "warning" not in site.run("status").stdout
    assert site.run("doctor").returncode == 0


def test_a_creators_token_reaches_only_what_she_created(site):
    home = site.home / "gitolite"
    ssh, work = set_up_gitolite(home), make_repo(site.home / "work")
    away_from_real_homes(site, home / "repositories", home)
    for url in ("alice:team/app", "alice:users/alice/mine", "bob:users/bob/his"):
        git(work, *ssh, "push", url, "main")
    alice = site.serve().client(site.run("token", "create", "--creator", "alice").stdout.strip())
    assert [repo["name"] for repo in alice.get("/v1/repos").json()["items"]] == ["users/alice/mine.git"]
    pressed = (
        alice.post("/v1/repos/gc", json={"repo": name}) for name in ("users/alice/mine", "users/bob/his")
    )
    assert [answer.status_code for answer in pressed] == [202, 404]
    assert "creator alice" in site.run("token", "list").stdout
