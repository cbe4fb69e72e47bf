"""Watching for gcs outside the line: configs that let Git start one, and processes that run one."""

import logging
import math
import os
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from gclane.git.repos import discover, is_within, name_of
from gclane.git.running import process_ids, running_git
from gclane.maintenance.order import Note
from gclane.service import autogc
from gclane.service.config_edits import JOURNAL
from gclane.service.settings import Settings
from gclane.service.state import state_folder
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


class Lookout:
    def __init__(self, settings: Settings) -> None:
        assert settings.root
        self._settings, self._root = settings, settings.root
        self._journal = state_folder(settings.state, settings.root) / JOURNAL
        self.foreign_gcs = 0
        self._auto_gc: Note | None = None
        self._latest: tuple[float, str] | None = None
        self._known: set[int] = set()
        self._new: set[int] = set()
        self._running: dict[int, _Sighting] = {}
        self._stopping = threading.Event()

    @property
    def auto_gc_on(self) -> bool:
        return self._auto_gc is not None

    def start(self) -> None:
        threading.Thread(target=self._serve, name="lookout", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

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
        pids = process_ids()
        busy = {sighting.repo for sighting in self._running.values()}
        self._running = {pid: sighting for pid, sighting in self._running.items() if pid in pids}
        # Each is read twice, since the first look may come between its fork and its exec.
        new = pids - self._known
        for pid in sorted((new | self._new & pids) - self._running.keys()):
            if sighting := self._sight(pid):
                self._running[pid] = sighting
                if sighting.repo not in busy:  # maintenance, its gc and that one's repack are one event
                    busy.add(sighting.repo)
                    log.warning("a gc that gclane did not start: %s", sighting.text)
                    self._latest = time.monotonic(), sighting.text
                    self.foreign_gcs += 1
        self._known, self._new = pids, new

    def _sight(self, pid: int) -> _Sighting | None:
        git = running_git(pid, _COLLECTORS)
        if git and git.folder and is_within(git.folder, self._root):
            repo = name_of(os.path.relpath(git.folder, self._root))
            with suppress(psutil.Error):  # it has ended
                return _Sighting(
                    repo, f"git {git.verb} in {repo} (process {pid} of {git.process.username()})"
                )
        return None

    def _serve(self) -> None:
        next_check, journal = -math.inf, None
        while True:
            try:
                self.check_processes()
                started, written = time.monotonic(), self._journal_written()
                if started >= next_check or written != journal:
                    journal, next_check = written, started + CHECK_EVERY_SCANS * self._settings.scan_every
                    self.check_configs()
                    next_check = max(next_check, started + (time.monotonic() - started) / CHECK_SHARE)
            except Exception as error:  # nothing may end the lookout
                log.error("the lookout missed a turn: %s", error, exc_info=not isinstance(error, OSError))
            if self._stopping.wait(LOOK_SECONDS):
                return

    def _journal_written(self) -> int | None:
        with suppress(OSError):
            return self._journal.stat().st_mtime_ns
        return None
