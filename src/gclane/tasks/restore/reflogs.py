"""The moves of refs that reflogs remember, also from before gclane came."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from gclane.fs import head
from gclane.repo.repository import Repository


class Move(NamedTuple):
    ref: str
    old: str
    new: str
    at: float


def moves(repo: Repository) -> Iterator[Move]:
    if os.path.lexists(repo.git_dir + "/reftable"):
        # Git prints only an entry's new id, and the entry before it has the old one.
        options = (
            "--walk-reflogs",
            "--glob=refs/*",
            "--no-commit-header",
            "--date=unix",
            "--format=%H %gD",
            "--",
        )
        listed = os.fsdecode(repo.git.attempt("rev-list", *options).stdout.read())
        entries = sorted(re.findall(r"(?m)^(\w+) (refs/.*)@\{(\d+)\}$", listed), key=lambda entry: entry[1])
        for (new, ref, at), (old, earlier_ref, _) in pairwise(entries):
            if ref == earlier_ref:
                yield Move(ref, old, new, float(at))
        return
    for folder, _, names in os.walk(repo.git_dir + "/logs/refs"):
        for path in (f"{folder}/{name}" for name in names):
            text, ref = os.fsdecode(head(path, -1)), path.removeprefix(repo.git_dir + "/logs/")
            for old, new, at in re.findall(
                r"(?m)^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) [^>\n]*> (\d{1,10}) ", text
            ):
                yield Move(ref, old, new, float(at))
