"""What a purge is asked and answers, and what it needs of a host."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gclane.errors import Conflict, NotFound
from gclane.git.borrowers import loans
from gclane.git.repos import is_within, name_of
from gclane.maintenance.order import Note

if TYPE_CHECKING:
    from gclane.git.process import Supervisor

# Enough to act on, in a message that still fits a job's error.
NAMES_SHOWN = 10

Changes = dict[str, Any]  # JSON, which only the forge that wrote it reads


@dataclass(frozen=True)
class PurgeOrder:
    account: str


@dataclass(frozen=True)
class PurgeReport:
    bytes_reclaimed: int
    repos_removed: int
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class PurgePreview:
    account: str
    repos: tuple[str, ...]
    bytes_reclaimable: int
    obstacles: tuple[str, ...]
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class Holdings:
    """What a purge of one account would take."""

    folder: str
    repos: tuple[str, ...]
    obstacles: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()

    def insist(self) -> None:
        if self.obstacles:
            raise Conflict(" ".join(self.obstacles))


@dataclass(frozen=True)
class Lockout:
    account: str
    forge: str
    asked_by: str
    changes: Changes
    deleting: bool = False  # something may be gone, so the account cannot be put back
    stranded: bool = False  # its job has ended without finishing the purge or undoing the lockout


class Forge(ABC):
    """How one kind of host locks and empties an account. Whatever goes wrong is `Refused` or its kin."""

    name: str

    def __init__(self, root: str) -> None:
        self.root = root

    @abstractmethod
    def account_named(self, text: str) -> str:
        """The one spelling of an account's name, which is that of its folder. It need not exist."""

    @abstractmethod
    def inspect(
        self, account: str, lockout: Lockout | None, check: Callable[[], None] = lambda: None
    ) -> Holdings:
        """Look, and change nothing. Once deleting has begun, a namesake made since is not the account."""

    @abstractmethod
    def plan_lockout(self, account: str, earlier: Changes | None) -> Changes:
        """What `lock_out` will change, together with earlier changes that were never put back."""

    @abstractmethod
    def lock_out(self, lockout: Lockout) -> None: ...

    @abstractmethod
    def put_back(self, lockout: Lockout) -> None:
        """Undo as much of the lockout as was done. It may be called again."""

    @abstractmethod
    def remove(
        self, lockout: Lockout, holdings: Holdings, job: "Supervisor", deleting: Callable[[bool], None]
    ) -> int:
        """Delete the account and count its repositories.

        Calls `deleting(True)` before the first deletion, and `deleting(False)` if that surely had no effect.
        """

    @abstractmethod
    def what_is_left(self, lockout: Lockout) -> str:
        """A sentence on a purge that stopped after it began to delete."""

    def _borrowers(self, folders: list[str], check: Callable[[], None]) -> tuple[str, ...]:
        """An obstacle if others need objects in these folders. A repository in the first is no other."""
        needy = set()
        try:
            for borrower, lender in loans(self.root, check):
                if not is_within(borrower, folders[0]) and any(
                    is_within(lender, folder) and not is_within(borrower, folder) for folder in folders
                ):
                    needy.add(name_of(borrower.removeprefix(self.root + "/").removesuffix("/.git")))
        except OSError as error:
            return (f"The search for borrowers could not finish ({error}). Let gclane read the whole root.",)
        if not needy:
            return ()
        return (
            f"Other repositories borrow this account's objects and would break: {some_of(sorted(needy))}. "
            "To detach one, run `git repack -a -d` in it, then delete its objects/info/alternates; "
            "replace a symlink into the account with a copy.",
        )


def some_of(names: list[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def no_such_account(name: str, hint: str) -> NotFound:
    return NotFound(f"There is no account {name if len(name) <= 200 else name[:200] + '...'!r}. {hint}")
