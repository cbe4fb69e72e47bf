"""The button and the queue, in a real browser."""

import re
import signal

import pytest
from playwright.sync_api import expect

from gclane.util.text import ordinal
from gclane.util.units import show_size
from tests.support.repos import count_loose

pytestmark = pytest.mark.soak


def button_of(tab, name):
    return tab.get_by_role("row").filter(has_text=name).get_by_role("button")


def all_jobs(server):
    return server.http.get("/v1/jobs").json()["items"]


def poll_now(tab):
    with tab.expect_request_finished(lambda request: "x-fragment" in request.headers):
        tab.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_the_button_shows_the_place_then_the_step_then_the_bytes(site, visit):
    repo, gate = site.repo("alice/app.git", commits=10), site.gate()
    site.repo("bob/first.git")
    server = site.serve()
    server.http.post("/v1/queues/gc/pause")
    first = server.press("bob/first")
    tab = visit(server.url, site.token("alice"))
    button = button_of(tab, "alice/app.git")

    button.press("Enter")
    expect(button).to_have_text("paused, 2nd in the queue")
    server.http.post(f"/v1/jobs/{first['id']}/cancel")
    server.http.post("/v1/queues/gc/resume")
    expect(button).to_contain_text("packing loose objects")
    gate.open()

    freed = server.wait(all_jobs(server)[0])["report"]["bytes_reclaimed"]
    expect(tab.locator("tbody")).to_contain_text(f"reclaimed {show_size(freed)}")
    expect(button).to_have_text("Run gc")
    expect(button).to_be_focused()
    assert count_loose(repo) == 0


def test_a_double_click_a_reload_and_a_second_tab_show_one_job(site, visit):
    site.repo()
    server = site.serve()
    tab = visit(server.url, server.token, "queue")
    tab.get_by_role("button", name="Pause").dblclick(delay=300)
    expect(tab.get_by_role("button", name="Resume")).to_be_visible()
    tab.get_by_role("link", name="Repositories").click()
    button_of(tab, "alice/app.git").dblclick()
    expect(button_of(tab, "alice/app.git")).to_have_text("paused, 1st in the queue")

    tab.reload()
    second = tab.context.new_page()
    second.goto(server.url)
    (job,) = all_jobs(server)
    for each in (tab, second):
        expect(button_of(each, "alice/app.git")).to_have_attribute("title", f"{job['id']}: 1st in the queue")


def test_ten_owners_press_at_once_and_run_one_at_a_time(site, visit):
    accounts, gate = [f"team{number}" for number in range(10)], site.gate()
    for account in accounts:
        site.repo(f"{account}/{account}-app.git")
    server = site.serve()
    tabs = [visit(server.url, site.said("token", "create", "--account", each).strip()) for each in accounts]
    held = []
    for tab in tabs:
        tab.route("**/v1/repos/gc", lambda route: held.append(route))
        with tab.expect_request("**/v1/repos/gc"):
            tab.get_by_role("button", name="Run gc").dblclick()
    while len(held) < len(tabs):
        tabs[0].wait_for_timeout(20)
    for route in held:  # all ten presses leave together
        route.continue_()

    for tab in tabs:
        expect(tab.locator("#pulse")).to_have_text("1 running · 9 waiting")
    places = {tab.locator("button.job").inner_text() for tab in tabs}
    assert places > {f"{ordinal(number)} in the queue" for number in range(1, 10)}
    gate.open()
    for tab, account in zip(tabs, accounts, strict=True):
        expect(tab.locator("tbody")).to_contain_text(re.compile("reclaimed|grew by"))
        assert set(re.findall(r"team\d", tab.content())) == {account}
    assert (len(all_jobs(server)), len(gate.entered()), gate.peak()) == (10, 10, 1)


def test_an_owner_sees_other_jobs_as_a_count_and_cancels_their_own(site, visit):
    names = ["bob/a", "bob/b", "alice/app", "bob/c"]
    for name in names:
        site.repo(f"{name}.git")
    site.gate()
    server = site.serve()
    alice = server.owner("alice")
    for name in names:
        (alice if name == "alice/app" else server.http).post("/v1/repos/gc", json={"repo": name})
    tab = visit(server.url, site.token("alice"), "queue")

    rows = tab.locator("#queue-gc tbody tr")
    expect(rows).to_contain_text(["2 jobs of other accounts", "2nd in the queue", "1 job of other accounts"])
    assert "bob" not in tab.content()
    expect(tab.get_by_role("button", name="Pause")).to_have_count(0)
    tab.get_by_role("button", name="Cancel").click()
    expect(rows).to_have_text(["3 jobs of other accounts"])
    expect(tab.locator("#finished")).to_contain_text("cancelled")


def test_an_update_between_press_and_release_does_not_lose_the_click(site, visit):
    for name in "abc":
        site.repo(f"alice/{name}.git")
    server = site.serve()
    server.http.post("/v1/queues/gc/pause")
    first, second, third = (server.press(f"alice/{name}") for name in "abc")
    tab = visit(server.url, server.token, "queue")

    tab.get_by_label(f"Cancel {second['id']}").hover()
    tab.mouse.down()
    server.http.post(f"/v1/jobs/{first['id']}/cancel")
    poll_now(tab)
    poll_now(tab)
    tab.mouse.up()
    expect(tab.locator("#queue-gc tbody tr")).to_have_count(1)
    assert [server.job(job)["state"] for job in (second, third)] == ["cancelled", "queued"]


def test_typing_searches_and_survives_updates(site, visit):
    site.repo("alice/app.git")
    site.repo("alice/blog.git")
    server = site.serve()
    tab = visit(server.url, server.token)

    tab.keyboard.type("/bl")
    expect(tab.locator("tbody a")).to_have_text(["alice/blog.git"])
    poll_now(tab)
    tab.keyboard.type("ob")
    expect(tab.locator("#list")).to_contain_text("No repository has “blob”")
    tab.reload()
    expect(tab.get_by_role("searchbox")).to_have_value("blob")


def test_a_pressed_row_stays_put_when_its_gc_changes_the_order(site, visit):
    site.repo("alice/big.git", commits=6)
    site.repo("alice/small.git")
    server = site.serve()
    tab = visit(server.url, server.token, "?sort=reclaimable")
    button_of(tab, "alice/big.git").click()
    expect(tab.locator("tbody tr").first).to_contain_text("reclaimed")
    tab.reload()
    expect(tab.locator("tbody a")).to_have_text(["alice/small.git", "alice/big.git"])


def test_a_hidden_tab_stops_asking(site, visit):
    server = site.serve()
    tab = visit(server.url, server.token)
    tab.clock.install()
    tab.reload()
    tab.evaluate("""() => {
        const real = fetch;
        window.asked = 0;
        window.fetch = (...request) => (asked++, real(...request));
        Object.defineProperty(document, "hidden", { value: true, writable: true });
    }""")
    tab.clock.run_for(60_000)
    assert tab.evaluate("asked") == 0
    tab.evaluate("document.hidden = false")
    poll_now(tab)
    assert tab.evaluate("asked") > 0


def test_it_says_when_the_server_is_away_and_recovers(site, visit):
    site.repo()
    server = site.serve()
    tab = visit(server.url, server.token)
    server.stop(signal.SIGKILL)
    expect(tab.locator("#contact")).to_contain_text("The server cannot be reached")
    button_of(tab, "alice/app.git").click()
    expect(tab.locator("#notice")).to_contain_text("The server cannot be reached")

    server.process = site.start("serve", "--listen", server.url.removeprefix("http://"))
    expect(tab.locator("#contact")).to_be_hidden()
    expect(tab.locator("#notice")).to_contain_text("The server is back")
    button_of(tab, "alice/app.git").click()
    expect(tab.locator("tbody")).to_contain_text("just now")
    expect(tab.locator("#notice")).to_be_hidden()
