"""Who is asking, and what they may see and do. Every permission is decided here."""

import re
from dataclasses import dataclass

from gclane.util.errors import Forbidden


@dataclass(frozen=True)
class Caller:
    """Who is asking. One that is no admin, and has no account and no `repos`, is refused everything."""

    name: str  # as jobs record it
    account: str | None = None
    is_admin: bool = False
    repos: frozenset[str] | None = None  # in place of an account: those that the host says are hers
    may_write: bool = True
    login: str | None = None  # her name at the host, if she signed in through it

    @property
    def prefix(self) -> str:
        """What the names of all repositories and jobs that this caller may see begin with."""
        if not (self.is_admin or self.account or self.repos is not None):
            raise Forbidden("This token belongs to no account. Ask an admin for a new one.")
        return f"{self.account}/" if self.account and not self.is_admin else ""

    def may_see(self, name: str) -> bool:
        return name.startswith(self.prefix) and (self.repos is None or name in self.repos)

    def require_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"Only an admin can {action}.")

    def redact(self, text: str, root: str | None) -> str:
        """Hide from an owner the paths that are not hers.

        Git's errors quote paths, which for a fork may lead into another account.
        """
        if self.is_admin:
            return text
        own_paths = [self.prefix] if self.repos is None else self.repos
        for own in own_paths:
            text = text.replace(f"{root}/{own}", own)
        return re.sub(r"(?:(?<![^\s'\"(])/|[^\s'\"]*\.\./)(?:[^;'\"]*/)?[^\s;'\"]*", "(another folder)", text)
