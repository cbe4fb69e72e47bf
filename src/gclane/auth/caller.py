"""Who is asking, and what they may see and do. Every permission is decided here."""

import re
from dataclasses import dataclass

from gclane.errors import Forbidden


@dataclass(frozen=True)
class Caller:
    """One that is neither an admin nor has an account is refused everything."""

    name: str  # as jobs record it
    account: str | None = None
    is_admin: bool = False

    @property
    def prefix(self) -> str:
        """What the names of all repositories and jobs that this caller may see begin with."""
        if not (self.is_admin or self.account):
            raise Forbidden("This token belongs to no account. Ask an admin for a new one.")
        return "" if self.is_admin else f"{self.account}/"

    def may_see(self, name: str) -> bool:
        return name.startswith(self.prefix)

    def require_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"Only an admin can {action}.")

    def redact(self, text: str, root: str | None) -> str:
        """Git's errors quote paths, which for a fork may lead into another account."""
        if self.is_admin:
            return text
        text = text.replace(f"{root}/{self.prefix}", self.prefix)
        return re.sub(r"(?:(?<![^\s'\"(])/|[^\s'\"]*\.\./)(?:[^;'\"]*/)?[^\s;'\"]*", "(another folder)", text)
