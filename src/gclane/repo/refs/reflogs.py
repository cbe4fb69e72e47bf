"""The moves of refs that reflogs remember, also from before gclane came."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from gclane.repo.repository import Repository
from gclane.util.fs import read_or_empty


class Move(NamedTuple):
    ref: str
    old: str
    new: str
    at: float


def entries(repo: Repository, *options: str) -> list[tuple[str, str, str]]:
    """Newest first: each entry's new id, its log, and what Git puts between the braces of NAME@{...}."""
    # A signature would be checked by a program that the config names.
    listed = repo.git.attempt(
        "log", "--walk-reflogs", "--no-show-signature", "--format=%H %gD", *options, "--"
    )
    return re.findall(r"(?m)^(\w+) (.*)@\{(\d+)\}$", os.fsdecode(listed.stdout.read()))


def moves(repo: Repository) -> Iterator[Move]:
    """The moves that the reflogs hold, from files or from a reftable."""
    if os.path.lexists(repo.git_dir + "/reftable"):
        # Git prints only an entry's new id, and the entry before it has the old one.
        dated = sorted(entries(repo, "--glob=refs/*", "--date=unix"), key=lambda entry: entry[1])
        for (new, ref, at), (old, earlier_ref, _) in pairwise(dated):
            if ref == earlier_ref:
                yield Move(ref, old, new, float(at))
        return
    for folder, _, names in os.walk(repo.git_dir + "/logs"):
        for path in (f"{folder}/{name}" for name in names):
            text = os.fsdecode(read_or_empty(path))
            ref = path.removeprefix(repo.git_dir + "/logs/")
            for old, new, at in re.findall(
                r"(?m)^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) [^>\n]*> (\d{1,10}) ", text
            ):
                yield Move(ref, old, new, float(at))


def renames(repo: Repository) -> list[tuple[str, str]]:
    """The branches that were renamed, as their reflogs tell: each old name, with the tip that it had."""
    options = ("--walk-reflogs", "--no-show-signature", "--format=%H %gs", "--grep-reflog=^Branch: renamed ")
    listed = os.fsdecode(repo.git.attempt("log", *options, "--branches", "--", idle=False).stdout.read())
    return [(name, tip) for tip, name in re.findall(r"(?m)^(\w+) Branch: renamed (\S+) to ", listed)]
