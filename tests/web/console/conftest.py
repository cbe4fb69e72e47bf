import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.postgres import postgres  # noqa: F401 (a fixture)
from tests.support.programs import need

# Chromium must talk to the test's own servers only.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
# It only turns a hang into a failure.
PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    """One for each module, because Playwright's event loop would be in the way of other tests."""
    chromium = need("chromium-headless-shell")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens an address in a fresh profile. A script error or a breach of the CSP fails the test."""
    profiles, faults = [], []

    def visit(url, token=None, page="", **options):
        profiles.append(profile := browser.new_context(**options))
        profile.set_default_timeout(PATIENCE_MS)
        profile.on("weberror", lambda error: faults.append(error.error))
        profile.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        tab = profile.new_page()
        tab.goto(f"{url}/{page}" if token or page else url)
        if token:
            tab.get_by_label("Token").fill(token)
            tab.keyboard.press("Enter")
            tab.locator("#page").wait_for()
            tab.wait_for_load_state()
        return tab

    yield visit
    for profile in profiles:
        profile.close()
    assert not faults
