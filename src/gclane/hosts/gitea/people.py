"""Signing in through Gitea, and what it lets a person maintain. Forgejo's source has the same routes."""

import secrets
from typing import Any, NamedTuple

import httpx

from gclane.hosts.gitea.api import CALL_SECONDS, GiteaApi
from gclane.util.errors import Refused, Unauthenticated, Unavailable

APPLICATION = "gclane"
CALLBACK = "/sign-in-gitea"
_APPLICATIONS = "/user/applications/oauth2"


class Person(NamedTuple):
    login: str
    is_admin: bool
    repos: frozenset[str]  # those that she administers, by their names in the root
    may_write: bool = True


class People:
    """Asks Gitea who a person is and which repositories she administers."""

    def __init__(self, url: str, token_file: str | None, own_url: str, *, token: str = "") -> None:
        self._url = url.rstrip("/")
        self._token_file, self._token = token_file, token
        self.callback = own_url.rstrip("/") + CALLBACK

    def with_token(self, token: str) -> Person:
        """The person whose Gitea token this is.

        A token gives no more here than its scopes do there. Posting to what does not exist shows those.
        """
        with GiteaApi(self._url, None, token=token) as api:
            if api.status("GET", "/user") in (401, 403):
                raise Unauthenticated(
                    "Gitea refuses that token. It needs the scopes read:user and read:repository."
                )
            user = api.call("GET", "/user")
            if (
                user["is_admin"]
                and api.status("POST", "/admin/cron/-") == 404
                and not self._is_public_only(api)
            ):
                return Person(user["login"], is_admin=True, repos=frozenset())
            if api.status("GET", "/user/repos?limit=1") == 403:
                raise Unauthenticated("That Gitea token also needs the scope read:repository.")
            may_write = api.status("POST", "/repos/-/-/branches") == 404
            repos = api.pages("/user/repos")  # Gitea lists private ones to a public-only token too
            private = [repo for repo in repos if repo["private"]]
            hidden = (private or [repo for repo in repos if not _is_public(repo)])[:1]
            if any(api.status("GET", f"/repos/{repo['full_name']}") != 200 for repo in hidden):
                repos = list(filter(_is_public, repos))
            return Person(user["login"], is_admin=False, repos=_administered(repos), may_write=may_write)

    def _is_public_only(self, theirs: GiteaApi) -> bool:
        """Whether an admin's token is limited to public repositories.

        Gitea tells nobody a token's scopes, so it is tried on a private repository.
        """
        with self._api() as api:
            private = api.call("GET", "/repos/search?is_private=true&limit=1")["data"]
        return any("public" in theirs.refusal(f"/repos/{repo['full_name']}") for repo in private)

    def with_id(self, id: int) -> Person:
        """The person with this id, for a session. The admin's token asks, so that no person's is stored."""
        with self._api() as api:
            found = [user for user in api.call("GET", f"/users/search?uid={id}")["data"] if user["id"] == id]
            if not found or found[0]["prohibit_login"] or not found[0]["active"]:
                raise Unauthenticated("Gitea no longer lets this person sign in.")
            login, is_admin = found[0]["login"], found[0]["is_admin"]
            repos = [] if is_admin else api.pages(f"/user/repos?sudo={login}")
            return Person(login, is_admin, _administered(repos))

    def begin(self) -> tuple[str, str, str]:
        """Start a sign-in.

        Returns the address to send a browser to, the state that it must bring back, and the PKCE verifier.
        """
        from authlib.oauth2.rfc6749.parameters import (
            prepare_grant_uri,  # few servers need it
        )
        from authlib.oauth2.rfc7636 import create_s256_code_challenge

        with self._api() as api:
            # Browsers may reach Gitea at another address than gclane does.
            endpoint = api.call("GET", "/../../.well-known/openid-configuration")["authorization_endpoint"]
        state, verifier = secrets.token_urlsafe(), secrets.token_urlsafe(48)
        pkce = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
        address = prepare_grant_uri(
            endpoint, self._client_id(), "code", self.callback, "read:user", state, **pkce
        )
        return address, state, verifier

    def finish(self, code: str, verifier: str) -> tuple[int, str]:
        """Finish a sign-in, and return the id and the name of who signed in."""
        from authlib.oauth2.rfc6749.parameters import prepare_token_request

        proof = {"code": code, "code_verifier": verifier, "client_id": self._client_id()}
        try:
            granted = httpx.post(
                f"{self._url}/login/oauth/access_token",
                content=prepare_token_request("authorization_code", redirect_uri=self.callback, **proof),
                headers={"Content-Type": "application/x-www-form-urlencoded"},
                timeout=CALL_SECONDS,
                trust_env=False,
            ).json()
        except (httpx.HTTPError, ValueError):
            raise Unavailable("Gitea did not answer. Try again, or sign in with a token.") from None
        if "access_token" not in granted:
            raise Refused("Gitea did not confirm the sign-in. Start again.")
        with GiteaApi(self._url, None, token=granted["access_token"]) as api:
            user = api.call("GET", "/user")
        return user["id"], user["login"]

    def application(self) -> Any:
        """The admin's OAuth2 application for gclane, or None."""
        with self._api() as api:
            return next((each for each in api.pages(_APPLICATIONS) if each["name"] == APPLICATION), None)

    def is_set_up(self) -> bool:
        """Whether Gitea will send people back to this console."""
        return self.callback in (self.application() or {}).get("redirect_uris", ())

    def set_up_application(self) -> None:
        """Make gclane's OAuth2 application in Gitea, or add our callback to the one that is there.

        It is a public client, which PKCE protects, so there is no secret to keep.
        """
        known = self.application()
        if not known:
            method, path = "POST", _APPLICATIONS
            addresses = [self.callback]
        elif self.callback not in known["redirect_uris"]:
            method, path = "PATCH", f"{_APPLICATIONS}/{known['id']}"
            addresses = [*known["redirect_uris"], self.callback]
        else:
            return
        with self._api() as api:
            api.call(method, path, name=APPLICATION, redirect_uris=addresses, confidential_client=False)

    def _client_id(self) -> str:
        if not (application := self.application()):
            raise Refused("Signing in through Gitea is not set up. An admin can run gclane connect.")
        return str(application["client_id"])

    def _api(self) -> GiteaApi:
        return GiteaApi(self._url, self._token_file, token=self._token)


def _is_public(repo: Any) -> bool:
    return not repo["private"] and repo["owner"]["visibility"] == "public"


def _administered(repos: list[Any]) -> frozenset[str]:
    """The names in the root of those repositories that the person administers, and of their wikis."""
    names = (repo["full_name"].lower() for repo in repos if repo["permissions"]["admin"])
    return frozenset(name + ending for name in names for ending in (".git", ".wiki.git"))
