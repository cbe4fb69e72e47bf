"""The order and reports of a purge, and Forge, which each host implements for it."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from gclane.git.process import Supervisor
from gclane.repo.record.health import lacks_objects, read_health
from gclane.repo.root.borrowers import find_borrowers
from gclane.repo.root.names import name_of
from gclane.repo.root.walk import Borrower, readable_repositories
from gclane.util.errors import Conflict, Note, NotFound
from gclane.util.fs import is_within
from gclane.util.text import some_of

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
    """What a purge would delete and what stands in its way, as the caller is shown it."""

    account: str
    repos: tuple[str, ...]
    bytes_reclaimable: int
    obstacles: tuple[str, ...]
    notes: tuple[Note, ...]
    files: tuple[str, ...] = ()  # what goes too, though it is in none of the repositories
    fingerprint: str = ""  # of the names above; a purge that is given it deletes nothing else


@dataclass(frozen=True)
class Contents:
    """What a purge of one account would take."""

    folder: str
    repos: tuple[str, ...]
    obstacles: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
    files: tuple[str, ...] = ()

    @property
    def fingerprint(self) -> str:
        """A short hash of the names of the repositories and other files."""
        return hashlib.sha256(ascii((sorted(self.repos), self.files)).encode()).hexdigest()[:16]

    def require_no_obstacles(self) -> None:
        if self.obstacles:
            raise Conflict(" ".join(self.obstacles), code="purge-obstacle")


@dataclass(frozen=True)
class Lockout:
    """An account that is locked for a purge, with the changes that locked it."""

    account: str
    forge: str
    asked_by: str
    changes: Changes
    deleting: bool = False  # something may be gone, so the account cannot be put back
    stranded: bool = False  # its job has ended without finishing the purge or undoing the lockout
    previewed: tuple[str, ...] | None = None  # the names that were confirmed, if a preview was

    def require_previewed(self, names: Iterable[str]) -> None:
        """Refuse names that the confirmed preview did not show. With no preview, all pass."""
        if self.previewed is not None and (unseen := sorted(set(names).difference(self.previewed))):
            raise Conflict(
                f"The preview did not show {some_of(unseen)}. Preview the purge again.",
                code="preview-changed",
            )


class Forge(ABC):
    """How one kind of host locks and empties an account. Whatever goes wrong is `Refused` or its kin."""

    name: str

    def __init__(self, root: str, lenders: tuple[str, ...] = ()) -> None:
        self.root, self.lenders = root, lenders

    @abstractmethod
    def account_named(self, text: str) -> str:
        """The one spelling of an account's name, which is that of its folder. It need not exist."""

    @abstractmethod
    def inspect(
        self, account: str, lockout: Lockout | None, check: Callable[[], None] = lambda: None
    ) -> Contents:
        """Find what a purge would take, and change nothing.

        Once deleting has begun, a namesake made since is not the account.
        """

    @abstractmethod
    def plan_lockout(self, account: str, earlier: Changes | None) -> Changes:
        """What `lock_out` will change, together with earlier changes that were never put back."""

    @abstractmethod
    def lock_out(self, lockout: Lockout) -> None:
        """Stop pushes to the account, by making the changes that were planned."""

    @abstractmethod
    def put_back(self, lockout: Lockout) -> None:
        """Undo as much of the lockout as was done. It may be called again."""

    @abstractmethod
    def remove(
        self, lockout: Lockout, contents: Contents, job: Supervisor, deleting: Callable[[bool], None]
    ) -> int:
        """Delete the account and count its repositories.

        Calls `deleting(True)` before the first deletion, and `deleting(False)` if that surely had no effect.
        """

    @abstractmethod
    def what_is_left(self, lockout: Lockout) -> str:
        """A sentence on a purge that stopped after it began to delete."""

    def _dependents(self, folders: list[str], check: Callable[[], None]) -> list[str]:
        """An obstacle for whatever outside the account may need files in these folders.

        The first folder is where the account is now.
        """
        search = find_borrowers(self.root, self.lenders, check)
        obstacles = []

        def names(paths: Iterable[str]) -> str:
            return some_of(
                sorted({name_of(p.removeprefix(self.root + "/").removesuffix("/.git")) for p in paths})
            )

        def others(found: list[Borrower], *, anywhere: bool = False) -> str:
            """Name the borrowers outside the account that borrow from its folders, or from `anywhere`."""
            return names(
                borrower
                for borrower, lender in found
                if not is_within(borrower, folders[0])
                and any(anywhere or (is_within(lender, f) and not is_within(borrower, f)) for f in folders)
            )

        if search.error:
            return [
                f"The search for borrowers could not finish ({search.error}). Let gclane read the whole root."
            ]
        if borrowers := others(search.objects):
            obstacles.append(
                f"Other repositories borrow this account's objects and would break: {borrowers}. "
                "Run gclane detach REPO for each, and replace a symlink into the account with a copy."
            )
        elif links := others(search.links):
            obstacles.append(
                f"Worktrees or symlinks of others lead into this account and would break: {links}. "
                "Remove each, or replace it with a copy."
            )
        if listed := names(each for each in search.listed if is_within(each, folders[0])):
            obstacles.append(
                f"The lenders setting says that others borrow from {listed}. Detach those borrowers, and "
                "take the entry out."
            )
        # A borrower whose lender is in the account is named above.
        dangling = [each for each in search.dangling if not any(is_within(each.lender, f) for f in folders)]
        if lost := others(dangling, anywhere=True):
            obstacles.append(
                f"The alternates of {lost} lead nowhere, and may mean this account. Correct or remove them."
            )
        if lost := others(search.moved, anywhere=True):
            obstacles.append(
                f"The lender of {lost} was moved, and may be in this account. Run gclane repair first."
            )
        repos = (repo.git_dir for repo in readable_repositories(self.root))
        outside = (git_dir for git_dir in repos if not is_within(git_dir, folders[0]))
        if lacking := names(each for each in outside if lacks_objects(read_health(each))):
            obstacles.append(
                f"Objects are missing or corrupt in {lacking}, and this account may have the only other "
                "copy. Run gclane repair for each first."
            )
        if search.unmatched:
            obstacles.append(
                f"The lenders setting has entries that match nothing, and may mean this account: "
                f"{some_of(search.unmatched)}. Correct or remove them."
            )
        return obstacles


def no_such_account(name: str, hint: str) -> NotFound:
    shown = name if len(name) <= 200 else name[:200] + "..."
    return NotFound(f"There is no account {shown!r}. {hint}")
