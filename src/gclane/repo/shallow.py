"""Keeping the `shallow` file in step with limbo: a commit's line leaves and returns with the commit."""

import os

from gclane.fs import head
from gclane.repo.record import replace_file
from gclane.repo.refs import absent
from gclane.repo.repository import Repository

_FILE = "shallow"


def drop_expired(repo: Repository) -> None:
    """Git would otherwise tell a server that it has these commits."""
    lines = head(f"{repo.git_dir}/{_FILE}", -1).splitlines(keepends=True)
    if gone := lines and absent(repo.git, lines):
        with open(f"{repo.limbo}/{_FILE}", "ab") as saved:
            saved.writelines(gone)
            saved.flush()
            os.fsync(saved)
        _rewrite(repo, lines, [line for line in lines if line not in gone])


def restore_saved(repo: Repository) -> None:
    """Before the commits return, because without its line a commit lacks its parents."""
    lines = head(f"{repo.git_dir}/{_FILE}", -1).splitlines(keepends=True)
    saved = {
        line for line in head(f"{repo.limbo}/{_FILE}", -1).splitlines(keepends=True) if line[-1:] == b"\n"
    }
    if saved.difference(lines):
        _rewrite(repo, lines, sorted(saved.union(lines)))


def _rewrite(repo: Repository, old: list[bytes], new: list[bytes]) -> None:
    replace_file(repo.git_dir, _FILE, b"".join(new) or None, b"".join(old), keep=False)
