"""Plain directories: an account is a first-level folder, and its lockout is a rename."""

import hashlib
import os
from collections.abc import Callable
from itertools import islice

from gclane.git.process import Launcher, Supervisor
from gclane.hosts.disk import AS_OURSELVES, measure, mounts_in, other_files, unlink
from gclane.hosts.forge import Changes, Contents, Forge, Lockout, no_such_account
from gclane.hosts.gitea.home import find_gitea
from gclane.hosts.gitolite import is_gitolites
from gclane.repo.policy import GcPolicy
from gclane.repo.root.names import TRASH_PREFIX, Repo, is_git_dir, name_of, path_of
from gclane.repo.root.walk import RootWalk, readable_repositories
from gclane.util.errors import Conflict, Note, Refused
from gclane.util.fs import listing, sync_folder
from gclane.util.text import plural, some_of

# NAME_MAX: no folder has a longer name.
LONGEST_ACCOUNT = 255
# A host marks every repository it makes, so a few tell whose root this is.
SAMPLED_REPOS = 20
_WHAT_AN_ACCOUNT_IS = "An account is a folder of repositories directly below the root, such as alice."


class PlainForge(Forge):
    name = "plain"

    def __init__(self, root: str, lenders: tuple[str, ...] = (), *, beside_gitea: bool = False) -> None:
        super().__init__(root, lenders)
        self._beside_gitea = beside_gitea

    def account_named(self, text: str) -> str:
        try:
            folder = os.fsencode(path_of(text[: 4 * LONGEST_ACCOUNT + 1]))
        except UnicodeError:
            folder = b""
        hidden = folder.startswith(b".") or folder == b"lost+found"
        if hidden or not 0 < len(folder) <= LONGEST_ACCOUNT or b"/" in folder or b"\0" in folder:
            raise no_such_account(text, _WHAT_AN_ACCOUNT_IS)
        return name_of(os.fsdecode(folder))

    def inspect(
        self, account: str, lockout: Lockout | None, check: Callable[[], None] = lambda: None
    ) -> Contents:
        home, trash = self._folder_and_trash(account)
        in_trash = os.path.lexists(trash) or bool(lockout and lockout.deleting)
        folder = trash if in_trash else home
        if os.path.islink(folder):
            raise Refused(f"{name_of(folder)} is a symlink, which a purge never follows. Remove it by hand.")
        if not in_trash and not os.path.isdir(home):
            raise no_such_account(account, _WHAT_AN_ACCOUNT_IS)
        walk = RootWalk(self.root)
        repos = list(walk.repositories(os.path.basename(folder)))
        if is_git_dir(listing(self.root)) or any("/" not in repo.name for repo in repos):
            raise Refused(f"{account!r} is a repository or a part of one. {_WHAT_AN_ACCOUNT_IS}")
        self._refuse_other_hosts(repos)
        obstacles = [
            f"{error.filename!r} cannot be read ({error.strerror})." for error in walk.unreadable[:1]
        ]
        notes = []
        if in_trash and os.path.lexists(home):
            message = f"A new {account} was made after the lockout. It stays; purge again to remove it too."
            notes.append(Note("namesake", message))
        # A borrower names its lender by the path that it had before the rename.
        borrowers = self._dependents([folder, home], check)
        names = tuple(f"{account}/{repo.name.partition('/')[2]}" for repo in repos)
        obstacles += [*_mount_obstacles(folder), *borrowers]
        files = other_files(account, folder, names)
        return Contents(folder, repos=names, obstacles=tuple(obstacles), notes=tuple(notes), files=files)

    def plan_lockout(self, account: str, earlier: Changes | None) -> Changes:
        # Trash of which there is no record may be half deleted, so it is never moved back.
        found_in_trash = os.path.lexists(self._folder_and_trash(account)[1])
        return (earlier or {"renamed": False}) if found_in_trash else {"renamed": True}

    def lock_out(self, lockout: Lockout) -> None:
        home, trash = self._folder_and_trash(lockout.account)
        if not os.path.lexists(trash):
            self._rename(home, trash, "Run gclane as a user who can write the root.")

    def put_back(self, lockout: Lockout) -> None:
        home, trash = self._folder_and_trash(lockout.account)
        if lockout.changes["renamed"] and os.path.lexists(trash):
            self._rename(trash, home, "If a new folder has taken the name, move it aside.")

    def remove(
        self, lockout: Lockout, contents: Contents, job: Supervisor, deleting: Callable[[bool], None]
    ) -> int:
        trash = self._folder_and_trash(lockout.account)[1]
        if contents.folder != trash:
            raise Conflict(f"{lockout.account} was moved back out of the trash, so it is left alone.")
        repos = [repo.git_dir.removesuffix("/.git") for repo in self._repos(trash)]
        paths = (*repos, trash)
        entries_in_first = measure(paths[0], job).entries
        launcher = Launcher(AS_OURSELVES, job.check, pace=job.pace)
        job.check()
        deleting(True)
        for done, path in enumerate(paths):
            job.progress("delete", done, len(repos))
            if mounted := _mount_obstacles(trash):
                raise Conflict(mounted[0])
            if complaint := unlink(self.root, path, launcher):
                if done == 0 and measure(path).entries == entries_in_first:
                    deleting(False)
                raise Refused(f"Deleting failed ({complaint}). Check who owns the account's files.")
        sync_folder(self.root)
        return len(repos)

    def what_is_left(self, lockout: Lockout) -> str:
        trash = self._folder_and_trash(lockout.account)[1]
        repos = plural(len(self._repos(trash)), "repository")
        return f"What is left of {lockout.account} ({repos}, perhaps not whole) is in {name_of(trash)}."

    def _folder_and_trash(self, account: str) -> tuple[str, str]:
        """The account's folder and its trash. At the same depth, relative alternates still lead somewhere."""
        digest = hashlib.sha256(account.encode()).hexdigest()[:16]
        return os.path.join(self.root, path_of(account)), os.path.join(self.root, TRASH_PREFIX + digest)

    def _repos(self, folder: str) -> list[Repo]:
        return list(readable_repositories(self.root, os.path.basename(folder)))

    def _rename(self, old: str, new: str, remedy: str) -> None:
        try:
            os.rename(old, new)  # replaces an empty folder, and nothing else
            sync_folder(self.root)
        except OSError as error:
            raise Conflict(
                f"{name_of(old)} could not be renamed to {name_of(new)} ({error.strerror}). {remedy}"
            ) from error

    def _refuse_other_hosts(self, repos: list[Repo]) -> None:
        """Refuse a root that Gitea, Forgejo or gitolite manages."""
        sample = [*repos, *islice(readable_repositories(self.root), SAMPLED_REPOS)]
        if self._beside_gitea or find_gitea(GcPolicy(root=self.root), [repo.git_dir for repo in sample]):
            raise Refused(
                "This root is Gitea's or Forgejo's. Deleting folders behind its back leaves broken pages and "
                "names that cannot be used again. Set GCLANE_FORGE=gitea."
            )
        for repo in sample:
            if is_gitolites(repo):
                raise Refused(
                    f"This root is gitolite's: it manages {repo.name}. gitolite would make the deleted "
                    "repositories again, empty. Remove them from gitolite.conf and delete them by hand."
                )


def _mount_obstacles(folder: str) -> tuple[str, ...]:
    points = mounts_in(folder)
    return (f"A purge crosses no mount. Unmount {some_of(points)} first.",) if points else ()
