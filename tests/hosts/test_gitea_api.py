"""What Gitea cites, shows and allows, against a real one whose pages hold two items."""

import itertools
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from gclane import Context, GcOrder, GcPolicy, gc_one
from gclane.hosts import opening
from gclane.hosts.gitea.api import GiteaApi
from gclane.hosts.gitea.scopes import scopes_for
from gclane.tasks.inspect.task import measure
from tests.support.clock import pass_days
from tests.support.gitea import ADMIN, Gitea, Project
from tests.support.repos import GIT, backdate, git, is_whole
from tests.support.waiting import eventually

pytestmark = pytest.mark.soak

MEASURING = "[cron.git_gc_repos]\nARGS = --auto\n[git.config]\ngc.auto = 0\n"
serial = itertools.count()


@pytest.fixture(scope="module")
def gitea():
    folder = Path(tempfile.mkdtemp(prefix="gclane-test-")).resolve()
    folder.chmod(0o755)
    try:
        with Gitea(folder / "gitea", page_size=2, more_ini=MEASURING) as gitea:
            gitea.create_user("alice"), gitea.create_user("bob")
            gitea.create_organisation("acme", "alice")
            gitea.token_file.write_text(gitea.new_token(ADMIN, ",".join(scopes_for(purge=False))))
            yield gitea
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def project(gitea, site):
    site.env |= gitea.settings
    return Project(gitea, "acme", f"App{next(serial)}", site.home / "clone.git")


@pytest.fixture
def calls(monkeypatch):
    made, send = [], GiteaApi._send
    monkeypatch.setattr(GiteaApi, "_send", lambda api, *call: made.append(call[1]) or send(api, *call))
    return made


def policy_of(gitea, **changes):
    named = {"root": str(gitea.root), "gitea_url": gitea.url, "gitea_token_file": str(gitea.token_file)}
    return GcPolicy(git=GIT, **named | changes)


def expire(project, policy):
    backdate(project.folder, 60)
    return gc_one(GcOrder(str(project.folder), full=True), Context(), policy)


def test_what_pull_requests_cite_stays_and_is_asked_for_once(gitea, project, calls):
    cited, policy = [], policy_of(gitea)
    for branch in ("one", "two", "three"):
        cited.append(project.push(branch, 50_000))
        number = project.pull(branch)
        comments = [{"path": "data", "body": "Why?", "new_position": 1}] * 5  # they leave empty pages
        project.api("POST", f"/pulls/{number}/reviews", "bob", event="COMMENT", comments=comments)
        cited.append(project.force_push(number, branch))
        project.force_push(number, branch)
        project.api("DELETE", f"/branches/{branch}")
    junk = project.dropped(200_000)
    gc_one(GcOrder(str(project.folder), full=True), Context(), policy)
    assert not calls, "nothing was about to expire"

    pass_days(project.folder, 60)
    gc_one(GcOrder(str(project.folder)), Context(), policy)
    assert all(is_whole(project.folder, tip) for tip in cited) and not is_whole(project.folder, junk)
    assert project.web(f"compare/{cited[0]}..{cited[1]}").status_code == 200

    def pulls_read():
        calls.clear()
        (part,) = (
            part for part in measure(str(project.folder), Context(), policy).parts if part.kind == "cited"
        )
        assert part.size > 150_000
        return {int(number) for call in calls for number in re.findall(r"/issues/(\d+)/", call)}

    eventually(lambda: not pulls_read())
    assert len(calls) == 3
    late = project.push("two")
    project.api("PATCH", "/pulls/2", state="open")
    project.force_push(2, "two")
    project.api("DELETE", "/branches/two")
    assert pulls_read() == {2}
    project.dropped(200_000)
    expire(project, policy)
    assert is_whole(project.folder, late)


def test_with_gitea_away_only_a_repository_with_pull_requests_keeps_all(gitea, project):
    away = policy_of(gitea, gitea_url="http://127.0.0.1:1")
    junk = project.dropped(200_000)
    expire(project, away)
    assert not is_whole(project.folder, junk)
    project.push("topic"), project.pull("topic")
    junk = project.dropped(200_000)
    assert "host-unknown" in {note.code for note in expire(project, away).notes}
    assert is_whole(project.folder, junk)


def test_a_cited_head_that_is_in_limbo_already_comes_back(site, gitea, project, monkeypatch):
    old = project.push("topic")
    project.force_push(project.pull("topic"), "topic")
    project.api("DELETE", "/branches/topic")
    monkeypatch.setattr(opening, "has_pull_requests", lambda git_dir: False)  # as earlier releases had it
    expire(project, policy_of(gitea, gitea_url=None))
    assert not is_whole(project.folder, old)
    backdate(project.folder, 60)
    assert site.run("gc", project.name).returncode == 0 and is_whole(project.folder, old)


def test_gitea_shows_a_restored_branch_and_the_new_size(site, project):
    tip = project.push("topic", 3_000_000)
    eventually(lambda: project.api("GET", "")["size"] > 2500)
    assert site.run("gc", project.name).returncode == 0
    project.api("DELETE", "/branches/topic")
    assert site.run("restore", project.name, "--ref", "topic").returncode == 0
    assert tip in str(project.api("GET", "/branches"))
    project.api("DELETE", "/branches/topic")
    site.run("gc", project.name, "--grace", "0s", "--force")
    assert project.api("GET", "")["size"] < 1000


def test_annotated_tags_come_back_as_they_were_and_gitea_lists_them(site, project):
    tip, tags = project.push("topic"), [f"v{number}" for number in range(4)]
    for tag in tags:
        project.api("POST", "/tags", tag_name=tag, target=tip, message="Release")
    objects = git(project.folder, "rev-parse", *tags)
    site.run("lost", project.name)
    for path in ("/branches/topic", *(f"/tags/{tag}" for tag in tags)):
        project.api("DELETE", path)
    (job,) = site.json("restore", project.name, "--event", "1")
    assert job["state"] == "done" and tip in str(project.api("GET", "/branches"))
    assert git(project.folder, "rev-parse", *tags) == objects != tip
    assert project.api("GET", "/tags/v0")["message"].strip() == "Release"


def test_restoring_an_annotated_tag_is_not_recorded_as_a_force_push(site, project):
    project.api("POST", "/tags", tag_name="v1", target=project.push("topic"), message="Release")
    site.run("lost", project.name), project.api("DELETE", "/tags/v1")
    (wrapper := site.home / "git").write_text(
        '#!/bin/sh\n[ "$1" = update-ref ] && '
        f"while [ -e {wrapper}.shut ]; do touch {wrapper}.in; sleep 0.02; done\n"
        f'exec {GIT} "$@"\n'
    )
    wrapper.chmod(0o755), wrapper.with_suffix(".shut").touch(), site.home.chmod(0o777)
    restoring = site.start("restore", project.name, "--ref", "v1", GCLANE_GIT=str(wrapper))
    eventually(wrapper.with_suffix(".in").exists)
    site.said("lost"), wrapper.with_suffix(".shut").unlink()
    assert restoring.communicate() and restoring.returncode == 0
    assert site.json("lost", project.name) == []


def test_a_tag_whose_name_gitea_still_has_comes_back_and_so_does_its_release(site, project):
    tip = project.push("topic")
    release = project.api("POST", "/releases", tag_name="released", target_commitish=tip, name="One")
    project.api("POST", "/tags", tag_name="plain", target=tip)
    objects = git(project.folder, "rev-parse", "released", "plain")
    site.run("lost", project.name)
    git(project.clone, "push", "-q", "origin", ":refs/tags/released")
    eventually(lambda: project.api("GET", f"/releases/{release['id']}")["draft"])
    git(project.folder, "tag", "-d", "plain")  # as a push that was cut off leaves it
    for tag in ("released", "plain"):
        site.said("restore", project.name, "--ref", tag)
    assert git(project.folder, "rev-parse", "released", "plain") == objects
    assert not project.api("GET", "/releases/tags/released")["draft"]
    assert project.api("GET", "/tags/plain")["commit"]["sha"] == tip


def test_people_and_their_tokens_have_the_rights_that_gitea_gives_them(site, gitea, project):
    gitea.create_repo("bob", own := f"own{next(serial)}")
    server = site.serve(GCLANE_SIGN_IN="gitea")
    job = server.wait(server.press(f"bob/{own}"))

    def status(token, path, **body):
        return server.client(token).post(f"/v1/{path}", json=body).status_code

    alice, reading = gitea.new_token("alice"), gitea.new_token("alice", "read:user,read:repository")
    assert status(alice, "repos/gc", repo=project.name) == 202
    assert status(gitea.new_token("bob"), "repos/gc", repo=project.name) == 404
    for page in ("/v1/jobs", "/v1/history", "/v1/repos", f"/v1/jobs/{job['id']}", "/queue"):
        assert own not in server.client(alice).get(page).text
    restore = {"repo": project.name, "ref": "none"}
    assert [status(each, "queues/restore/jobs", **restore) for each in (alice, reading)] == [404, 403]
    admins = gitea.token, gitea.new_token(ADMIN, "read:admin,read:user,read:repository"), alice, "0" * 40
    assert [status(each, "queues/gc/resume") for each in admins] == [200, 403, 403, 401]


def test_sizes_are_not_refreshed_by_a_task_that_would_be_a_real_gc(site):
    with Gitea(
        site.home / "gitea", more_ini="[cron.git_gc_repos]\nENABLED = true\n[cron.gc_lfs]\nENABLED = 1\n"
    ) as gitea:
        site.env |= gitea.settings
        project = Project(gitea, ADMIN, "app", site.home / "clone.git")
        found = site.run("doctor").stdout
        assert "cron.git_gc_repos is on" in found and "cron.gc_lfs is on" in found
        for remedy in ("ARGS = --auto", "may not have read"):
            project.dropped(1_000_000)
            assert remedy in site.run("gc", project.name, "--grace", "0s", "--force").stdout
            gitea.app_ini.write_text(gitea.app_ini.read_text() + MEASURING)
            os.utime(gitea.app_ini, (later := gitea.app_ini.stat().st_mtime + 60, later))
        pages = (gitea.api("GET", f"/admin/cron?limit=50&page={page}") for page in (1, 2))
        assert [task["exec_times"] for page in pages for task in page if task["name"] == "git_gc_repos"] == [
            0
        ]


def test_with_no_address_for_gitea_what_pull_requests_may_cite_stays(site, gitea, project):
    old = project.push("topic")
    project.force_push(project.pull("topic"), "topic")
    project.api("DELETE", "/branches/topic")
    backdate(project.folder, 60)
    report = gc_one(GcOrder(str(project.folder), True), Context(), policy_of(gitea, gitea_url=None))
    assert "host-unknown" in [note.code for note in report.notes] and is_whole(project.folder, old)
    del site.env["GCLANE_GITEA_URL"], site.env["GCLANE_GITEA_TOKEN_FILE"]
    assert "Run gclane connect" in site.said("doctor", status=1)


@pytest.mark.parametrize("user", ["bob", ADMIN])
def test_a_public_only_token_reaches_no_private_repository(site, gitea, project, user):
    public, private = (f"{sort}{next(serial)}" for sort in ("public", "private"))
    gitea.create_repo(user, public), gitea.create_repo(user, private, private=True)
    server, scopes = site.serve(GCLANE_SIGN_IN="gitea"), "read:user,write:repository,write:admin"

    def statuses(scopes):
        client = server.client(gitea.new_token(user, scopes))
        return [
            client.get("/v1/lost", params={"repo": f"{user}/{name}"}).status_code
            for name in (public, private)
        ]

    assert statuses(scopes) == [200, 200] and statuses(f"public-only,{scopes}") == [200, 404]


def lost_branch(site, project, name):
    tip = project.push(name)
    site.said("lost", project.name)
    git(project.clone, "push", "-q", "origin", f":{name}")
    return tip


def test_a_restore_that_gitea_refuses_writes_no_ref_and_shows_no_path(site, gitea, project):
    tip = lost_branch(site, project, "stable")
    restore = ("restore", project.name, "--ref", "stable")
    project.api("POST", "/branch_protections", rule_name="stable")
    said = site.said(*restore, status=1)
    assert "protected name" in said and str(gitea.folder) not in said
    project.api("PATCH", "", archived=True)
    assert "Unarchive it" in site.said(*restore, status=1)
    project.api("PATCH", "", archived=False)
    assert "cannot be asked" in site.said(*restore, status=1, GCLANE_GITEA_URL="http://127.0.0.1:1")
    assert "gclane connect" in site.said(*restore, status=1, GCLANE_GITEA_URL="")
    assert not git(project.folder, "for-each-ref", "refs/heads/stable")
    site.said(*restore, "--as", "again")
    assert project.api("GET", "/branches/again")["commit"]["id"] == tip


def test_a_restore_is_made_as_the_person_who_asked(site, gitea, project):
    for name, pusher in (("hers", "alice"), ("not-hers", ADMIN)):
        lost_branch(site, project, name)
        allowed = {"enable_push": True, "enable_push_whitelist": True, "push_whitelist_usernames": [pusher]}
        project.api("POST", "/branch_protections", rule_name=name, **allowed)
    server = site.serve(GCLANE_SIGN_IN="gitea")
    alice = server.client(gitea.new_token("alice"))

    def restore(**fields):
        return alice.post("/v1/queues/restore/jobs", json={"repo": project.name, **fields})

    assert restore(ref="not-hers", user=ADMIN).status_code == 422
    assert server.wait(restore(ref="not-hers").json())["error_code"] == "refused"
    assert server.wait(restore(ref="hers").json())["state"] == "done"
    assert " alice <" in (project.folder / "logs/refs/heads/hers").read_text()
    for_acme = server.owner("acme").post(
        "/v1/queues/restore/jobs", json={"repo": project.name, "ref": "not-hers"}
    )
    assert server.wait(for_acme.json())["state"] == "done"


def test_lost_work_lists_no_move_of_a_pull_request_and_no_renamed_branch(site, project):
    project.push("old-name"), project.push("topic")
    number = project.pull("topic")
    eventually(lambda: git(project.folder, "for-each-ref", "refs/pull"))
    site.said("lost", project.name)
    project.force_push(number, "topic")
    project.api("PATCH", "/branches/old-name", name="new-name")
    assert [row["ref"] for row in site.json("lost", project.name)] == ["refs/heads/topic"]


def test_a_merge_commit_stays_and_neither_null_nor_pull_requests_turned_off_stop_an_expiry(gitea, project):
    git(project.clone, "push", "-q", "origin", "main:refs/heads/stack")
    old = project.push("topic")
    number = eventually(
        lambda: (
            gitea.try_api("POST", f"/repos/{project.name}/pulls", title="T", head="topic", base="stack")
            .json()
            .get("number")
        )
    )
    issue = project.api("POST", "/issues", title="I")["number"]
    for _ in range(4):  # so that a whole page is null
        comment = project.api("POST", f"/issues/{issue}/comments", body=f"see #{number}")["id"]
        project.api("DELETE", f"/issues/comments/{comment}")
    project.force_push(number, "topic")
    path = f"/repos/{project.name}/pulls/{number}"
    eventually(lambda: gitea.try_api("POST", f"{path}/merge", Do="squash").is_success)
    merged = gitea.api("GET", path)["merge_commit_sha"]
    assert None in project.timeline(number)
    git(project.clone, "push", "-q", "origin", ":stack", ":topic")
    for has_pull_requests in (True, False):
        project.api("PATCH", "", has_pull_requests=has_pull_requests)
        junk = project.dropped(200)
        expire(project, policy_of(gitea))
        assert [is_whole(project.folder, each) for each in (old, merged, junk)] == [True, True, False]
