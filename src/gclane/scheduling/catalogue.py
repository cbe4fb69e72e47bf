"""The repositories of a root and what each needs, from their folders alone. Nothing of it is stored."""

import logging
import os
import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

from gclane.errors import JobFailure, NotFound
from gclane.hosts.opening import open_repository
from gclane.repo.config import RepoConfig
from gclane.repo.locks import left_by_dead_gc
from gclane.repo.names import Repo, discover, matches, resolve
from gclane.repo.record import RECORD, Health
from gclane.repo.recovery import recover
from gclane.repo.survey import take_survey
from gclane.settings import Settings
from gclane.tasks.check.basics import broken_skeleton
from gclane.tasks.gc.needs import Need, assess
from gclane.tasks.gc.order import GcOrder
from gclane.tasks.gc.plan import PlanInput
from gclane.units import HOUR
from gclane.usage import Usage

log = logging.getLogger("gclane")

# A push, a fetch or a gc changes the mtime of one of these.
_WATCHED = ("", "/objects", "/objects/pack", "/refs/heads", "/refs/tags", "/HEAD", "/" + RECORD)
# What they miss, and what expires, is noticed this much later at most.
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
    health: Health = Health()


class Catalogue:
    def __init__(self, settings: Settings, *, rescanned: bool = False) -> None:
        """One that will be `rescanned` keeps a fingerprint of each repository, to tell what has changed."""
        self._settings, self._rescanned = settings, rescanned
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

    def scan(self, *, only_changed: bool = False) -> None:
        """With `only_changed`, a repository whose fingerprint is the same is not surveyed again."""
        assert self._settings.root
        with self._scanning:
            known, errors = (self._entries or {}) if only_changed else {}, list[OSError]()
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

    def recover(self) -> None:
        """Do the repairs that cannot wait, where the last scan found a need."""
        for name in [name for name, entry in self.entries.items() if entry.to_recover]:
            try:
                with open_repository(name, self._settings) as repo:
                    recover(repo)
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
        fingerprint = _fingerprint(repo.git_dir) if self._rescanned else None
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
            health = survey.health._replace(
                damage=survey.health.damage or tuple(broken_skeleton(repo.git_dir))
            )
        except OSError as error:
            # It counts as needy, so that a job fails with the cause and somebody is told.
            why = f"It cannot be read ({error.strerror})."
            return Entry(0, Need(("cannot be read",), 0, 1), excluded, why, now, None)
        if survey.limbo or survey.gc_locked:  # a fingerprint misses nested refs, and a gc's death
            fingerprint = None
        need = assess(PlanInput(survey, RepoConfig(), GcOrder(repo.name), settings, now), debris)
        packed = sum(pack.size for pack in survey.packs) + sum(pack.size for pack in survey.limbo)
        size = packed + survey.loose * survey.loose_size + debris
        return Entry(
            size, need if any(need) else _NOTHING, excluded, None, now, fingerprint, to_recover, health
        )


def _fingerprint(git_dir: str) -> int | None:
    times = []
    for folder in _WATCHED:
        try:
            times.append(os.stat(git_dir + folder).st_ctime_ns)
        except OSError:
            times.append(0)
    return hash(tuple(times))
