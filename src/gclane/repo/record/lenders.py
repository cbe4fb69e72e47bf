"""The lenders that a borrower is known to have had.

It may still need one when its alternates are lost, or lead to another repository that has taken the name.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from gclane.repo.record import files as record
from gclane.repo.record.files import RECORD
from gclane.util.fs import remove, status_of
from gclane.util.units import MIB

LENDERS = "lenders.json"


class Lender(NamedTuple):
    """An object folder. Its inode follows a rename, and tells it from the next folder at that path."""

    path: str
    inode: int

    @property
    def has_moved(self) -> bool:
        return self not in _identified([self.path])


def note_lenders(git_dir: str, paths: list[str]) -> None:
    """Record the present lenders beside the former ones."""
    _write(git_dir, _identified(paths) + former_lenders(git_dir, paths))


def note_whole_with(git_dir: str, paths: list[str]) -> None:
    """Record that the repository is whole with these lenders alone, which forgets the former ones."""
    _write(git_dir, _identified(paths))


def former_lenders(git_dir: str, present: Iterable[str]) -> list[Lender]:
    """The lenders on record that are not among the present ones."""
    with suppress(TypeError, ValueError):
        stored = record.read_json(git_dir, LENDERS, MIB).get("lenders", ())
        inodes = {lender.inode for lender in _identified(present)} if stored else set()
        return [Lender(str(path), int(inode)) for path, inode in stored if int(inode) not in inodes]
    return []


def _identified(paths: Iterable[str]) -> list[Lender]:
    return [
        Lender(path, status.st_ino) for path in paths if os.path.isdir(path) and (status := status_of(path))
    ]


def _write(git_dir: str, lenders: list[Lender]) -> None:
    if lenders:
        record.write_json(git_dir, LENDERS, {"lenders": lenders})
    else:
        remove(f"{git_dir}/{RECORD}/{LENDERS}")
