"""Changing refs, all at once or not at all."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from gclane.git.formats.ids import ObjectId
from gclane.repo.repository import Repository


class RefChange(NamedTuple):
    name: str
    old: ObjectId | None  # what it must hold now; None if it must not exist
    new: ObjectId | None  # None deletes it


def change_refs(repo: Repository, changes: Iterable[RefChange], reason: str) -> None:
    """Make all of the changes, or none.

    Fails if one of the refs has moved meanwhile. The caller has begun a step with `Locking.REFS`.
    """
    commands = (
        f"update {name}\0{new}\0{old or '0' * len(new)}\0" if new else f"delete {name}\0{old}\0"
        for name, old, new in changes
    )
    options = ("--no-deref", "--stdin", "-z", "-m", reason)
    repo.git("update-ref", *options, stdin=map(os.fsencode, commands), idle=False)
