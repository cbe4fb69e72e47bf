import base64

import httpx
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
from tests.support.gitea import Gitea
from tests.support.repos import count_loose, git


def clone(site, url, name):
    git(site.home, "clone", "--quiet", "--bare", url, name)
    return site.home / name


@pytest.mark.soak
def test_gitea_with_a_fork_a_wiki_and_a_pull_request_is_looked_after_and_goes_on_working(site):
    with Gitea(site.home / "gitea") as gitea:
        away_from_real_homes(site, gitea.root, site.home)
        trace = Trace(gitea.gitconfig, site.home / "trace")
        for user in ("alice", "bob"):
            gitea.create_user(user)
        parent = gitea.create_repo("alice", "app", auto_init=True)
        alices = clone(site, gitea.push_url("alice", "app"), "alices")

        commit(alices, "main", FILES)
        git(alices, "push", "origin", "main")
        await_gits_own_gc(parent)
        assert trace.commands() & {"gc", "maintenance"}
        assert site.run("doctor").returncode == 1

        site.said("connect")
        assert site.json("doctor", "--fix") == [{"changed": [str(gitea.gitconfig)]}]
        assert gitea.gitconfig.stat().st_uid == gitea.user.pw_uid
        gitea.stop()
        gitea.start()  # which writes its config again
        assert site.run("doctor").returncode == 0

        gitea.api("POST", "/repos/alice/app/forks", user="bob", name="app")
        welcome = base64.b64encode(b"Welcome to the wiki").decode()
        gitea.api("POST", "/repos/alice/app/wiki/new", user="alice", title="Home", content_base64=welcome)
        names = ("alice/app.git", "bob/app.git", "alice/app.wiki.git")
        urls = [gitea.push_url(*name.removesuffix(".git").split("/")) for name in names]
        clones, tips = [alices, clone(site, urls[1], "bobs"), clone(site, urls[2], "wiki")], []
        for folder in clones:
            branch = git(folder, "branch", "--show-current")
            commit(folder, branch, FILES)
            tips.append(commit(folder, branch))
            git(folder, "push", "origin", branch)
        gitea.api("POST", "/repos/alice/app/pulls", user="bob", title="More", head="bob:main", base="main")
        commands = trace.commands()
        assert "receive-pack" in commands and not commands & {"gc", "maintenance", "repack"}
        assert all(count_loose(gitea.root / name) > FILES for name in names)

        server = site.serve(**AUTO)
        await_gcs_by_itself(server, gitea.root, *names)
        assert server.wait(server.press("alice/app", full=True, grace="1h"))["state"] == "done"

        for number, (name, url, tip) in enumerate(zip(names, urls, tips, strict=True)):
            again = clone(site, url, f"again-{number}")
            assert git(again, "rev-parse", "HEAD") == tip
            commit(again, branch := git(again, "branch", "--show-current"))
            git(again, "push", "origin", branch)
            git(gitea.root / name, "fsck", "--full")
        pages = {
            f"/alice/app/commit/{tips[0]}": tips[0],
            "/bob/app/commits/branch/main": tips[1],
            "/alice/app/wiki/Home": "Welcome to the wiki",
            "/alice/app/pulls/1/commits": tips[1],
            "/alice/app/pulls/1/files": "text-",
        }
        for path, text in pages.items():
            page = httpx.get(gitea.url + path, trust_env=False, timeout=60)
            assert page.status_code == 200 and text in page.text, path
        assert not trace.commands() & {"gc", "maintenance", "repack"}
        assert "warning" not in site.run("status").stdout
        site.said("doctor")
