"""Keeping the `shallow` file in step with limbo: a commit's line leaves and returns with the commit."""

import os

from gclane.git import queries
from gclane.git.formats.ids import as_lines
from gclane.repo.record.files import replace_file
from gclane.repo.repository import Repository
from gclane.util.fs import read_or_empty

_FILE = "shallow"


def drop_expired(repo: Repository) -> None:
    """Move the lines of commits that are gone from `shallow` to limbo.

    Git would otherwise tell a server that it has these commits.
    """
    lines = read_or_empty(f"{repo.git_dir}/{_FILE}").splitlines(keepends=True)
    if gone := list(as_lines(queries.absent(repo.git, (os.fsdecode(line).strip() for line in lines)))):
        with open(f"{repo.limbo}/{_FILE}", "ab") as saved:
            saved.writelines(gone)
            saved.flush()
            os.fsync(saved)
        _rewrite(repo, lines, [line for line in lines if line not in gone])


def restore_saved(repo: Repository) -> None:
    """Put the lines that limbo has saved back into `shallow`.

    Call it before the commits return, because without its line a commit lacks its parents.
    """
    lines = read_or_empty(f"{repo.git_dir}/{_FILE}").splitlines(keepends=True)
    saved = {
        line
        for line in read_or_empty(f"{repo.limbo}/{_FILE}").splitlines(keepends=True)
        if line[-1:] == b"\n"
    }
    if saved.difference(lines):
        _rewrite(repo, lines, sorted(saved.union(lines)))


def _rewrite(repo: Repository, old: list[bytes], new: list[bytes]) -> None:
    replace_file(repo.git_dir, _FILE, b"".join(new) or None, b"".join(old), keep=False)
