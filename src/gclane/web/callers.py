"""From a token or a session to a Caller, with the repositories that the host says are hers."""

import hashlib
import re
import time
from collections.abc import Callable

from gclane.auth.caller import Caller
from gclane.auth.tokens import CREATOR, GITEA_USER, Tokens
from gclane.hosts.gitea.people import People, Person
from gclane.hosts.gitolite import creator_of
from gclane.scheduling.catalogue import Catalogue
from gclane.util.errors import Unauthenticated, Unavailable

# Somebody who is barred at the host is out within this time, and a page that polls seldom asks it.
KEPT_SECONDS = 20


class Callers:
    """Finds the Caller for a token or a session, and keeps the host's answers for KEPT_SECONDS."""

    def __init__(self, tokens: Tokens, catalogue: Catalogue, people: People | None) -> None:
        self._tokens, self._catalogue, self.people = tokens, catalogue, people
        self._cache: dict[str, tuple[float, Caller]] = {}  # each with the time at which it expires

    def with_token(self, token: str) -> Caller:
        """The caller who has this token, gclane's or Gitea's. One of gclane's is never sent to the host."""
        if (people := self.people) and re.fullmatch(r"(?!gclane_)[!-~]{20,4096}", token):
            digest = hashlib.sha256(token.encode()).hexdigest()
            return self._cached(digest, lambda: _as_caller(people.with_token(token)))
        return self._with_hosts_rights(self._tokens.caller(token))

    def with_session(self, session: str) -> Caller:
        return self._with_hosts_rights(self._tokens.caller(session, "session"))

    def _with_hosts_rights(self, caller: Caller) -> Caller:
        """Give a gitolite creator or a Gitea user her repositories. Other callers stay as they are."""
        account = caller.account or ""
        if account.startswith(CREATOR):
            return self._cached(account, lambda: self._creator(account.removeprefix(CREATOR)))
        if not account.startswith(GITEA_USER):
            return caller
        if not (people := self.people):
            raise Unauthenticated("Signing in through Gitea has been turned off.")
        return self._cached(
            account, lambda: _as_caller(people.with_id(int(account.removeprefix(GITEA_USER))))
        )

    def _creator(self, user: str) -> Caller:
        """A caller who reaches the repositories that this gitolite user created."""
        entries = self._catalogue.entries.items()
        repos = frozenset(name for name, entry in entries if creator_of(entry.git_dir) == user)
        return Caller(f"creator {user}", repos=repos)

    def _cached(self, key: str, ask: Callable[[], Caller]) -> Caller:
        """The caller that is kept under `key`, or if there is none or it has expired, what `ask` answers."""
        now = time.monotonic()
        if (known := self._cache.get(key)) and now < known[0]:
            return known[1]
        try:
            caller = ask()
        except (Unavailable, KeyError, TypeError):  # its message is for admins
            raise Unavailable(
                "Gitea cannot be asked who you are. Try again, or use a gclane token."
            ) from None
        fresh = {each: known for each, known in self._cache.copy().items() if now < known[0]}
        self._cache = fresh | {key: (now + KEPT_SECONDS, caller)}
        return caller


def _as_caller(person: Person) -> Caller:
    repos = None if person.is_admin else person.repos
    return Caller(
        f"{person.login} (Gitea)",
        is_admin=person.is_admin,
        repos=repos,
        may_write=person.may_write,
        login=person.login,
    )
