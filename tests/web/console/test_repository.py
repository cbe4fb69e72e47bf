"""One repository's page and the purge page, in a real browser."""

from playwright.sync_api import expect

from tests.support.repos import add_commit, backdate, git, is_whole
from tests.tasks.damage.harm import clone_of, packed, rot

PAGE = "repo?name=alice/app"


def test_bytes_are_measured_only_on_a_press_and_a_gc_updates_plan_and_chart(site, visit):
    add_commit(site.repo(), "refs/pull/1/head", size=500_000)
    server = site.serve()
    tab = visit(server.url, site.token("alice"), PAGE)
    expect(tab.locator("#plan")).to_contain_text("9 loose objects")
    assert server.http.get("/v1/jobs").json()["items"] == []

    tab.get_by_role("button", name="Measure").click()
    expect(tab.locator(".legend li", has_text="refs/pull")).to_contain_text("500.")
    tab.get_by_role("button", name="Run gc").click()
    expect(tab.locator("#plan")).to_contain_text("It is tidy")
    expect(tab.locator(".chart circle")).to_have_count(2)
    expect(tab.locator("#bytes")).to_contain_text("A gc has run since")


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
    tab.get_by_role("button", name="Restore").click()
    expect(tab.locator("#notice")).to_contain_text(lost)
    expect(tab.get_by_role("button", name="Restore")).to_have_count(0)
    assert is_whole(repo, lost)


def test_a_name_like_html_stays_text_and_still_works(site, visit):
    name = "alice/<img src=x onerror=alert(1)>'\"&amp;#?%41 \u202e\n" + "long" * 30 + ".git"
    shown = name.replace("\u202e\n", "\\u202e\\n")
    site.repo(name)
    server = site.serve(GCLANE_FORGE="plain")
    tab = visit(server.url, server.token, "?sort=size", viewport={"width": 360, "height": 700})
    tab.get_by_role("button", name="Run gc").click()
    expect(tab.locator("tbody")).to_contain_text("just now")
    tab.locator("tbody a").click()
    expect(tab.locator("h1")).to_have_text(shown)

    for url in (
        tab.url,
        *(f"{server.url}/{page}" for page in ("", "line", "history", "purge?account=alice")),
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
    tab.get_by_label("Clone or bundle").fill(str(good))
    tab.get_by_role("button", name="Repair").click()
    expect(tab.locator("#damage")).to_have_count(0)
