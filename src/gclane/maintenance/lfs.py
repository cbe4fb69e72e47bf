"""One repository's LFS files: which its pointers name, and where each is."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.pointer import LfsId
from gclane.git.owner import as_root
from gclane.git.queries import BEYOND_REFS
from gclane.hosts.gitea.lfs import GiteaLfs, gitea_lfs
from gclane.repo.lfs.pointers import BATCH, LfsFile, Pointers, State, find_pointers, pointers_among
from gclane.repo.lfs.store import Store
from gclane.repo.policy import GcPolicy
from gclane.repo.record.files import has_recorded_pointers
from gclane.repo.repository import Repository
from gclane.repo.root.names import Repo, name_of
from gclane.repo.survey import Survey
from gclane.util.bulk import in_batches
from gclane.util.errors import Refused
from gclane.util.text import plural


class Located(NamedTuple):
    """Where one file is, for one repository."""

    copies: list[tuple[Store, os.stat_result]]  # from which a clone can get it
    is_listed: bool | None  # by Gitea; None if its database cannot be read

    @property
    def is_served(self) -> bool:
        return any(store.is_giteas for store, _ in self.copies) if self.is_listed else bool(self.copies)


class RepoLfs:
    """A repository's own store, and Gitea's if it is Gitea's."""

    def __init__(self, repo: Repository, gitea: GiteaLfs | None) -> None:
        self.repo, self.gitea = repo, gitea
        self.own = Store.of(repo.git_dir)
        self.stores = [self.own, gitea.store] if gitea and gitea.store else [self.own]
        self.why_unseen = gitea.why_unseen if gitea else None

    def is_in_use(self) -> bool:
        return is_in_use(self.repo.git_dir, self.gitea)

    @contextmanager
    def pointers(self, *, quick: bool = False) -> Iterator[Pointers]:
        """Search for pointers, bring back from limbo what they name, and record which files have come."""
        with find_pointers(self.repo, quick=quick) as pointers:
            back = sum(
                store.bring_back(file.id)
                for store in self.stores
                for file in store.files_in_limbo()
                if pointers.mentions(file.id)
            )
            if back:
                self.repo.note("lfs-back", f"{plural(back, 'LFS file')} came back from limbo")
            for files in in_batches(pointers.files(unless_came=True), BATCH):
                located = self.locate([file.id for file in files])
                pointers.mark((id for id in located if located[id].is_served), State.CAME)
            pointers.save(make_record=not quick)
            yield pointers

    def locate(self, ids: Collection[LfsId]) -> dict[LfsId, Located]:
        """Where these files are. Gitea hands out a file only for the repositories that it lists it for."""
        listed = self.gitea.listed_among(self.repo.git_dir, ids) if self.gitea else set[LfsId]()
        stores = [store for store in self.stores if os.path.isdir(store.folder)]
        located = {}
        for id in ids:
            is_listed = None if listed is None else id in listed
            serving = (store for store in stores if not (store.is_giteas and is_listed is False))
            copies = [(store, status) for store in serving if (status := store.status(id))]
            located[id] = Located(copies, is_listed)
        return located

    def located(self, pointers: Pointers) -> Iterator[tuple[LfsFile, Located]]:
        """Every file that the pointers name, and where it is."""
        for files in in_batches(pointers.files(), BATCH):
            located = self.locate([file.id for file in files])
            yield from ((file, located[file.id]) for file in files)

    def install(self, id: LfsId, located: Located, copy: BinaryIO) -> bool:
        """Put a copy where the repository's clones will find it. False if it is not sound, or is refused."""
        repo, gitea = self.repo, self.gitea
        if not (gitea and gitea.store and gitea.knows(repo.git_dir)):
            return self.own.receive(id, copy)
        if located.is_listed is not False:
            return gitea.store.receive(id, copy)
        # Only an upload makes Gitea list a file for a repository.
        if not repo.policy.gitea_url:
            repo.note(
                "lfs-refused", "Gitea must be told of some LFS files; run gclane connect, and ask again"
            )
            return False
        with as_root():  # the owner may not be able to read Python's files
            from gclane.hosts.gitea.api import GiteaApi  # it loads the HTTP client
        try:
            with as_root(), GiteaApi(repo.policy.gitea_url, repo.policy.gitea_token_file) as api:
                api.upload_to_lfs(repo.name.replace(".wiki.git", ".git"), id, copy)
        except Refused as refusal:
            repo.note("lfs-refused", f"an LFS file was not taken: {refusal}")
            return False
        return True

    def gone_from(self, git: Git, tips: Iterable[ObjectId]) -> list[str]:
        """A path for each pointer that only these tips reach, and whose file is not here."""
        if self.why_unseen or not self.is_in_use():
            return []
        walk = queries.objects(git, *BEYOND_REFS, tips=tips, missing="allow-any", paths=True)
        files = dict(pointers_among(git, (id for id, path in walk.with_paths() if path)))
        for id in set(files.values()):
            for store in self.stores:
                store.bring_back(id)
        located = self.locate(set(files.values()))
        gone = {blob for blob, id in files.items() if not located[id].is_served}
        return sorted(
            name_of(os.fsdecode(path or b""))[-200:] for id, path in walk.with_paths() if id in gone
        )


def is_in_use(git_dir: str, gitea: GiteaLfs | None) -> bool:
    """Whether a repository shows any sign of LFS. It starts no Git, so that a box with none pays nothing."""
    if os.path.lexists(git_dir + "/lfs") or has_recorded_pointers(git_dir):
        return True
    if not gitea:
        return False
    lists_any = gitea.lists_any(git_dir)
    return bool(gitea.store and gitea.store.fan_outs()) if lists_any is None else lists_any


@contextmanager
def lfs_of(repo: Repository) -> Iterator[RepoLfs]:
    with gitea_lfs(repo.policy, repo.git_dir) as gitea:
        yield RepoLfs(repo, gitea)


def note_pushed_pointers(repo: Repository) -> None:
    """Look at what pushes have brought, so that their files come back from limbo and are known to be here."""
    with lfs_of(repo) as lfs, lfs.pointers(quick=True):
        pass


def stores_of_box(repos: Iterable[Repo], gitea: GiteaLfs | None) -> dict[Store, str]:
    """The stores that exist, each with its name for admins."""
    stores = {Store.of(git_dir): name for name, git_dir in repos if os.path.lexists(git_dir + "/lfs")}
    if gitea and gitea.store and os.path.lexists(gitea.store.folder):
        stores[gitea.store] = "Gitea's store"
    return stores


def giteas_limbo(policy: GcPolicy, git_dir: str | None = None) -> str | None:
    """The folder in which files that were pruned from Gitea's store wait, if the root has such a store."""
    with suppress(OSError), gitea_lfs(policy, git_dir) as gitea:
        return gitea.store.limbo if gitea and gitea.store else None
    return None


def has_pointers_to_note(survey: Survey, limbo: str | None) -> bool:
    """Whether `note_pushed_pointers` is due. It is for any repository while Gitea's `limbo` has files."""
    is_concerned = survey.uses_lfs or bool(limbo and os.path.isdir(limbo))
    return survey.pointers_unseen and is_concerned and not survey.health.damage
