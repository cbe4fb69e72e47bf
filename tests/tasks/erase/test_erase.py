import os
import subprocess

import pytest

from gclane.git.formats.packindex import read_ages
from tests.support.gitea import ADMIN, Gitea, Project
from tests.support.programs import need, need_root
from tests.support.repos import GIT, add_commit, backdate, git, is_whole, try_git
from tests.support.waiting import eventually
from tests.tasks.erase.conftest import SECRET, Leak, files_holding

pytestmark = pytest.mark.soak


def found(site, *ids):
    return {each["repo"]: each for each in site.json("find", *ids)[0]["report"]["found"]}


def test_inspect_names_the_largest_files_and_what_holds_them(site):
    repo = site.repo()
    for ref, size in (("main", 300_000), ("refs/pull/1/head", 200_000), ("gone", 100_000)):
        add_commit(repo, ref, size)
    git(repo, "update-ref", "-d", "refs/heads/gone")
    largest = site.json("inspect", "alice/app")[0]["report"]["largest"]
    assert [(file["path"], file["size"], file["held_by"]) for file in largest[:3]] == [
        ("data", 300_000, "Branches and tags"),
        ("data", 200_000, "refs/pull"),
        ("data", 100_000, "Unreachable"),
    ]
    assert git(repo, "rev-parse", "main:data") in site.run("inspect", "alice/app").stdout


@pytest.mark.parametrize(
    "options", [["--bare"], ["--bare", "--object-format=sha256"], ["--bare", "--ref-format=reftable"]]
)
def test_forks_reflogs_and_pull_refs_let_go_of_it_and_of_nothing_else(site, options):
    known = try_git(site.home, "init", *options, "probe").returncode == 0
    leak = Leak(site, options if known else ["--bare", "--shared"])  # this Git has no reftable
    innocent = add_commit(leak.repo, "innocent")
    git(leak.repo, "repack", "-adq")
    pulled, borrower = leak.fork("bob/app.git"), leak.fork("carol/app.git", "--shared")
    git(pulled, "update-ref", "refs/pull/1/head", "leak")
    later = add_commit(borrower, "leak")
    git(leak.repo, "update-ref", "refs/heads/leak", "main")
    git(leak.repo, "update-ref", "-d", "refs/heads/innocent")
    leak.drop(pulled, borrower)
    (file := site.home / "secret.env").write_bytes(SECRET)
    assert {
        name: (each["places"], each["refs"], each["others"]) for name, each in found(site, file).items()
    } == {
        "alice/app.git": (["shared pack"], [], ["reflog"]),
        "bob/app.git": (["shared pack"], ["refs/pull/1/head"], []),
        "carol/app.git": (["borrowed"], [], []),
    }
    refused = leak.erase()
    assert refused.returncode == 2 and "--drop-refs" in refused.stdout and is_whole(pulled, leak.tip)
    done = leak.erase("--drop-refs")
    assert done.returncode == 0 and "rotate it first" in done.stdout, done
    leak.assert_gone()
    (mine,), (his,) = (list(repo.glob("objects/pack/*.pack")) for repo in (leak.repo, pulled))
    assert (
        mine.samefile(his)
        and is_whole(leak.repo, innocent)
        and try_git(borrower, "cat-file", "-e", later).returncode
    )
    assert not (pulled / "gclane/lost.jsonl").exists()
    assert site.json("history")[1]["asked_by"][0].startswith("command line")


@pytest.mark.parametrize("holder", ["refs/heads/leak", "refs/tags/v1", "a tag of the blob", "a worktree"])
def test_a_branch_a_tag_or_a_checkout_stops_it_with_nothing_changed(site, leak, holder):
    if holder == "a tag of the blob":
        git(leak.repo, "tag", "-am", "Key", "key", leak.blob)
    elif holder == "a worktree":
        git(leak.repo, "worktree", "add", "--detach", site.home / "tree", leak.tip)
    leak.drop()
    if holder.startswith("refs/"):
        git(leak.repo, "update-ref", holder, leak.tip)
    before = {path: path.stat().st_mtime_ns for path in site.root.rglob("*")}
    assert leak.erase("--drop-refs").returncode == 2
    assert {path: path.stat().st_mtime_ns for path in site.root.rglob("*")} == before


@pytest.mark.parametrize("expired", [False, True])
@pytest.mark.parametrize("format", ["files", "reftable"])
def test_the_reflogs_of_main_and_head_keep_their_later_entries(site, format, expired):
    options = ["--bare", f"--ref-format={format}"]
    leak = Leak(site, options[:1] if try_git(site.home, "init", *options, "probe").returncode else options)
    before = git(leak.repo, "rev-parse", "main")
    git(leak.repo, "update-ref", "refs/heads/main", leak.tip)
    leak.drop()
    if expired:  # so that only the old id of a log's first entry names it
        git(leak.repo, "reflog", "expire", "--expire=all", "--all")
    git(leak.repo, "update-ref", "refs/heads/main", before)
    innocent = add_commit(leak.repo)
    git(leak.repo, "update-ref", "refs/heads/main", before)
    assert leak.erase().returncode == 0
    leak.assert_gone()
    for log in ("HEAD", "main"):
        assert git(leak.repo, "log", "-g", "--format=%H", log).split()[:2] == [before, innocent]


def test_it_is_found_and_erased_where_git_does_not_look(site, leak):
    loose = leak.repo / "objects" / leak.blob[:2] / leak.blob[2:]
    pack = try_git(leak.repo, "pack-objects", "--stdout", stdin=leak.blob.encode()).stdout
    places = {
        "objects/pack/tmp_pack_abcdef": pack,
        "objects/pack/pack-unindexed.pack": pack,
        "gclane/damaged/then/objects/pack/pack-old.pack": pack,
        f"objects/tmp_objdir-incoming-abcdef/{leak.blob[:2]}/{leak.blob[2:]}": loose.read_bytes(),
        "objects/7d/tmp_obj_abcdef": loose.read_bytes(),
    }
    for number, (name, content) in enumerate(places.items()):
        (path := site.repo(f"bob/{number}.git") / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    innocent = add_commit(leak.repo, "innocent")
    git(leak.repo, "update-ref", "-d", "refs/heads/innocent")
    leak.drop()
    backdate(leak.repo, 30)
    site.run("gc", "alice/app", "--full")
    backdate(leak.repo / "gclane-limbo", 1)
    since = {round(path.stat().st_mtime) for path in leak.repo.glob("gclane-limbo/*.pack")}
    assert [each["places"] for each in found(site, leak.blob).values()] == [
        [place] for place in ("limbo", "temporary file", "pack", "set aside", "quarantine", "temporary file")
    ]
    assert leak.erase().returncode == 0
    assert {round(path.stat().st_mtime) for path in leak.repo.glob("gclane-limbo/*.pack")} == since
    site.run("restore", "alice/app")
    leak.assert_gone()
    assert is_whole(leak.repo, innocent)


def test_the_rest_of_the_cruft_keeps_its_ages_and_a_kept_pack_its_keep(site, leak):
    innocent = add_commit(leak.repo, "innocent")
    git(leak.repo, "update-ref", "-d", "refs/heads/innocent")
    git(leak.repo, "config", "gc.pruneExpire", "never")
    git(kept := leak.fork("bob/app.git", "--no-local"), "config", "gc.pruneExpire", "never")
    next(kept.glob("objects/pack/*.pack")).with_suffix(".keep").write_text("mine")
    leak.drop(leak.repo, kept)
    backdate(leak.repo, 10)
    site.run("gc", "alice/app", "--full")

    def ages():
        return {age for file in leak.repo.glob("objects/pack/*.mtimes") for age in read_ages(str(file)[:-7])}

    before = ages()
    assert site.run("erase", leak.commit, leak.blob, "--yes", GCLANE_LENDERS="alice").returncode == 0
    leak.assert_gone()
    assert ages() == before and is_whole(leak.repo, innocent)
    assert [file.read_text() for file in kept.glob("objects/pack/*.keep")] == ["mine"]


def test_what_cannot_be_read_is_unknown_and_bad_input_is_refused(site, leak):
    pack = try_git(leak.repo, "pack-objects", "--stdout", "--all").stdout
    (leak.repo / "objects/pack/tmp_pack_abcdef").write_bytes(pack[:-500])
    answer = site.run("find", "1" * 40)
    assert answer.returncode == 3 and "unknown" in answer.stdout and "tmp_pack_abcdef" in answer.stdout
    assert "7 digits or more" in site.run("find", leak.blob[:6]).stderr
    assert all("cannot be read as a file" in site.run("find", typed).stderr for typed in ("key.pem", "."))
    assert "must be confirmed" in site.run("erase", leak.blob).stderr


def test_it_is_for_admins_and_an_owner_sees_nothing_of_it(site, leak):
    leak.drop()
    server, body = site.serve(), {"ids": [leak.blob]}
    owner = server.owner("alice")
    assert [owner.post(f"/v1/queues/{kind}/jobs", json=body).status_code for kind in ("find", "erase")] == [
        403,
        403,
    ]
    assert server.http.post("/v1/queues/erase/jobs", json=body).status_code == 422
    assert leak.erase().returncode == 0
    for page in (
        "/v1/jobs",
        "/v1/history",
        "/v1/jobs/erase-2",
        "/queue",
        "/erase",
    ):
        assert leak.blob not in owner.get(page).text
    leak.assert_gone()


def test_under_root_each_owner_keeps_her_files(site, leak):
    need_root()
    git(leak.repo, "repack", "-adq")
    fork = leak.fork("bob/app.git", "--no-local")
    leak.drop(leak.repo, fork)
    for uid, repo in ((54321, leak.repo), (54322, fork)):
        subprocess.run(["chown", "-R", f"{uid}:{uid}", repo], check=True)
        repo.chmod(0o700)
    assert leak.erase().returncode == 0
    assert [{path.stat().st_uid for path in repo.rglob("*")} for repo in (leak.repo, fork)] == [
        {54321},
        {54322},
    ]


def git_that(site, script):
    (program := site.home / "git").write_text(f'#!/bin/sh\n{script}\nexec {GIT} "$@"\n')
    program.chmod(0o755)
    return {"GCLANE_GIT": str(program)}


def test_a_ref_that_lands_on_it_meanwhile_loses_nothing(site, leak):
    git(leak.repo, "repack", "-adq")
    leak.drop()
    landing = git_that(site, f'[ "$1" = pack-objects ] && echo {leak.tip} >refs/heads/back')
    answer = site.run("erase", leak.blob, "--yes", **landing)
    assert answer.returncode == 1 and "pushed it again" in answer.stdout and is_whole(leak.repo, "back")


def test_a_copy_that_is_pushed_meanwhile_shows_in_the_last_search(site, leak):
    git(leak.repo, "repack", "-adq")
    clone, other = site.home / "clone.git", site.repo("bob/other.git")
    git(site.home, "clone", "-q", "--bare", "--no-local", leak.repo, clone)
    leak.drop()
    push = f"env -i PATH=$PATH {GIT} -C {clone} push -q {other} leak </dev/null >&2"
    answer = site.run("erase", leak.blob, "--yes", **git_that(site, f'[ "$1" = pack-objects ] && {push}'))
    assert (
        answer.returncode == 1
        and "STILL THERE" in answer.stdout
        and "bob/other.git: kept by" in answer.stdout
    )


@pytest.mark.parametrize("nth", [1, 2, 3, 5, 7, 9])
def test_after_a_kill_nothing_is_lost_and_a_second_run_finishes_it(site, leak, nth):
    innocent = add_commit(leak.repo, "innocent")
    git(leak.repo, "repack", "-adq")
    forks = [leak.fork(f"{name}/app.git") for name in ("bob", "carol")]
    git(forks[0], "update-ref", "refs/pull/1/head", add_commit(forks[0], "leak"))
    git(leak.repo, "update-ref", "refs/heads/leak", "main")
    git(leak.repo, "update-ref", "-d", "refs/heads/innocent")
    leak.drop(*forks)
    steps, count = "reflog*|update-ref*|pack-objects*|*--no-walk*|*--quiet*", site.home / "count"
    dying = git_that(
        site, f'case "$*" in {steps}) echo >>{count}; [ $(wc -l <{count}) = {nth} ] && kill -9 $PPID;; esac'
    )
    assert site.run("erase", leak.blob, "--yes", "--drop-refs", **dying).returncode == -9
    assert all(is_whole(repo, "--all") for repo in (leak.repo, *forks))
    assert leak.erase("--drop-refs").returncode == 0
    leak.assert_gone()
    assert is_whole(leak.repo, innocent) and not list(site.root.rglob("gc.pid"))
    assert len({pack.stat().st_ino for pack in site.root.glob("*/*/objects/pack/*.pack")}) == 1


def test_in_gitea_its_addresses_give_404_in_every_fork(site):
    """GCLANE_TEST_REPO names a repository whose history is pushed first."""
    with Gitea(site.home / "gitea") as gitea:
        site.env |= gitea.settings
        gitea.create_user("bob")
        project = Project(gitea, ADMIN, "app", site.home / "clone.git")
        if history := os.environ.get("GCLANE_TEST_REPO"):
            git(project.clone, "fetch", "-q", history, "+HEAD:main")
            git(project.clone, "push", "-qf", "origin", "main")
        git(site.home, "clone", "-q", gitea.push_url(ADMIN, "app"), work := site.home / "work")
        git(work, "checkout", "-qb", "topic")
        (work / "key.env").write_bytes(SECRET), (work / "feature.txt").write_text("Wanted")
        git(work, "add", "key.env", "feature.txt"), git(work, "commit", "-qm", "Add a feature")
        commit, blob = git(work, "rev-parse", "HEAD", "HEAD:key.env").split()
        git(work, "push", "-q", "origin", "topic")
        eventually(lambda: "topic" in str(project.api("GET", "/branches")))
        number = project.pull("topic")
        project.api("POST", "/forks", "bob", name="app")
        pages = [
            f"{owner}/app/{page}"
            for owner in (ADMIN, "bob")
            for page in (f"commit/{commit}", f"raw/commit/{commit}/key.env")
        ]
        assert {project.web(f"../../{page}").status_code for page in pages} == {200}

        need("git-filter-repo")
        git(work, "filter-repo", "--force", "--invert-paths", "--path", "key.env", "--refs", "main..topic")
        for owner in (ADMIN, "bob"):
            git(work, "push", "-qf", gitea.push_url(owner, "app"), "topic")
        eventually(lambda: git(project.folder, "rev-parse", f"refs/pull/{number}/head") != commit)
        answer = site.run("erase", blob, "--yes", "--drop-refs")
        assert answer.returncode == 0 and "repository archives" in answer.stdout, answer
        # By its id alone, Gitea answers 500 for any blob that it does not have.
        gone, never = (project.web(f"raw/blob/{id}").status_code for id in (blob, "1" * 40))
        assert gone == never != 200
        assert {project.web(f"../../{page}").status_code for page in pages} == {404}
        assert project.web(f"pulls/{number}").status_code == 200 and not files_holding(
            gitea.root, blob, commit
        )
        for owner in (ADMIN, "bob"):
            git(site.home, "clone", "-q", "--mirror", gitea.push_url(owner, "app"), f"{owner}.git")
