"""Reusing one search for borrowers while inotify shows that nothing which it read has changed.

Without this, a sweep would search the whole root for each repository that expires something.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from gclane.repo.root.borrowers import BorrowerSearch, find_borrowers
from gclane.repo.root.names import is_git_dir
from gclane.repo.root.walk import INTERNAL
from gclane.util.fs import listing
from gclane.util.units import MINUTE
from gclane.util.watch import Change, Watch

# One gc searches up to three times. Only a run of gcs is worth the watches.
PLAIN_SEARCHES = 3
# Then the watches are given back, and what inotify does not report is seen.
KEPT_SECONDS = 10 * MINUTE
# The names by which a folder is a Git folder or a worktree, or borrows.
_DECISIVE = frozenset({"HEAD", "config", "objects", "refs", ".git", "info", "pack", "alternates", ""})

Folder = tuple[str, bool]  # its path, and whether it is an object folder or in one


class BorrowerCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._key: object = None
        self._searches = 0
        self._found = BorrowerSearch()
        self._watch: Watch[Folder] | None = None

    def find(self, root: str, lenders: tuple[str, ...], check: Callable[[], None]) -> BorrowerSearch:
        """Like `find_borrowers`, but it reuses the last search if that is watched and still holds."""
        with self._lock:
            if self._key != (key := (root, lenders)):
                self._reset(key)
            with suppress(OSError):
                if self._watch and not any(map(self._matters, self._watch.changes())):
                    return self._found
            self._stop_watching()
            self._searches += 1
            if self._searches <= PLAIN_SEARCHES:
                return find_borrowers(root, lenders, check)
            return self._search_and_watch(root, lenders, check)

    def _search_and_watch(
        self, root: str, lenders: tuple[str, ...], check: Callable[[], None]
    ) -> BorrowerSearch:
        """Search, and watch each folder that is read. Only a search that left no doubt is reused."""
        watch: Watch[Folder] | None = None

        def reading(folder: str, holds_objects: bool) -> None:
            nonlocal watch
            folders = [folder, folder + "/info", folder + "/pack"] if holds_objects else [folder]
            try:
                for each in folders:
                    if watch:
                        watch.add(each, (each, holds_objects), writes=each.endswith("/info"))
            except OSError:  # each search is then a whole one
                if watch:
                    watch.close()
                watch = None

        with suppress(OSError):
            watch = Watch(root)
        self._found = found = find_borrowers(root, lenders, check, reading)
        if watch and not (found.error or found.dangling or found.unmatched or found.former or found.moved):
            self._watch = watch
            self._timer = threading.Timer(KEPT_SECONDS, self._expire, [watch])
            self._timer.daemon = True
            self._timer.start()
        elif watch:
            watch.close()
        return found

    def _matters(self, change: Change[Folder]) -> bool:
        """Whether a change could alter the result of the search."""
        folder, holds_objects = change.tag
        name = change.name
        path = f"{folder}/{name}"
        if name in _DECISIVE or os.path.islink(path):
            return True
        if holds_objects or not change.is_folder:  # a link that has gone can only have ended a loan
            return False
        return not (name in INTERNAL and is_git_dir(listing(folder)))

    def _expire(self, watch: Watch[Folder]) -> None:
        with self._lock:
            if self._watch is watch:
                self._reset(None)

    def _reset(self, key: object) -> None:
        self._key, self._searches = key, 0
        self._stop_watching()

    def _stop_watching(self) -> None:
        if self._watch:
            self._timer.cancel()
            self._watch.close()
        self._watch = None


BORROWERS = BorrowerCache()
