"""The plan of a prune: which files enter limbo and which leave it for good. Preview and run share it."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gclane.git.formats.pointer import LfsId
from gclane.hosts.gitea.lfs import GiteaLfs
from gclane.repo.lfs.store import Store, Stored
from gclane.repo.policy import GcPolicy
from gclane.repo.root.names import name_of
from gclane.tasks.lfs_prune.named import NamedFiles
from gclane.util.errors import Note
from gclane.util.text import plural, some_of
from gclane.util.units import show_duration, show_size
from gclane.util.usage import on_disk

TO_LIMBO, DELETE = "to-limbo", "delete"
TABLE = "plan (store, action, file, size, since, freed, listed_for, PRIMARY KEY (store, action, file))"
# Of the files, in a report that a page or a terminal can show. The totals cover all.
MOST_FILES = 100


@dataclass(frozen=True)
class PrunedFile:
    id: LfsId
    store: str
    size: int
    action: str  # to-limbo or delete
    why: str  # why that is safe


@dataclass(frozen=True)
class PrunedStore:
    name: str  # a repository's, or Gitea's store
    action: str
    files: int
    size: int


class Plan:
    """What is due at one moment. Its files are in a temporary table, since there may be millions."""

    def __init__(self, table: sqlite3.Connection, named: NamedFiles, policy: GcPolicy, at: float) -> None:
        self._table, self._named, self._policy, self._at = table, named, policy, at
        self._repos = {repo.name for repo in named.repos}
        self._kept_files, self._kept_bytes = Counter[str](), Counter[str]()  # by reason

    def add_own(self, store: Store, name: str) -> None:
        """Add a repository's own store."""
        why = "it is behind a symlink, so others may share it" if store.is_linked() else None
        why = why or self._named.keeping.get(name)
        grace = self._named.graces.get(name, self._policy.grace)
        for file in store.files():
            self._add(name, file, why and f"in {name}, since {why}", grace)
        self._add_limbo(store, name, why and f"in {name}, since {why}")

    def add_giteas(self, gitea: GiteaLfs, store: Store, name: str) -> None:
        """Add Gitea's store, where the repositories that a file is listed for decide."""
        for file, repos, listed_at in gitea.files():
            why = next(filter(None, map(self._why_listing_keeps, sorted(repos))), None)
            grace = max((self._named.graces.get(repo, 0) for repo in repos), default=0)
            self._add(name, file, why, max(grace, self._policy.grace), listed_at, some_of(sorted(repos)))
        self._add_limbo(store, name, None)

    def drop(self, name: str) -> None:
        """Take a store out of the plan."""
        self._table.execute("DELETE FROM plan WHERE store = ?", (name,))

    def ids(self, name: str, action: str) -> Iterator[LfsId]:
        """The largest first, since a full disk may stop the rest."""
        query = "SELECT file FROM plan WHERE store = ? AND action = ? ORDER BY size DESC"
        return (id for (id,) in self._table.execute(query, (name, action)))

    def spare(self, name: str, id: LfsId) -> None:
        """Take a file out of the plan."""
        query = "DELETE FROM plan WHERE store = ? AND action IN (?, ?) AND file = ?"
        self._table.execute(query, (name, TO_LIMBO, DELETE, id))

    @property
    def fingerprint(self) -> str:
        """Its moment and a digest of its files. A later plan for that moment has the same, or has changed."""
        digest = hashlib.sha256()
        for row in self._table.execute("SELECT store, action, file FROM plan ORDER BY 1, 2, 3"):
            digest.update(ascii(row).encode())
        return f"{round(self._at * 1000)}-{digest.hexdigest()[:16]}"

    @property
    def bytes_freed(self) -> int:
        """What deleting gives back to the disk. A file that is hard-linked from elsewhere gives nothing."""
        return int(self._table.execute("SELECT total(freed) FROM plan").fetchone()[0])

    def stores(self) -> tuple[PrunedStore, ...]:
        query = "SELECT store, action, count(*), sum(size) FROM plan GROUP BY 1, 2 ORDER BY 4 DESC"
        return tuple(PrunedStore(*row) for row in self._table.execute(query))

    def largest(self) -> Iterator[PrunedFile]:
        query = "SELECT file, store, size, action, since, listed_for FROM plan ORDER BY size DESC LIMIT ?"
        for id, store, size, action, since, listed_for in self._table.execute(query, (MOST_FILES,)):
            age = show_duration(self._at - since)
            why = f"in limbo for {age}" if action == DELETE else f"last uploaded {age} ago"
            if listed_for:
                why += f", for {listed_for}"
            yield PrunedFile(id, store, size, action, f"no pointer names it; {why}")

    def kept(self) -> Iterator[Note]:
        """Why files that no pointer names stay."""
        for why, size in self._kept_bytes.most_common(MOST_FILES):
            yield Note("kept", f"kept {plural(self._kept_files[why], 'file')} ({show_size(size)}) {why}")

    def _why_listing_keeps(self, repo: str) -> str | None:
        if repo not in self._repos:
            return f"that Gitea lists for {name_of(repo)}, which is not in the root"
        why = self._named.keeping.get(repo)
        return why and f"that Gitea lists for {repo}, since {why}"

    def _add(
        self,
        name: str,
        file: Stored,
        why_kept: str | None,
        grace: float,
        listed_at: float = 0,
        repos: str = "",
    ) -> None:
        if file.id in self._named:
            return
        # A push to a path hard-links its files, and rsync dates them back. Neither can set the ctime.
        since = max(file.status.st_mtime, file.status.st_ctime, listed_at)
        if not why_kept and since > self._at - grace:
            why_kept = f"uploaded within the grace of {show_duration(grace)}, whose push may still come"
        if why_kept:
            self._keep(file, why_kept)
        else:
            self._insert(name, TO_LIMBO, file, since, 0, repos)

    def _add_limbo(self, store: Store, name: str, why_kept: str | None) -> None:
        for file in store.files_in_limbo():
            status = file.status
            if file.id in self._named:
                continue
            if why_kept:
                self._keep(file, why_kept)
            elif status.st_mtime > self._at - self._policy.limbo:
                self._keep(file, f"that entered limbo within the last {show_duration(self._policy.limbo)}")
            else:
                self._insert(
                    name, DELETE, file, status.st_mtime, on_disk(status) if status.st_nlink == 1 else 0, ""
                )

    def _keep(self, file: Stored, why: str) -> None:
        self._kept_files[why] += 1
        self._kept_bytes[why] += file.status.st_size

    def _insert(self, name: str, action: str, file: Stored, since: float, freed: int, repos: str) -> None:
        row = (name, action, file.id, file.status.st_size, since, freed, repos)
        self._table.execute("INSERT INTO plan VALUES (?, ?, ?, ?, ?, ?, ?)", row)
