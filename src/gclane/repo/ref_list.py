"""Listing a repository's refs. Refs in files are read with no Git, because a sweep lists thousands."""

import os
import re

from gclane.fs import head, listing
from gclane.repo.reftables import has_reftable
from gclane.repo.repository import Repository

Refs = dict[str, str]  # name: id. The id is empty for a ref whose file is broken.
_LINE = re.compile(r"(?m)^([0-9a-f]{40,64}) (refs/.*)")


def list_refs(repo: Repository) -> Refs:
    """Symbolic refs are left out."""
    if has_reftable(repo.git_dir) or not os.path.isdir(repo.git_dir + "/refs/"):
        line = "%(if)%(symref)%(then)%(else)%(objectname) %(refname)%(end)"
        return parse_refs(repo.git("for-each-ref", f"--format={line}", idle=False).read())
    # Loose ones first, as Git does: pack-refs writes packed-refs before it removes them.
    loose, pending, symbolic = Refs(), ["refs"], list[str]()
    while pending:
        folder = pending.pop()
        for name, entry in listing(f"{repo.git_dir}/{folder}").items():
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{folder}/{name}")
            elif not (name.endswith(".lock") or re.search(r"^\.|[\0- \x7f]", name)):
                text = head(entry.path, 80).decode("latin-1")
                is_loop = text.split() == ["ref:", f"{folder}/{name}"]
                if (text.startswith("ref:") and not is_loop) or entry.is_symlink():
                    symbolic.append(f"{folder}/{name}")
                elif text or os.path.isfile(entry.path):
                    loose[f"{folder}/{name}"] = "".join(re.findall(r"^[0-9a-f]{40,64}", text))
    refs = parse_refs(head(repo.git_dir + "/packed-refs", -1)) | loose
    for name in symbolic:
        refs.pop(name, None)
    return refs


def parse_refs(text: bytes) -> Refs:
    return {name: id for id, name in _LINE.findall(os.fsdecode(text))}


def format_refs(refs: Refs) -> bytes:
    return os.fsencode("".join(f"{id} {name}\n" for name, id in refs.items()))
