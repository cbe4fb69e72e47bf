"""Keeping a server's catalogue current: from inotify where that works, and by scans."""

import math
import time
from collections.abc import Callable

from gclane.repo.record.files import RECORD
from gclane.repo.root.names import Repo
from gclane.scheduling.catalogue import Catalogue
from gclane.scheduling.watcher import Watched, Watcher
from gclane.settings import Settings
from gclane.util.loop import Loop
from gclane.util.watch import Change

# Beside inotify, a scan finds only what ages over days. This many times `scan_every` is a day by default.
WATCHED_SCANS = 1440
# Of one CPU, for looking at one repository. With 100,000 refs, that is a look every ten seconds or so.
LOOKING_SHARE = 0.025
# Seconds of CPU, as some 20,000 refs take. No rest follows a cheaper look, since a tip that is pushed and
# replaced during a rest loses its name.
CHEAP_LOOK = 0.05


class Updates:
    """The loop that looks again at repositories that have changed or come due."""

    def __init__(self, settings: Settings, catalogue: Catalogue, updated: Callable[[], None]) -> None:
        """`updated` is called when some repository may have come to need work."""
        assert settings.root
        self._settings, self._catalogue, self._updated = settings, catalogue, updated
        self.loop = Loop("scan", self._step)
        self.watcher = catalogue.watcher = Watcher(settings.root, self.loop.wake)
        self.watcher.observers.append(self._observe)
        self._scanned_at = self._full_scan_at = -math.inf
        self._due: dict[str, float] = {}  # by the wall clock, as ages on the disk are
        self._resting: dict[str, float] = {}  # not looked at again until then

    def _step(self) -> float:
        """Bring the catalogue up to date, and return the seconds until that is next needed."""
        catalogue, every = self._catalogue, self._settings.scan_every
        now = time.monotonic()
        changed, next_settled = self.watcher.take()
        names = self._scan_if_due(now, every)
        for folder in sorted(path for path, each in changed.items() if each.repo is None):
            names.update(catalogue.scan_folder(folder))
        if names:  # repositories may have come or gone
            catalogue.recover(names)
            self._note_needs(names)
            self._updated()
        self._resting = {name: until for name, until in self._resting.items() if until > now}
        repos = {each.repo for each in changed.values() if each.repo}
        for name in repos | {name for name, due in self._due.items() if due <= time.time()}:
            if name in self._resting:
                self._due[name] = time.time() + self._resting[name] - now
            else:
                self._look_at(name)
        if self.watcher.is_watching:
            next_scan = self._full_scan_at + WATCHED_SCANS * every
        else:
            next_scan = self._scanned_at + every
        return min(
            min(next_scan, next_settled) - time.monotonic(),
            min(self._due.values(), default=math.inf) - time.time(),
        )

    def _scan_if_due(self, now: float, every: float) -> set[str]:
        """Scan the root if it is time to. Returns the repositories that the scan found."""
        if self.watcher.may_restart or now >= self._full_scan_at + WATCHED_SCANS * every:
            self._scanned_at = self._full_scan_at = now
            self.watcher.start_watching()
            self._catalogue.scan()
            self.watcher.scanned()
        elif not self.watcher.is_watching and now >= self._scanned_at + every:
            self._scanned_at = now
            self._catalogue.scan(only_changed=True)
        else:
            return set()
        return set(self._catalogue.entries)

    def _observe(self, change: Change[Watched]) -> None:
        """Note that a record was there until now. It is not remade at once, in case of a deletion."""
        if isinstance(change.tag, Repo) and change.name == RECORD and change.is_gone:
            self._catalogue.record_seen[change.tag.name] = time.monotonic()

    def _look_at(self, name: str) -> None:
        """Refresh and recover one repository, then let it rest in proportion if that cost much."""
        started, cpu = time.monotonic(), time.thread_time()
        self._catalogue.refresh(name)
        self._catalogue.recover([name])
        # Without its Git's, which cannot be told from a job's.
        if (cost := time.thread_time() - cpu) > CHEAP_LOOK:
            self._resting[name] = started + cost / LOOKING_SHARE
        self._note_needs({name})

    def _note_needs(self, names: set[str]) -> None:
        """Note when each of these repositories comes due, and call `updated` if any needs work now."""
        needy = False
        for name in names:
            self._due.pop(name, None)
            if entry := self._catalogue.get(name):
                needy |= bool(entry.need.reasons)
                if entry.due < math.inf:
                    self._due[name] = entry.due
        if needy:
            self._updated()
