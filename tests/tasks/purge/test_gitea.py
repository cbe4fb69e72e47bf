"""Against a real Gitea whose pages hold two items."""

import itertools
import logging
import shutil
import signal
import tempfile
from pathlib import Path

import httpx
import pytest

from gclane.hosts.gitea.forge import GiteaForge
from gclane.hosts.plain import PlainForge
from gclane.queue.job import JobState
from gclane.tasks.purge import task as purging_module
from gclane.util.errors import Conflict, NotFound, Refused, Unavailable
from tests.support.gitea import ADMIN, Gitea
from tests.support.repos import add_commit, du, git, make_repo, try_git
from tests.support.waiting import eventually
from tests.tasks.purge.rig import before_deleting, doomed_process, purge, purging_with, until_stopped

pytestmark = pytest.mark.soak

serial = itertools.count()


@pytest.fixture(scope="module")
def gitea():
    folder = Path(tempfile.mkdtemp(prefix="gclane-test-")).resolve()
    folder.chmod(0o755)
    try:
        with Gitea(folder / "gitea", page_size=2) as gitea:
            gitea.create_user("alice")
            yield gitea
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def bob(gitea):
    """A new user with three private repositories."""
    name = f"bob{next(serial)}"
    gitea.create_user(name.title())
    for repo in ("App", "lib", "site"):
        gitea.create_repo(name, repo, private=True)
    return name


@pytest.fixture
def forge(gitea):
    return GiteaForge(str(gitea.root), gitea.url + "/", str(gitea.token_file))


@pytest.fixture
def purging(forge, home):
    with purging_with(forge, home) as purging:
        yield purging


def locks(gitea, user):
    archived = [gitea.api("GET", f"/repos/{user}/{repo}")["archived"] for repo in ("app", "lib", "site")]
    return gitea.api("GET", f"/users/{user}")["prohibit_login"], *archived


def exists(gitea, account):
    return gitea.try_api("GET", f"/users/{account}").status_code != 404 or (gitea.root / account).exists()


def test_a_user_goes_with_more_repositories_than_a_page_holds(gitea, bob, purging):
    gitea.create_repo(bob, "popular", auto_init=True)
    gitea.create_repo(bob, "fifth")
    gitea.api("POST", f"/repos/{bob}/fifth/wiki/new", title="Home", content_base64="aGk=")
    gitea.api("POST", f"/repos/{bob}/popular/forks", user="alice", name=f"fork-of-{bob}")
    before, preview = du(gitea.root), purging.preview(bob.upper())
    assert (preview.account, len(preview.repos), preview.obstacles) == (bob, 5, ())
    report = purge(purging, bob.upper()).report
    assert report.repos_removed == 5 and not exists(gitea, bob)
    assert report.bytes_reclaimed == preview.bytes_reclaimable == before - du(gitea.root)
    assert {"hard-linked", "remains"} <= {note.code for note in report.notes}
    git(gitea.root / f"alice/fork-of-{bob}.git", "fsck")
    gitea.create_user(bob)


def test_an_organisation_goes_and_its_members_stay(gitea, bob, forge, purging):
    gitea.create_organisation("acme", owner=bob)
    for name in "abc":
        gitea.create_repo("acme", name, private=True)
    before_deleting(forge, 1, lambda job: gitea.create_repo("acme", "late"))
    assert purge(purging, "acme").report.repos_removed == 4
    assert not exists(gitea, "acme") and locks(gitea, bob) == (False,) * 4


def test_the_lockout_stops_owner_and_collaborator_and_a_cancel_undoes_just_that(gitea, bob, purging, home):
    gitea.api("PUT", f"/repos/{bob}/app/collaborators/alice", permission="write")
    gitea.api("PATCH", f"/repos/{bob}/lib", archived=True)
    gitea.api("PATCH", f"/admin/users/{bob}", login_name="known-elsewhere")
    clone = make_repo(home / "clone")

    def pushes():
        add_commit(clone)
        urls = [gitea.push_url(bob, "app", user) for user in (bob, "alice")]
        return [try_git(clone, "push", url, "main").returncode == 0 for url in urls]

    purging.queue.pause()
    job, _ = purging.request(bob, asked_by="root")
    assert pushes() == [False, False]
    assert "back as it was" in purging.queue.cancel(job.id).error
    assert pushes() == [True, True] and locks(gitea, bob) == (False, False, True, False)
    assert gitea.api("GET", f"/users/{bob}")["login_name"] == "known-elsewhere"


def test_a_user_who_was_barred_before_stays_barred(gitea, bob, purging):
    gitea.api("PATCH", f"/admin/users/{bob}", login_name=bob, prohibit_login=True)
    purging.queue.pause()
    purging.queue.cancel(purging.request(bob, asked_by="root")[0].id)
    assert locks(gitea, bob) == (True, False, False, False)


def test_an_organisation_is_not_deleted_with_its_only_owner(gitea, bob, forge, purging):
    gitea.create_organisation("guild", owner=bob)
    kept = gitea.create_repo("guild", "kept")
    with pytest.raises(Conflict, match="only owner of guild"):
        purging.request(bob, asked_by="root")
    second_owner = f"/teams/{gitea.api('GET', '/orgs/guild/teams')[0]['id']}/members/alice"
    gitea.api("PUT", second_owner)
    before_deleting(forge, 1, lambda job: gitea.api("DELETE", second_owner))
    assert purge(purging, bob).state is JobState.FAILED and kept.exists()
    gitea.api("PUT", second_owner)
    assert purge(purging, bob).state is JobState.DONE
    assert kept.exists() and not exists(gitea, bob)


def test_an_organisation_with_packages_is_refused(gitea, purging):
    gitea.create_organisation("shop")
    gitea.api("PUT", "/../packages/shop/generic/tool/1.0/tool.json", some="content")
    assert "packages" in purging.preview("shop").obstacles[0]


def test_a_namesake_of_a_renamed_user_is_spared_and_the_user_is_put_back(gitea, bob, purging):
    purging.queue.pause()
    job, _ = purging.request(bob, asked_by="root")
    gitea.api("POST", f"/admin/users/{bob}/rename", new_username=f"was-{bob}")
    gitea.api("POST", "/admin/users", username=bob, email="new@example.invalid", password="long-enough")
    purging.queue.resume()
    assert purging.queue.wait(job.id, 60).state is JobState.FAILED
    assert exists(gitea, bob) and locks(gitea, f"was-{bob}") == (False,) * 4


def test_with_gitea_stopped_halfway_the_job_says_what_is_left_and_a_second_finishes(
    gitea, bob, forge, purging
):
    before_deleting(forge, 1, lambda job: gitea.stop())
    job = purge(purging, bob)
    gitea.start()
    assert job.state is JobState.FAILED and f"2 repositories ({bob}/lib.git, {bob}/site.git)" in job.error
    assert purging.is_locked(bob) and gitea.api("GET", f"/users/{bob}")["prohibit_login"]
    assert purge(purging, bob).report.repos_removed == 2
    assert not exists(gitea, bob) and not purging.is_locked(bob)


def test_with_gitea_stopped_before_deleting_the_lockout_is_undone_when_it_is_back(
    gitea, bob, forge, purging, monkeypatch
):
    monkeypatch.setattr(purging_module, "RETRY_SECONDS", 0.05)
    purging.recover()
    before_deleting(forge, 0, lambda job: gitea.stop())
    job = purge(purging, bob)
    gitea.start()
    assert "Nothing was deleted" in job.error and "may still be locked out" in job.error
    eventually(lambda: locks(gitea, bob) == (False,) * 4)


def test_a_restart_finishes_what_a_shutdown_left(gitea, bob, forge, home):
    reached = before_deleting(forge, 1, until_stopped)
    with purging_with(forge, home) as purging:
        purging.request(bob, asked_by="root")
        assert reached.wait(60)
    with purging_with(forge, home) as purging:
        purging.recover()
        eventually(lambda: not purging.is_locked(bob))
    assert not exists(gitea, bob)


@pytest.mark.parametrize("dying_in", ["submit", "remove"])
def test_a_restart_undoes_the_lockout_of_a_killed_server(gitea, bob, forge, home, dying_in):
    process = doomed_process(home, bob, dying_in, gitea.root, gitea.url, gitea.token_file)
    assert process.wait() == -signal.SIGKILL and locks(gitea, bob) == (True,) * 4
    with purging_with(forge, home) as purging:
        purging.recover()
        eventually(lambda: not purging.is_locked(bob))
    assert locks(gitea, bob) == (False,) * 4


@pytest.mark.parametrize("name", ["", "..", "alice/..", "alice?x", "alice\n", "nobody", "search"])
def test_what_is_not_an_account_is_not_found(purging, name):
    with pytest.raises(NotFound):
        purging.request(name, asked_by="root")


def test_the_tokens_own_user_is_refused(purging):
    with pytest.raises(Conflict, match="another admin's"):
        purging.request(ADMIN, asked_by="root")


def test_the_scopes_that_errors_name_are_enough(gitea, bob, home):
    scopes = "write:admin,write:repository,write:organization,read:user,read:package"
    (home / "token").write_text(gitea.new_token(ADMIN, scopes))
    gitea.create_organisation("club", owner=bob)
    with purging_with(GiteaForge(str(gitea.root), gitea.url, str(home / "token")), home) as purging:
        assert [purge(purging, account).error for account in ("club", bob)] == [None, None]


def test_a_token_that_cannot_do_the_work_changes_nothing_and_is_never_shown(gitea, bob, home, caplog):
    caplog.set_level(logging.DEBUG)
    too_narrow = gitea.new_token(ADMIN, "write:admin,read:repository,read:organization,read:user")
    with purging_with(GiteaForge(str(gitea.root), gitea.url, str(home / "token")), home) as purging:
        for token in ("f" * 40, gitea.new_token("alice"), too_narrow):
            (home / "token").write_text(token)
            with pytest.raises(Refused, match="GCLANE_GITEA_TOKEN_FILE") as refusal:
                purging.request(bob, asked_by="root")
            assert token not in str(refusal.value) + caplog.text
            assert locks(gitea, bob) == (False,) * 4 and not purging.is_locked(bob)


def test_a_root_that_is_not_this_giteas_is_refused(gitea, bob, home):
    (obstacle,) = GiteaForge(str(home), gitea.url, str(gitea.token_file)).inspect(bob, None).obstacles
    assert "another Gitea" in obstacle


def test_the_plain_forge_recognises_giteas_root(gitea, bob):
    with pytest.raises(Refused, match="GCLANE_FORGE=gitea"):
        PlainForge(str(gitea.root)).inspect(bob, None)


def test_a_request_while_gitea_is_down_locks_nothing(gitea, purging):
    gitea.stop()
    try:
        with pytest.raises(Unavailable, match="did not answer"):
            purging.request("alice", asked_by="root")
    finally:
        gitea.start()
    assert not purging.is_locked("alice")


def test_the_preview_names_what_gitea_has_not_adopted_and_the_pull_requests_that_end(gitea, bob, purging):
    def propose(user, source, target):
        change = {"content": "aGk=", "new_branch": "change"}
        gitea.api("POST", f"/repos/{source}/contents/new", user=user, **change)
        gitea.api("POST", f"/repos/{target}/pulls", user=user, base="main", head=f"{user}:change", title="T")

    for owner, forker in ((bob, "alice"), ("alice", bob)):
        gitea.create_repo(owner, name := f"{owner}-for-{forker}", auto_init=True)
        gitea.api("POST", f"/repos/{owner}/{name}/forks", user=forker, name=name)
        propose(forker, f"{forker}/{name}", f"{owner}/{name}")
    make_repo(gitea.root / bob / "stray.git")
    notes = {note.code: note.message.lower() for note in purging.preview(bob).notes}
    assert f"{bob}/stray.git" in notes["unadopted"]
    assert f"{bob}/{bob}-for-alice#1" in notes["pulls-deleted"]
    assert f"alice/alice-for-{bob}#1" in notes["pulls-closed"]


def test_a_host_that_answers_as_forgejo_is_not_told_to_purge(gitea, bob, purging, monkeypatch):
    """Forgejo would also delete the user's issues in other people's repositories."""
    sent, send = [], httpx.Client.send

    def as_forgejo(client, request, **options):
        sent.append((request.method, request.url.raw_path.decode()))
        if request.url.path == "/api/forgejo/v1/version":
            return httpx.Response(200, json={"version": "16.0.0"})
        return send(client, request, **options)

    monkeypatch.setattr(httpx.Client, "send", as_forgejo)
    assert purge(purging, bob).state is JobState.DONE
    assert ("DELETE", f"/api/v1/admin/users/{bob}") in sent and not exists(gitea, bob)
