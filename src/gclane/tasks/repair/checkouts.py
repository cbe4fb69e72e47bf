"""Repairing what a checkout or a worktree keeps in the Git folder: its HEAD and its index."""

import os
import re

from gclane.fs import head, listing
from gclane.git.command import NO_GRAPH
from gclane.repo.history import whole_tips
from gclane.repo.names import name_of
from gclane.repo.record import replace_file, set_aside
from gclane.repo.reftables import has_reftable
from gclane.repo.repository import Repository
from gclane.tasks.check.basics import is_valid_head


def repair_heads(repo: Repository, *, give_up: bool = False) -> None:
    """Set a worktree's garbled HEAD to the last whole commit in its reflog.

    To `give_up` is to do the same for any detached HEAD whose history is not whole.
    """
    for folder in () if has_reftable(repo.git_dir) else _checkouts(repo):
        old = head(f"{repo.git_dir}/{folder}HEAD", -1)
        if is_valid_head(old) and (old.startswith(b"ref:") or not give_up or _is_whole(repo, old.strip())):
            continue
        logged = re.findall(rb"(?m)^\w+ (\w+) ", head(f"{repo.git_dir}/{folder}logs/HEAD", -1))[::-1]
        new = next((id for id in dict.fromkeys(logged) if _is_whole(repo, id)), None)
        if new or give_up:
            new = new or b"ref: refs/heads/main"
            replace_file(repo.git_dir, folder + "HEAD", new + b"\n", old)
            repo.note("head", f"{name_of(folder)}HEAD was written again, as {new.decode()}")


def give_up_staged(repo: Repository) -> None:
    """Make each index that names a missing object again from its HEAD. The checked-out files stay."""
    for folder in _checkouts(repo):
        own = f"--git-dir=./{folder}"
        walk = (own, "rev-list", "--objects", "--quiet", "--single-worktree", "--indexed-objects", "--")
        if (
            os.path.exists(f"{repo.git_dir}/{folder}index")
            and repo.git.attempt(*walk, config=NO_GRAPH).status
        ):
            set_aside(repo.git_dir, [folder + "index"])
            repo.git.attempt(own, "read-tree", "HEAD")
            repo.note("index", f"{name_of(folder)}index was made again from HEAD, so stage its changes again")


def _checkouts(repo: Repository) -> list[str]:
    return ["", *(f"worktrees/{name}/" for name in listing(repo.git_dir + "/worktrees"))]


def _is_whole(repo: Repository, id: bytes) -> bool:
    return bool(whole_tips(repo, [id + b"\n"], trust_refs=False))
