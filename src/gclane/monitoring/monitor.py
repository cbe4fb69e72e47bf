"""Watching for gcs outside the queue: configs that let Git start one, and processes that run one."""

import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil

from gclane.doctor import autogc
from gclane.doctor.config_edits import JOURNAL
from gclane.errors import Note
from gclane.fs import is_within
from gclane.git.running import process_ids, running_git
from gclane.loop import Loop
from gclane.repo.debris import STAGED
from gclane.repo.names import discover, name_of
from gclane.settings import Settings
from gclane.state import state_folder
from gclane.units import DAY, plural, show_duration

log = logging.getLogger("gclane")

# A look lists /proc and reads only what is new. A gc that is over in less has disturbed nobody.
LOOK_SECONDS = 1.0
# Configs seldom change except by doctor, whose journal is watched. They are read every so many scans,
CHECK_EVERY_SCANS = 5
# and on a large root so seldom that it takes no more than this share of the time.
CHECK_SHARE = 0.001
# A nightly cron job stays in view until it runs again.
REMEMBERED = DAY
# gclane runs none of these: it drives pack-objects itself.
_COLLECTORS = ("gc", "repack", "maintenance", "prune")


class _Sighting(NamedTuple):
    repo: str
    text: str
    foreign: bool  # otherwise it is another gclane's, which is harmless unless it overlaps a job of ours


class Monitor:
    def __init__(self, settings: Settings, heavy_job: Callable[[], str | None] = lambda: None) -> None:
        """`heavy_job` names the job for which this process holds the box lock, if any."""
        assert settings.root
        self._settings, self._root = settings, settings.root
        self._journal = state_folder(settings.state, settings.root) / JOURNAL
        self.foreign_gcs = self.overlaps = 0
        self._auto_gc: Note | None = None
        self._latest: tuple[float, str] | None = None
        self._known: set[int] = set()
        self._new: set[int] = set()
        self._running: dict[int, _Sighting] = {}
        self._heavy_job, self._overlapped = heavy_job, ""
        self._next_check, self._journal_seen = -math.inf, self._journal_written()
        self.loop = Loop("monitor", self._step)

    @property
    def auto_gc_on(self) -> bool:
        return self._auto_gc is not None

    def alerts(self) -> list[Note]:
        notes = [auto_gc] if (auto_gc := self._auto_gc) else []
        if self._latest and (age := time.monotonic() - self._latest[0]) < REMEMBERED:
            message = (
                f"{plural(self.foreign_gcs, 'gc')} ran that gclane did not start; the last, "
                f"{show_duration(age)} ago, was {self._latest[1]}. Check gclane doctor, cron and timers."
            )
            notes.append(Note("foreign-gc", message))
        return notes

    def check_configs(self) -> None:
        repos = list(discover(self._root, lambda error: None))  # the catalogue reports those
        pushers = [each for each in autogc.examine(self._settings.git, self._root, repos) if each.on]
        count = sum(len(pusher.repos) for pusher in pushers)
        where = f"in {plural(count, 'repository')}" if count else "for repositories to come"
        message = f"Git's own gc is on {where}, so a push can start a second gc. Run gclane doctor --fix."
        if pushers and not self._auto_gc:
            log.warning("%s", message)
        elif self._auto_gc and not pushers:
            log.info("Git's own gc is off now")
        self._auto_gc = Note("auto-gc", message) if pushers else None

    def check_processes(self) -> None:
        job, pids = self._heavy_job(), process_ids()
        busy = {sighting.repo for sighting in self._running.values() if sighting.foreign}
        self._running = {pid: sighting for pid, sighting in self._running.items() if pid in pids}
        # Each is read twice, since the first look may come between its fork and its exec.
        new = pids - self._known
        for pid in sorted((new | self._new & pids) - self._running.keys()):
            if sighting := self._sight(pid):
                self._running[pid] = sighting
                # Maintenance, its gc and that one's repack are one event.
                if sighting.foreign and sighting.repo not in busy:
                    busy.add(sighting.repo)
                    log.warning("a gc that gclane did not start: %s", sighting.text)
                    self._latest = time.monotonic(), sighting.text
                    self.foreign_gcs += 1
        self._known, self._new = pids, new
        if job and self._running and job == self._heavy_job() and job != self._overlapped:
            log.error("%s runs at the same time as %s", job, next(iter(self._running.values())).text)
            self._overlapped, self.overlaps = job, self.overlaps + 1

    def _sight(self, pid: int) -> _Sighting | None:
        git = running_git(pid, (*_COLLECTORS, "pack-objects"))
        if git and git.folder and is_within(git.folder, self._root):
            repo, foreign = name_of(os.path.relpath(git.folder, self._root)), git.verb in _COLLECTORS
            with suppress(psutil.Error):  # it has ended
                if foreign or (
                    STAGED in " ".join(git.process.cmdline()) and git.process.ppid() != os.getpid()
                ):
                    text = f"git {git.verb} in {repo} (process {pid} of {git.process.username()})"
                    return _Sighting(repo, text, foreign)
        return None

    def _step(self) -> float:
        self.check_processes()
        started, written = time.monotonic(), self._journal_written()
        if started >= self._next_check or written != self._journal_seen:
            self._journal_seen, self._next_check = (
                written,
                started + CHECK_EVERY_SCANS * self._settings.scan_every,
            )
            self.check_configs()
            self._next_check = max(self._next_check, started + (time.monotonic() - started) / CHECK_SHARE)
        return LOOK_SECONDS

    def _journal_written(self) -> int | None:
        with suppress(OSError):
            return self._journal.stat().st_mtime_ns
        return None
