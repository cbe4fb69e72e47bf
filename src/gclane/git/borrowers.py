"""Who depends on whose objects, through alternates or a shared folder."""

import codecs
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from gclane.git.repos import is_git_dir, is_within, listing

# A Git folder's own bulky parts, in which nobody keeps another repository.
_INTERNAL = frozenset({"objects", "refs", "logs", "lfs", "hooks", "info", "rr-cache"})
# Loaded now: a thread that acts as another user may not be able to import it.
_unescape = codecs.getdecoder("unicode_escape")


class Loan(NamedTuple):
    borrower: str  # its Git folder
    lender: str  # a real path, in or at the lender's object folder


def lenders_of(objects: str) -> list[str]:
    """The real paths of the object folders that this one borrows from, at any remove."""
    found = [os.path.realpath(objects)]
    for folder in found:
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


def loans(root: str, check: Callable[[], None]) -> Iterator[Loan]:
    """Every loan to a repository under the root. Raises OSError if a part of it cannot be read."""
    pending, followed = [(root, False)], set()
    while pending:
        check()
        folder, in_work_tree = pending.pop()
        entries = listing(folder)
        skipped = frozenset({"lost+found"})
        if is_git_dir(entries):
            skipped = _INTERNAL
            for lender in _borrowed(folder + "/objects"):
                yield from (Loan(folder, path) for path in (lender, *_aliases(lender, root)))
        in_work_tree = in_work_tree or (".git" in entries and folder != root)
        for name, entry in entries.items():
            if name in skipped:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, in_work_tree))
            # A work tree's symlinks are content and may lead anywhere; others are how hosts publish.
            elif entry.is_symlink() and (name == ".git" or not in_work_tree) and _leads_to_folder(entry):
                target = os.path.realpath(entry.path)
                if target not in followed and not is_within(target, root) and not is_within(root, target):
                    followed.add(target)
                    pending.append((target, in_work_tree))


def _borrowed(objects: str) -> list[str]:
    folders = [objects, *(lenders := lenders_of(objects))]
    for folder in folders:
        for linked in (folder, folder + "/pack"):
            if os.path.islink(linked):
                lenders.append(os.path.realpath(linked))
    return lenders + [
        os.path.realpath(entry.path) for entry in listing(objects + "/pack").values() if entry.is_symlink()
    ]


def _aliases(lender: str, root: str) -> Iterator[str]:
    """A host in a container writes the paths that it sees. These are what one may mean under our root."""
    parts = [] if is_within(lender, root) else lender.split("/")
    for start in range(1, len(parts) - 1):
        alias = os.path.join(root, *parts[start:])
        if os.path.isdir(alias) and (not os.path.exists(lender) or os.path.samefile(alias, lender)):
            yield os.path.realpath(alias)


def _leads_to_folder(link: os.DirEntry[str]) -> bool:
    try:
        return link.is_dir()
    except PermissionError:
        raise
    except OSError:  # a loop
        return False
