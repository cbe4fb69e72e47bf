"""The table of accounts that a purge has locked out."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gclane.db.database import Database, Query, Row
from gclane.hosts.forge import Forge, Lockout
from gclane.util.errors import Conflict, Refused, Unavailable
from gclane.util.units import MINUTE

# Another process holds the turn for one lockout, which for thousands of Gitea repositories takes minutes.
TURN_SECONDS = 10 * MINUTE
POLL_SECONDS = 0.05
# Put before a purged account's names in the history. No account's own names begin with a slash.
PURGED = "/purged/"
_ACCOUNT = "lane = :lane AND account = :account"


class Lockouts:
    """Accounts that are locked for a purge. Each has a live purge job, or is marked as stranded."""

    def __init__(self, forge: Forge | None, database: Database) -> None:
        self._forge, self._database = forge, database
        self._turn = threading.Lock()

    def forge(self, lockout: Lockout | None = None) -> Forge:
        """The forge, if purge is on and it is the one that can read this lockout."""
        if lockout and (self._forge is None or self._forge.name != lockout.forge):
            raise Conflict(
                f"{lockout.account} was locked out with GCLANE_FORGE={lockout.forge}. Set it again."
            )
        if self._forge is None:
            raise Refused("Purge is off. To turn it on, set GCLANE_FORGE to plain or gitea.")
        return self._forge

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the lock for making or ending a lockout, so that nobody meets one that is half made."""
        with self._turn:
            deadline = time.monotonic() + TURN_SECONDS
            while time.monotonic() < deadline:
                with self._database.lease("lockout") as lease:
                    if lease:
                        yield
                        return
                time.sleep(POLL_SECONDS)
        raise Unavailable("Another gclane process is stuck locking an account out. Stop it and ask again.")

    def get(self, account: str) -> Lockout | None:
        rows = self._database.read(f"SELECT * FROM lockouts WHERE {_ACCOUNT}", account=account)
        return _decode(rows[0]) if rows else None

    def all(self) -> list[Lockout]:
        return [_decode(row) for row in self._database.read("SELECT * FROM lockouts WHERE lane = :lane")]

    def is_locked(self, account: str | None) -> bool:
        """Whether the account counts as locked. A stranded lockout counts only if deleting has begun."""
        lockout = self.get(account) if account else None
        return lockout is not None and (lockout.deleting or not lockout.stranded)

    def in_force(self, account: str) -> Lockout:
        """The account's lockout. Raises Conflict if it has none, or only a stranded one."""
        if (lockout := self.get(account)) is None or lockout.stranded:
            raise Conflict(f"{account} is no longer locked out, so it is left alone. Ask again.")
        return lockout

    def save(self, lockout: Lockout) -> None:
        self._database.execute(
            "INSERT INTO lockouts (lane, account, forge, asked_by, changes_json, deleting, stranded, "
            "previewed_json) "
            "VALUES (:lane, :account, :forge, :asked_by, :changes, :deleting, :stranded, :previewed) "
            "ON CONFLICT (lane, account) DO UPDATE SET asked_by = :asked_by, deleting = :deleting, "
            "changes_json = :changes, stranded = :stranded, previewed_json = :previewed",
            previewed=json.dumps(lockout.previewed),
            account=lockout.account,
            forge=lockout.forge,
            asked_by=lockout.asked_by,
            changes=json.dumps(lockout.changes),
            deleting=int(lockout.deleting),
            stranded=int(lockout.stranded),
        )

    def forget(self, account: str) -> None:
        self._database.execute(f"DELETE FROM lockouts WHERE {_ACCOUNT}", account=account)

    def finish(self, account: str) -> None:
        """End a lockout whose account is gone. Nothing of it passes to the next account of that name."""

        def clear(query: Query) -> None:
            for table in ("lockouts", "credentials"):
                query(f"DELETE FROM {table} WHERE {_ACCOUNT}", account=account)
            for table in ("jobs", "history"):
                query(
                    f"UPDATE {table} SET subject = :purged || subject WHERE lane = :lane AND "
                    "finished_at IS NOT NULL AND substr(subject, 1, length(CAST(:prefix AS TEXT))) = :prefix",
                    purged=PURGED,
                    prefix=account + "/",
                )

        self._database.write(clear)

    def settle(self, account: str) -> str | None:
        """Put the account back if nothing was deleted, and say how it stands. The caller holds the turn."""
        if (lockout := self.get(account)) is None:
            return None
        try:
            forge = self.forge(lockout)
            if not lockout.deleting:
                forge.put_back(lockout)
                self.forget(account)
                return f"Nothing was deleted, and {account} is back as it was."
            aftermath = (
                f"{forge.what_is_left(lockout)} A second purge or a restart of the server finishes it."
            )
        except Refused as error:
            if lockout.deleting:
                aftermath = f"{account} is partly deleted. {error}"
            else:
                aftermath = (
                    f"Nothing was deleted, but {account} may still be locked out: {error} "
                    "A running server keeps trying to put it back."
                )
        if not lockout.stranded:
            self.save(replace(lockout, stranded=True))
        return aftermath


def _decode(row: Row) -> Lockout:
    changes = json.loads(row["changes_json"])
    previewed = json.loads(row["previewed_json"] or "null")
    return Lockout(
        account=row["account"],
        forge=row["forge"],
        asked_by=row["asked_by"],
        changes=changes,
        deleting=bool(row["deleting"]),
        stranded=bool(row["stranded"]),
        previewed=previewed and tuple(previewed),
    )
