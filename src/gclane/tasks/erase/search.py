"""Searching the whole root for objects."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace

from gclane.git.formats.ids import ObjectId
from gclane.git.formats.packindex import PackIndex
from gclane.git.process import Supervisor
from gclane.hosts.gitea.home import gitea_of
from gclane.hosts.opening import open_repository
from gclane.repo.policy import GcPolicy
from gclane.repo.record.health import read_health
from gclane.repo.repository import Repository
from gclane.repo.root.borrowers import lenders_of
from gclane.repo.root.names import Repo, name_of
from gclane.repo.root.walk import RootWalk
from gclane.tasks.erase.copies import Copy, copies_in
from gclane.util.fs import read_start, status_of


@dataclass
class Hit:
    """A repository that has or borrows some of the objects."""

    repo: Repo
    copies: list[Copy]
    lenders: list[str]  # the object folders in which it finds them too

    @property
    def places(self) -> list[str]:
        places = [self._place(copy) for copy in self.copies]
        if self.lenders:
            places.append("borrowed")
        return list(dict.fromkeys(places))

    def _place(self, copy: Copy) -> str:
        path = f"{self.repo.git_dir}/{copy.file}"
        if copy.place != "pack":
            return copy.place
        shared = (status := status_of(path)) and status.st_nlink > 1
        kind = "cruft" if os.path.exists(path[:-4] + "mtimes") else "pack"
        return f"shared {kind}" if shared else kind


@dataclass
class Search:
    """What a search of the root found, and what it could not read."""

    hits: list[Hit] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # each a place, and why
    found: set[ObjectId] = field(default_factory=set)
    searched: int = 0


def search(ids: Collection[ObjectId], policy: GcPolicy, context: Supervisor) -> Search:
    """Search every repository of the root for these objects.

    It includes nested repositories, those being purged, and those outside that the root links to.
    """
    assert policy.root
    root = policy.root
    result = Search()
    walk = RootWalk(root, check=context.check)
    repos = sorted(
        Repo(name_of(git_dir.removesuffix("/.git").removeprefix(root + "/")), git_dir)
        for git_dir in set(walk.git_dirs())
    )
    result.unread += (f"{name_of(str(error.filename))} ({error.strerror})" for error in walk.unreadable)
    result.searched = len(repos)
    lent: dict[str, list[Copy]] = {}  # by lender, so that each is read once

    def read(repo: Repo) -> Iterator[Copy]:
        with ExitStack() as scratch:
            for copy in copies_in(
                repo.git_dir, ids, lambda path: _index(repo, path, policy, context, scratch)
            ):
                result.found |= copy.ids
                if copy.why_unread:
                    result.unread.append(f"{repo.name}/{name_of(copy.file)} ({copy.why_unread})")
                else:
                    yield copy

    def lends_them(lender: str) -> bool:
        if lender not in lent:
            folder, name = os.path.split(lender)
            if name == "objects":
                lent[lender] = list(read(Repo(name_of(folder), folder)))
            else:
                lent[lender] = []
                result.unread.append(f"{name_of(lender)} (it is in no Git folder)")
        return any(copy.place in ("pack", "loose") for copy in lent[lender])

    for done, repo in enumerate(repos):
        context.check()
        context.progress("search", done, len(repos))
        copies = list(read(repo))
        lenders = []
        try:
            if read_start(repo.git_dir + "/objects/info/alternates", 1):
                for lender in lenders_of(repo.git_dir + "/objects"):
                    if lends_them(lender):
                        lenders.append(lender)
        except OSError as error:
            result.unread.append(f"the lenders of {repo.name} ({error.strerror})")
        if copies or lenders:
            result.hits.append(Hit(repo, copies, lenders))
        elif read_health(repo.git_dir).damage:
            result.unread.append(f"{repo.name} (it is damaged, so its indexes may be wrong)")
    if not repos:
        result.unread.append(f"{name_of(root)} (it has no repository; is its disk mounted?)")
    result.unread = list(dict.fromkeys([*result.unread, *_lfs_stores(policy, repos)]))
    return result


def _lfs_stores(policy: GcPolicy, repos: list[Repo]) -> Iterator[str]:
    """Where LFS may have the same file, under another id."""
    gitea, why = gitea_of(policy), "LFS files are not searched"
    stores = {f"{repo.git_dir}/lfs/objects": f"{repo.name}/lfs" for repo in repos}
    if gitea:
        stores |= {folder: name_of(folder) for folder in gitea.lfs_folders}
    yield from (f"{name} ({why})" for folder, name in stores.items() if _may_hold_files(folder))
    if gitea and gitea.may_keep_lfs_elsewhere:
        yield f"Gitea's LFS store, if it has one ({why})"


def _may_hold_files(folder: str) -> bool:
    """Whether there are files below a folder, or a part of it cannot be read."""
    errors: list[OSError] = []
    if not os.access(os.path.dirname(folder), os.F_OK):  # as in most repositories
        return False
    has_files = any(files for _, _, files in os.walk(folder, onerror=errors.append))
    return has_files or any(not isinstance(error, FileNotFoundError | NotADirectoryError) for error in errors)


def open_found(found: Repo, policy: GcPolicy, context: Supervisor) -> AbstractContextManager[Repository]:
    """Open a repository for reading. It goes by its path, since it may have no name in the root."""
    return open_repository(name_of(found.git_dir), replace(policy, root=None), context)


def _index(found: Repo, pack: str, policy: GcPolicy, context: Supervisor, scratch: ExitStack) -> PackIndex:
    """Index a pack in a temporary folder, which lasts until `scratch` is closed."""
    with open_found(found, policy, context) as repo:
        stem = scratch.enter_context(tempfile.TemporaryDirectory(prefix="gclane-")) + "/pack"
        os.symlink(pack, stem + ".pack")  # Git wants that ending
        repo.git("index-pack", "--no-rev-index", stem + ".pack")
        return PackIndex(stem, repo.config.id_length)
