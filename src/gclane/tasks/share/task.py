"""Sharing as a kind of job: one job takes every family, one after another."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gclane.auth.caller import Caller
from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.hosts.opening import open_repository, resolve_typed
from gclane.maintenance.packing.deltas import sample_fresh_deltas
from gclane.maintenance.ways import UNDONE, Tally
from gclane.queue.kind import Context
from gclane.repo.objects.packs import remove_staged
from gclane.repo.record.health import MOST_LISTED
from gclane.repo.refs.roots import check_refs
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import keep_linked_packs
from gclane.repo.root.names import account_of, matches, name_of, resolve
from gclane.repo.root.walk import RootWalk
from gclane.repo.survey import WORTH_SHARING
from gclane.tasks.options import option
from gclane.tasks.share.base import bytes_in_and_beside, drop_copies, found_family, link_base
from gclane.tasks.share.families import NO_REFS, Member, as_member, best_users, cost_of_sharing, families
from gclane.tasks.task import Scope, Task, TaskEnv
from gclane.util.errors import JobFailure, Note, NotFound
from gclane.util.fs import status_of
from gclane.util.text import plural, some_of
from gclane.util.units import DAY, reclaimed, show_size
from gclane.util.usage import Usage

# Rewriting a family's packs has to save this share of its base, so that a second run leaves it alone.
WORTHWHILE_SAVING = 0.25
# Sharing walks every history of the box, and forks drift apart over weeks.
SHARE_EVERY = 7 * DAY
LEFT_OUT = "left-out"


@dataclass(frozen=True)
class ShareOrder:
    repos: tuple[str, ...] = option((), "Only the families of these. Default: all.")
    dry_run: bool = False


@dataclass(frozen=True)
class Family:
    members: tuple[str, ...]
    base_bytes: int
    saving: int  # in a dry run, an estimate
    room_needed: int = 0
    fits: bool = True


@dataclass(frozen=True)
class ShareReport:
    dry_run: bool
    bytes_reclaimed: int
    families: tuple[Family, ...]
    notes: tuple[Note, ...] = ()

    @property
    def is_complete(self) -> bool:
        return all(note.code != LEFT_OUT for note in self.notes)


class Share(Task[ShareOrder, ShareReport]):
    noun = "share"
    name, title, order_type, report_type = "share", "Sharing", ShareOrder, ShareReport
    scope, admin_only = Scope.BOX, "have forks share"

    @staticmethod
    def summary(report: ShareReport) -> str:
        if not report.families:
            return "there is nothing to share" if report.is_complete else "nothing was shared"
        size = sum(family.saving for family in report.families if family.fits)
        count = plural(len(report.families), "family")
        saved = f"would save about {show_size(size)}" if report.dry_run else reclaimed(size)
        if waiting := sum(family.saving for family in report.families if not family.fits):
            saved += f" now, and {show_size(waiting)} more if there were room"
        return f"{count}: {saved}" if report.is_complete else f"{count}: {saved}, but some were left out"

    @staticmethod
    def is_good_news(report: ShareReport) -> bool:
        return bool(report.families) and all(family.fits for family in report.families)

    @staticmethod
    def details(report: ShareReport) -> list[str]:
        lines = []
        for family in report.families:
            line = f"{some_of(list(family.members))}: {'would save' if report.dry_run else 'saved'} "
            line += f"{show_size(family.saving)}, with a base pack of {show_size(family.base_bytes)}"
            if report.dry_run:
                line += f"; needs {show_size(family.room_needed)} of room, "
                line += "which is free" if family.fits else "WHICH IS NOT FREE"
            lines.append(line)
        return lines + Task.details(report)

    def topic(self, order: ShareOrder) -> str:
        which = f"forks of {order.repos[0][:200]}" if order.repos else "all forks"
        if len(order.repos) > 1:
            which += f" and more ({hashlib.sha256(ascii(order.repos).encode()).hexdigest()[:8]})"
        return f"{which} (dry run)" if order.dry_run else which

    def order_for(self, request: dict[str, Any], caller: Caller) -> ShareOrder:
        names = sorted({resolve_typed(self.settings, name).name for name in request["repos"]})
        return ShareOrder(tuple(names), request["dry_run"])

    def interval(self) -> float | None:
        return SHARE_EVERY if self.settings.share_forks else None

    def may_start(self, now: float) -> bool:
        return self.settings.full_hours is None or self.settings.full_hours.include(now)

    def run(self, order: ShareOrder, context: Context) -> ShareReport:
        return _Sharing(self.env, order, context).run()

    def count_ways(self, tally: Tally, context: Context) -> None:
        self._tally(self.run(ShareOrder(dry_run=True), context), tally)

    def take_way(self, code: str, before: float, tally: Tally, context: Context) -> None:
        if code == self.name:
            self._tally(self.run(ShareOrder(), context), tally)

    def _tally(self, report: ShareReport, tally: Tally) -> None:
        for family in report.families:
            tally.add(self.name, place := f"the family of {family.members[0]}", family.saving)
            if not family.fits:
                free = show_size(self.settings.free_needed_for(family.room_needed))
                tally.notes.append(Note("no-space", f"Sharing in {place} needs {free} free first"))
        tally.notes += (
            Note(UNDONE, f"Sharing: {note.message}") for note in report.notes if note.code == LEFT_OUT
        )


class _Group(NamedTuple):
    """Members for whom one base pack is worthwhile. The first writes it."""

    names: list[str]
    tips: list[ObjectId]
    planned: Family


class _Sharing:
    """One run of a share job."""

    def __init__(self, env: TaskEnv, order: ShareOrder, context: Context) -> None:
        self._env, self._order, self._context = env, order, context
        self._notes: list[Note] = []
        self._staying_out: dict[str, list[str]] = {}  # by why

    def run(self) -> ShareReport:
        order, members = self._order, self._find_members()
        groups: list[_Group] = []
        related = list(families(members))
        for family in related:
            if not order.repos or any(member.name in order.repos for member in family):
                with self._leaving_out(f"the family of {family[0].name}"):
                    groups += self._groups_in(family)
        self._note_loners(members, {member.name for family in related for member in family})
        shared: list[Family] = []
        # What needs least goes first, and makes room for the rest.
        for group in sorted(groups, key=lambda group: group.planned.room_needed):
            with self._leaving_out(f"the family of {group.names[0]}"):
                shared.append(self._preview(group, shared) if order.dry_run else self._share(group))
        freed = 0 if order.dry_run else sum(family.saving for family in shared)
        notes = (Note("stays-out", f"{some_of(names)}: {why}") for why, names in self._staying_out.items())
        return ShareReport(order.dry_run, freed, tuple(shared), (*self._notes[:MOST_LISTED], *notes))

    def _find_members(self) -> list[Member]:
        """The repositories that can take a base pack."""
        settings, order = self._env.settings, self._order
        members: list[Member] = []
        walk = RootWalk(settings.root or "")
        found = [repo.name for repo in walk.repositories()]
        for error in walk.unreadable:
            self._notes.append(
                Note(LEFT_OUT, f"{name_of(str(error.filename))} was left out: {error.strerror}.")
            )
        for done, name in enumerate(found):
            self._context.progress("find-families", done, len(found))
            if name not in order.repos and matches(name, settings.exclude):
                self._stays_out(name, "the exclude setting lists it")
            elif self._env.lockouts.is_locked(account_of(name)):
                self._stays_out(name, "its account is being purged")
            else:
                with self._leaving_out(name), self._opened(name) as repo:
                    if isinstance(member := as_member(repo), Member):
                        members.append(member)
                    elif member != NO_REFS or name in order.repos:
                        self._stays_out(name, member)
        return members

    def _note_loners(self, members: Sequence[Member], in_families: set[str]) -> None:
        """Say why a repository with relatives, or one that was named, is in no family."""
        holders = Counter(root for member in members for root in member.roots)
        for member in members:
            if member.name in in_families:
                continue
            if any(holders[root] > 1 for root in member.roots):
                self._stays_out(member.name, "its relatives have another owner, mode, disk or bitmap setting")
            elif member.name in self._order.repos:
                self._stays_out(member.name, "it has no fork here that could share")

    def _stays_out(self, name: str, why: str, *, is_related: bool = False) -> None:
        if is_related or not self._order.repos or name in self._order.repos:
            self._staying_out.setdefault(why, []).append(name)

    def _groups_in(self, family: Sequence[Member]) -> Iterator[_Group]:
        holders = dict[ObjectId, int]()  # commit: the members whose refs reach it, as bits
        for bit, member in enumerate(family):
            with self._leaving_out(member.name), self._opened(member.name) as repo:
                repo.begin("compare-histories")
                for commit in queries.commits(repo.git, "--all", use_graph=True).required():
                    holders[commit] = holders.get(commit, 0) | 1 << bit
        counts = Counter(holders.values())
        left = (1 << len(family)) - 1  # the members that have no base yet, as bits
        while users := best_users(counts, left):
            left &= ~users
            members = [member for bit, member in enumerate(family) if users >> bit & 1]
            common = {commit for commit, bits in holders.items() if bits & users == users}
            if group := self._as_group(members, common):
                yield group
            else:
                for member in members:
                    self._stays_out(
                        member.name, "it shares already, or has too little to save", is_related=True
                    )
        for bit, member in enumerate(family):
            if left >> bit & 1:
                self._stays_out(
                    member.name, "it has too little history in common with the rest", is_related=True
                )

    def _as_group(self, members: list[Member], common: set[ObjectId]) -> _Group | None:
        """The work of giving these members a base pack of the common commits, if that is worthwhile."""
        members.sort(key=lambda member: member.usage.total)  # the smallest is likely to be the best packed
        with self._opened(members[0].name) as repo:
            tips = sorted(queries.childless(queries.tips_among(repo.git, common).required().rows()))
            size = queries.bytes_reached(repo.git, tips=tips)
        # Measuring each member takes a walk, so first: would it pay if they had nothing of their own?
        enough = WORTHWHILE_SAVING * size
        if size <= WORTH_SHARING or cost_of_sharing(members, size, [0] * len(members))[0] <= enough:
            return None
        sizes = []
        for member in members:
            with self._opened(member.name) as repo:
                sizes.append(bytes_in_and_beside(repo, tips))
        with self._opened(members[0].name) as repo:
            win = sample_fresh_deltas(repo, (), tips)
        size = min(sizes[0][0], win.then) if win else sizes[0][0]
        saving, room = cost_of_sharing(members, size, [rest for _, rest in sizes])
        names = [member.name for member in members]
        return (
            _Group(names, tips, Family(tuple(sorted(names)), size, saving, room)) if saving > enough else None
        )

    def _preview(self, group: _Group, earlier: list[Family]) -> Family:
        with self._opened(group.names[0]) as repo:
            free = repo.free() + sum(family.saving for family in earlier if family.fits)
        return replace(group.planned, fits=group.planned.room_needed <= self._env.settings.spare_of(free))

    def _share(self, group: _Group) -> Family:
        """Write the base pack in the first repository, and link it into the others."""
        folders = [resolve(self._env.settings.root, name).git_dir for name in group.names]
        before = Usage.of(*folders)
        base = ""
        done = []
        for name in group.names:
            # With no base there is nothing to go on with.
            with (
                self._leaving_out(name) if base else nullcontext(),
                self._opened(name) as repo,
                repo.locked(),
            ):
                repo.begin("link-base" if base else "write-base")
                remove_staged(repo)
                check_refs(repo)
                keep_linked_packs(repo)
                if base:
                    drop_copies(repo, link_base(repo, base))
                else:
                    repo.require_room(group.planned.room_needed)
                    base = found_family(repo, group.tips, group.planned.base_bytes)
                done.append(name)
        for name in group.names:
            self._env.refresh(name)
        base_bytes = status.st_size if (status := status_of(base + ".pack")) else group.planned.base_bytes
        saving = before.freed_by(Usage.of(*folders))
        return replace(group.planned, members=tuple(sorted(done)), base_bytes=base_bytes, saving=saving)

    def _opened(self, name: str) -> AbstractContextManager[Repository]:
        return open_repository(name, self._env.settings, self._context)

    @contextmanager
    def _leaving_out(self, what: str) -> Iterator[None]:
        """Turn a failure into a note that `what` was left out, and go on."""
        try:
            yield
        except (JobFailure, NotFound) as error:
            self._context.check()
            self._notes.append(Note(LEFT_OUT, f"{what} was left out: {error}"))
