"""Giving gclane its access to the root's Gitea: the address, a token, and signing in."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gclane.connection import connected_settings, require_room, save_connection
from gclane.hosts.gitea import account
from gclane.hosts.gitea.address import answers, find_address, require_same_gitea
from gclane.hosts.gitea.api import GiteaApi, read_token, repo_path
from gclane.hosts.gitea.home import SAMPLE, Gitea, gitea_of
from gclane.hosts.gitea.people import People
from gclane.hosts.gitea.scopes import SET_UP_SCOPE, require_scopes, scopes_for
from gclane.repo.root.walk import readable_repositories
from gclane.settings import Settings
from gclane.state import state_path
from gclane.util.errors import Refused, Unavailable
from gclane.util.fs import is_within

_NO_APPLICATION = "Signing in through it is not set up. That takes a token that also has write:user, once."


class Connected(NamedTuple):
    url: str
    login: str  # whose token it is
    why_no_sign_in: str | None


class NeedsTokens(Refused):
    """Only the admin can run Gitea's command. `line` does, and prints the tokens."""

    def __init__(self, line: str) -> None:
        super().__init__("gclane cannot run Gitea's own command from here.")
        self.line = line


class Connector:
    """Works out what is lacking between a root and its Gitea. Nothing is changed before `connect`."""

    def __init__(self, settings: Settings) -> None:
        assert settings.root
        self._settings, self._root = settings, settings.root
        self._scopes = scopes_for(purge=settings.forge == "gitea")
        self._gitea = gitea_of(settings)
        self._url = _address(settings, self._gitea)

    def connect(self, given: Sequence[str]) -> Connected:
        """Connect with the `given` tokens, or with the one in use, or with new ones."""
        require_room(self._settings.state, self._root)  # so that no token is made that cannot be kept
        in_use = self._token_in_use()
        tokens = list(given) or self._new_tokens(in_use)
        token = self._usable(tokens, in_use)
        with self._api(token) as api:
            login = api.call("GET", "/user")["login"]
            self._require_same_root(api)
        signs_in = self._set_up_signing_in(token, tokens)
        self._revoke_set_up_tokens(set(tokens) - {token})
        kept = None if token == in_use else token
        save_connection(self._settings.state, self._root, url=self._url, token=kept, signs_in=signs_in)
        if self._gitea and (why := self._gitea.why_no_sign_in):
            return Connected(self._url, login, str(why))
        return Connected(self._url, login, None if signs_in else _NO_APPLICATION)

    def _token_in_use(self) -> str | None:
        """The token that the settings have, if it does all that is needed."""
        file = self._settings.gitea_token_file
        try:
            return self._usable([read_token(file)], None)
        except Unavailable:
            raise
        except Refused as refusal:
            if file and not is_within(file, str(state_path(self._settings.state, self._root))):
                remedy = "gitea_token_file names it, and wins over a new one. Remove that setting first."
                raise Refused(refusal.cause, remedy) from None
        return None

    def _new_tokens(self, in_use: str | None) -> list[str]:
        """Make those that are lacking: one to keep, and one to set signing in up with."""
        wanted = [] if in_use else [",".join(self._scopes)]
        # An application belongs to the user who made it, and no token is made for a person.
        if not in_use or (
            self._login_of(in_use) == account.ACCOUNT and not self._set_up_signing_in(in_use, [])
        ):
            wanted.append(SET_UP_SCOPE)
        if not wanted:
            return []
        if self._gitea and (program := account.program_of(self._gitea)):
            return account.make_tokens(self._gitea, program, wanted)
        raise NeedsTokens(account.line_to_paste(self._gitea, wanted))

    def _login_of(self, token: str) -> str:
        with self._api(token) as api:
            return str(api.call("GET", "/user")["login"])

    def _usable(self, tokens: Sequence[str], in_use: str | None) -> str:
        """The first token that has all the scopes. The one in use will do beside one that only sets up."""
        refusals = []
        for token in tokens:
            with self._api(token) as api:
                try:
                    require_scopes(api, self._scopes, self._root)
                    return token
                except Unavailable:
                    raise
                except Refused as refusal:
                    if not (in_use and self._only_sets_up(api, in_use)):
                        refusals.append(refusal)
        if refusals or not in_use:
            raise refusals[0] if refusals else Refused("Gitea's command printed no token.")
        return in_use

    def _only_sets_up(self, api: GiteaApi, in_use: str) -> bool:
        """Whether a token can make the application for the user of the one in use."""
        if api.status("PATCH", "/user/applications/oauth2/0") not in (404, 422):
            return False
        return bool(api.call("GET", "/user")["login"] == self._login_of(in_use))

    def _require_same_root(self, api: GiteaApi) -> None:
        """Refuse a Gitea that has none of the root's repositories, since it would cite nothing in them."""
        names = (repo.name for repo in islice(readable_repositories(self._root), SAMPLE))
        paths = list(filter(None, map(repo_path, names)))
        if paths and not any(api.call("GET", path, optional=True) for path in paths):
            cause = f"Gitea at {self._url} has none of the repositories in {self._root}."
            raise Refused(cause, "Set gitea_url to the Gitea that has them.")

    def _set_up_signing_in(self, token: str, others: Sequence[str]) -> bool:
        """Make the application with any of the tokens that may. Returns whether `token` finds it."""
        people = [
            People(self._url, None, self._settings.console_url, token=each) for each in (token, *others)
        ]
        for each in people:
            with suppress(Refused):
                each.set_up_application()
        return people[0].is_set_up()

    def _revoke_set_up_tokens(self, tokens: set[str]) -> None:
        """Have those of gclane's own account delete themselves. If Gitea refuses, they are only forgotten."""
        for token in tokens:
            with suppress(Refused), self._api(token) as api:
                api.revoke_own_token(account.ACCOUNT)

    def _api(self, token: str) -> GiteaApi:
        return GiteaApi(self._url, None, token=token)


def _address(settings: Settings, gitea: Gitea | None) -> str:
    """Where the root's Gitea answers: at the address in the settings, or else at one from its app.ini."""
    root = settings.root or ""
    if gitea and settings.gitea_config:
        gitea.require_layout()
    url, layout = settings.gitea_url, gitea.layout if gitea else None
    if url and answers(url, layout):
        return url
    if url and url != connected_settings(settings.state, root).get("gitea_url"):
        require_same_gitea(url, layout)
        raise Refused(f"Gitea does not answer at {url}.", "Start it, or correct gitea_url.")
    if not gitea:
        cause = f"No Gitea or Forgejo was found that has the root {root}."
        raise Refused(cause, "Give the ROOT of its app.ini, or set gitea_config to that file.")
    return find_address(gitea.require_layout())
