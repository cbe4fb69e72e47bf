"""One repository's page and the purge page, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.support.gitea import Gitea
from tests.support.lfs import add_lfs_file, upload
from tests.support.repos import add_commit, backdate, du, git, is_whole
from tests.tasks.damage.harm import clone_of, packed, rot
from tests.tasks.erase.rig import put

pytestmark = pytest.mark.soak

PAGE = "repo?name=alice/app"


def test_bytes_are_measured_only_on_a_press_and_a_gc_updates_plan_and_chart(site, visit):
    add_commit(site.repo(), "refs/pull/1/head", size=500_000)
    server = site.serve()
    tab = visit(server.url, site.token("alice"), PAGE)
    expect(tab.locator("#plan")).to_contain_text("9 loose objects")
    assert server.http.get("/v1/jobs").json()["items"] == []

    tab.get_by_role("button", name="Inspect").click()
    expect(tab.locator(".legend li", has_text="refs/pull")).to_contain_text("500.")
    tab.get_by_role("button", name="Run gc").click()
    expect(tab.locator("#plan")).to_contain_text("It is tidy")
    expect(tab.locator(".chart circle")).to_have_count(2)
    expect(tab.locator("#bytes")).to_contain_text("has changed since this inspection")


def test_a_refused_press_says_why(site, visit):
    site.repo()
    server = site.serve()
    server.wait(server.press("alice/app", full=True))
    tab = visit(server.url, site.token("alice"), PAGE)
    tab.get_by_role("button", name="Full gc").click()
    expect(tab.locator("#notice")).to_contain_text("had a full gc within the last hour")


def test_restore_brings_back_what_limbo_holds(site, visit):
    repo = site.repo()
    lost = add_commit(repo, "mistake", size=100_000)
    git(repo, "update-ref", "-d", "refs/heads/mistake")
    backdate(repo, 10)
    site.run("gc", "--full", "alice/app")
    add_commit(repo)
    server = site.serve(GCLANE_GRACE="5d")
    server.wait(server.press("alice/app", full=True))
    assert not is_whole(repo, lost)

    tab = visit(server.url, site.token("alice"), PAGE)
    tab.get_by_role("button", name="Put back").click()
    expect(tab.locator("#notice")).to_contain_text("The objects are back")
    expect(tab.get_by_role("button", name="Put back")).to_have_count(0)
    expect(tab.locator("#lost")).to_contain_text(lost[:10])
    assert is_whole(repo, lost)


def test_a_name_like_html_stays_text_and_still_works(site, visit):
    name = "alice/<img src=x onerror=alert(1)>'\"&amp;#?%41 \u202e\n" + "long" * 30 + ".git"
    shown = name.replace("\u202e\n", "\\u202e\\n")
    site.repo(name)
    server = site.serve(GCLANE_FORGE="plain")
    tab = visit(server.url, server.token, "?sort=size", viewport={"width": 360, "height": 700})
    tab.get_by_role("button", name="Run gc").click()
    expect(tab.locator("tbody")).to_contain_text("just now")
    tab.locator("tbody a.name").click()
    expect(tab.locator("h1")).to_have_text(shown)

    for url in (
        tab.url,
        *(f"{server.url}/{page}" for page in ("", "queue", "history", "purge?account=alice")),
    ):
        tab.goto(url)
        expect(tab.locator("main")).to_contain_text(shown)
        expect(tab.locator("main img")).to_have_count(0)
        assert tab.evaluate("document.documentElement.scrollWidth") == 360, "it must fit a phone"


def test_a_purge_needs_no_obstacle_and_the_name_typed_again(site, visit):
    doomed, fork = site.repo("bob/old.git"), site.repo("alice/fork.git")
    (fork / "objects/info/alternates").write_text(f"{doomed}/objects\n")
    server = site.serve(GCLANE_FORGE="plain")
    tab = visit(server.url, server.token, "purge?account=nobody")
    expect(tab.locator("#preview")).to_contain_text("There is no account 'nobody'")
    tab.get_by_label("Account").fill("bob")
    tab.get_by_role("button", name="Preview").click()
    expect(tab.locator("#preview")).to_contain_text("would break: alice/fork.git")
    expect(tab.get_by_role("button", name="Purge for good")).to_have_count(0)

    (fork / "objects/info/alternates").unlink()
    tab.reload()
    expect(tab.locator(".doomed li")).to_have_text(["bob/old.git"])
    tab.get_by_label("to confirm").fill("alice")
    tab.keyboard.press("Enter")
    expect(tab.locator("#notice")).to_contain_text("nothing was purged")
    assert doomed.exists()
    tab.get_by_label("to confirm").fill("bob")
    tab.get_by_role("button", name="Purge for good").click()
    expect(tab.locator("#finished")).to_contain_text("removed 1 repository")
    assert not doomed.exists() and fork.exists()


def test_damage_is_found_shown_and_repaired_from_the_page(site, visit):
    pack = packed(repo := site.repo())
    good, server = clone_of(repo, site.home / "good.git"), site.serve()
    rot(pack)
    tab = visit(server.url, server.token, PAGE)
    tab.get_by_role("button", name="Check").click()
    expect(tab.locator("#damage")).to_contain_text(pack.name)
    expect(tab.locator("#facts")).to_contain_text("a repair")
    tab.get_by_role("button", name="Repair").click()
    expect(tab.locator("#damage")).to_contain_text("did not succeed")
    tab.get_by_label("Clone, bundle").fill(str(good))
    tab.get_by_role("button", name="Repair").click()
    expect(tab.locator("#damage")).to_have_count(0)


def test_an_owner_restores_a_deleted_and_a_force_pushed_branch(site, visit):
    repo = site.repo()
    deleted, moved = add_commit(repo, "<b>gone"), add_commit(repo, "topic")
    server = site.serve()
    tab = visit(server.url, site.token("alice"), PAGE)
    expect(tab.locator("#lost")).to_contain_text("No lost work")
    git(repo, "update-ref", "-d", "refs/heads/<b>gone")
    git(repo, "update-ref", "refs/heads/topic", "main")
    tab.locator("#lost tr", has_text="<b>gone").get_by_role("button", name="Restore").click()
    expect(tab.locator("#restore")).to_contain_text("restored <b>gone")

    tab.get_by_role("link", name="Lost work").click()
    tab.get_by_label("Restore as").fill("topic")
    tab.keyboard.press("Enter")
    expect(tab.locator("#notice")).to_contain_text("Enter another name")
    tab.get_by_label("Restore as").fill("before")
    tab.keyboard.press("Enter")
    expect(tab.locator("#lost")).to_contain_text("No lost work")
    assert git(repo, "rev-parse", "<b>gone", "before").split() == [deleted, moved]


def test_a_job_has_a_page_and_a_cancelled_one_hides_no_result(site, visit):
    (site.repo() / "gc.pid").write_text("1 another-box")
    server = site.serve()
    error = server.wait(server.press("alice/app"))["error"]
    server.http.post("/v1/queues/gc/pause")
    server.http.post(f"/v1/jobs/{server.press('alice/app')['id']}/cancel")
    tab = visit(server.url, site.token("alice"))
    tab.get_by_role("link", name="failed").click()
    expect(tab.locator("#result")).to_contain_text(error)
    tab.get_by_role("link", name="alice/app.git").click()
    expect(tab.locator("#bytes")).to_contain_text("Only gcs are paused")
    for address, words in (
        ("job?id=gc-9", "History lists"),
        ("history?offset=x", "Correct it and try again"),
    ):
        tab.goto(f"{server.url}/{address}")
        expect(tab.locator("main")).to_contain_text(words)
    assert server.owner("bob").get("/job?id=gc-1").status_code == 404


def test_an_account_with_unusual_spaces_can_be_confirmed(site, visit):
    doomed = site.repo("two  spaces\u00a0and one /app.git")
    server = site.serve(GCLANE_FORGE="plain")
    tab = visit(server.url, server.token, "purge")
    tab.get_by_label("Account").fill(doomed.parent.name)
    tab.keyboard.press("Enter")
    tab.get_by_label("to confirm").fill("two spaces and one")
    tab.keyboard.press("Enter")
    expect(tab.locator("#finished")).to_contain_text("removed 1 repository")


def test_the_console_works_on_postgresql(site, visit, postgres):
    site.repo()
    server = site.serve(GCLANE_DATABASE_URL=postgres.new_url(), GCLANE_LANE="disk")
    tab = visit(server.url, server.token, PAGE)
    tab.get_by_role("button", name="Run gc").click()
    tab.locator("#runs").get_by_role("link", name="gc-1").click()
    expect(tab.locator("#result")).to_contain_text("packing loose objects")
    for page, words in (
        ("Queue", "gc-1"),
        ("History", "reclaimed"),
        ("Space", "1 repository"),
        ("Lost work", "No lost"),
    ):
        tab.locator("header").get_by_role("link", name=page).click()
        expect(tab.locator("main")).to_contain_text(words)


def test_a_gitea_account_is_purged_from_the_page(site, visit):
    with Gitea(site.home / "gitea") as gitea:
        gitea.create_user("bob")
        repo = gitea.create_repo("bob", "app", auto_init=True)
        server = site.serve(GCLANE_FORGE="gitea", **gitea.settings)
        tab = visit(server.url, server.token, "purge?account=Bob")
        expect(tab.locator(".doomed li")).to_have_text(["bob/app.git"])
        tab.get_by_label("to confirm").fill("bob")
        tab.keyboard.press("Enter")
        expect(tab.locator("#finished")).to_contain_text("removed 1 repository")
        assert not repo.exists() and gitea.try_api("GET", "/users/bob").status_code == 404


def test_an_admin_goes_from_the_largest_file_to_its_erasure(site, visit):
    tip = add_commit(repo := site.repo(), "refs/pull/1/head", 500_000)
    blob, server = git(repo, "rev-parse", f"{tip}:data"), site.serve()
    tab = visit(server.url, server.token, PAGE)
    tab.get_by_role("button", name="Inspect").click()
    tab.locator("#largest").get_by_role("link", name=blob).click()
    tab.get_by_role("button", name="Find").click()
    expect(tab.locator("#latest")).to_contain_text("to be dropped: alice/app.git: refs/pull/1/head")
    tab.get_by_label("to confirm").fill("erase")
    tab.keyboard.press("Enter")
    expect(tab.locator("#latest")).to_contain_text("nowhere in 1 repository")
    assert not is_whole(repo, tip)


def test_the_erase_page_offers_only_what_its_field_names(site, visit):
    repo = site.repo()
    first, second = (git(repo, "hash-object", "-w", "--stdin", stdin=text) for text in (b"one", b"two"))
    server = site.serve()
    tab = visit(server.url, server.token, f"erase?ids={first}")
    tab.get_by_role("button", name="Find").click()
    tab.get_by_label("to confirm").fill("erase")
    tab.get_by_label("ids of blobs").fill(second)
    tab.get_by_role("button", name="Erase for good").click()
    expect(tab.locator("#notice")).to_contain_text("Press Find first")

    tab.goto(f"{server.url}/erase?ids={second}")
    expect(tab.get_by_role("button", name="Erase for good")).to_have_count(0)
    tab.get_by_role("button", name="Find").click()
    tab.get_by_label("to confirm").fill("erase")
    tab.keyboard.press("Enter")
    expect(tab.locator("#latest")).to_contain_text("nowhere in 1 repository")
    assert is_whole(repo, first) and not is_whole(repo, second)


def test_the_erase_page_takes_a_path_and_shows_what_would_go(site, visit):
    blob = put(repo := site.repo(), b"KEY=1\n", path="<b>keys</b>/.env")
    git(repo, "branch", "-D", "oops")
    server = site.serve()
    tab = visit(server.url, server.token, f"erase?ids={blob[:8]}")
    tab.get_by_role("button", name="Find").click()
    expect(tab.locator("#latest")).to_contain_text("<b>keys</b>/.env, 6 B")
    tab.goto(f"{server.url}/erase")
    tab.get_by_label("Path, such as").fill("*.env")
    tab.get_by_label("Only in this repository").fill("alice/app")
    tab.keyboard.press("Enter")
    tab.get_by_label("to confirm").fill("erase")
    tab.keyboard.press("Enter")
    expect(tab.locator("#latest")).to_contain_text("nowhere in 1 repository")
    assert not is_whole(repo, blob)


def test_an_admin_accepts_a_loss_and_an_owner_cannot(site, visit):
    repo = site.repo()
    site.said("lost")
    git(repo, "update-ref", "-d", "refs/heads/main")
    server = site.serve()
    owners = visit(server.url, site.token("alice"), PAGE)
    expect(owners.locator("#refs-missing")).to_contain_text("Nothing is deleted here")
    expect(owners.locator("#lost")).to_contain_text("Git's own gc is on here")
    expect(owners.get_by_role("button", name="Accept the loss")).to_have_count(0)
    assert server.owner("alice").post("/v1/lost/accept", json={"repo": "alice/app"}).status_code == 403
    tab = visit(server.url, server.token, PAGE)
    tab.get_by_role("button", name="Accept the loss").click()
    expect(tab.locator("#refs-missing")).to_have_count(0)


def test_an_admin_previews_a_prune_on_the_space_page_and_confirms_it(site, visit):
    live, dead = add_lfs_file(repo := site.repo()), upload(repo)
    server = site.serve(GCLANE_GRACE="0s")
    tab = visit(server.url, server.token, "space")
    tab.get_by_role("button", name="Show what can go").click()
    expect(tab.locator("#lfs")).to_contain_text(dead.name)
    assert dead.exists()
    tab.get_by_role("button", name="Prune these").click()
    expect(tab.locator("#facts")).to_contain_text("Unused LFS files")
    assert live.exists() and not dead.exists()


def test_an_admin_frees_space_with_one_button_and_then_empties_limbo(site, visit):
    add_commit(repo := site.repo(), size=1_000_000)
    git(repo, "pack-objects", "--all", "objects/pack/pack")
    add_commit(repo, "dump", 2_000_000), git(repo, "branch", "-D", "dump"), backdate(repo, 30)
    server = site.serve()
    tab = visit(server.url, server.token, "space")
    tab.get_by_role("button", name="List them").click()
    expect(tab.locator("#way-gc")).to_contain_text("It loses nothing")
    tab.get_by_role("button", name="Free what loses nothing").click()
    expect(tab.locator("#way-limbo")).to_contain_text("2.0 MB")
    tab.once("dialog", lambda question: question.accept())
    tab.locator("#way-limbo").get_by_role("button", name="Delete for good").click()
    expect(tab.locator("#ways")).to_contain_text("no way to get more")
    assert du(repo) < 1_300_000


def test_an_admin_brings_back_a_repository_and_an_owner_a_branch_on_the_backups_page(site, visit):
    tip, other = add_commit(repo := site.repo(), "topic"), site.repo("bob/<b>other.git")
    server = site.serve(GCLANE_BACKUP_DIR=str(site.home / "backup"))
    tab = visit(server.url, server.token, "backups")
    tab.get_by_role("button", name="Back up now").click()
    expect(tab.locator("#snapshots tbody tr")).to_have_count(1)
    git(repo, "branch", "-D", "topic"), git(repo, "prune"), shutil.rmtree(other)
    tab.get_by_role("button", name="Bring back bob/<b>other.git").click()
    expect(tab.locator("#last-backup-restore")).to_contain_text("restored 1 repository")
    assert git(other, "rev-parse", "main")

    tab = visit(server.url, site.token("alice"), "backups")
    expect(tab.locator("#snapshots, #back-up")).to_have_count(0)
    for label, text in (
        ("Repository", "alice/app"),
        ("Branch or tag", "topic"),
        ("As it was at", "2099-01-01T12:00"),
    ):
        tab.get_by_label(label).fill(text)
    tab.get_by_role("button", name="Restore").click()
    expect(tab.locator("#branch")).to_contain_text("restored topic")
    assert git(repo, "rev-parse", "topic") == tip
