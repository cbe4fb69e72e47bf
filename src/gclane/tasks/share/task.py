"""Sharing as a kind of job: one job takes every family, one after another."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from gclane.auth.caller import Caller
from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.hosts.opening import open_repository, resolve_typed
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
from gclane.tasks.share.base import drop_copies, link_base, write_base
from gclane.tasks.share.families import Member, as_member, best_users, families, saving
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


@dataclass(frozen=True)
class ShareOrder:
    repos: tuple[str, ...] = option((), "Only the families of these. Default: all.")
    dry_run: bool = False


@dataclass(frozen=True)
class Family:
    members: tuple[str, ...]
    base_bytes: int  # also the room that the work needs
    saving: int  # in a dry run, an estimate


@dataclass(frozen=True)
class ShareReport:
    dry_run: bool
    bytes_reclaimed: int
    families: tuple[Family, ...]
    notes: tuple[Note, ...] = ()

    @property
    def is_complete(self) -> bool:
        return all(note.code != "left-out" for note in self.notes)


class Share(Task[ShareOrder, ShareReport]):
    name, title, order_type, report_type = "share", "Sharing", ShareOrder, ShareReport
    scope, admin_only = Scope.BOX, "have forks share"

    @staticmethod
    def summary(report: ShareReport) -> str:
        if not report.families:
            return "nothing was shared" if report.notes else "no family has anything to save"
        size = sum(family.saving for family in report.families)
        count = plural(len(report.families), "family")
        saved = f"would save about {show_size(size)}" if report.dry_run else reclaimed(size)
        return f"{count}: {saved}" if report.is_complete else f"{count}: {saved}, but some were left out"

    @staticmethod
    def details(report: ShareReport) -> list[str]:
        return [
            f"{some_of(list(family.members))}: {'would save' if report.dry_run else 'saved'} "
            f"{show_size(family.saving)}, with a base pack of {show_size(family.base_bytes)}"
            for family in report.families
        ] + Task.details(report)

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


class _Sharing:
    """One run of a share job."""

    def __init__(self, env: TaskEnv, order: ShareOrder, context: Context) -> None:
        self._env, self._order, self._context = env, order, context
        self._notes: list[Note] = []

    def run(self) -> ShareReport:
        order = self._order
        shared: list[Family] = []
        for family in families(self._find_members()):
            if not order.repos or any(member.name in order.repos for member in family):
                with self._leaving_out(f"the family of {family[0].name}"):
                    shared += self._share_family(family)
        freed = 0 if order.dry_run else sum(family.saving for family in shared)
        return ShareReport(order.dry_run, freed, tuple(shared), tuple(self._notes[:MOST_LISTED]))

    def _find_members(self) -> list[Member]:
        """The repositories that can take a base pack, apart from excluded ones and locked accounts'."""
        settings, order = self._env.settings, self._order
        members: list[Member] = []
        walk = RootWalk(settings.root or "")
        found = [repo.name for repo in walk.repositories()]
        for error in walk.unreadable:
            self._notes.append(
                Note("left-out", f"{name_of(str(error.filename))} was left out: {error.strerror}.")
            )
        for done, name in enumerate(found):
            self._context.progress("find-families", done, len(found))
            wanted = name in order.repos or not matches(name, settings.exclude)
            if wanted and not self._env.lockouts.is_locked(account_of(name)):
                with self._leaving_out(name), self._opened(name) as repo:
                    if member := as_member(repo):
                        members.append(member)
        return members

    def _share_family(self, family: Sequence[Member]) -> Iterator[Family]:
        """Give a base pack to each group of the family for which that is worthwhile, unless in a dry run."""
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
            # The smallest is likely to be the best packed.
            members.sort(key=lambda member: member.usage.total)
            with self._opened(members[0].name) as repo:
                tips = sorted(queries.childless(queries.tips_among(repo.git, common).required().rows()))
                size = queries.bytes_reached(repo.git, tips=tips)
            if size > WORTH_SHARING and (saved := saving(members, size)) > WORTHWHILE_SAVING * size:
                names = [member.name for member in members]
                if self._order.dry_run:
                    yield Family(tuple(sorted(names)), size, saved)
                else:
                    yield self._share(names, tips, size)

    def _share(self, names: list[str], tips: list[ObjectId], size: int) -> Family:
        """Write the base pack in the first repository, and link it into the others."""
        folders = [resolve(self._env.settings.root, name).git_dir for name in names]
        before = Usage.of(*folders)
        base = ""
        done = []
        for name in names:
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
                stem = link_base(repo, base) if base else write_base(repo, tips, size)
                base = base or stem
                drop_copies(repo, stem)
                done.append(name)
        for name in names:
            self._env.refresh(name)
        base_bytes = status.st_size if (status := status_of(base + ".pack")) else size
        return Family(tuple(sorted(done)), base_bytes, before.freed_by(Usage.of(*folders)))

    def _opened(self, name: str) -> AbstractContextManager[Repository]:
        return open_repository(name, self._env.settings, self._context)

    @contextmanager
    def _leaving_out(self, what: str) -> Iterator[None]:
        """Turn a failure into a note that `what` was left out, and go on."""
        try:
            yield
        except (JobFailure, NotFound) as error:
            self._context.check()
            self._notes.append(Note("left-out", f"{what} was left out: {error}"))
