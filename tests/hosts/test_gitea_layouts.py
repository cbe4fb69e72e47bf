"""Finding a root's app.ini, and reading it as Gitea does."""

import os
import re
import subprocess

import pytest

from gclane import GcPolicy
from gclane.hosts.gitea.home import gitea_of
from gclane.hosts.gitea.ini import AppIni
from tests.support.programs import need
from tests.support.repos import make_repo

GC_TASK = "[cron.git_gc_repos]\nENABLED = true\n"
# The root, app.ini and the Git config as they lie here, then app.ini and its text as Gitea has them.
LAYOUTS = {
    "binary": ("w/data/gitea-repositories", "w/custom/conf", "w/data/home", "{home}/w/custom/conf", ""),
    "relative root": (
        "w/r",
        "w/custom/conf",
        "w/data/home",
        "{home}/w/custom/conf",
        "[repository]\nROOT = r\n",
    ),
    "docker": (
        *("v/git/repositories", "v/gitea/conf", "v/gitea/home", "/data/gitea/conf"),
        "[repository]\nROOT = /data/git/repositories\n[server]\nAPP_DATA_PATH = /data/gitea\n",
    ),
    "rootless": (
        *("data/git/repositories", "config", "data/home", "/etc/gitea"),
        "[repository]\nROOT = /var/lib/gitea/git/repositories\n[server]\nAPP_DATA_PATH = /var/lib/gitea\n",
    ),
}


def lay_out(home, name, more=GC_TASK):
    root, conf, its_home, its_conf, text = LAYOUTS[name]
    hooks = make_repo(home / root / "alice/app.git") / "hooks/post-receive.d"
    files = {
        hooks
        / "gitea": f"/usr/local/bin/gitea hook --config={its_conf.format(home=home)}/app.ini post-receive\n",
        home / conf / "app.ini": text + more,
        home / its_home / ".gitconfig": "[receive]\n\tprocReceiveRefs = refs/for\n",
    }
    for file, content in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
    return home / root, home / conf / "app.ini", home / its_home / ".gitconfig"


@pytest.mark.parametrize("has_hooks", [True, False], ids=["gitea", "forgejo 16"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_each_documented_layout_is_found_from_its_root(home, name, has_hooks):
    root, app_ini, gitconfig = lay_out(home, name)
    if not has_hooks:
        (root / "alice/app.git/hooks/post-receive.d/gitea").unlink()
    gitea = gitea_of(GcPolicy(root=str(root)))
    assert (gitea.app_ini, gitea.gitconfig) == (str(app_ini), str(gitconfig))
    assert gitea.is_scheduled("git_gc_repos")


def test_the_gitea_next_door_is_not_taken_for_ours(site):
    _, theirs, _ = lay_out(site.home, "docker", more="")
    repo = make_repo(site.home / "v/ours/repositories/alice/app.git")
    (repo / "hooks/post-receive.d").mkdir(parents=True)
    (repo / "hooks/post-receive.d/gitea").write_text(
        "gitea hook --config=/data/gitea/conf/app.ini post-receive"
    )
    before = (site.home / "v/gitea/home/.gitconfig").read_text()
    said = site.said("doctor", "--fix", repo.parent.parent, status=1)
    assert "No app.ini was found" in said and "doctor --fix" not in said
    assert (site.home / "v/gitea/home/.gitconfig").read_text() == before
    named = {"GCLANE_GITEA_CONFIG": str(theirs)}
    assert "which is not" in site.said("connect", repo.parent.parent, status=2, **named)


def test_gitea_config_names_an_app_ini_that_is_elsewhere(site):
    root, app_ini, _ = lay_out(site.home, "rootless")
    moved = app_ini.rename(site.home / "my.ini")
    assert "git_gc_repos" not in site.said("doctor", root, status=1)
    assert "git_gc_repos is on" in site.said("doctor", root, status=1, GCLANE_GITEA_CONFIG=str(moved))
    assert "which is no file" in site.said("doctor", root, status=2, GCLANE_GITEA_CONFIG=str(app_ini))


@pytest.mark.parametrize("content", [b"[server\n", "[server]\nA = 1\n".encode("utf-16"), b"A = `open\n"])
def test_an_app_ini_that_cannot_be_read_is_named_and_nothing_is_changed(site, content):
    root, app_ini, _ = lay_out(site.home, "docker")
    app_ini.write_bytes(content)
    assert f"{app_ini} cannot be read (" in site.said("doctor", root, status=1)
    assert "gitea_config" in site.said("connect", root, status=2)
    assert not list(site.home.rglob("gitea.json"))


@pytest.mark.parametrize(("name", "folder"), [("binary", "w"), ("binary", "w/data"), ("docker", "v")])
@pytest.mark.parametrize("verb", [["doctor"], ["serve"], ["install", "--dry-run"]], ids=lambda verb: verb[0])
def test_giteas_own_folder_is_not_taken_for_the_root(site, verb, name, folder):
    root, _, _ = lay_out(site.home, name)
    assert f"Give {root}." in site.said(*verb, site.home / folder, status=2)


WORK_PATHS = [
    "\ufeffWORK_PATH=/a\r\n",
    "  WORK_PATH : /a ; why\n",
    "WORK_PATH = '/a b'\n",
    'WORK_PATH = "/a" # why\n',
    "WORK_PATH = `/a;b#c`\n",
    'WORK_PATH = """/a;b"""\n',
    "WORK_PATH = /first\nWORK_PATH = /a\n",
    "WORK_PATH = /a\nwork_path = /b\n",
    "KEY = `one\n[server]\nWORK_PATH = /b\n`\nWORK_PATH = /a\n",
    "TOP = /a\nWORK_PATH = %(TOP)s/b\n",
    "[server]\nWORK_PATH = /b\n[DEFAULT]\n;WORK_PATH = /c\nWORK_PATH = /a\\\nKEY = 1\n",
]


@pytest.mark.parametrize("text", WORK_PATHS)
@pytest.mark.soak
def test_app_ini_is_read_as_gitea_reads_it(home, text):
    (app_ini := home / "app.ini").write_bytes(text.encode())
    nobody = {"user": "nobody"} if os.geteuid() == 0 else {}
    said = subprocess.run(
        [need("gitea"), "--config", app_ini, "help"], capture_output=True, text=True, **nobody
    )
    assert AppIni(text).get("DEFAULT", "WORK_PATH") == re.search(r"WorkPath: +(.*)", said.stdout)[1]


def test_a_task_inherits_from_cron_and_a_key_in_lower_case_is_no_setting():
    ini = AppIni("[cron]\nENABLED = on\n[cron.a]\nenabled = false\n[cron.b]\nENABLED = false\n")
    assert [ini.switch(f"cron.{task}", "ENABLED") for task in "abc"] == [True, False, True]
