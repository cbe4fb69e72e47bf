"""Finding and naming repositories. Paths are strings here, because a sweep handles thousands a second."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from gclane.util.errors import NotFound
from gclane.util.fs import Listing, is_within, listing

# First-level folders with this prefix hold accounts that are being purged.
TRASH_PREFIX = ".gclane-trash-"
# PATH_MAX: nothing longer can name a file.
LONGEST_NAME = 4096


class Repo(NamedTuple):
    name: str
    git_dir: str


def is_git_dir(entries: Listing) -> bool:
    """Whether a folder with these entries is a Git folder.

    It is lenient, so that a repository which lost one of its parts is reported as damaged and not overlooked.
    """
    parts = entries.keys() & {"objects", "refs", "HEAD", "config"}
    parts = {name for name in parts if _is_of_its_type(entries[name])}
    if len(parts) >= 3 or parts == {"HEAD", "objects"}:
        return True
    if len(parts) == 2 and "objects" in parts and os.path.isdir(entries["objects"].path + "/pack"):
        return True
    return bool(parts) and "gclane" in entries and os.path.exists(entries["gclane"].path + "/seen.json")


def _is_of_its_type(entry: os.DirEntry[str]) -> bool:
    """Whether HEAD or config is no folder, or objects or refs no file. A link to nowhere passes."""
    return not (entry.is_dir() if entry.name in ("HEAD", "config") else entry.is_file())


def name_of(path: str) -> str:
    """Valid Unicode for any path: a byte that is not UTF-8 is written `\\xNN`."""
    return os.fsencode(path.replace("\\x", "\\x5cx")).decode(errors="backslashreplace")


def path_of(name: str) -> str:
    """The path that `name_of` made this name from."""
    escape = rb"\\x([0-9a-f]{2})"
    written = name.encode(errors="surrogateescape")
    return os.fsdecode(re.sub(escape, lambda match: bytes([int(match[1], 16)]), written))


def account_of(name: str) -> str | None:
    """The first folder in a repository's name, or None if it lies directly in the root."""
    account, slash, _ = name.partition("/")
    return account if slash else None


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether a pattern names this repository, with or without .git, or a folder above it."""
    return any(
        name == pattern or fnmatchcase(name, pattern + ending)
        for pattern in patterns
        for ending in ("", ".git", "/*")
    )


def resolve(root: str | None, name: str) -> Repo:
    """The repository that any spelling of a name leads to. With no root, names are absolute paths."""
    for candidate in _spellings(name):
        try:
            git_dir = _git_dir_at(os.path.realpath(os.path.join(root or "", candidate)))
        except (OSError, ValueError):
            continue
        if git_dir is None:
            continue
        folder = git_dir.removesuffix("/.git")
        if root is None:
            return Repo(name_of(folder), git_dir)
        below = os.path.relpath(folder, root)
        if folder != root and is_within(folder, root) and not below.startswith(TRASH_PREFIX):
            return Repo(name_of(below), git_dir)
    raise no_such_repo(name)


def no_such_repo(name: str) -> NotFound:
    shown = name if len(name) <= 200 else name[:200] + "..."
    return NotFound(
        f"There is no repository {shown!r}. Give its path below the root, such as alice/app.git.",
        code="no-repository",
    )


def _spellings(name: str) -> list[str]:
    """The paths that a name may mean: unescaped or as written, each as it is and with .git added."""
    try:
        readings = dict.fromkeys([path_of(name), name]) if 0 < len(name) <= LONGEST_NAME else {}
    except UnicodeError:
        return []
    return [reading.rstrip("/") + suffix for reading in readings for suffix in ("/", ".git")]


def _git_dir_at(folder: str) -> str | None:
    """The Git folder of the bare repository, work tree or linked worktree at this path, or None."""
    entries = listing(folder)
    if is_git_dir(entries):
        return folder
    if ".git" not in entries:
        return None
    git_dir = folder + "/.git"
    if entries[".git"].is_file():  # a linked worktree or a submodule
        git_dir = os.path.join(folder, first_line(git_dir).removeprefix("gitdir: "))
        if os.path.isfile(git_dir + "/commondir"):
            git_dir = os.path.join(git_dir, first_line(git_dir + "/commondir"))
    git_dir = os.path.realpath(git_dir)
    return git_dir if is_git_dir(listing(git_dir)) else None


def first_line(path: str) -> str:
    with Path(path).open("rb") as file:
        return os.fsdecode(file.readline(LONGEST_NAME).rstrip(b"\r\n"))
