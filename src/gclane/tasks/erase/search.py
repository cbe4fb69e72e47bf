"""Searching the whole root for objects."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from gclane.git.formats.ids import ObjectId
from gclane.git.formats.packindex import PackIndex
from gclane.git.formats.pointer import LfsId
from gclane.git.process import Supervisor
from gclane.hosts.gitea.lfs import gitea_lfs
from gclane.hosts.opening import open_found
from gclane.maintenance.integrity.lfs import LFS
from gclane.repo.policy import GcPolicy
from gclane.repo.record.health import read_health
from gclane.repo.root.borrowers import lenders_of
from gclane.repo.root.names import Repo, name_of
from gclane.repo.root.walk import RootWalk
from gclane.settings import Settings
from gclane.tasks.erase.copies import Copy, copies_in
from gclane.tasks.erase.lfs import LfsCopy, LfsSearch
from gclane.tasks.erase.saved import BackupSearch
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
    ids: set[ObjectId] = field(default_factory=set)  # those asked for, and others that the same content has
    in_lfs: list[LfsCopy] = field(default_factory=list)
    in_backup: list[str] = field(default_factory=list)  # the paths of its files that hold any
    found_in_backup: set[ObjectId] = field(default_factory=set)
    backup_families: set[str] = field(default_factory=set)
    contents: dict[ObjectId, LfsId] = field(default_factory=dict)  # of those blobs, on a box with LFS
    lfs_obstacles: list[str] = field(default_factory=list)  # to an erase


def search(ids: set[ObjectId], policy: Settings, context: Supervisor, *, from_files: bool = False) -> Search:
    """Search every repository of the root, every LFS store and the backup for these objects.

    It includes nested repositories, those being purged, and those outside that the root links to.
    """
    assert policy.root
    root = policy.root
    walk = RootWalk(root, check=context.check)
    repos = walk.named_git_dirs()
    result = search_git(ids, repos if ids else [], policy, context)
    result.searched = len(repos)
    with gitea_lfs(policy) as gitea:
        lfs = LfsSearch(repos, gitea, policy, context)
        if ids and lfs.is_needed():
            lfs.run(ids, [hit.repo for hit in result.hits], from_files=from_files)
    if not lfs.ids <= ids:
        result = search_git(ids | lfs.ids, repos, policy, context)
    result.in_lfs, result.lfs_obstacles = lfs.copies, list(lfs.obstacles())
    result.contents = lfs.contents
    result.found.update(copy.id for copy in lfs.copies)
    backup = BackupSearch(policy.backup_dir)
    backup.run(result.ids, set() if from_files else ids - result.found - lfs.ids, context)
    result.in_backup, result.found_in_backup = backup.files, backup.found
    result.ids, result.backup_families = result.ids | backup.found, backup.families
    unread = [f"{name_of(str(error.filename))} ({error.strerror})" for error in walk.unreadable]
    if not repos:
        unread.append(f"{name_of(root)} (it has no repository; is its disk mounted?)")
    result.unread = list(
        dict.fromkeys([*unread, *result.unread, *lfs.unread, *lfs.unsearched, *backup.unread])
    )
    return result


def search_git(ids: set[ObjectId], repos: list[Repo], policy: GcPolicy, context: Supervisor) -> Search:
    result = Search(searched=len(repos), ids=ids)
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
        elif any(each.code != LFS for each in read_health(repo.git_dir).damage):
            result.unread.append(f"{repo.name} (it is damaged, so its indexes may be wrong)")
    return result


def _index(found: Repo, pack: str, policy: GcPolicy, context: Supervisor, scratch: ExitStack) -> PackIndex:
    """Index a pack in a temporary folder, which lasts until `scratch` is closed."""
    with open_found(found, policy, context) as repo:
        stem = scratch.enter_context(tempfile.TemporaryDirectory(prefix="gclane-")) + "/pack"
        os.symlink(pack, stem + ".pack")  # Git wants that ending
        repo.git("index-pack", "--no-rev-index", stem + ".pack")
        return PackIndex(stem, repo.config.id_length)
