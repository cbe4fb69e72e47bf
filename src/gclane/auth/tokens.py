"""Tokens, one-time sign-in codes and console sessions. Only hashes are stored."""

import hashlib
import math
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from gclane.auth.caller import Caller
from gclane.db.database import Database, Query, Row
from gclane.util.errors import NotFound, Refused, Unauthenticated
from gclane.util.time import moment
from gclane.util.units import DAY, MINUTE

# Time to copy a link into a browser, and too little for one left in a scrollback to matter.
CODE_SECONDS = 15 * MINUTE
# A console left open survives a holiday.
SESSION_SECONDS = 30 * DAY
# A label is shown in a table's column.
LABEL_LENGTH = 80
# In place of an account, somebody whose repositories the host names. No account has a slash.
GITEA_USER, CREATOR = "/gitea/", "/creator/"
# Admins run the whole fleet, but one account name may be two people on two disks.
_VISIBLE = "(account IS NULL OR lane = :lane)"
_VALID = (
    f"digest = :digest AND {_VISIBLE} AND (expires_at IS NULL OR expires_at > :now) AND NOT EXISTS (SELECT 1 "
    "FROM lockouts WHERE lane = :lane AND account = credentials.account AND (deleting = 1 OR stranded = 0))"
)


@dataclass(frozen=True)
class Token:
    id: str
    account: str | None
    label: str
    created_at: datetime | None
    expires_at: datetime | None


@dataclass(frozen=True)
class Issued:
    id: str
    secret: str


class Tokens:
    def __init__(self, database: Database, clock: Callable[[], float] = time.time) -> None:
        self._database, self._clock = database, clock

    def create(self, account: str | None, label: str = "", lifetime: int | None = None) -> Issued:
        """Make a token for an account, or with none an admin's. `lifetime` is in seconds."""
        name = account and account.removeprefix(CREATOR)
        if name is not None and (name in ("", ".", "..") or "/" in name or not name.isprintable()):
            raise Refused(
                f"{account!r} is not an account. Give the name of a first-level folder of the root."
            )
        if len(label) > LABEL_LENGTH or not label.isprintable():
            raise Refused(f"A label is one line of at most {LABEL_LENGTH} characters.")
        if lifetime is not None and not 0 < lifetime <= 100 * 365 * DAY:
            raise Refused("A token lasts from a second to 100 years. Give no expiry for one that never ends.")
        expires = lifetime and self._clock() + lifetime
        return self._database.write(lambda query: self._issue(query, "token", account, label, expires))

    def sign_in_code(self) -> str:
        """Make a code that opens one admin session."""
        expires = self._clock() + CODE_SECONDS
        return self._database.write(lambda query: self._issue(query, "code", None, "console", expires)).secret

    def open_session(self, secret: str) -> str:
        """Trade a token or a sign-in code for the secret of a session."""

        def trade(query: Query) -> Issued:
            proof = {"digest": _digest(secret), "now": self._clock()}
            used_code = query(
                f"DELETE FROM credentials WHERE kind = 'code' AND {_VALID} RETURNING *", **proof
            )
            found = used_code or query(
                f"SELECT * FROM credentials WHERE kind = 'token' AND {_VALID}", **proof
            )
            if not found:
                raise Unauthenticated(self._why_refused(query, secret))
            row = found[0]
            expires = self._clock() + SESSION_SECONDS
            if used_code:
                return self._issue(query, "session", None, row["label"], expires)
            expires = min(expires, row["expires_at"] or math.inf)
            return self._issue(query, "session", row["account"], row["label"], expires, parent=row["id"])

        return self._database.write(trade).secret

    def open_gitea_session(self, user_id: int, login: str) -> str:
        account = f"{GITEA_USER}{user_id}"
        expires = self._clock() + SESSION_SECONDS
        return self._database.write(
            lambda query: self._issue(query, "session", account, login, expires)
        ).secret

    def _why_refused(self, query: Query, secret: str) -> str:
        """Why a secret opens no session. More than "unknown" is told only to somebody who has it."""
        if not re.fullmatch(r"gclane_[0-9a-f]{48}", secret.strip()):
            return "That is not a whole token. One begins with gclane_ and has 55 characters; copy it again."
        rows = query(
            f"SELECT * FROM credentials WHERE kind <> 'session' AND digest = :digest AND {_VISIBLE}",
            digest=_digest(secret),
        )
        if not rows:
            return "That token was revoked or is another server's, or that link was used. Ask for a new one."
        if (rows[0]["expires_at"] or math.inf) <= self._clock():
            return f"That {'link' if rows[0]['kind'] == 'code' else 'token'} has expired. Ask for a new one."
        return "Its account is being purged."

    def close_session(self, secret: str) -> None:
        self._database.execute(
            "DELETE FROM credentials WHERE kind = 'session' AND digest = :d", d=_digest(secret)
        )

    def caller(self, secret: str, kind: str = "token") -> Caller:
        """The caller whose token or session this is. Raises Unauthenticated unless it is valid."""
        rows = self._database.read(
            f"SELECT * FROM credentials WHERE kind = :kind AND {_VALID} "
            "AND (parent IS NULL OR parent IN (SELECT id FROM credentials))",
            kind=kind,
            digest=_digest(secret),
            now=self._clock(),
        )
        if not rows:
            raise Unauthenticated(
                f"The {kind} is wrong, revoked or expired. gclane token create makes a token."
            )
        return _caller(rows[0])

    def all(self) -> list[Token]:
        """The tokens, oldest first, and the sessions with no token to end with, as from sign-in links."""
        rows = self._database.read(
            f"SELECT * FROM credentials WHERE kind <> 'code' AND parent IS NULL AND {_VISIBLE} "
            "ORDER BY created_at"
        )
        return [
            Token(
                id=row["id"],
                account=row["account"],
                label=row["label"],
                created_at=moment(row["created_at"]),
                expires_at=moment(row["expires_at"]),
            )
            for row in rows
        ]

    def revoke(self, token_id: str) -> None:
        """Delete a token, and the sessions that were opened with it."""
        if token_id not in {token.id for token in self.all()}:
            raise NotFound(f"There is no token {token_id[:20]!r}. gclane token list shows their ids.")
        self._database.execute("DELETE FROM credentials WHERE id = :id OR parent = :id", id=token_id)

    def _issue(
        self,
        query: Query,
        kind: str,
        account: str | None,
        label: str,
        expires: float | None,
        parent: str | None = None,
    ) -> Issued:
        """Store a new token, code or session, and delete the codes and sessions that have expired."""
        issued = Issued(secrets.token_hex(6), f"gclane_{secrets.token_hex(24)}")
        query("DELETE FROM credentials WHERE kind <> 'token' AND expires_at < :now", now=self._clock())
        query(
            "INSERT INTO credentials (id, kind, digest, lane, account, label, parent, created_at, "
            "expires_at) VALUES (:id, :kind, :digest, :lane, :account, :label, :parent, :now, :expires)",
            id=issued.id,
            kind=kind,
            digest=_digest(issued.secret),
            account=account,
            label=label,
            parent=parent,
            now=self._clock(),
            expires=expires,
        )
        return issued


def _digest(secret: str) -> str:
    """The hash that is stored for a secret. Secrets are 192 random bits, so a fast hash is enough."""
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()


def _caller(row: Row) -> Caller:
    if row["account"] is not None:
        return Caller(f"owner {row['account']}", row["account"])
    return Caller(f"admin ({row['label'] or row['parent'] or row['id']})", is_admin=True)
