"""The one walk of the root."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from gclane.repo.root.names import TRASH_PREFIX, Repo, first_line, is_git_dir, name_of
from gclane.util.fs import Listing, is_within, listing

Found = TypeVar("Found")

# A Git folder's own bulky parts, in which nobody keeps another repository.
INTERNAL = frozenset(
    {"objects", "refs", "logs", "lfs", "hooks", "info", "rr-cache", "reftable", "gclane", "gclane-limbo"}
)


class Borrower(NamedTuple):
    path: str  # a Git folder, a symlink or a worktree
    lender: str  # the path that it needs


class RootWalk:
    """A walk of the root's folders.

    A folder that cannot be read does not end it. Whoever needs all of the root must ask `unreadable`.
    """

    def __init__(
        self,
        root: str,
        before_listing: Callable[[str], None] = lambda folder: None,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self._root = root
        self._before_listing = before_listing
        self._check = check
        self.unreadable: list[OSError] = []
        self.links: list[Borrower] = []  # the symlinks and worktrees that `git_dirs` has met

    def repositories(self, below: str = "") -> Iterator[Repo]:
        """The repositories that gclane maintains, by name. Symlinks and repositories are not entered."""
        skip = len(self._root.rstrip("/")) + 1

        def visit(folder: str, entries: Listing, pending: list[str]) -> Iterator[Repo]:
            if is_git_dir(entries):
                yield Repo(name_of(folder[skip:]), folder)
            elif ".git" in entries and folder != self._root:
                if not entries[".git"].is_symlink() and is_git_dir(listing(folder + "/.git")):
                    yield Repo(name_of(folder[skip:]), folder + "/.git")
            else:
                folders = (entry for entry in entries.values() if entry.is_dir(follow_symlinks=False))
                pending += sorted((each.path for each in folders if may_hold_repos(each.name)), reverse=True)

        return self._walk(os.path.join(self._root, below) if below else self._root, visit)

    def git_dirs(self) -> Iterator[str]:
        """Every Git folder that the root holds or links to, also those that gclane does not maintain."""
        root = self._root
        followed: set[str] = set()
        in_work_trees: set[str] = set()

        def visit(folder: str, entries: Listing, pending: list[str]) -> Iterator[str]:
            skipped = frozenset({"lost+found"})
            if is_git_dir(entries):
                skipped = INTERNAL
                yield folder
            in_work_tree = folder in in_work_trees or (".git" in entries and folder != root)
            in_work_trees.discard(folder)
            for name, entry in entries.items():
                if entry.is_symlink() or (name == ".git" and entry.is_file()):
                    self.links += _link(folder, entry)
                if name in skipped:
                    continue
                # A work tree's symlinks are content and may lead anywhere; others are how hosts publish.
                may_follow = entry.is_symlink() and (name == ".git" or not in_work_tree)
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif may_follow and _leads_to_folder(entry):
                    target = os.path.realpath(entry.path)
                    if target in followed or is_within(target, root) or is_within(root, target):
                        continue
                    followed.add(target)
                    pending.append(target)
                else:
                    continue
                if in_work_tree:
                    in_work_trees.add(pending[-1])

        return self._walk(root, visit)

    def named_git_dirs(self) -> list[Repo]:
        """All `git_dirs`, in order of their names. One outside the root has its path for a name."""
        return sorted(
            Repo(name_of(git_dir.removesuffix("/.git").removeprefix(self._root + "/")), git_dir)
            for git_dir in set(self.git_dirs())
        )

    def _walk(
        self, start: str, visit: Callable[[str, Listing, list[str]], Iterator[Found]]
    ) -> Iterator[Found]:
        """Visit folders, depth first.

        `visit` yields what a folder is, and adds the folders to enter to the list that it is given.
        """
        pending = [start]
        while pending:
            self._check()
            folder = pending.pop()
            try:
                self._before_listing(folder)
                yield from visit(folder, listing(folder), pending)
            except OSError as error:
                self.unreadable.append(error)


def readable_repositories(root: str | None, below: str = "") -> Iterator[Repo]:
    """The repositories under the root, skipping folders that cannot be read.

    It is for work that promises nothing of the others: a sample, a search for a copy, or a clean-up.
    Folders that cannot be read are reported by every scan, and keep all objects from expiring.
    """
    return RootWalk(root).repositories(below) if root else iter(())


def may_hold_repos(folder_name: str) -> bool:
    return not folder_name.startswith(TRASH_PREFIX) and folder_name not in (".git", "lost+found")


def _link(folder: str, entry: os.DirEntry[str]) -> list[Borrower]:
    """Where a symlink or a worktree's .git file leads, as it is written and in the end."""
    try:
        if entry.is_symlink():
            source, written = entry.path, os.readlink(entry.path)
        else:
            source, written = folder, first_line(entry.path).removeprefix("gitdir: ").partition("\0")[0]
    except FileNotFoundError:
        return []
    target = os.path.join(folder, written)
    return [Borrower(source, os.path.normpath(target)), Borrower(source, os.path.realpath(target))]


def _leads_to_folder(link: os.DirEntry[str]) -> bool:
    try:
        return link.is_dir()
    except PermissionError:
        raise
    except OSError:  # a loop
        return False
