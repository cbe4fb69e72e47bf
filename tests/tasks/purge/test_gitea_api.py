"""What a real Gitea cannot be made to do, played by a small server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gclane.hosts.gitea import api as gitea_api
from gclane.hosts.gitea.api import GiteaApi
from gclane.queue.kind import Cancelled, Context
from gclane.util.errors import Refused, Unavailable

TOKEN = "0123456789abcdef"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        what = self.path.removeprefix("/api/v1/").partition("?")[0]
        if what == "silent":
            self.server.released.wait()
            return
        status, body = {
            "moved": (307, ""),
            "quoting": (401, f'{{"message": "no such token [sha: {TOKEN}]"}}'),
            "html": (200, "<html>"),
        }.get(what, (200, '[{"id": 1}]'))
        self.send_response(status)
        self.send_header("Location", "/api/v1/list")
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.released = [], threading.Event()
        server.url, server.token_file = f"http://127.0.0.1:{server.server_port}", tmp_path / "token"
        server.token_file.write_text(TOKEN + "\n")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.mark.parametrize("path", ["/moved", "/quoting", "/html"])
def test_an_odd_answer_is_an_error_after_one_request_and_shows_no_token(server, path):
    with GiteaApi(server.url, str(server.token_file)) as api, pytest.raises(Unavailable) as error:
        api.call("GET", path)
    assert server.paths == ["/api/v1" + path] and TOKEN not in str(error.value)


def test_a_call_that_gets_no_answer_ends(server, monkeypatch):
    monkeypatch.setattr(gitea_api, "CALL_SECONDS", 0.2)
    with GiteaApi(server.url, str(server.token_file)) as api, pytest.raises(Unavailable, match="not answer"):
        api.call("GET", "/silent")


def test_a_cancel_does_not_wait_for_the_answer(server):
    (context := Context()).cancelled = True
    with GiteaApi(server.url, str(server.token_file), context.check) as api, pytest.raises(Cancelled):
        api.call("GET", "/silent")


def test_a_list_ends_even_if_the_server_ignores_paging_and_no_proxy_is_used(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)  # a proxy is sent the whole URL as the path
    monkeypatch.setenv("no_proxy", "")
    with GiteaApi(server.url, str(server.token_file)) as api:
        assert api.pages("/list") == [{"id": 1}]
    assert server.paths == [f"/api/v1/list?limit=50&page={page}" for page in (1, 2)]


@pytest.mark.parametrize("url", ["", "127.0.0.1", f"http://me:{TOKEN}@127.0.0.1", "http://127.0.0.1:port"])
def test_a_bad_url_names_the_setting(server, url):
    with pytest.raises(Refused, match="GCLANE_GITEA_URL") as error:
        GiteaApi(url, str(server.token_file))
    assert TOKEN not in str(error.value)


@pytest.mark.parametrize("content", [None, "", f"{TOKEN}\n{TOKEN}"])
def test_a_bad_token_file_names_the_setting(server, content):
    server.token_file.unlink() if content is None else server.token_file.write_text(content)
    with pytest.raises(Refused, match="GCLANE_GITEA_TOKEN_FILE") as error:
        GiteaApi(server.url, str(server.token_file))
    assert TOKEN not in str(error.value)
