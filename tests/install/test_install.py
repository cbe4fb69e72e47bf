import os

import pytest

from tests.support.repos import add_commit, backdate, git, is_whole
from tests.support.systemd import booted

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

        assert sh(files) and "Nothing was changed" in sh("gclane uninstall --dry-run")
        sh("systemctl is-active gclane; gclane uninstall; ! systemctl is-active gclane")
        assert sh(files) == ""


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
