"""Repairing what a checkout or a worktree keeps in the Git folder: its HEAD and its index."""

import os
import re

from gclane.git import queries
from gclane.git.formats.reftable import has_reftable
from gclane.maintenance.integrity.skeleton import is_valid_head
from gclane.repo.record.files import replace_file, set_aside
from gclane.repo.refs.history import whole_tips
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of
from gclane.util.fs import listing, read_or_empty


def repair_heads(repo: Repository, *, give_up: bool = False) -> None:
    """Set a worktree's garbled HEAD to the last whole commit in its reflog.

    To `give_up` is to do the same for any detached HEAD whose history is not whole.
    """
    if has_reftable(repo.git_dir):
        return
    for folder in _checkouts(repo):
        old = read_or_empty(f"{repo.git_dir}/{folder}HEAD")
        if is_valid_head(old) and (old.startswith(b"ref:") or not give_up or _is_whole(repo, old.strip())):
            continue
        logged = re.findall(rb"(?m)^\w+ (\w+) ", read_or_empty(f"{repo.git_dir}/{folder}logs/HEAD"))[::-1]
        new = next((id for id in dict.fromkeys(logged) if _is_whole(repo, id)), None)
        if new or give_up:
            new = new or b"ref: refs/heads/main"
            replace_file(repo.git_dir, folder + "HEAD", new + b"\n", old)
            repo.note("head", f"{name_of(folder)}HEAD was written again, as {new.decode()}")


def give_up_staged(repo: Repository) -> None:
    """Make each index that names a missing object again from its HEAD. The checked-out files stay."""
    for folder in _checkouts(repo):
        git = repo.git.with_env({"GIT_DIR": f"./{folder}"})
        has_index = os.path.exists(f"{repo.git_dir}/{folder}index")
        if has_index and not queries.connectivity(git, "--single-worktree", "--indexed-objects").is_complete:
            set_aside(repo.git_dir, [folder + "index"])
            git.attempt("read-tree", "HEAD")
            repo.note("index", f"{name_of(folder)}index was made again from HEAD, so stage its changes again")


def _checkouts(repo: Repository) -> list[str]:
    """The folders, below the Git folder, that can have a HEAD and an index. The first is itself."""
    return ["", *(f"worktrees/{name}/" for name in listing(repo.git_dir + "/worktrees"))]


def _is_whole(repo: Repository, id: bytes) -> bool:
    return bool(whole_tips(repo, [id.decode()], trust_refs=False))
