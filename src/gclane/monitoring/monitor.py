"""Watching for gcs outside the queue: configs that let Git start one, and processes that run one."""

import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil

from gclane.doctor import autogc
from gclane.doctor.config_edits import JOURNAL
from gclane.git.running import process_ids, running_git
from gclane.repo.debris import STAGED
from gclane.repo.root.names import Repo, name_of
from gclane.repo.root.walk import readable_repositories
from gclane.scheduling.watcher import Watched, Watcher
from gclane.settings import Settings
from gclane.state import state_folder
from gclane.util.errors import Note
from gclane.util.fs import is_within
from gclane.util.loop import Loop
from gclane.util.text import plural
from gclane.util.units import DAY, show_duration
from gclane.util.watch import Change

log = logging.getLogger("gclane")

# A look lists /proc and reads only what is new. With inotify, it is taken only while something happens.
LOOK_SECONDS = 1.0
# Configs are read again when one has changed, but on a large root in no more than this share of the time,
CHECK_SHARE = 0.001
# and, for included files and where there is no inotify, after this many times `scan_every`.
CHECK_EVERY_SCANS, WATCHED_CHECK_EVERY_SCANS = 5, 1440
# What git repack names a new pack before it puts it in place.
_REPACKED = re.compile(r"\.tmp-\d+-pack-.*\.pack")
# A nightly cron job stays in view until it runs again.
REMEMBERED = DAY
# gclane runs none of these: it drives pack-objects itself.
_COLLECTORS = ("gc", "repack", "maintenance", "prune")


class _Sighting(NamedTuple):
    """A Git process that collects or packs in the root, and that this process did not start."""

    repo: str
    text: str
    foreign: bool  # otherwise it is another gclane's, which is harmless unless it overlaps a job of ours


class Monitor:
    """Notices when Git's own gc is on, and counts the gcs that gclane did not start."""

    def __init__(
        self,
        settings: Settings,
        heavy_job: Callable[[], str | None] = lambda: None,
        watcher: Watcher | None = None,
    ) -> None:
        """`heavy_job` names the job for which this process holds the box lock, if any."""
        assert settings.root
        self._settings, self._root, self._watcher = settings, settings.root, watcher
        self.foreign_gcs = self.overlaps = 0
        self._auto_gc: Note | None = None
        self._last_gc: tuple[float, str] | None = None  # the last foreign one: when, and what it was
        self._known_pids: set[int] = set()
        self._new_pids: set[int] = set()
        self._running: dict[int, _Sighting] = {}
        self._heavy_job = heavy_job
        self._overlapped = ""  # the last job that was counted as an overlap
        self._locked: set[str] = set()  # repositories with a gc.pid that no gclane has claimed
        self._seen_at: dict[str, float] = {}  # when a foreign gc that was counted was last known to run there
        self._counting, self._checking = threading.Lock(), threading.Lock()
        self._files = {str(state_folder(settings.state, settings.root) / JOURNAL): 0.0}  # with their mtimes
        self._checked_at = self._may_check_at = self._looked_at = -math.inf
        self._config_changed = self._saw_change = False
        self.loop = Loop("monitor", self._step)
        if watcher:
            watcher.observers.append(self._observe)

    @property
    def auto_gc_on(self) -> bool:
        self._recheck_if_edited()
        return self._auto_gc is not None

    def alerts(self) -> list[Note]:
        self._recheck_if_edited()
        auto_gc = self._auto_gc
        notes = [auto_gc] if auto_gc else []
        if self._last_gc and (age := time.monotonic() - self._last_gc[0]) < REMEMBERED:
            message = (
                f"{plural(self.foreign_gcs, 'gc')} ran that gclane did not start; the last, "
                f"{show_duration(age)} ago, was {self._last_gc[1]}. Check gclane doctor, cron and timers."
            )
            notes.append(Note("foreign-gc", message))
        return notes

    def check_configs(self) -> None:
        """Read the configs, and note whether they let a push start Git's own gc."""
        started = time.monotonic()
        self._config_changed = False
        files = {path: _mtime(path) for path in self._files}
        repos = list(readable_repositories(self._root))  # the catalogue reports those
        pushers = autogc.examine(self._settings, repos)
        self._files = {each.gitconfig: _mtime(each.gitconfig) for each in pushers if each.gitconfig} | files
        self._checked_at = started
        self._may_check_at = started + (time.monotonic() - started) / CHECK_SHARE
        pushers = [each for each in pushers if each.on]
        count = sum(len(pusher.repos) for pusher in pushers)
        where = f"in {plural(count, 'repository')}" if count else "for repositories to come"
        message = f"Git's own gc is on {where}, so a push can start a second gc. Run gclane doctor --fix."
        if pushers and not self._auto_gc:
            log.warning("%s", message)
        elif self._auto_gc and not pushers:
            log.info("Git's own gc is off now")
        self._auto_gc = Note("auto-gc", message) if pushers else None

    def check_processes(self) -> None:
        """Look for new gc processes in the root. Count the foreign ones, and any overlap with our job."""
        job = self._heavy_job()
        pids = process_ids()
        busy = {sighting.repo for sighting in self._running.values() if sighting.foreign}
        self._running = {pid: sighting for pid, sighting in self._running.items() if pid in pids}
        # Each is read twice, since the first look may come between its fork and its exec.
        new = pids - self._known_pids
        for pid in sorted((new | (self._new_pids & pids)) - self._running.keys()):
            if sighting := self._identify(pid):
                self._running[pid] = sighting
                # Maintenance, its gc and that one's repack are one event.
                if sighting.foreign and sighting.repo not in busy:
                    busy.add(sighting.repo)
                    self._count(sighting.repo, sighting.text)
        if self._watcher:
            with self._counting:
                running = (each.repo for each in self._running.values() if each.foreign)
                self._seen_at |= dict.fromkeys(running, time.monotonic())
        self._known_pids, self._new_pids = pids, new
        if job and self._running and job == self._heavy_job():
            self._count_overlap(job, next(iter(self._running.values())).text)

    def _observe(self, change: Change[Watched]) -> None:
        """Note a change that inotify reports, and count a foreign gc if it shows one.

        Git's files show a gc that was too short for a look at the processes, or is another user's.
        """
        repo, name = change.tag if isinstance(change.tag, Repo) else None, change.name
        self._config_changed |= name in ("config", "config.worktree") or (repo is None and change.is_folder)
        if not self._saw_change:
            self._saw_change = True
            self.loop.wake()
        if repo and name == "gc.pid":
            if change.is_gone and repo.name in self._locked:
                self._count(repo.name, f"git gc in {repo.name}")
            if change.is_gone or change.is_touched:
                self._locked.discard(repo.name)
            else:
                self._locked.add(repo.name)
        elif repo and _REPACKED.fullmatch(name) and change.is_gone and repo.name not in self._locked:
            self._count(repo.name, f"git repack in {repo.name}")

    def _count(self, repo: str, text: str) -> None:
        """Count a foreign gc.

        Its process and its files are seen apart, so signs within two looks of each other are one gc.
        """
        with self._counting:
            now = time.monotonic()
            self._seen_at = {name: at for name, at in self._seen_at.items() if now - at < 2 * LOOK_SECONDS}
            if repo not in self._seen_at:
                log.warning("a gc that gclane did not start: %s", text)
                self._last_gc = now, text
                self.foreign_gcs += 1
                if self._watcher:
                    self._seen_at[repo] = now
        if job := self._heavy_job():
            self._count_overlap(job, text)

    def _count_overlap(self, job: str, text: str) -> None:
        """Count that another gc runs beside this job, once for each job."""
        with self._counting:
            if job != self._overlapped:
                log.error("%s runs at the same time as %s", job, text)
                self._overlapped = job
                self.overlaps += 1

    def _identify(self, pid: int) -> _Sighting | None:
        """What this process is doing, if it is a gc in the root that is not our own."""
        git = running_git(pid, (*_COLLECTORS, "pack-objects"))
        if git and git.folder and is_within(git.folder, self._root):
            repo = name_of(os.path.relpath(git.folder, self._root))
            foreign = git.verb in _COLLECTORS
            with suppress(psutil.Error):  # it has ended
                # It may do nothing, as when Gitea only measures. If it does work, its files show that.
                if "--auto" in git.process.cmdline() and self._watcher and self._watcher.is_watching:
                    return None
                is_packing = not foreign and STAGED in " ".join(git.process.cmdline())
                if foreign or (is_packing and psutil.Process() not in git.process.parents()):
                    text = f"git {git.verb} in {repo} (process {pid} of {git.process.username()})"
                    return _Sighting(repo, text, foreign)
        return None

    def _step(self) -> float:
        """Check the processes and the configs if they are due. Returns the seconds until the next step."""
        self.loop.stopping.wait(max(0, self._looked_at + LOOK_SECONDS - time.monotonic()))
        watching = bool(self._watcher and self._watcher.is_watching)
        every = self._settings.scan_every
        saw_change, self._saw_change = self._saw_change, False
        now = time.monotonic()
        busy = saw_change or self._running or self._heavy_job() or not watching or not self._known_pids
        if busy:
            self._looked_at = now
            self.check_processes()
        scans = WATCHED_CHECK_EVERY_SCANS if watching and not self._config_changed else CHECK_EVERY_SCANS
        if now >= max(self._may_check_at, self._checked_at + scans * every):
            with self._checking:
                self.check_configs()
        self._recheck_if_edited()
        return LOOK_SECONDS if busy else CHECK_EVERY_SCANS * every

    def _recheck_if_edited(self) -> None:
        """Read the configs again if doctor's journal or a global config has changed.

        These are few, so they are looked at whenever somebody asks.
        """
        with self._checking:
            if self._checked_at > -math.inf and any(_mtime(path) != at for path, at in self._files.items()):
                self.check_configs()


def _mtime(path: str) -> float:
    """A file's mtime, or 0 if that cannot be read."""
    with suppress(OSError):
        return os.stat(path).st_mtime
    return 0
