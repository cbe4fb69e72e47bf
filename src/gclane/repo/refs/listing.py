"""Listing a repository's refs. Refs in files are read with no Git, because a sweep lists thousands."""

import os
import re

from gclane.git.formats.refs import LIST_REFS, Refs, parse_listing, parse_refs
from gclane.git.formats.reftable import has_reftable
from gclane.repo.repository import Repository
from gclane.util.fs import listing, read_or_empty, read_start


def list_refs(repo: Repository) -> Refs:
    """The id of each ref, by name. Symbolic refs are left out."""
    if has_reftable(repo.git_dir) or not os.path.isdir(repo.git_dir + "/refs/"):
        return parse_listing(repo.git(*LIST_REFS, idle=False).read())[0]
    # Loose ones first, as Git does: pack-refs writes packed-refs before it removes them.
    loose, symbolic = _read_loose(repo.git_dir)
    refs = parse_refs(read_or_empty(repo.git_dir + "/packed-refs")) | loose
    for name in symbolic:
        refs.pop(name, None)
    return refs


def _read_loose(git_dir: str) -> tuple[Refs, list[str]]:
    """The loose refs, and the names of the symbolic ones. A garbled ref has an empty id."""
    loose = Refs()
    symbolic: list[str] = []
    pending = ["refs"]
    while pending:
        folder = pending.pop()
        for name, entry in listing(f"{git_dir}/{folder}").items():
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{folder}/{name}")
            elif not (name.endswith(".lock") or re.search(r"^\.|[\0- \x7f]", name)):
                text = read_start(entry.path, 80).decode("latin-1")
                is_loop = text.split() == ["ref:", f"{folder}/{name}"]
                if (text.startswith("ref:") and not is_loop) or entry.is_symlink():
                    symbolic.append(f"{folder}/{name}")
                elif text or os.path.isfile(entry.path):
                    loose[f"{folder}/{name}"] = "".join(re.findall(r"^[0-9a-f]{40,64}", text))
    return loose, symbolic
