"""Repairing the files without which Git does not open a repository."""

import os
import re

from gclane.git import queries
from gclane.git.formats.reftable import REFTABLE_HEAD
from gclane.maintenance.integrity.diagnosis import cannot_open
from gclane.maintenance.integrity.skeleton import (
    DECLARES_REFTABLE,
    broken_skeleton,
    formats_on_disk,
    is_valid_head,
)
from gclane.repo.record import files as record
from gclane.repo.repository import Repository
from gclane.util.fs import read_or_empty

_MINIMAL_CONFIG = """[core]
\trepositoryformatversion = {version}
\tbare = {bare}
[gc]
\t# Set by gclane repair, since the lost config may have kept objects for longer. Remove it if it did not.
\tpruneExpire = never
"""


def repair_basics(repo: Repository, source_head: bytes) -> None:
    """Restore the folders, HEAD and config, where they are missing or broken."""
    git_dir = repo.git_dir
    formats = formats_on_disk(git_dir)
    reftable = "refstorage" in formats
    folders = ["objects", "objects/pack", "refs"]
    if reftable:
        folders.append("reftable")
    for name in folders:
        if not os.path.lexists(path := f"{git_dir}/{name}"):
            os.mkdir(path)
            os.chmod(path, os.stat(git_dir).st_mode & 0o7777)
    if any(damage.code == "head" for damage in broken_skeleton(git_dir)):
        branches = [name for name in ("main", "master") if _has_branch(git_dir, name)] or ["main"]
        choices = (record.read(git_dir, "HEAD"), source_head, f"ref: refs/heads/{branches[0]}\n".encode())
        content = REFTABLE_HEAD if reftable else next(filter(is_valid_head, choices))
        _rewrite(repo, "HEAD", content)
        as_what = "" if reftable else f", as {os.fsdecode(content).strip()}"
        repo.note("head", f"HEAD was written again{as_what}")
    saved = record.read(git_dir, "config")
    if not reftable:  # the refs may have been migrated since
        saved = DECLARES_REFTABLE.sub(b"", saved)
    minimal = _MINIMAL_CONFIG.format(
        version=int(bool(formats)), bare=str(not git_dir.endswith("/.git")).lower()
    )
    minimal += "".join(f"[extensions]\n\t{key} = {value}\n" for key, value in formats.items())
    for content, how in ((saved, "that of the last check"), (minimal.encode(), "a minimal one; review it")):
        if content and any(damage.code == "config" for damage in cannot_open(repo)):
            _rewrite(repo, "config", content)
            repo.note("config", f"config was replaced with {how}")


def repair_shallow(repo: Repository, boundaries: bytes = b"") -> None:
    """Repair the list of shallow commits.

    It drops garbled lines, and adds those `boundaries` whose commits are here without their parents.
    """
    old = read_or_empty(repo.git_dir + "/shallow")
    valid = re.compile(rb"(?m)^[0-9a-f]{%d}$" % (2 * repo.config.id_length))
    lines = valid.findall(old)
    git = repo.git.with_env({"GIT_SHALLOW_FILE": ""})
    for id, _, commit in queries.contents(
        git, {id.decode() for id in valid.findall(boundaries) if id not in lines}
    ):
        parents = re.findall(rb"(?m)^parent (\w+)$", commit.partition(b"\n\n")[0])
        if queries.absent(git, map(bytes.decode, parents)):
            lines.append(id.encode())
    if (new := b"".join(line + b"\n" for line in sorted(lines))) != b"".join(sorted(old.splitlines(True))):
        _rewrite(repo, "shallow", new or None)
        repo.note("shallow", "the list of shallow commits was written again")


def drop_dangling_alternates(repo: Repository) -> None:
    """Stop borrowing from lenders that are gone. Call it only once nothing is missing."""
    file = "objects/info/alternates"
    lines = read_or_empty(f"{repo.git_dir}/{file}").replace(b"\0", b"\n").splitlines()
    kept = [
        line
        for line in lines
        if line[:1] == b'"' or os.path.isdir(os.path.join(repo.objects, os.fsdecode(line)))
    ]
    if kept != lines:
        _rewrite(repo, file, b"".join(line + b"\n" for line in kept) or None)
        repo.note("alternates", "it no longer borrows from a lender that is gone")


def _rewrite(repo: Repository, file: str, content: bytes | None) -> None:
    record.replace_file(repo.git_dir, file, content, read_or_empty(f"{repo.git_dir}/{file}"))


def _has_branch(git_dir: str, name: str) -> bool:
    packed = f" refs/heads/{name}\n".encode() in read_or_empty(git_dir + "/packed-refs")
    return packed or os.path.exists(f"{git_dir}/refs/heads/{name}")
