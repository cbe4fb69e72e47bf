"""Every byte that a gc will not free today has a holder, and a date or a command."""

import os
import re
import time

from gclane.util.time import show_day
from gclane.util.units import DAY
from tests.support.clock import pass_days
from tests.support.gitea import Gitea
from tests.support.repos import add_commit, backdate, du, git, is_whole
from tests.tasks.space.rig import MB, new_repo


def parts(site):
    return {part["label"]: part for part in site.json("inspect", "alice/app")[0]["report"]["parts"]}


def let_days_pass(repo, days):
    """Also for the dates in reflogs, and the one that gclane has noted of them."""
    seconds = int(days * DAY)

    def earlier(found):
        return b"%d" % (int(found[0]) - seconds)

    for file in (*repo.glob("logs/**/*"), *repo.glob("gclane/reflogs.json")):
        if file.is_file():
            times = file.stat().st_atime, file.stat().st_mtime
            file.write_bytes(re.sub(rb"(?<![\w.])\d{10}(?!\w)", earlier, file.read_bytes()))
            os.utime(file, times)
    pass_days(repo, days)


def test_what_a_force_push_left_in_the_reflog_leaves_the_disk_by_its_date(site):
    repo, pusher = new_repo(site, reflogs=True)
    start, tip = pusher.tips["main"], pusher.add_binary(3 * MB)
    site.said("gc")
    pusher.go_back("main", start)
    site.said("gc")  # its look records the force push, though no gc is due
    assert site.json("repos")[0]["freed_later"] > 3 * MB
    date = f"by {show_day(time.time() + 47 * DAY + 60)}"
    assert date in site.said("gc", "alice/app") and date in parts(site)["Reflogs and checkouts"]["note"]
    let_days_pass(repo, 29)
    site.said("gc")
    assert is_whole(repo, tip)
    for days in (1.1, 14, 3.1):
        let_days_pass(repo, days)
        site.said("gc")
    assert du(repo) < MB


def test_reflogs_that_never_expire_get_a_command_that_works_and_no_date(site):
    repo, pusher = new_repo(site, reflogs=True)
    for key in ("gc.reflogExpire", "gc.reflogExpireUnreachable"):
        git(repo, "config", key, "never")
    start, _ = pusher.tips["main"], pusher.add_binary(3 * MB)
    pusher.go_back("main", start)
    said = site.said("gc", "alice/app")
    assert "leave the disk" not in said and site.json("repos")[0]["freed_later"] == 0
    first, second = re.search("run git (.*), and then gclane (.*)", said).groups()
    git(repo, *first.split()), site.said(*second.split())
    assert du(repo) < MB


def test_garbage_that_inspect_has_found_gets_its_date_from_the_next_gc(site):
    add_commit(repo := site.repo(), "dump", 2 * MB)
    git(repo, "repack", "-adq"), git(repo, "branch", "-D", "dump")
    assert parts(site)["Unreachable objects and spare copies"]["note"] == "the next gc gives them a date"
    assert "leave the disk on" in site.said("gc") and site.json("repos")[0]["freed_later"] > 2 * MB


def test_a_large_folder_in_the_git_folder_and_pull_refs_are_named(site):
    add_commit(repo := site.repo(), "refs/pull/1/head", MB)
    (repo / "archives").mkdir(), (repo / "archives/main.zip").write_bytes(bytes(2 * MB))
    (repo / "objects/pack/tmp_pack_new").write_bytes(bytes(MB))
    found = parts(site)
    assert found["archives/"]["size"] > 2 * MB and found["Recent leftovers"]["size"] > MB
    assert (
        "pull request" in found["refs/pull"]["note"]
        and found["Indexes, refs and other files"]["size"] < MB / 5
    )
    assert sum(part["size"] for part in found.values()) == du(repo)


def test_what_a_repair_set_aside_is_shown_and_goes_only_once_all_is_whole(site):
    add_commit(repo := site.repo(), size=2 * MB)
    git(repo, "repack", "-adq"), git(site.home, "clone", "-q", "--mirror", "--no-local", repo, "clone")
    (pack,) = repo.glob("objects/pack/*.pack")
    pack.chmod(0o644), pack.write_bytes((data := pack.read_bytes())[:MB] + bytes(100) + data[MB + 100 :])
    site.said("repair", "alice/app", status=1)
    assert "keeps 2.0 MB of damaged files" in site.run("space", "--delete", "set-aside", "--yes").stdout
    site.said("repair", "alice/app", "--from", str(site.home / "clone"))
    assert parts(site)["Damaged files that were set aside"]["size"] > 2 * MB
    assert "confirmed" in site.said("space", "--delete", "set-aside", status=2) and du(repo) > 4 * MB
    site.said("space", "--delete", "set-aside", "--yes")
    assert du(repo) < 2.3 * MB and is_whole(repo, "main")


def test_only_what_was_in_limbo_when_it_was_listed_is_deleted_and_only_by_an_admin(site):
    repos = [site.repo(f"alice/{name}.git") for name in "ab"]
    for repo in repos:
        add_commit(repo, "dump", MB), git(repo, "branch", "-D", "dump"), backdate(repo, 30)
    server = site.serve()

    def expire(repo):
        assert "expire-cruft" in site.json("gc", str(repo))[0]["report"]["steps"]

    def ask(**body):
        return server.wait(server.http.post("/v1/queues/space/jobs", json=body).json())

    expire(repos[0])
    listed = ask()["report"]
    expire(repos[1])
    assert server.owner("alice").post("/v1/queues/space/jobs", json={}).status_code == 403
    assert ask(delete="limbo", listed_at=listed["listed_at"])["state"] == "done"
    assert [(repo / "gclane-limbo").exists() for repo in repos] == [False, True]


def test_garbage_that_must_stay_is_no_way_and_says_why(site):
    add_commit(repo := site.repo(), "dump", MB)
    (
        git(repo, "branch", "-D", "dump"),
        git(site.root, "clone", "-q", "--bare", "--shared", repo, "bob/fork.git"),
    )
    said = site.said("space")
    assert "no way to get more" in said and "alice/app.git keeps 1.0 MB: another repository borrows" in said


def test_giteas_large_folders_are_shown(site):
    gitea = Gitea(site.home / "gitea")
    gitea.root.mkdir(parents=True, exist_ok=True)
    site.env["GCLANE_ROOT"] = str(gitea.root)
    for name in ("repo-archive", "packages"):
        (gitea.data / name).mkdir(exist_ok=True), (gitea.data / name / "file").write_bytes(bytes(3 * MB))
    assert "3.0 MB of packages" in site.said("repos")
    assert re.search("3.0 MB  Delete the archives(.|\n)*3.0 MB of packages", site.said("space"))
