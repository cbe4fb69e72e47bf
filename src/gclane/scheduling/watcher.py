"""Watching a root with inotify, so that a server looks only at what has changed.

Once a change may have been missed, all watches are given back and `trouble` says why. The schedule then
scans, as it would with no inotify, and tries again now and then.
"""

import errno
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from gclane.repo.record.files import RECORD
from gclane.repo.root.names import Repo, path_of
from gclane.repo.root.walk import may_hold_repos
from gclane.util.fs import is_within, listing
from gclane.util.loop import Loop
from gclane.util.units import MINUTE
from gclane.util.watch import Change, Watch

log = logging.getLogger("gclane")

# Every push, fetch and gc adds or renames a file in one of these, or in a folder below refs.
WATCHED = ("", "objects", "objects/pack", "reftable")
# Events are read in batches, because a push or a gc causes hundreds. The kernel holds 16,384.
BATCH_SECONDS = 0.02
# A push, a fork or a deletion is a burst of changes, and is looked at once it is over: a file that gclane
# wrote into a repository would fail its deletion. One that is never quiet is still looked at.
QUIET_SECONDS, LONGEST_BURST = 0.2, 3.0
# Only so that a watch which was given up is closed in the end.
LONGEST_READ = 10 * MINUTE
_TRANSIENT_ERRORS = (errno.EOVERFLOW, errno.ESTALE)
# By these a folder becomes a repository, or stops being one.
_DECISIVE = frozenset({"", "HEAD", "config", "objects", "refs", ".git"})
# A job's end has its repository looked at anyway, and a look at limbo takes the locks.
_OUR_FILES = (RECORD, "gc.pid", "maintenance.lock")


# What is watched: a repository, whose parts are the folders in its Git folder, or another folder by its path.
Watched = Repo | str


def _path_of(watched: Watched, part: str) -> str:
    return watched if isinstance(watched, str) else watched.git_dir + part


class Changed(NamedTuple):
    """A burst of changes in a repository's folder, or in one that may hold repositories."""

    repo: str | None  # by name; None if repositories may have come or gone at or below it
    first: float
    last: float

    @property
    def settled_at(self) -> float:
        return min(self.last + QUIET_SECONDS, self.first + LONGEST_BURST)


class Watcher:
    """Collects the changes below a root. `notify` is called when there is something new to see to."""

    def __init__(self, root: str, notify: Callable[[], None]) -> None:
        self.trouble: str | None = None
        self.observers: list[Callable[[Change[Watched]], None]] = []
        self.loop = Loop("watcher", self._read)
        self._root, self._notify = root, notify
        self._watch: Watch[Watched] | None = None
        self._lock = threading.RLock()
        self._changed: dict[str, Changed] = {}  # by path
        self._may_restart = False

    @property
    def is_watching(self) -> bool:
        return self._watch is not None

    @property
    def may_restart(self) -> bool:
        """Whether to try inotify again at once, as after an overflow or a new mount.

        A limit or a file system is tried again after hours.
        """
        return self._may_restart

    def start_watching(self) -> None:
        """Start inotify if it is not running. Call this before a whole scan, which adds every folder."""
        with self._lock:
            self._may_restart = False
            try:
                self._watch = self._watch or Watch(self._root)
            except OSError as error:
                self._give_up(error)
        self.loop.wake()

    def scanned(self) -> None:
        """Note that a whole scan is over. If inotify lasted through it, the trouble has ended."""
        if self._watch and self.trouble:
            self.trouble = None
            log.info("watching %s with inotify again", self._root)

    def add_folder(self, path: str) -> None:
        self._add(path, path)

    def add_repo(self, repo: Repo) -> None:
        for below in WATCHED:
            self._add(f"{repo.git_dir}/{below}".rstrip("/"), repo)
        self._add_tree(repo.git_dir + "/refs", repo)

    def mark(self, name: str) -> None:
        """Count a repository as changed."""
        with self._lock:
            self._mark(f"{self._root}/{path_of(name)}", name)
        self._notify()

    def take(self) -> tuple[dict[str, Changed], float]:
        """Remove and return the changes that have settled, and when the next will have."""
        with self._lock:
            now = time.monotonic()
            settled = {path: each for path, each in self._changed.items() if each.settled_at <= now}
            self._changed = {path: each for path, each in self._changed.items() if path not in settled}
            return settled, min((each.settled_at for each in self._changed.values()), default=math.inf)

    def _mark(self, path: str, repo: str | None) -> None:
        """Start or extend the burst of changes at a path. A `repo` of None holds for the whole burst."""
        now = time.monotonic()
        path = path.removesuffix("/.git")
        known = self._changed.get(path, Changed(repo, now, now))
        self._changed[path] = Changed(known.repo and repo, known.first, now)

    def _add_tree(self, path: str, repo: Repo) -> None:
        """Watch a folder and every folder below it."""
        pending = [path]
        while pending and self._watch:
            path = pending.pop()
            self._add(path, repo)
            with suppress(OSError):  # its survey reports that
                pending += (
                    entry.path for entry in listing(path).values() if entry.is_dir(follow_symlinks=False)
                )

    def _add(self, path: str, watched: Watched) -> None:
        with self._lock:
            try:
                if self._watch:
                    self._watch.add(path, watched, path.removeprefix(_path_of(watched, "")), touches=True)
            except PermissionError:  # its parent reports a change of mode
                pass
            except OSError as error:
                self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        """Give back all watches, and note why."""
        if self.trouble != error.strerror:
            log.warning("inotify is given up, and the root is scanned instead: %s", error.strerror)
        if self._watch:
            self._watch.forget(lambda *_: True)
        self._watch = None
        self.trouble = error.strerror
        self._may_restart = error.errno in _TRANSIENT_ERRORS
        self._notify()

    def _read(self) -> float | None:
        """Wait for a batch of events, and note each."""
        if not (watch := self._watch):
            return None
        watch.wait(LONGEST_READ)
        with self._lock:
            known = len(self._changed)
            try:
                if watch is self._watch:  # it may have been given up during the wait
                    for change in watch.changes():
                        self._note(change)
            except OSError as error:
                self._give_up(error)
            if len(self._changed) > known:
                self._notify()
        return BATCH_SECONDS

    def _note(self, change: Change[Watched]) -> None:
        """Pass one event to the observers, and mark the repository or the folder that it changes."""
        folder, repo = _path_of(change.tag, change.part), change.tag
        name = change.name
        path = f"{folder}/{name}".rstrip("/")
        for observer in self.observers:
            observer(change)
        if not isinstance(repo, Repo):
            if name in _DECISIVE:
                self._mark(folder, None)
            elif change.is_folder and may_hold_repos(name):
                self._mark(path, None)
                if change.is_moved and self._watch and not os.path.lexists(path):
                    self._watch.forget(lambda *watched: is_within(_path_of(*watched), path))
        elif is_within(folder, repo.git_dir + "/refs"):
            self._mark(repo.git_dir, repo.name)
            if change.is_folder and name and not (change.is_gone or change.is_touched):
                self._add_tree(path, repo)
        elif not name.startswith(_OUR_FILES):
            is_decisive = path.removeprefix(repo.git_dir).lstrip("/") in _DECISIVE.union(WATCHED)
            self._mark(repo.git_dir, None if is_decisive else repo.name)
