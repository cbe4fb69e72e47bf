"""Gitea's LFS store, and its table of which repository may read which file."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from gclane.git.formats.pointer import LfsId, is_lfs_id
from gclane.git.running import GITEA_HOOKS
from gclane.hosts.gitea.home import NAME_APP_INI, find_gitea, gitea_of
from gclane.hosts.gitea.layout import Layout
from gclane.hosts.gitea.tables import Query, reading_tables
from gclane.repo.lfs.store import Store, Stored
from gclane.repo.policy import GcPolicy
from gclane.repo.root.names import name_of
from gclane.util.bulk import in_batches
from gclane.util.errors import Note, Unavailable

# Values in one statement. SQLite before 3.32 takes 999.
IDS_AT_ONCE = 900
_LISTED = "FROM lfs_meta_object m JOIN repository r ON r.id = m.repository_id"
NOT_LOOKED_AT, UNKNOWN = "lfs-elsewhere", "lfs-unknown"


class Listed(NamedTuple):
    """One of Gitea's files, with what its table says."""

    file: Stored
    repos: frozenset[str]  # those that may read it, by their names in the root
    listed_at: float  # when the last of them was added


class GiteaLfs:
    """Gitea's LFS files. With no `store`, `why_unseen` says why they cannot be looked at."""

    def __init__(self, layout: Layout | None, why_no_layout: str, opened: ExitStack) -> None:
        self._layout, self._opened = layout, opened
        self.store: Store | None = None
        self.why_unseen: Note | None = None
        self.why_unlisted: Unavailable | None = None  # set once the database has failed
        if not layout:
            self.why_unseen = Note(UNKNOWN, f"Gitea's LFS store was not looked at. {why_no_layout}")
            return
        type, folder = layout.lfs_storage
        if type == "local":
            self.store = Store(folder, is_giteas=True)
        else:
            kind = "S3" if type in ("minio", "s3") else type
            self.why_unseen = Note(NOT_LOOKED_AT, f"Gitea's LFS store is in {kind}, and was not looked at.")

    @property
    def may_be_in_use(self) -> bool:
        """False if Gitea serves no LFS and has no file from when it did."""
        if not self._layout or self._layout.ini.switch("server", "LFS_START_SERVER"):
            return True
        return bool(self.store and (self.store.fan_outs() or os.path.isdir(self.store.limbo)))

    def try_database(self) -> Unavailable | None:
        """Why its table cannot be read, or None."""
        self._rows(f"SELECT 1 {_LISTED} LIMIT 1", [])
        return self.why_unlisted

    def why_store_is_away(self) -> str | None:
        """A sentence if it lists files and its store has none, as when that is a disk of its own."""
        if self.store and not self.store.fan_outs() and self._rows(f"SELECT 1 {_LISTED} LIMIT 1", []):
            return f"Gitea lists LFS files, and {name_of(self.store.folder)} has none. Is its disk mounted?"
        return None

    def lists_any(self, git_dir: str) -> bool | None:
        """Whether a repository may read any file. None if the database cannot be read."""
        rows = self._rows(f"SELECT 1 {_LISTED} WHERE r.id = ? LIMIT 1", [self._id_of(git_dir)])
        return None if rows is None else bool(rows)

    def listed_among(self, git_dir: str, ids: Collection[LfsId]) -> set[LfsId] | None:
        """Those of the files that a repository may read. None if the database cannot be read."""
        repository, listed = self._id_of(git_dir), set[LfsId]()
        for some in in_batches(ids, IDS_AT_ONCE):
            marks = ", ".join("?" for _ in some)
            statement = f"SELECT oid FROM lfs_meta_object WHERE repository_id = ? AND oid IN ({marks})"
            listed.update(id for (id,) in self._rows(statement, [repository, *some]) or ())
        return None if self.why_unlisted else listed

    def files(self) -> Iterator[Listed]:
        """Every file of the store. Once the database has failed, none seems listed."""
        statement = (
            f"SELECT m.oid, r.owner_name, r.lower_name, m.created_unix {_LISTED} WHERE m.oid BETWEEN ? AND ?"
        )
        for fan_out in self.store.fan_outs() if self.store else ():
            assert self.store
            repos, times = defaultdict[LfsId, set[str]](set), defaultdict[LfsId, float](float)
            for id, owner, name, at in self._rows(statement, [fan_out, fan_out.ljust(64, "f")]) or ():
                repos[id].add(f"{(owner or '').lower()}/{name}.git")
                times[id] = max(times[id], at or 0)
            for file in self.store.files(fan_out):
                yield Listed(file, frozenset(repos[file.id]), times[file.id])

    def bytes_of(self, git_dir: str) -> int:
        """The bytes of the files that a repository may read. Its wiki's count with it."""
        statuses = map(self.store.status, self.ids_of(git_dir)) if self.store else ()
        return sum(status.st_size for status in statuses if status)

    def ids_of(self, git_dir: str) -> list[LfsId]:
        """The files that it lists for a repository, and none for a wiki."""
        if git_dir.endswith(".wiki.git"):
            return []
        rows = self._rows(f"SELECT m.oid {_LISTED} WHERE r.id = ?", [self._id_of(git_dir)])
        return [id for (id,) in rows or () if is_lfs_id(id)]

    def repos_listing(self, id: LfsId) -> list[str] | None:
        """The repositories that may read a file, as owner/name. None if the database cannot be read."""
        rows = self._rows(f"SELECT lower(r.owner_name), r.lower_name {_LISTED} WHERE m.oid = ?", [id])
        return None if rows is None else ["/".join(row) for row in rows]

    def knows(self, git_dir: str) -> bool:
        """Whether Gitea has adopted a repository. It is taken for so if the database cannot be read."""
        return bool(self._id_of(git_dir) or self.why_unlisted)

    def _id_of(self, git_dir: str) -> int:
        """The repository's number in the database, or 0. A wiki has its repository's."""
        *_, owner, name = git_dir.removesuffix(".git").removesuffix(".wiki").split("/")
        statement = "SELECT id FROM repository WHERE lower_name = ? AND lower(owner_name) = ?"
        return next((id for (id,) in self._rows(statement, [name, owner]) or ()), 0)

    @cached_property
    def _query(self) -> Query:
        assert self._layout
        return self._opened.enter_context(reading_tables(self._layout))

    def _rows(self, statement: str, values: list[object]) -> list[tuple[Any, ...]] | None:
        if self._layout and not self.why_unlisted:
            try:
                return self._query(statement, values)
            except Unavailable as refusal:
                self.why_unlisted = refusal
        return None


@contextmanager
def gitea_lfs(policy: GcPolicy, git_dir: str | None = None) -> Iterator[GiteaLfs | None]:
    """The LFS files of the Gitea that has this repository, or the root. None if there is none with LFS."""
    gitea = find_gitea(policy, [git_dir]) if git_dir else gitea_of(policy)
    with ExitStack() as opened:
        lfs = None
        if gitea:
            lfs = GiteaLfs(gitea.layout, f"{gitea.why_no_layout} {NAME_APP_INI}", opened)
        elif not policy.root and any(os.path.lexists(f"{git_dir}/{hook}") for hook in GITEA_HOOKS):
            lfs = GiteaLfs(None, "Give Gitea's root with --root.", opened)
        yield lfs if lfs and lfs.may_be_in_use else None
