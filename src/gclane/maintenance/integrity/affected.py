"""Which refs and paths need an object that is missing or unreadable."""

import os
import re
from collections.abc import Iterable, Set
from contextlib import suppress
from itertools import islice

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.refs import LIST_REFS, parse_listing
from gclane.repo.record.health import MOST_LISTED
from gclane.repo.refs.history import whole_tips
from gclane.repo.refs.listing import list_refs
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of
from gclane.util.errors import JobFailure

# Commits that are known to be broken are asked about this many at a time, as arguments of one command.
MOST_PROBED = 200
# Each can be a walk of the whole history. Refs that are still in doubt after these count as affected.
MOST_WALKS = 200

Names = tuple[str, ...]


def of_unreadable(repo: Repository, ids: Set[ObjectId]) -> tuple[Names, Names] | None:
    """The refs and paths that need these objects, or None if no ref needs any."""
    order = ("--in-commit-order", "--reverse")
    walk = queries.objects(repo.git, *order, "--all", missing="allow-any", paths=True)
    commit = ""
    commits, paths = dict[ObjectId, None](), dict[str, None]()
    for id, path in walk.with_paths():
        if path is None:
            commit = id
        if id in ids:
            commits[commit] = paths[os.fsdecode(path or b"")] = None
    if walk.is_complete and not commits:
        return None
    # A walk ends at a tree that cannot be read, and does not start if a commit cannot.
    if commit and not walk.is_complete:
        commits[commit] = None
    return _broken_refs(repo, commits, ids), _shown(paths)


def of_missing(repo: Repository, names: Iterable[str]) -> tuple[Names, Names]:
    """The refs and paths in the names that `git fsck --name-objects` gives, such as main~2:src/file."""
    parts = [name.partition(":") for name in islice(filter(None, names), MOST_PROBED)]
    refs = _broken_refs(repo, (revision for revision, _, path in parts if revision and path))
    # Where no ref is broken, these are the reflogs or the checkout that need it.
    named = _shown(re.split(r"[~^@]", revision)[0] for revision, _, _ in parts)
    return refs or named, _shown(path for _, _, path in parts)


def _broken_refs(repo: Repository, commits: Iterable[str], unreadable: Set[ObjectId] = frozenset()) -> Names:
    """Every ref that lacks an object. Those that contain one of these broken commits need no walk."""
    broken = set[str]()
    if options := [f"--contains={commit}" for commit in islice(commits, MOST_PROBED)]:
        broken.update(*parse_listing(repo.git.attempt(*LIST_REFS, *options).stdout.read()))
    with suppress(JobFailure):  # the refs cannot be read, which is a finding of its own
        tips = {name: id for name, id in list_refs(repo).items() if id and name not in broken}
        whole = set(
            whole_tips(repo, tips.values(), trust_refs=False, unreadable=unreadable, most_walks=MOST_WALKS)
        )
        broken.update(name for name, tip in tips.items() if tip not in whole)
    return tuple(map(name_of, sorted(broken)))


def _shown(names: Iterable[str]) -> Names:
    """The first few distinct names that are not empty, each cut to fit a message."""
    distinct = dict.fromkeys(name_of(name)[-200:] for name in names)
    return tuple(islice(filter(None, distinct), MOST_LISTED))
