"""Signing in and out, other sites' pages, and a reverse proxy, in a real browser."""

import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.gitea import PASSWORD, Gitea
from tests.support.programs import need
from tests.support.waiting import eventually


class Proxy(BaseHTTPRequestHandler):
    """Passes on what is below /tools/gc/, and rewrites nothing in the answers."""

    def handle(self):
        with suppress(ssl.SSLError, ConnectionError):  # Chromium first hangs up on a self-signed certificate
            super().handle()

    def do_GET(self):
        if self.path.startswith("/tools/gc/"):
            answer = httpx.request(
                self.command,
                self.server.upstream + self.path.removeprefix("/tools/gc"),
                headers={**self.headers, "Host": "upstream", "X-Forwarded-Proto": "https"},
                content=self.rfile.read(int(self.headers.get("Content-Length", 0))),
                trust_env=False,
                verify=False,
            )
        else:
            self.server.strays.append(self.path)
            answer = httpx.Response(200, html="<title>Another site</title>")
        self.send_response_only(answer.status_code)
        for name, value in answer.headers.multi_items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.content)

    do_POST = do_GET


@pytest.fixture
def proxy():
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.strays = []
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        yield proxy
        proxy.shutdown()


def sign_in_link(site):
    return site.run("sign-in").stdout.split()[-1]


def test_a_link_signs_in_once_and_leaves_no_trace(site, visit):
    server = site.serve()
    link = sign_in_link(site)
    tab = visit(link)
    expect(tab.locator(".who")).to_contain_text("admin")
    (cookie,) = tab.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["secure"]) == (True, "Strict", False)

    late = visit(link)
    expect(late.get_by_role("alert")).to_contain_text("that link was used")
    assert (tab.url, late.url) == (f"{server.url}/", f"{server.url}/sign-in")
    assert "gclane_" not in server.log.read_text()


def test_signing_out_ends_the_session_on_the_server(site, visit):
    server = site.serve()
    tab = visit(server.url, server.token)
    (cookie,) = tab.context.cookies()
    copy = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    assert server.client().get("/v1/jobs", headers=copy).status_code == 200
    tab.get_by_role("button", name="Sign out").click()
    expect(tab.get_by_label("Token")).to_be_visible()
    assert tab.context.cookies() == []
    assert server.client().get("/v1/jobs", headers=copy).status_code == 401


def test_revoking_a_token_ends_its_open_page(site, visit):
    site.repo()
    server = site.serve()
    tab = visit(server.url, site.token("alice"), "?search=app")
    (token,) = (token for token in site.json("token", "list") if token["account"])
    site.run("token", "revoke", token["id"])
    tab.get_by_role("button", name="Run gc").click()
    expect(tab.locator("#contact")).to_contain_text("Your session has ended")
    assert server.http.get("/v1/jobs").json()["items"] == []

    tab.get_by_role("link", name="Sign in").click()
    tab.get_by_label("Token").fill(server.token)
    tab.keyboard.press("Enter")
    expect(tab).to_have_url(f"{server.url}/?search=app")


def test_another_page_cannot_press_sign_in_or_sign_out(site, visit, proxy):
    """It is on another port of the same host, so SameSite lets the cookie through."""
    server = site.serve()
    tab = visit(server.url, server.token)
    cookies, other = tab.context.cookies(), tab.context.new_page()
    other.goto(f"http://127.0.0.1:{proxy.server_port}/")
    answers = []
    other.on("response", lambda answer: "favicon" in answer.url or answers.append(answer.status))
    other.evaluate(
        """async ([url, secret]) => {
            const body = new Blob([JSON.stringify({ secret })]);
            const post = { method: "POST", credentials: "include", body };
            const headers = { "X-CSRF-Token": "guess" };
            for (const path of ["v1/queues/gc/pause", "sign-out", "sign-in"]) {
                await fetch(`${url}/${path}`, { ...post, mode: "no-cors" }).catch(() => {});
                await fetch(`${url}/${path}`, { ...post, headers }).catch(() => {});
            }
        }""",
        [server.url, site.token("bob")],
    )
    assert answers[:2] == [403, 403]
    assert not server.http.get("/v1/queues/gc").json()["paused"]
    assert tab.context.cookies() == cookies
    tab.reload()
    expect(tab.locator(".who")).to_contain_text("admin")


@pytest.mark.parametrize("told", [True, False], ids=["with a public URL", "without one"])
def test_it_works_behind_tls_under_a_sub_path(site, visit, proxy, told):
    pem = site.home / "proxy.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1"
    subprocess.run([need("openssl"), *request.split(), "-keyout", pem, "-out", pem], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    plain_request = proxy.get_request

    def tls_request():
        connection, address = plain_request()
        return tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False), address

    proxy.get_request, public = tls_request, f"https://127.0.0.1:{proxy.server_port}/tools/gc"
    site.repo()
    server = site.serve(**({"GCLANE_PUBLIC_URL": public} if told else {}))
    proxy.upstream = server.url

    if told:
        tab = visit(sign_in_link(site), ignore_https_errors=True)
    else:
        tab = visit(public, server.token, ignore_https_errors=True)
    tab.get_by_role("link", name="alice/app.git").click()
    expect(tab.locator("#plan")).to_contain_text("Packing loose objects")
    tab.get_by_role("button", name="Run gc").click()
    expect(tab.locator("#runs")).to_contain_text("gc-1")
    (cookie,) = tab.context.cookies()
    assert (cookie["path"], cookie["secure"]) == ("/tools/gc", True)

    tab.goto(f"{public}/no/such/page")
    tab.get_by_role("link", name="Back to the repositories").click()
    tab.wait_for_url(f"{public}/")
    tab.get_by_role("button", name="Sign out").click()
    expect(tab).to_have_url(f"{public}/sign-in")
    assert tab.context.cookies() == []
    assert proxy.strays == []


def test_a_failed_sign_in_says_why(site):
    server = site.serve()
    mistyped = site.run("token", "create", "--account", "alcie", "--expires", "1s", cwd=site.repo())
    assert "no folder alcie" in mistyped.stderr and "If you meant alice" in mistyped.stderr

    def refusal(secret):
        answer = server.client().post("/sign-in", json={"secret": secret}, headers={"X-CSRF-Token": "x"})
        return answer.json()["detail"] if answer.status_code == 401 else ""

    assert "not a whole token" in refusal(server.token[:-3]) and "revoked" in refusal("gclane_" + "0" * 48)
    assert "has expired" in eventually(lambda: refusal(mistyped.stdout))


@pytest.mark.soak
def test_a_person_signs_in_through_gitea_and_is_out_once_barred(site, visit):
    with Gitea(site.home / "gitea") as gitea:
        gitea.create_user("alice"), gitea.create_user("bob")
        gitea.create_organisation("acme", "alice")
        gitea.create_repo("acme", "app"), gitea.create_repo("bob", "other")
        site.env |= gitea.settings | {"GCLANE_SIGN_IN": "gitea"}
        server = site.serve()
        listen = {"GCLANE_LISTEN": server.url.removeprefix("http://")}
        assert f"{server.url}/sign-in-gitea" in site.run("doctor", **listen).stdout
        assert "gitea-sign-in" not in site.run("doctor", "--fix", **listen).stdout
        assert server.client().get("/sign-in-gitea?code=x&state=y").status_code == 403

        tab = visit(server.url.replace("127.0.0.1", "localhost"), page="?q=acme")
        tab.get_by_role("link", name="Sign in with Gitea").click()
        tab.locator("#user_name").fill("alice")
        tab.locator("#password").fill(PASSWORD)
        tab.keyboard.press("Enter")
        tab.get_by_role("button", name="Authorize").click()
        expect(tab.locator(".who")).to_contain_text("alice (Gitea)")
        assert tab.url == f"{server.url}/?q=acme"
        expect(tab.locator("tbody a.name")).to_have_text(["acme/app.git"])
        tab.get_by_role("button", name="Run gc").click()
        expect(tab.locator("tbody")).to_contain_text("just now")
        gitea.api("PATCH", "/admin/users/alice", prohibit_login=True, login_name="alice", source_id=0)
        expect(tab.locator("#contact")).to_contain_text("Your session has ended")
    tab.goto(server.url)
    tab.get_by_role("button", name="Sign out").click()
    expect(tab.get_by_role("heading")).to_have_text("Sign in")
    assert not [cookie for cookie in tab.context.cookies() if cookie["name"] == "gclane_session"]
    assert server.client().get("/sign-in-gitea").status_code == 503
    assert server.http.get("/v1/repos").status_code == 200
