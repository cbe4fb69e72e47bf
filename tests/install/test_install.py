import os
from pathlib import Path

import pytest

from tests.support.gitea import APP_INI, SQLITE
from tests.support.programs import need
from tests.support.repos import add_commit, backdate, git, is_whole
from tests.support.systemd import booted
from tests.support.waiting import eventually

MAKE_REPO = """
useradd --create-home {user} && install -d -o {user} "{root}/{user}" && chmod 755 "{root}"
runuser -u {user} -- sh -ec 'cd "{root}/{user}" && git init -q --bare -b main app.git && cd app.git &&
    tree=$(git mktree </dev/null) && who="-c user.name=T -c user.email=t@example.invalid" &&
    git update-ref refs/heads/main $(git $who commit-tree -m First $tree)'
"""


@pytest.mark.parametrize(
    ("root", "owners", "user"),
    [("/srv/git", ["keeper"], "keeper"), ("/srv/my 100% git", ["ann", "ben"], "root")],
)
@pytest.mark.soak
def test_install_twice_work_and_leave_under_a_real_systemd(home, root, owners, user):
    with booted(home / "machine") as run:

        def sh(script):
            done = run(script)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        for owner in owners:
            sh(MAKE_REPO.format(user=owner, root=root))
        files = f"find '{root}' /home /etc/systemd /etc/tmpfiles.d -name 'gclane*' -o -name '.gitconfig*'"
        assert "Nothing was changed" in sh(f"gclane install '{root}' --dry-run") and not sh(files)
        said = sh(f"gclane install '{root}' || test $? = 1")
        assert f"served as {user}" in said and "auto-gc" not in said and "A server watches" in said
        server = sh("systemctl show -p MainPID -p User gclane")
        assert f"User={user}" in server and "write /etc" not in sh(f"gclane install '{root}' || test $? = 1")
        assert sh("systemctl show -p MainPID -p User gclane") == server
        for owner in owners:
            assert "pack-loose" in sh(f"runuser -u {user} -- gclane gc {owner}/app")
            assert not sh(f"find '{root}/{owner}' ! -user {owner}")
        assert "watching with inotify" in sh(f"runuser -u {user} -- gclane status")

        assert "snapshot 00000" in sh("gclane install --backup-dir '/srv/my backup' || test $? = 1")
        sh(f"rm -r '{root}/{owners[0]}/app.git'")
        sh(f"runuser -u {user} -- gclane backup restore {owners[0]}/app")
        assert not sh(f"find '{root}/{owners[0]}' ! -user {owners[0]}")
        assert "come back whole" in sh(f"runuser -u {user} -- gclane backup verify")

        assert sh(files) and "Nothing was changed" in sh("gclane uninstall --dry-run")
        sh("systemctl is-active gclane; gclane uninstall; ! systemctl is-active gclane")
        assert sh(files) == ""


# A Gitea in Docker's layout, with its volume at /mnt, as a user that the machine does not know.
START_GITEA = """
ip link set lo up && mkdir -p /srv/volume/gitea/conf /srv/volume/git/repositories /run/stand-in
cat >/srv/volume/gitea/conf/app.ini <<'END'
{app_ini}
END
chown -R 4321:4321 /srv/volume && cd /run/stand-in
cat >gitea <<'END'
#!/bin/sh
exec {program} --config /mnt/gitea/conf/app.ini "$@"
END
cat >docker <<'END'
#!/bin/sh
shift 4 && exec unshare --mount sh -c 'mount --bind /srv/volume /mnt && cd /mnt && exec "$@"' sh \\
    setpriv --reuid=4321 --regid=4321 --clear-groups env PATH=/run/stand-in:/usr/bin HOME=/mnt USER=git "$@"
END
chmod 755 gitea docker && inside="./docker exec -u git gitea"
$inside gitea migrate
$inside gitea admin user create --admin --username keeper --email keeper@example.invalid --random-password
setsid $inside gitea web >/dev/null 2>&1 </dev/null &
"""


@pytest.mark.soak
def test_install_with_no_root_finds_a_containers_gitea_and_names_its_user(home):
    program = Path(need("gitea")).resolve()
    places = {"work": "/mnt/gitea", "data": "/mnt/gitea", "root": "/mnt/git/repositories"}
    app_ini = APP_INI.format(**places, database=SQLITE.format(**places), port=3000, page_size=50)
    with booted(home / "machine", program.parent.parent) as run:
        assert "No Gitea or Forgejo was found" in run("gclane install").stderr
        assert "a /tmp of its own" in run("mkdir /tmp/git && gclane install /tmp/git").stderr
        started = run(START_GITEA.format(app_ini=app_ini, program=program))
        assert started.returncode == 0, started.stdout + started.stderr
        eventually(lambda: run("bash -c ': </dev/tcp/127.0.0.1/3000'").returncode == 0)

        first = run("gclane install")
        assert "/srv/volume/git/repositories: Gitea" in first.stdout, first.stdout + first.stderr
        (line,) = (each for each in first.stdout.splitlines() if each.startswith("docker exec"))
        line = line.replace("sudo -Hu gclane-git", "runuser -u gclane-git --")
        assert "Connected to Gitea" in run(f"PATH=/run/stand-in:$PATH; {line}").stdout
        again = run("gclane install")
        assert again.returncode == 0 and "Nothing is wrong" in again.stdout, again.stdout + again.stderr


def test_uninstall_puts_limbo_back_and_keeps_damaged_files(site):
    tip = add_commit(repo := site.repo(), "old", 200_000)
    git(repo, "update-ref", "-d", "refs/heads/old")
    backdate(repo, 30)
    (junk := repo / "objects/7d" / ("1" * 38)).parent.mkdir(exist_ok=True)
    junk.touch()
    for command in (["doctor", "--fix"], ["gc", "alice/app", "--full"], ["check"]):
        site.run(*command)
    assert not is_whole(repo, tip) and (site.home / ".gitconfig").exists()
    server = site.serve()
    assert "A server is running" in site.run("uninstall").stderr
    server.stop()
    assert site.run("uninstall").returncode == 0
    assert is_whole(repo, tip) and not [*repo.rglob("*gclane*"), *site.home.glob(".gitconfig*")]
    assert list((site.home / "state").rglob(junk.name)) and os.listdir(site.root) == ["alice"]
