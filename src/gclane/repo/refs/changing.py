"""Changing refs, all at once or not at all."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from gclane.git.formats.ids import ObjectId
from gclane.git.formats.refs import Refs, format_refs, parse_refs
from gclane.git.formats.reftable import has_reftable
from gclane.repo.record.files import replace_file
from gclane.repo.refs.listing import list_refs
from gclane.repo.repository import Repository
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import read_or_empty

# Git writes and syncs a file for each new ref: a second and 4 MB for so many.
MANY_REFS = 1000
# Names that Git is sure to allow. It is left to judge any other.
_PLAIN_NAME = re.compile(r"refs(/\w([\w+-]|\.(?!lock(/|$))\w)*)+")


class RefChange(NamedTuple):
    name: str
    old: ObjectId | None  # what it must hold now; None if it must not exist
    new: ObjectId | None  # None deletes it


def change_refs(repo: Repository, changes: Iterable[RefChange], reason: str) -> None:
    """Make all of the changes, or none.

    Fails if one of the refs has moved meanwhile. The caller has begun a step with `Locking.REFS`.
    """
    changes = list(changes)
    if len(changes) > MANY_REFS and _can_be_packed(repo, changes):
        _add_to_packed_refs(repo, {name: new for name, _, new in changes if new})
        return
    commands = (
        f"update {name}\0{new}\0{old or '0' * len(new)}\0" if new else f"delete {name}\0{old}\0"
        for name, old, new in changes
    )
    options = ("--no-deref", "--stdin", "-z", "-m", reason)
    repo.git("update-ref", *options, stdin=map(os.fsencode, commands), idle=False)


def _can_be_packed(repo: Repository, changes: list[RefChange]) -> bool:
    in_files = not (has_reftable(repo.git_dir) or os.path.islink(repo.git_dir + "/packed-refs"))
    return in_files and all(new and not old and _PLAIN_NAME.fullmatch(name) for name, old, new in changes)


def _add_to_packed_refs(repo: Repository, refs: Refs) -> None:
    """Make new refs, under Git's lock. One that a push makes meanwhile is a file, and so wins."""
    old = read_or_empty(repo.git_dir + "/packed-refs")
    if not refs.keys().isdisjoint(list_refs(repo)):
        raise JobFailure(ErrorCode.BUSY, "One of those refs has just been made.", "Ask again.")
    # With no header, Git takes the lines for unsorted and unpeeled, and its next pack-refs sees to both.
    replace_file(repo.git_dir, "packed-refs", format_refs(parse_refs(old) | refs), old, keep=False)
    repo.git.attempt("pack-refs", idle=False)
