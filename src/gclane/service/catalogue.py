"""The repositories of a root and what each needs, from their folders alone. Nothing of it is stored."""

import logging
import os
import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

from gclane.errors import JobFailure, NotFound
from gclane.git.repos import Repo, discover, matches, resolve
from gclane.maintenance.files import Usage
from gclane.maintenance.locks import left_by_dead_gc
from gclane.maintenance.order import GcOrder
from gclane.maintenance.plan import Need, Situation, assess
from gclane.maintenance.recovery import recover
from gclane.maintenance.shape import Shape
from gclane.maintenance.survey import take_survey
from gclane.service.settings import Settings
from gclane.units import HOUR

log = logging.getLogger("gclane")

# A push, a fetch or a gc changes the mtime of one of these.
_TELLTALES = ("", "/objects", "/objects/pack", "/refs/heads", "/refs/tags")
# What they miss, and what comes of age, is noticed this much later at most.
RESURVEY_SECONDS = HOUR
_NOTHING = Need((), 0, 0)


class Entry(NamedTuple):
    size: int
    need: Need
    excluded: bool
    error: str | None
    surveyed: float
    fingerprint: int | None
    to_recover: bool = False  # a dead gc left its locks, or refs have moved and may need limbo


class Catalogue:
    def __init__(self, settings: Settings, *, lasting: bool = False) -> None:
        """A `lasting` catalogue is scanned again and again, so it notes how to tell what has changed."""
        self._settings, self._lasting = settings, lasting
        self._entries: dict[str, Entry] | None = None
        self._scanning = threading.RLock()
        self._complaints: set[tuple[str, str]] = set()
        self.unreadable: list[str] = []

    @property
    def entries(self) -> Mapping[str, Entry]:
        """A copy, since a finished job may change them while they are being read."""
        return dict(self._scanned())

    def get(self, name: str) -> Entry | None:
        return self._scanned().get(name)

    def _scanned(self) -> Mapping[str, Entry]:
        if self._entries is None:
            with self._scanning:
                if self._entries is None:
                    self.scan()
        return self._entries or {}

    def scan(self, *, trusting: bool = False) -> None:
        """A `trusting` scan does not look into repositories whose folders seem unchanged."""
        assert self._settings.root
        with self._scanning:
            known, errors = (self._entries or {}) if trusting else {}, list[OSError]()
            repos = discover(self._settings.root, errors.append)
            self._entries = {repo.name: self._look_at(repo, known.get(repo.name)) for repo in repos}
            self.unreadable = [f"{error.filename} cannot be read ({error.strerror})" for error in errors]

    def refresh(self, name: str) -> None:
        if (entries := self._entries) is not None:
            try:
                repo = resolve(self._settings.root, name)
                entries[repo.name] = self._look_at(repo, None)
            except NotFound:
                entries.pop(name, None)

    def recover(self, *names: str) -> None:
        """Do the repairs that cannot wait, in these repositories or in all that the last scan found."""
        for name in names or [name for name, entry in self.entries.items() if entry.to_recover]:
            try:
                if recover(name, self._settings):
                    log.warning("%s may need objects that had expired; they were put back from limbo", name)
            except JobFailure as failure:
                if (name, str(failure)) not in self._complaints:
                    self._complaints.add((name, str(failure)))
                    log.warning("%s could not be checked after its gc: %s", name, failure)
            self.refresh(name)

    def neediest(self, *, everything: bool = False) -> list[str]:
        """What a sweep takes, in its order."""
        chosen = {
            name: entry.need.urgency
            for name, entry in self.entries.items()
            if (everything or entry.need.reasons) and not entry.excluded
        }
        return sorted(chosen, key=lambda name: -chosen[name])

    def _look_at(self, repo: Repo, known: Entry | None) -> Entry:
        settings, now = self._settings, time.time()
        fingerprint = _fingerprint(repo.git_dir) if self._lasting else None
        if (
            known
            and fingerprint
            and known.fingerprint == fingerprint
            and now - known.surveyed < RESURVEY_SECONDS
        ):
            return known
        excluded = matches(repo.name, settings.exclude)
        try:
            survey = take_survey(repo.git_dir, now, thorough=False)
            debris = Usage.of(*survey.debris).total if survey.debris else 0
            to_recover = survey.moved_since_limbo_check or (
                survey.gc_locked and left_by_dead_gc(repo.git_dir)
            )
        except OSError as error:
            # It counts as needy, so that a job fails with the cause and somebody is told.
            why = f"It cannot be read ({error.strerror})."
            return Entry(0, Need(("cannot be read",), 0, 1), excluded, why, now, None)
        if survey.limbo or survey.gc_locked:  # a fingerprint misses nested refs, and a gc's death
            fingerprint = None
        need = assess(Situation(survey, Shape(), GcOrder(repo.name), settings, now), debris)
        packed = sum(pack.size for pack in survey.packs) + sum(pack.size for pack in survey.limbo)
        size = packed + survey.loose * survey.loose_size + debris
        return Entry(size, need if any(need) else _NOTHING, excluded, None, now, fingerprint, to_recover)


def _fingerprint(git_dir: str) -> int | None:
    times = []
    for telltale in _TELLTALES:
        try:
            times.append(os.stat(git_dir + telltale).st_ctime_ns)
        except OSError:
            times.append(0)
    return hash(tuple(times))
