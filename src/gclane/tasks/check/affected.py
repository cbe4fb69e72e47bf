"""Which refs and paths need an object that is missing or unreadable."""

import os
import re
from collections.abc import Iterable, Set
from contextlib import suppress
from itertools import islice

from gclane.errors import JobFailure
from gclane.git.command import NO_GRAPH
from gclane.repo.history import whole_tips
from gclane.repo.names import name_of
from gclane.repo.record import MOST_LISTED
from gclane.repo.ref_list import list_refs
from gclane.repo.repository import Repository

# Commits that are known to be broken are asked about this many at a time, as arguments of one command.
MOST_PROBED = 200
# Each can be a walk of the whole history. Refs that are still in doubt after these count as affected.
MOST_WALKS = 200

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
    return _broken_refs(repo, commits, ids), _shown(paths)


def of_missing(repo: Repository, names: Iterable[bytes]) -> tuple[Names, Names]:
    """From the names that `git fsck --name-objects` gives, such as refs/heads/main~2:src/file."""
    parts = [name.partition(b":") for name in islice(filter(None, names), MOST_PROBED)]
    refs = _broken_refs(repo, (revision for revision, _, path in parts if revision and path))
    # Where no ref is broken, these are the reflogs or the checkout that need it.
    named = _shown(re.split(rb"[~^@]", revision)[0] for revision, _, _ in parts)
    return refs or named, _shown(path for _, _, path in parts)


def _broken_refs(repo: Repository, commits: Iterable[bytes], unreadable: Set[bytes] = frozenset()) -> Names:
    """Every ref that lacks an object. Those that contain one of these broken commits need no walk."""
    options = [f"--contains={os.fsdecode(commit)}" for commit in islice(commits, MOST_PROBED)]
    listed = repo.git.attempt("for-each-ref", "--format=%(refname)", *options).stdout if options else ()
    broken = {os.fsdecode(line[:-1]) for line in listed}
    with suppress(JobFailure):  # the refs cannot be read, which is a finding of its own
        tips = {name: f"{id}\n".encode() for name, id in list_refs(repo).items() if id and name not in broken}
        whole = set(
            whole_tips(repo, tips.values(), trust_refs=False, unreadable=unreadable, most_walks=MOST_WALKS)
        )
        broken.update(name for name, tip in tips.items() if tip not in whole)
    return tuple(map(name_of, sorted(broken)))


def _shown(names: Iterable[bytes]) -> Names:
    distinct = dict.fromkeys(name_of(os.fsdecode(name.rstrip(b"\n")))[-200:] for name in names)
    return tuple(islice(filter(None, distinct), MOST_LISTED))
