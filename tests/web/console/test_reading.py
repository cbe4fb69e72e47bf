"""What the pages say is current, whole and in the reader's words, at a desk and on a phone."""

import re
from functools import partial

import pytest
from playwright.sync_api import expect

from tests.support.measurements import measure_in_the_past
from tests.support.repos import add_commit, git, make_needy
from tests.support.waiting import eventually
from tests.tasks.damage.harm import clone_of, packed, rot

pytestmark = pytest.mark.soak

PAGE = "repo?name=alice/app"
# doctor acts on the machine that it is run on, so it has no button.
OUR_WORDS = re.compile(
    r"--(?!fix)[a-z]|debris|sweep|box lock|crashed|Unprocessable|pack-loose|refs/heads|dry run"
)


@pytest.fixture(params=[(1280, 800), (360, 700)], ids=["desk", "phone"])
def look(request, visit):
    return partial(visit, viewport=dict(zip(("width", "height"), request.param, strict=True)))


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).click()


def assert_readable(tab):
    expect(tab.get_by_text(re.compile("Looking…|Adding it all up"))).to_have_count(0)
    assert tab.evaluate("document.documentElement.scrollWidth") <= tab.viewport_size["width"], tab.url
    assert not OUR_WORDS.search(text := tab.locator("main").inner_text()), text


def test_the_front_page_has_the_report_for_an_admin_and_says_what_a_gc_is_to_an_owner(site, look):
    add_commit(site.repo(), size=2_000_000), site.repo("bob/small.git")
    measure_in_the_past(site, {"alice/app.git": 0}, filling_a_day=10**9)
    server = site.serve()
    server.wait(server.press("alice/app"))
    tab = look(server.url, server.token)
    expect(tab.locator("#growth li").first).to_contain_text("alice/app.git+2.")
    expect(tab.locator("#full-on")).to_contain_text(re.compile(r"\d+ [A-Z][a-z]+ 20\d\d"))
    expect(tab.locator("#disk .trend")).to_have_count(1)
    tab.locator("#accounts").get_by_role("link", name="bob").click()
    expect(tab.locator("#list tbody tr")).to_have_count(1)
    tab.locator("#work").get_by_role("link", name="1 gc").click()
    expect(tab.locator("#list")).to_contain_text("gc-1")

    tab = look(server.url, site.token("alice"))
    expect(tab.locator("#about")).to_contain_text(re.compile("It is safe.*only read or write to"))
    expect(tab.locator("#report")).to_have_count(0)


def test_after_a_repair_no_page_speaks_of_damage_and_the_result_is_shown(site, look):
    pack = packed(repo := site.repo())
    for number in range(5):
        git(repo, "branch", f"a-{number}", "main")
    good, server = clone_of(repo, site.home / "good.git"), site.serve()
    rot(pack)
    assert server.wait(server.press("alice/app", full=True))["state"] == "failed"
    tab = look(server.url, server.token, PAGE)
    press(tab, "Check")
    expect(tab.locator("#damage")).to_contain_text(re.compile("affects: main.*a-4"))
    press(tab, "Repair")
    expect(tab.locator("#damage .bad")).to_contain_text("Enter the path of")
    assert_readable(tab)
    tab.get_by_label("Clone, bundle").fill(str(good)), press(tab, "Repair")
    expect(tab.locator("#repaired")).to_contain_text("repair-2")
    expect(tab.locator("#damage, #failing")).to_have_count(0)
    press(tab, "Check")
    expect(tab.locator("#last-check")).to_contain_text("no damage found")
    tab.goto(server.url)
    expect(tab.locator("#list")).to_contain_text("no gc since its repair")
    expect(tab.locator("#damaged, #failing")).to_have_count(0)


def test_an_inspection_is_marked_once_a_force_push_outdates_it_and_its_job_has_a_page(site, look):
    add_commit(repo := site.repo(), "topic", 500_000)
    server = site.serve()
    tab = look(server.url, site.token("alice"), PAGE)
    press(tab, "Inspect")
    expect(tab.locator("#largest")).to_contain_text("As inspected")
    git(repo, "update-ref", "refs/heads/topic", "main")
    expect(tab.locator("#outdated")).to_be_visible()
    expect(tab.locator("#largest table")).to_be_hidden()
    tab.goto(f"{server.url}/job?id=inspect-1")
    expect(tab.locator("#result .legend")).to_be_visible()
    expect(tab.locator("#result pre")).to_be_hidden()


def test_an_owner_pages_through_lost_work_and_sees_a_restores_result_where_she_is(site, look):
    tip = add_commit(repo := site.repo(), "first")
    names = [f"refs/heads/gone-{number:02}" for number in range(60)]
    git(repo, "update-ref", "--stdin", stdin="".join(f"create {name} {tip}\n" for name in names).encode())
    site.said("lost")
    git(repo, "branch", "-D", "first", *(name.removeprefix("refs/heads/") for name in names))
    tab = look(site.serve().url, site.token("alice"), PAGE)
    expect(tab.locator("#lost tbody tr")).to_have_count(50)
    expect(tab.locator("#lost")).to_contain_text("61 branches and tags were deleted together")
    expect(tab.locator("#mass-loss")).to_be_visible()
    tab.locator("#lost tbody tr").last.get_by_role("button", name="Restore").click()
    expect(tab.locator("#notice")).to_contain_text("Restored")
    expect(tab.locator("#notice")).to_be_in_viewport()
    tab.locator("#next-above").click()
    expect(tab.locator("tbody tr")).to_have_count(10)


def test_every_failure_is_named_and_a_sort_goes_both_ways(site, look):
    for number in range(14):
        add_commit(repo := site.repo(f"alice/{number:02}.git", commits=1), size=20_000 * (number + 1))
        (repo / "gc.pid").write_text("1 another-box")
    server = site.serve()
    errors = [server.wait(server.press(f"alice/{number:02}"))["error"] for number in range(14)]
    tab = look(server.url, server.token, "?sort=size")
    tab.locator("#failing summary").click()
    expect(tab.locator("#failing a:visible")).to_have_count(14)
    expect(tab.locator("#list tbody tr").first).to_contain_text(errors[-1])
    tab.locator("#list").get_by_role("link", name="Size").click()
    expect(tab.locator("#list tbody tr").first).to_contain_text("alice/00.git")


def test_one_family_is_shared_the_header_says_so_and_nothing_shared_is_not_green(site, look):
    for name in ("alice/app.git", "carol/other.git"):
        add_commit(repo := site.repo(name), size=2_000_000)
        git(site.root, "clone", "-q", "--bare", "--no-local", str(repo), f"forks/{repo.name}")
    site.repo("dave/alone.git", commits=1)
    gate, server = site.gate(), site.serve()
    tab = look(server.url, server.token, PAGE)
    press(tab, "Share with forks"), eventually(gate.entered)
    expect(tab.locator("#pulse")).to_have_text("1 running")
    gate.open()
    expect(tab.locator("#notice")).to_have_class(re.compile("done"))
    assert "other" not in gate.entered()
    site.said("space"), site.said("share"), tab.goto(f"{server.url}/space")
    expect(tab.locator("#outdated")).to_be_visible()
    tab.goto(f"{server.url}/repo?name=dave/alone"), press(tab, "Share with forks")
    expect(tab.locator("#notice")).to_have_class(re.compile("warn"))


def test_a_pause_is_told_where_one_waits(site, look):
    site.repo()
    server = site.serve()
    server.http.post("/v1/queues/gc/pause")
    tab = look(server.url, site.token("alice"), PAGE)
    press(tab, "Run gc")
    expect(tab.locator("#live-gc-1")).to_contain_text("paused until an admin resumes it")


def test_every_page_fits_and_has_none_of_our_own_words(site, look):
    add_commit(repo := make_needy(site.repo()), "gone"), site.said("lost"), git(repo, "branch", "-D", "gone")
    server = site.serve(GCLANE_FORGE="plain", GCLANE_BACKUP_DIR=str(site.home / "backup"))
    for command in ("gc alice/app", "check", "inspect alice/app", "share --dry-run", "backup", "space"):
        site.said(*command.split())
    tab = look(server.url, server.token)
    jobs = (f"job?id={job['id']}" for job in site.json("history"))
    others = (
        "queue",
        "space",
        "lost",
        "backups",
        "history",
        "erase",
        "purge?account=alice",
        "history?offset=x",
    )
    for page in ("", PAGE, *others, *jobs):
        tab.goto(f"{server.url}/{page}"), assert_readable(tab)


def test_a_repository_that_is_renamed_while_its_page_loads_gives_no_error_of_the_server(site):
    repo, server = site.repo(), site.serve()
    assert server.http.get(f"/{PAGE}").status_code == 200
    repo.rename(repo.with_name("new.git"))
    for part in ("repo", "repo-plan", "lost-list"):
        assert server.http.get(f"/{part}?name=alice/app.git").status_code < 500
