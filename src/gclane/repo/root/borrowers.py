"""Who depends on whose files: through alternates, symlinks, worktrees or the `lenders` setting."""

import codecs
import glob
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from gclane.repo.record.lenders import former_lenders
from gclane.repo.root.names import TRASH_PREFIX, matches, name_of, path_of, resolve
from gclane.repo.root.walk import Borrower, RootWalk
from gclane.util.errors import NotFound
from gclane.util.fs import is_within, listing

# Loaded now: a thread that acts as another user may not be able to import it.
_unescape = codecs.getdecoder("unicode_escape")


@dataclass
class BorrowerSearch:
    """The result of one search of a root. A gc, a purge and doctor all judge by this."""

    objects: list[Borrower] = field(default_factory=list)  # the lender is in or at an object folder
    links: list[Borrower] = field(default_factory=list)  # any other symlink, and worktrees
    listed: set[str] = field(default_factory=set)  # the Git folders that the lenders setting names
    dangling: list[Borrower] = field(default_factory=list)  # alternates and linked object folders to nowhere
    unmatched: list[str] = field(default_factory=list)  # entries of the lenders setting that name nothing
    former: list[Borrower] = field(default_factory=list)  # those of `objects` that only a record shows
    moved: list[Borrower] = field(default_factory=list)  # loans on record whose lender has left its path
    error: OSError | None = None  # what ended the search early

    def borrowers_of(self, folder: str) -> list[str]:
        """Those outside the folder that need objects inside it."""
        return [each for each, lender in self.objects if is_within(lender, folder) and each != folder]

    def former_borrowers_of(self, folder: str) -> set[str]:
        """Those that have lost the way to a lender which is, or may now be, this folder."""
        lost = (loan for loan in self.former if is_within(loan.lender, folder))
        return {loan.path for loan in (*lost, *self.moved)}

    def without_former_lenders_of(self, git_dir: str) -> "BorrowerSearch":
        """The result as it is once this repository is known to be whole with its present lenders."""
        ended = [loan for loan in self.former if loan.path == git_dir]
        return replace(
            self,
            objects=[loan for loan in self.objects if loan not in ended],
            former=[loan for loan in self.former if loan not in ended],
            moved=[loan for loan in self.moved if loan.path != git_dir],
        )


def lenders_of(objects: str, reading: Callable[[str], None] = lambda folder: None) -> list[str]:
    """The real paths of the object folders that this one borrows from, at any remove."""
    found = [os.path.realpath(objects)]
    for folder in found:
        reading(folder)
        alternates = folder + "/info/alternates"
        with suppress(FileNotFoundError, NotADirectoryError):
            with open(os.open(alternates, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                lines = (file.read() or b"").replace(b"\0", b"\n").splitlines()
            for line in lines:
                if line.startswith(b'"') and line.endswith(b'"'):  # quoted as in C
                    line = _unescape(line[1:-1], "replace")[0].encode("latin-1", "replace")
                elif not line or line.startswith(b"#"):
                    continue
                if (lender := os.path.realpath(os.path.join(folder, os.fsdecode(line)))) not in found:
                    found.append(lender)
    return found[1:]


def lost_lenders(objects: str, root: str | None) -> list[str]:
    """Its alternates that lead nowhere, not even as a container's path."""
    gone = (lender for lender in lenders_of(objects) if not os.path.isdir(lender))
    return [lender for lender in gone if not (root and any(aliases(lender, root)))]


def find_borrowers(
    root: str,
    lenders: tuple[str, ...] = (),
    check: Callable[[], None] = lambda: None,
    reading: Callable[[str, bool], None] = lambda folder, holds_objects: None,
) -> BorrowerSearch:
    """Search the whole root. `reading` is told of each folder before that is read."""
    walk = RootWalk(root, lambda folder: reading(folder, False), check)
    search = BorrowerSearch(links=walk.links)
    try:
        git_dirs = list(walk.git_dirs())
        if walk.unreadable:
            raise walk.unreadable[0]
        for git_dir in git_dirs:
            _add_loans(search, git_dir, _borrowed(git_dir + "/objects", reading), root)
        for entry in lenders:
            if named := _named_by(entry, root, git_dirs):
                search.listed.update(named)
            else:
                search.unmatched.append(entry)
    except OSError as error:
        search.error = error
    return search


def _add_loans(search: BorrowerSearch, git_dir: str, borrowed: list[str], root: str) -> None:
    """Add what one repository borrows, and what its record says that it used to borrow."""
    # What is being purged needs nothing, and its alternates still name its old place.
    is_purged = git_dir.startswith(f"{root}/{TRASH_PREFIX}")
    nowhere = []
    for lender in borrowed:
        paths = [lender, *aliases(lender, root)]
        search.objects += (Borrower(git_dir, path) for path in paths)
        if not (is_purged or any(map(os.path.exists, paths))):
            nowhere.append(Borrower(git_dir, lender))
    search.dangling += nowhere
    for former in [] if is_purged or nowhere else former_lenders(git_dir, borrowed):
        loan = Borrower(git_dir, former.path)
        if former.has_moved:
            search.moved.append(loan)
        else:
            search.former.append(loan)
            search.objects.append(loan)


def _named_by(entry: str, root: str, git_dirs: list[str]) -> list[str]:
    """The Git folders that an entry of the lenders setting may mean, in any case and through any link."""
    spelt = path_of(entry).removesuffix("/objects")
    patterns = (spelt, spelt + ".git", glob.escape(spelt))
    places = {
        os.path.realpath(os.path.join(root, path))
        for pattern in patterns
        for path in glob.glob(pattern, root_dir=root, include_hidden=True)
    }
    with suppress(NotFound):
        places.add(resolve(root, entry).git_dir)
    return [
        git_dir
        for git_dir in git_dirs
        if not places.isdisjoint(map(str, (git_dir, *PurePath(git_dir).parents)))
        or matches(name_of(git_dir.removeprefix(root + "/")).casefold(), (entry.casefold(),))
    ]


def _borrowed(objects: str, reading: Callable[[str, bool], None]) -> list[str]:
    """The real paths that an object folder needs: its alternates, and its linked folders and pack files."""
    lenders = lenders_of(objects, lambda folder: reading(folder, True))
    folders = [objects, *lenders]
    for folder in folders:
        for linked in (folder, folder + "/pack"):
            if os.path.islink(linked):
                lenders.append(os.path.realpath(linked))
    return lenders + [
        os.path.realpath(entry.path) for entry in listing(objects + "/pack").values() if entry.is_symlink()
    ]


def aliases(lender: str, root: str) -> Iterator[str]:
    """The folders under our root that a lender's path may mean.

    A host in a container writes the paths that it sees.
    """
    if is_within(lender, root):
        return
    parts = lender.split("/")
    for start in range(1, len(parts) - 1):
        alias = os.path.join(root, *parts[start:])
        if os.path.isdir(alias) and (not os.path.exists(lender) or os.path.samefile(alias, lender)):
            yield os.path.realpath(alias)
