"""Forks that were made by copying a parent's object files, as `git clone` of a local path and Gitea do.

Such a fork has its parent's unreachable objects too. It can also miss an object that moves while it is
being made, and Git does not notice.
"""

import os
import re
import stat
import time
from contextlib import suppress

from gclane.git.owner import LARGEST_FILE
from gclane.repo.record.files import RECORD
from gclane.repo.repository import Repository
from gclane.repo.root.borrowers import aliases
from gclane.repo.root.names import name_of, resolve
from gclane.repo.survey import FAN_OUTS, FIRST_LOCKED, FORK_UNCHECKED, LAST_LOCKED
from gclane.util.errors import NotFound
from gclane.util.fs import listing, modified, read_start, stamp, status_of

_COPIED = "copied"
_ORIGIN = re.compile(rb'(?m)^\[remote "origin"\]\n\turl = "?(/.*?)"?$')


def parent_of(repo: Repository) -> str | None:
    """The Git folder that it was cloned from, if that is on this box and has the same owner."""
    if not (path := _origin(repo)):
        return None
    in_container = aliases(path + "/objects", repo.policy.root) if repo.policy.root else ()
    for place in (path, *map(os.path.dirname, in_container)):
        with suppress(NotFound, OSError):
            git_dir = resolve(None, name_of(place)).git_dir
            if git_dir != repo.git_dir and os.stat(git_dir).st_uid == os.stat(repo.git_dir).st_uid:
                return git_dir
    return None


def may_be_a_copy(repo: Repository) -> bool:
    """Whether unreachable objects in it may have come from another repository, and so be another's."""
    if os.path.exists(f"{repo.git_dir}/{RECORD}/{_COPIED}") or os.path.islink(repo.objects):
        return True
    if _origin(repo):
        return True
    # Every file is asked, since those that were pushed later are its own.
    folders = ["pack", *FAN_OUTS.intersection(listing(repo.objects))]
    files = (
        status_of(entry.path) for name in folders for entry in listing(f"{repo.objects}/{name}").values()
    )
    return any(file and stat.S_ISREG(file.st_mode) and file.st_nlink > 1 for file in files)


def note_first_sight(repo: Repository) -> None:
    """Record what only a new fork shows, before a repack or an edit of its config hides it."""
    if may_be_a_copy(repo):
        stamp(f"{repo.git_dir}/{RECORD}/{_COPIED}", time.time())
        _note_if_copied_during_gc(repo)


def _note_if_copied_during_gc(repo: Repository) -> None:
    """Have the next gc check it, if gclane was at work in its parent."""
    if parent := parent_of(repo):
        first, last = (modified(f"{parent}/{RECORD}/{name}") for name in (FIRST_LOCKED, LAST_LOCKED))
        if os.path.lexists(parent + "/gc.pid"):
            last = time.time()
        # A clone makes some of these before it copies, and writes the refs after.
        entries = [*listing(repo.git_dir).values(), *listing(repo.git_dir + "/refs").values()]
        made = [modified(entry.path) for entry in entries if not entry.name.startswith(RECORD)]
        in_doubt = 0 < first <= max(made) and min(made) <= last
    else:  # it has been renamed since, if it was there at all
        in_doubt = (origin := _origin(repo)) is not None and not os.path.lexists(origin)
    if in_doubt:
        stamp(f"{repo.git_dir}/{RECORD}/{FORK_UNCHECKED}", time.time())


def _origin(repo: Repository) -> str | None:
    """The local path that it was cloned from."""
    origin = _ORIGIN.search(read_start(repo.git_dir + "/config", LARGEST_FILE))
    return os.fsdecode(origin[1]) if origin else None
