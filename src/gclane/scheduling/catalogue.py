"""The repositories of a root and what each needs, from their folders alone. Nothing of it is stored."""

import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from gclane.git.owner import LARGEST_FILE
from gclane.hosts.opening import open_repository
from gclane.maintenance.integrity.skeleton import DANGLING_ALTERNATES, broken_skeleton
from gclane.maintenance.lfs import giteas_limbo, has_pointers_to_note, note_pushed_pointers
from gclane.maintenance.reflogs import note_reflog_hold
from gclane.repo.config import RepoConfig
from gclane.repo.locks import left_by_dead_gc, live_holder
from gclane.repo.record.files import RECORD
from gclane.repo.record.health import Damage, Health, read_health
from gclane.repo.record.losses import Event, Guard
from gclane.repo.retention.recovery import recover
from gclane.repo.retention.tracking import note_refs, why_unrecorded
from gclane.repo.root.borrowers import lost_lenders
from gclane.repo.root.names import Repo, matches, name_of, resolve
from gclane.repo.root.walk import RootWalk
from gclane.repo.survey import FORK_UNCHECKED, Survey, take_survey
from gclane.scheduling.space import Size, measure_size
from gclane.scheduling.watcher import Watcher
from gclane.settings import Settings
from gclane.tasks.gc.needs import Need, assess, next_need
from gclane.tasks.gc.state import GcState
from gclane.util.errors import JobFailure, NotFound
from gclane.util.fs import is_nearly_full, is_within, listing, modified, read_start
from gclane.util.units import HOUR, MINUTE

log = logging.getLogger("gclane")

# A push, a fetch or a gc changes the ctime of one of these, or of a folder of refs.
_WATCHED = ("", "/objects", "/objects/pack", "/reftable", "/HEAD", "/" + RECORD)
# What they miss, and what expires, is noticed this much later at most.
RESURVEY_SECONDS = HOUR
# Deleting a large repository takes about this long.
DELETING_SECONDS = MINUTE
_MAY_MATTER = re.compile(rb"(?i)precious|partialclone|promisor|packrefs|packsizelimit|\[include")
_NO_NEED = Need((), 0)


class Entry(NamedTuple):
    """What the last look at one repository found."""

    repo: Repo
    need: Need
    excluded: bool
    error: str | None
    surveyed: float
    fingerprint: int | None
    to_recover: bool = False  # a dead gc left its locks, or refs have moved and may need limbo
    health: Health = Health()
    contents: int = 0  # a hash that changes when its size may have
    events: tuple[Event, ...] = ()  # the newest in which refs were lost, and any mass losses
    due: float = math.inf  # when it may need work though nothing has changed
    guard: Guard = Guard()
    why_unrecorded: str | None = None
    has_pointers_to_note: bool = False
    changed: float = 0  # when its refs or its packs last did

    @property
    def git_dir(self) -> str:
        return self.repo.git_dir


class Catalogue:
    """An entry for each repository of the root. The root is scanned when they are first asked for."""

    def __init__(self, settings: Settings, *, rescanned: bool = False) -> None:
        """One that will be `rescanned` keeps a fingerprint of each repository, to tell what has changed."""
        self._settings, self._rescanned = settings, rescanned
        self._entries: dict[str, Entry] | None = None
        self._scanning = threading.RLock()
        self._complaints: set[tuple[str, str]] = set()
        self._errors: list[OSError] = []
        self._giteas_limbo: str | None = None
        self.on_refresh: Callable[[str], None] = lambda name: None
        self.size_of: Callable[[Entry], Size] = self.measure
        self.records_refs = False  # whether a look also compares the refs with the record
        self.record_seen: dict[str, float] = {}  # when each record was last known to be there
        self.watcher: Watcher | None = None  # is told of each folder before it is read

    @property
    def entries(self) -> Mapping[str, Entry]:
        """The entries by name. A copy, since a finished job may change them while they are being read."""
        return dict(self._scanned())

    @property
    def unreadable(self) -> list[str]:
        """A message for each folder of the root that could not be read."""
        return [f"{error.filename} cannot be read ({error.strerror})" for error in self._errors]

    def get(self, name: str) -> Entry | None:
        return self._scanned().get(name)

    def measure(self, entry: Entry) -> Size:
        """A repository's size. That reads every file's status, so `Sizes` keeps the result."""
        try:
            state, _ = self._assessed(entry.repo, take_survey(entry.git_dir, time.time()))
            return measure_size(entry.git_dir, state)
        except OSError:
            return Size()

    def _scanned(self) -> Mapping[str, Entry]:
        """The entries themselves, after a first scan if there has been none."""
        if self._entries is None:
            with self._scanning:
                if self._entries is None:
                    self.scan()
        return self._entries or {}

    def scan(self, *, only_changed: bool = False) -> None:
        """Find and look at every repository of the root.

        With `only_changed`, a repository whose fingerprint is the same is not surveyed again.
        """
        with self._scanning:
            # In place, or a large root would be in memory twice.
            entries, gone = self._entries or {}, set(self._entries or ())
            errors: list[OSError] = []
            self._giteas_limbo = giteas_limbo(self._settings)
            for repo in self._find("", errors):
                entries[repo.name] = self._look_at(repo, entries.get(repo.name) if only_changed else None)
                gone.discard(repo.name)
            for name in gone:
                entries.pop(name, None)
            self._entries = entries
            self.record_seen = {
                name: at for name, at in self.record_seen.copy().items() if name in self._entries
            }
            self._errors = errors

    def scan_folder(self, folder: str) -> list[str]:
        """Look afresh at one folder of the root, and name the repositories at or below it."""
        root = self._settings.root or ""
        errors: list[OSError] = []
        with self._scanning:
            if folder == root or self._entries is None:
                self.scan(only_changed=True)
                return list(self.entries)
            entries = self._entries
            relative = os.path.relpath(folder, root)
            parents = map(str, PurePath(relative).parents)
            # It may be a part of a repository that was still being made when it was first seen.
            below = next((parent for parent in parents if name_of(parent) in entries), relative)
            found: dict[str, Entry] = {}
            if not os.path.islink(f"{root}/{below}"):
                found = {repo.name: self._look_at(repo, None) for repo in self._find(below, errors)}
            prefix = name_of(below) + "/"
            others = {
                name: entry for name, entry in self.entries.items() if not (name + "/").startswith(prefix)
            }
            for name in entries.keys() - others.keys() - found.keys():
                self.record_seen.pop(name, None)
            self._entries = others | found
            elsewhere = (
                each for each in self._errors if not is_within(str(each.filename), f"{root}/{below}")
            )
            self._errors = [*elsewhere, *errors]
            return list(found)

    def _find(self, below: str, errors: list[OSError]) -> Iterator[Repo]:
        """Yield the repositories at or below a folder, and have them watched. Adds to `errors` at the end."""
        assert self._settings.root
        watcher = self.watcher
        walk = RootWalk(self._settings.root, watcher.add_folder if watcher else lambda folder: None)
        for repo in walk.repositories(below):
            if (known := (self._entries or {}).get(repo.name)) and known.repo == repo:
                repo = known.repo  # or each scan would leave a copy of its name and path
            if watcher:
                watcher.add_repo(repo)
            yield repo
        errors += walk.unreadable

    def changed(self, name: str) -> None:
        """After a job: look at once, and have a server see to whatever follows from that."""
        if self._entries is not None:
            self.refresh(name)
        if self.watcher:
            self.watcher.mark(name)

    def refresh(self, name: str) -> Entry | None:
        """Look afresh at one repository. It starts no scan."""
        self.on_refresh(name)
        entries = {} if self._entries is None else self._entries
        try:
            repo = resolve(self._settings.root, name)
        except NotFound:
            entries.pop(name, None)
            return None
        entry = entries[repo.name] = self._look_at(repo, None)
        return entry

    def recover(self, names: Iterable[str] | None = None) -> None:
        """Do the repairs that cannot wait, in those of these repositories whose last survey found a need."""
        if names is None:
            names = self.entries
        for name in names:
            entry = self.get(name)
            if not (entry and (entry.to_recover or entry.has_pointers_to_note)):
                continue
            try:
                with open_repository(name, self._settings) as repo:
                    if entry.to_recover:
                        recover(repo)
                    if entry.has_pointers_to_note:
                        note_pushed_pointers(repo)
            except JobFailure as failure:
                if (name, str(failure)) not in self._complaints:
                    self._complaints.add((name, str(failure)))
                    log.warning("%s may need what is in limbo, and could not be checked: %s", name, failure)
            self.refresh(name)

    def neediest(self, *, everything: bool = False) -> list[str]:
        """The repositories that a sweep takes, the most urgent first.

        On a nearly full disk, what frees most for the least room goes first.
        """
        chosen = {
            name: entry
            for name, entry in self.entries.items()
            if (everything or entry.need.reasons) and not entry.excluded
        }
        names = sorted(chosen, key=lambda name: -chosen[name].need.urgency)
        if len(names) > 1 and is_nearly_full(self._settings.root):
            names.sort(key=lambda name: (not chosen[name].to_recover, -self.size_of(chosen[name]).gain))
        return names

    def _look_at(self, repo: Repo, known: Entry | None) -> Entry:
        """The `known` entry if it is recent and nothing has changed since, or else a new one."""
        now = time.time()
        fingerprint = _fingerprint(repo.git_dir) if self._rescanned else None
        if (
            known
            and fingerprint
            and known.fingerprint == fingerprint
            and now - known.surveyed < RESURVEY_SECONDS
        ):
            return known
        return self._make_entry(repo, now, fingerprint)

    def _make_entry(self, repo: Repo, now: float, fingerprint: int | None) -> Entry:
        """Survey a repository, record its refs if that is due, and work out what it needs."""
        settings = self._settings
        excluded = matches(repo.name, settings.exclude)
        try:
            survey = take_survey(repo.git_dir, now, thorough=False)
            broken = tuple(broken_skeleton(repo.git_dir))
            known_damage = survey.health.damage
            unrecorded = None
            if self.records_refs and survey.refs_unseen and not broken:
                unrecorded = self._record_refs(repo, survey)
            broken += _lost_lender(repo, settings.root)
            to_recover = survey.moved_since_limbo_check or (
                survey.gc_locked and left_by_dead_gc(repo.git_dir)
            )
            is_running = survey.gc_locked and live_holder(repo.git_dir)
            health = (
                survey.health._replace(damage=survey.health.damage or broken) if broken else survey.health
            )
            is_newly_damaged = bool(survey.health.damage) and not known_damage
        except OSError as error:
            # It counts as needy, so that a job fails with the cause and somebody is told.
            return Entry(
                repo=repo,
                need=Need(("cannot be read",), 1),
                excluded=excluded,
                error=f"It cannot be read ({error.strerror}).",
                surveyed=now,
                fingerprint=None,
            )
        state, need = self._assessed(repo, survey)
        if is_running:  # the locks and temporary files of a gc that is at work are no debris
            need = _NO_NEED
        if is_newly_damaged:  # so that a job fails with the cause and somebody is told
            need = Need((*need.reasons, "damage to look into"), need.urgency + 1)
        contents = hash(
            (
                fingerprint,
                tuple(survey.packs),
                tuple(survey.limbo),
                survey.loose,
                need.reasons,
                survey.reflog_hold,
            )
        )
        if to_recover or survey.gc_locked:
            fingerprint = None  # it misses a gc's death
            due = now + settings.scan_every
        else:
            due = next_need(state)
        events = (*(event for event in survey.events[:-1] if event.is_mass_loss), *survey.events[-1:])
        return Entry(
            repo=repo,
            need=need if need.reasons else _NO_NEED,
            excluded=excluded,
            error=None,
            surveyed=now,
            fingerprint=fingerprint,
            to_recover=to_recover,
            health=health,
            contents=contents,
            events=events,
            due=due,
            guard=survey.guard,
            why_unrecorded=unrecorded,
            has_pointers_to_note=has_pointers_to_note(survey, self._giteas_limbo),
            changed=max(
                survey.refs_changed, modified(repo.git_dir + "/objects/pack") if self._rescanned else 0
            ),
        )

    def _record_refs(self, repo: Repo, survey: Survey) -> str | None:
        """Look at the refs, and bring the survey up to date. Returns why that could not be recorded."""
        # A record that has just gone is not made again, which would fail a deletion of the repository.
        create = time.monotonic() > self.record_seen.get(repo.name, -math.inf) + DELETING_SECONDS
        with suppress(JobFailure), open_repository(repo.name, self._settings, maybe_damaged=True) as opened:
            try:
                look = note_refs(opened, create=create)
            except FileNotFoundError:
                return None
            except OSError as error:
                return why_unrecorded(error)
            self.record_seen[repo.name] = time.monotonic()
            if look.events != survey.events:  # a reflog may hold what was lost
                note_reflog_hold(opened, thorough := opened.survey())
                survey.reflog_hold = thorough.reflog_hold
            survey.events, survey.guard = look.events, look.guard
            health = read_health(repo.git_dir)
            survey.health = health._replace(damage=health.damage or tuple(look.damage))
            survey.fork_unchecked = os.path.exists(f"{repo.git_dir}/{RECORD}/{FORK_UNCHECKED}")
            return look.why_unrecorded
        return None

    def _assessed(self, repo: Repo, survey: Survey) -> tuple[GcState, Need]:
        """The state from which a gc of this repository is planned, and its need.

        Reading a config starts Git, so that is done only where it could change what a sweep does.
        """
        state = GcState(repo.name, survey, RepoConfig(), self._settings, time.time())
        if (need := assess(state)).reasons:
            with suppress(JobFailure, OSError):  # its gc will say so
                config_text = read_start(repo.git_dir + "/config", LARGEST_FILE)
                if state.expired_ages or state.expired_limbo or _MAY_MATTER.search(config_text):
                    with open_repository(repo.name, self._settings) as opened:
                        state = replace(state, config=opened.config)
                    return state, assess(state)
        return state, need


def _lost_lender(repo: Repo, root: str | None) -> tuple[Damage, ...]:
    """The damage to report if a repository borrows objects from one that is gone."""
    objects = repo.git_dir + "/objects"
    borrows = os.access(objects + "/info/alternates", os.F_OK)  # quicker than reading what few have
    return (DANGLING_ALTERNATES,) if borrows and lost_lenders(objects, root) else ()


def _fingerprint(git_dir: str) -> int:
    """A hash of the ctimes that a push, a fetch or a gc changes."""
    folders, times = [git_dir + "/refs"], []
    for folder in folders:
        with suppress(OSError):
            folders += (
                entry.path for entry in listing(folder).values() if entry.is_dir(follow_symlinks=False)
            )
    for path in (*(git_dir + name for name in _WATCHED), *folders):
        with suppress(OSError):
            times.append(os.stat(path).st_ctime_ns)
    return hash(tuple(times))
