"""Gitea's HTTP API, with every call bounded and the token sent nowhere else."""

import codecs
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import count
from typing import Any, BinaryIO, Self
from urllib.parse import quote

import httpx

from gclane.util.errors import Refused, Unavailable
from gclane.util.fs import read_start
from gclane.util.units import MINUTE, show_duration

# Gitea answers in milliseconds; this allows for a box that is swapping.
CALL_SECONDS = 20
# It answers a DELETE only when the last file is unlinked.
DELETE_SECONDS = 30 * MINUTE
# How soon a cancel or a shutdown is noticed during a call.
POLL_SECONDS = 0.1
# Gitea's default ceiling. It may be set lower, so a short page is not the last.
PAGE_SIZE = 50
# Pages of one list that hold only null, after which a server is taken to ignore paging.
MOST_NULL_PAGES = 200


class NoEffect(Unavailable):
    """A call that surely changed nothing: it was never sent, or Gitea turned it down."""


class GiteaApi:
    def __init__(
        self, url: str, token_file: str | None, check: Callable[[], None] = lambda: None, *, token: str = ""
    ) -> None:
        """Make a client with the admin's token from the file, or with somebody's own `token`."""
        self._token = token or read_token(token_file)
        self._check = check
        if not re.fullmatch(r"https?://[^/@?#\s]+(/[^?#\s]*)?", url):
            raise Refused(
                "GCLANE_GITEA_URL must be Gitea's address with no password, such as http://127.0.0.1:3000."
            )
        self.url = url.rstrip("/")
        try:
            self._client = httpx.Client(
                base_url=self.url + "/api/v1",
                headers={"Authorization": f"token {self._token}"},
                trust_env=False,
                follow_redirects=False,
            )
        except httpx.InvalidURL as error:
            raise Refused(f"GCLANE_GITEA_URL is not an address ({error}).") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.close()

    def call(self, method: str, path: str, *, optional: bool = False, **body: object) -> Any:
        """Gitea's answer. With `optional`, None for what is not there or has been renamed."""
        response = self._send(method, path, body)
        status = response.status_code
        if optional and status in (301, 307, 404):
            return None
        if response.is_success:
            with suppress(ValueError):
                return {} if status == 204 else response.json()
        remedy = "Check GCLANE_GITEA_URL (no redirect is followed) and Gitea's log."
        if status in (401, 403):
            remedy = "Run gclane connect, or put an admin's token in GCLANE_GITEA_TOKEN_FILE."
        kind = NoEffect if 300 <= status < 500 else Unavailable
        raise kind(
            f"Gitea at {self.url} answered {method} {path} with {status} ({self._said(response)}). {remedy}"
        )

    def attempt(self, method: str, path: str, **body: object) -> tuple[int, str]:
        """Make a call that Gitea may turn down, and return its HTTP status and its message."""
        response = self._send(method, path, body)
        return response.status_code, self._said(response)

    def status(self, method: str, path: str) -> int:
        """Make a call and return only its HTTP status."""
        return self._send(method, path, {}).status_code

    def upload_to_lfs(self, repo: str, id: str, file: BinaryIO) -> None:
        """Send a file as git-lfs does, which lets that repository of the root read it."""
        size = os.fstat(file.fileno()).st_size
        url = f"{self.url}/{quote(repo)}/info/lfs/objects/{id}/{size}"
        try:
            # These routes take a token only as a password.
            response = self._client.put(url, content=file, auth=("gclane", self._token), timeout=CALL_SECONDS)
        except httpx.HTTPError as error:
            raise Unavailable(f"Gitea at {self.url} did not answer ({self._redacted(str(error))}).") from None
        if not response.is_success:
            raise NoEffect(f"Gitea answered an upload with {response.status_code} ({self._said(response)}).")

    def revoke_own_token(self, login: str) -> None:
        """Delete this client's token, if it is that user's. Those routes take it only as a password."""
        self._client.auth = (login, self._token)
        for token in self.pages(f"/users/{login}/tokens"):
            if token["token_last_eight"] == self._token[-8:]:
                self.call("DELETE", f"/users/{login}/tokens/{token['id']}")

    def refusal(self, path: str) -> str:
        """Why Gitea forbids reading this. Empty if it does not."""
        response = self._send("GET", path, {})
        return response.text if response.status_code == 403 else ""

    def pages(self, path: str, empty_pages: int = 0, key: str = "id") -> list[Any]:
        """Every item of a list. It ends at a page with nothing new, so a server that ignores paging ends.

        A list that is filtered after it is paged can have that many `empty_pages` before its end.
        """
        items: dict[int, Any] = {}
        null_pages = 0
        for page in count(1):
            known = len(items)
            listed = self.call("GET", f"{path}{'&' if '?' in path else '?'}limit={PAGE_SIZE}&page={page}")
            if path.endswith("/search"):
                listed = listed["data"]
            items |= {item[key]: item for item in listed or () if item is not None}
            # A timeline has null in place of an event that Gitea cannot load, such as a deleted comment's.
            if listed and not any(listed):
                if (null_pages := null_pages + 1) > MOST_NULL_PAGES:
                    raise Unavailable(f"Gitea at {self.url} answers {path} with null, page after page.")
            elif len(items) == known:
                empty_pages -= 1
                if empty_pages < 0:
                    break
        return list(items.values())

    def _send(self, method: str, path: str, body: dict[str, object]) -> httpx.Response:
        """Send one request and wait for its answer, up to a deadline.

        It runs on a thread, because httpx bounds each read and not the whole, and cannot be told to stop.
        """
        seconds = DELETE_SECONDS if method == "DELETE" else CALL_SECONDS
        answer: Future[httpx.Response] = Future()

        def request() -> None:
            timeout = httpx.Timeout(seconds, connect=CALL_SECONDS / 2)
            try:
                answer.set_result(self._client.request(method, path, json=body or None, timeout=timeout))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=request, daemon=True).start()
        deadline = time.monotonic() + seconds
        while not wait([answer], POLL_SECONDS).done:
            self._check()
            if time.monotonic() > deadline:
                raise Unavailable(f"Gitea at {self.url} did not answer within {show_duration(seconds)}.")
        try:
            return answer.result()
        except httpx.HTTPError as error:
            kind = NoEffect if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) else Unavailable
            raise kind(
                f"Gitea at {self.url} did not answer ({self._redacted(str(error))}). Is it up?"
            ) from None

    def _said(self, response: httpx.Response) -> str:
        with suppress(ValueError, KeyError, TypeError):
            return self._redacted(str(response.json()["message"]))
        return response.reason_phrase

    def _redacted(self, said: str) -> str:
        """Shorten a text for an error and take the token out. Gitea quotes a token that it does not know."""
        return said.replace(self._token, "the token")[:300].rstrip(".")


def repo_path(name: str) -> str | None:
    """The API's path for a repository of the root. None for a wiki, and for what Gitea cannot have named."""
    named = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?<!\.wiki)\.git", name, re.ASCII)
    return f"/repos/{named[1]}" if named else None


def read_token(path: str | None) -> str:
    """The token in a file. Errors leave the path out, in case the token itself was given in its place."""
    if not path:
        raise Refused("There is no token for Gitea yet.", "Run gclane connect.")
    try:
        token = read_start(path, 4096).removeprefix(codecs.BOM_UTF8).strip()
    except OSError as error:
        raise Refused(f"The file in GCLANE_GITEA_TOKEN_FILE cannot be read ({error.strerror}).") from None
    if not re.fullmatch(rb"[!-~]+", token):
        raise Refused("GCLANE_GITEA_TOKEN_FILE must name a file that holds a Gitea token and nothing else.")
    return token.decode()
