"""Which refs and paths need an object that is missing or unreadable."""

import os
import re
from collections.abc import Iterable, Set
from itertools import islice

from gclane.git.command import NO_GRAPH
from gclane.repo.names import name_of
from gclane.repo.record import MOST_LISTED
from gclane.repo.repository import Repository

# Each costs a walk of its commits, and is tried only when the history cannot be walked as a whole.
MOST_PROBED = 50

Names = tuple[str, ...]


def of_unreadable(repo: Repository, ids: Set[bytes]) -> tuple[Names, Names] | None:
    """Refs and paths, or None if no ref needs any of these objects."""
    options = ("--objects", "--in-commit-order", "--reverse", "--missing=allow-any", "--all", "--")
    walk, commit = repo.git.attempt("rev-list", *options, config=NO_GRAPH), b""
    commits, paths = dict[bytes, None](), dict[bytes, None]()
    for line in walk.stdout:
        id, has_path, path = line.rstrip(b"\n").partition(b" ")
        commit = commit if has_path else id
        if id + b"\n" in ids:
            commits[commit] = paths[path] = None
    if walk.status == 0 and not commits:
        return None
    # A walk ends at a tree that cannot be read, and does not start if a commit cannot.
    commits |= {commit: None} if walk.status and commit else {}
    return (_containing(repo, commits) if commits else _unwalkable(repo)), _shown(paths)


def of_missing(repo: Repository, names: Iterable[bytes]) -> tuple[Names, Names]:
    """From the names that `git fsck --name-objects` gives, such as refs/heads/main~2:src/file."""
    parts = [name.partition(b":") for name in islice(filter(None, names), MOST_PROBED)]
    named = _shown(re.split(rb"[~^@]", revision)[0] for revision, _, _ in parts)
    containing = _containing(repo, (revision for revision, _, path in parts if revision and path))
    refs = tuple(dict.fromkeys(containing + named))[:MOST_LISTED] or _unwalkable(repo)
    return refs, _shown(path for _, _, path in parts)


def _containing(repo: Repository, commits: Iterable[bytes]) -> Names:
    options = [f"--contains={os.fsdecode(commit)}" for commit in islice(commits, MOST_LISTED)]
    found = repo.git.attempt("for-each-ref", "--format=%(refname)", *options).stdout if options else ()
    return _shown(found)


def _unwalkable(repo: Repository) -> Names:
    listed = repo.git.attempt("for-each-ref", "--format=%(refname)", f"--count={MOST_PROBED}").stdout
    return _shown(
        ref
        for ref in listed
        if repo.git.attempt("rev-list", "--quiet", "--stdin", stdin=[ref], config=NO_GRAPH).status
    )


def _shown(names: Iterable[bytes]) -> Names:
    distinct = dict.fromkeys(name_of(os.fsdecode(name.rstrip(b"\n")))[-200:] for name in names)
    return tuple(islice(filter(None, distinct), MOST_LISTED))
