"""The LFS side of a search. One content can be a blob, an LFS file, and the pointers that name that file."""

import os
from collections.abc import Collection, Iterator, Set
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.pointer import LfsId, is_lfs_id
from gclane.git.owner import as_root
from gclane.git.process import Launcher, Supervisor
from gclane.hosts.gitea.lfs import GiteaLfs
from gclane.hosts.opening import open_found
from gclane.maintenance.lfs import RepoLfs, is_in_use, stores_of_box
from gclane.repo.lfs.pointers import BATCH, State, find_pointers, pointers_among
from gclane.repo.lfs.store import Store
from gclane.repo.objects import limbo
from gclane.repo.objects.checksums import run_verifier
from gclane.repo.policy import GcPolicy
from gclane.repo.record.files import has_recorded_pointers
from gclane.repo.repository import as_failure
from gclane.repo.root.names import Repo, name_of
from gclane.util.bulk import in_batches
from gclane.util.errors import JobFailure
from gclane.util.text import some_of


class LfsCopy(NamedTuple):
    """A file in or beside a store that has the content."""

    path: str
    store: Store
    id: LfsId


def content_ids(git: Git, blobs: Collection[ObjectId]) -> dict[ObjectId, LfsId]:
    """For each blob, the LFS id of what a checkout has for it: the file that it points to, or itself."""
    named = dict(pointers_among(git, blobs))
    return {id: named.get(id) or queries.sha256_of_content(git, id) for id in blobs}


class LfsSearch:
    """Finds the LFS files that have some content, and all the ids by which the box knows it."""

    def __init__(
        self, repos: list[Repo], gitea: GiteaLfs | None, policy: GcPolicy, context: Supervisor
    ) -> None:
        self._repos, self._gitea, self._policy, self._context = repos, gitea, policy, context
        self.stores = stores_of_box(repos, gitea)
        self.copies: list[LfsCopy] = []
        self.ids: set[ObjectId] = set()
        self.contents: dict[ObjectId, LfsId] = {}  # see `content_ids`; for the blobs that were asked for
        self.unread = (
            [f"Gitea's LFS store ({gitea.why_unseen.message})"] if gitea and gitea.why_unseen else []
        )
        if gitea and (away := gitea.why_store_is_away()):
            self.unread.append(f"Gitea's LFS store ({away})")
        self.unsearched: list[str] = []  # repositories whose pointers are not known, each with why
        self.lacking: list[str] = []  # repositories that had such a file, which may be on a disk that is away

    def is_needed(self) -> bool:
        return bool(self.stores or self._gitea) or any(
            has_recorded_pointers(repo.git_dir) for repo in self._repos
        )

    def run(self, ids: Set[ObjectId], holding: list[Repo], *, from_files: bool) -> None:
        """Search for these ids, some of which are objects of the `holding` repositories.

        Of an id that is neither an object nor an LFS file, only reading every store can tell whose it is.
        Ids that are `from_files` include each file's SHA-256, which saves that.
        """
        files = set(filter(is_lfs_id, ids))
        unexplained = set() if from_files else set(ids)
        for repo in holding:
            with self._noting(self.unread, repo.name):
                objects, contents = self._contents_of(repo, ids)
                unexplained -= objects
                files |= contents
        for store, name in self.stores.items():
            with self._noting(self.unread, name), store.as_owner():
                unexplained -= {id for id in unexplained & files if store.status(id)}
        for store, name in self.stores.items():
            with self._noting(self.unread, name), store.as_owner():
                self._read_store(store, files, unexplained)
        files.update(copy.id for copy in self.copies)
        for repo in self._repos if files else ():
            with self._noting(self.unsearched, repo.name):
                self.ids.update(self._pointers_to(repo, files))

    def obstacles(self) -> Iterator[str]:
        """Why an erase would break a repository, or leave a file that nothing leads to any more."""
        if self.copies and self.unsearched:
            yield f"These may need its LFS file: {some_of(self.unsearched)}. Run gclane repair first."
        if self.lacking:
            yield (
                f"Its LFS file is missing from the store of {some_of(sorted(set(self.lacking)))}. If a "
                "disk is away, mount it. If it is gone for good, run gclane repair REPO --accept-loss first."
            )

    def _contents_of(self, found: Repo, ids: Set[ObjectId]) -> tuple[set[ObjectId], set[LfsId]]:
        """Which of the ids are objects of a repository, and the LFS files that its blobs are or name."""
        with open_found(found, self._policy, self._context) as repo, limbo.readable(repo) as git:
            wanted = (id for id in ids if len(id) == 2 * repo.config.id_length)
            types = {id: type for id, type in queries.types_of(git, wanted) if type != "missing"}
            contents = content_ids(git, [id for id, type in types.items() if type == "blob"])
            self.contents |= contents
            return set(types), set(contents.values())

    def _read_store(self, store: Store, files: Set[LfsId], unexplained: Set[ObjectId]) -> None:
        """Add the store's files that have a wanted name or content. Temporary and damaged ones count too."""
        named = {store.path(id): id for id in files if store.status(id)}
        others = list(store.other_files())
        named |= {path: id for path in others if (id := os.path.basename(path)[:64]) in files}
        self.copies += (LfsCopy(path, store, id) for path, id in named.items())
        self.ids.update(named.values())
        rest = (file.path for file in store.files() if file.path not in named) if unexplained else ()
        launcher = Launcher(store.home, self._check, held_fds=self._context.held_fds, pace=self._context.pace)
        for paths in in_batches(chain(dict.fromkeys([*named, *others]), rest), BATCH):
            for line in run_verifier(launcher, "sha256", "blobs", paths):
                number, *ids = line.decode().split()
                path = paths[int(number)]
                if not ids:
                    self.unread.append(f"{name_of(path)} (the disk cannot read it)")
                elif ids[0] in files or not unexplained.isdisjoint(ids):
                    self.ids.update(ids)
                    if path not in named:
                        self.copies.append(LfsCopy(path, store, ids[0]))

    def _pointers_to(self, found: Repo, files: Set[LfsId]) -> list[ObjectId]:
        if not is_in_use(found.git_dir, self._gitea):
            return []
        with open_found(found, self._policy, self._context) as repo, find_pointers(repo) as pointers:
            named = {file.id: file for file in map(pointers.file, files) if file}
            missing = named.keys() - {copy.id for copy in self.copies}
            for id, located in RepoLfs(repo, self._gitea).locate(missing).items():
                if named[id].state is State.CAME or (
                    located.is_listed and named[id].state is State.NEVER_CAME
                ):
                    self.lacking.append(found.name)
            return [blob for file in named.values() for blob in file.pointers]

    def _check(self) -> None:
        with as_root():
            self._context.check()

    @contextmanager
    def _noting(self, failures: list[str], place: str) -> Iterator[None]:
        """Add a failure to a list, and go on."""
        self._context.progress("search-lfs", None, None)
        try:
            yield
        except (JobFailure, OSError) as error:
            self._context.check()
            failures.append(f"{place} ({as_failure(error).cause.rstrip('.')})")
