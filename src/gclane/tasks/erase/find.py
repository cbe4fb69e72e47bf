"""Find as a kind of job: every repository that has an object, and what keeps it there."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gclane.auth.caller import Caller
from gclane.git import queries
from gclane.hosts.opening import open_found
from gclane.queue.kind import Context
from gclane.repo.record.health import read_health
from gclane.repo.repository import Repository
from gclane.repo.retention.tracking import compare_refs
from gclane.repo.root.names import name_of
from gclane.tasks.erase.advice import rewrite_commands
from gclane.tasks.erase.forgetting import forget_ids
from gclane.tasks.erase.holders import (
    Compared,
    Holders,
    holders_of,
    is_branch_or_tag,
    paths_in_history,
    renamed_to,
)
from gclane.tasks.erase.order import FindOrder, find_order
from gclane.tasks.erase.search import Hit, Search
from gclane.tasks.erase.versions import Version
from gclane.tasks.erase.wanted import Wanted
from gclane.tasks.task import Scope, Task
from gclane.util.errors import ErrorCode, JobFailure, Note
from gclane.util.text import plural, printable, some_of

# Of a repository's refs, and of unread places: enough to act on.
MOST_NAMED = 100
# Finds and erases are rare, so a live one or a preview is among this many of the newest.
RECENT_JOBS = 100
_STORED = {
    "loose": "as a loose object",
    "cruft": "in a pack of unreachable objects",
    "shared pack": "in a pack that forks share",
    "borrowed": "in the repository that it borrows from",
    "limbo": "in limbo, with the expired objects",
    "set aside": "among the damaged files that a repair set aside",
    "quarantine": "in the folder of an unfinished push",
}


@dataclass(frozen=True)
class Found:
    repo: str
    places: tuple[str, ...]  # loose, pack, cruft, shared pack, borrowed, limbo, set aside, quarantine, ...
    refs: tuple[str, ...] = ()  # branches and tags first
    ref_count: int = 0
    others: tuple[str, ...] = ()  # what else keeps it: reflog, checkout, pull request
    error: str | None = None  # why that is not known
    lost: tuple[str, ...] = ()  # deleted and force-pushed refs that could be restored, and go with it
    rewrite: str | None = None  # the commands that take the path out of its branches and tags
    also_at: tuple[str, ...] = ()  # other paths at which those have the same bytes, as after a rename
    changed_at: tuple[str, ...] = ()  # those to which it was renamed with changes

    def other_paths(self) -> Iterator[str]:
        for how, paths in (
            ("HAS THE SAME BYTES AT", self.also_at),
            ("HAS IT, RENAMED AND CHANGED, AT", self.changed_at),
        ):
            if paths:
                command = f"gclane find --path {shlex.quote(paths[0])} --repo {shlex.quote(self.repo)}"
                yield (
                    f"{self.repo} {how} {some_of(list(paths))}, where it stays. If that has the secret too: "
                    f"first run any rewrites above, then {command}, and then its rewrites."
                )

    def __str__(self) -> str:
        holders = [some_of(list(self.refs))] if self.refs else []
        if self.ref_count > len(self.refs):
            holders.append(f"{self.ref_count - len(self.refs):,} more refs")
        holders += (f"a {other}" for other in self.others)
        if self.lost:
            holders.append(f"the lost work of {', '.join(self.lost)}, which an erase takes too")
        held = (
            f"kept by {', '.join(holders)}" if holders else "no ref leads to it, but it is still on the disk"
        )
        stored = " and ".join(_STORED.get(place, f"in a {place}") for place in self.places)
        return f"{self.repo}: {self.error or held} (stored {stored})"


@dataclass(frozen=True)
class FindReport:
    answer: str  # found, nowhere or unknown
    searched: int
    found: tuple[Found, ...]
    found_ids: tuple[str, ...]
    unread: tuple[str, ...]
    lfs_files: tuple[str, ...] = ()  # the paths of those that have the content
    backup_files: tuple[str, ...] = ()  # likewise
    versions: tuple[Version, ...] = ()  # those that stay, and then the newest
    version_count: int = 0
    notes: tuple[Note, ...] = ()

    @property
    def what_stays(self) -> str:
        """The end of a summary, if any version is left alone."""
        staying = [each for each in self.versions if each.stays]
        return f"; LEFT ALONE: {plural(len(staying), 'version')}, for the reasons below" if staying else ""

    @property
    def summary(self) -> str:
        searched = plural(self.searched, "repository") if self.searched else "what was searched"
        if self.answer == "unknown":
            return f"unknown: not seen in {searched}, but some places could not be read"
        if self.answer == "nowhere":
            return f"nowhere in {searched}{self.what_stays}"
        places = {"LFS": self.lfs_files, "the backup": self.backup_files}
        if not self.found:
            return f"found only in {' and '.join(place for place, files in places.items() if files)}"
        others = "".join(f", and in {place}" for place, files in places.items() if files)
        return f"found in {len(self.found):,} of {searched}{others}"

    @property
    def lines(self) -> list[str]:
        in_lfs = (f"LFS file: {path}" for path in self.lfs_files)
        in_backup = (f"in the backup: {path}" for path in self.backup_files)
        more = self.version_count - len(self.versions)
        return [
            *map(str, self.versions),
            *([f"and {plural(more, 'older version')}"] if more else []),
            *map(str, self.found),
            *(f"to rewrite {each.repo}: {each.rewrite}" for each in self.found if each.rewrite),
            *(line for each in self.found for line in each.other_paths()),
            *in_lfs,
            *in_backup,
            *(f"could not be read: {place}" for place in self.unread),
            *(note.message for note in self.notes),
        ]


class Find(Task[FindOrder, FindReport]):
    noun = "file search"
    name, title, order_type, report_type = "find", "Searches for files", FindOrder, FindReport
    scope, admin_only = Scope.BOX, "search for an object"

    @staticmethod
    def summary(report: FindReport) -> str:
        return report.summary

    @staticmethod
    def is_good_news(report: FindReport) -> bool:
        return report.answer == "nowhere"

    @staticmethod
    def details(report: FindReport) -> list[str]:
        return report.lines

    def topic(self, order: FindOrder) -> str:
        return order.topic

    def order_for(self, request: dict[str, Any], caller: Caller) -> FindOrder:
        return find_order(request, self.settings, live_orders(self))

    def settle(self, order: FindOrder) -> None:
        """Do nothing, since a search changes nothing."""

    def run(self, order: FindOrder, context: Context) -> FindReport:
        report = find(wanted := Wanted.of(order, self.env, context))
        if report.answer == "nowhere" and order.ids:  # it may be the search that follows an erase
            forget_ids(self.env.database, wanted.ids)
        return report


def live_orders(task: Task[Any, Any]) -> Iterator[Any]:
    return (job.order for job in task.queue.jobs(limit=RECENT_JOBS) if not job.finished)


def find(wanted: Wanted) -> FindReport:
    """Search the root, and say what holds the objects in each repository."""
    result, found, compared = wanted.search(), [], Compared()
    for hit in result.hits:
        try:
            with open_found(hit.repo, wanted.settings, wanted.context) as repo:
                repo.begin("find-holders")
                holders = holders_of(repo, result.ids, compared)
                if not holders.refs and (read_health(repo.git_dir).damage or compare_refs(repo).damage):
                    raise JobFailure(ErrorCode.DAMAGED, "it is damaged; see gclane check")
                found.append(described(repo, hit, holders, wanted))
        except JobFailure as failure:
            wanted.context.check()
            unknown = f"what holds it is not known ({failure})"
            found.append(Found(hit.repo.name, tuple(hit.places), error=unknown))
    return report_of(wanted, result, found)


def described(repo: Repository, hit: Hit, holders: Holders, wanted: Wanted) -> Found:
    """One repository's entry in the report."""
    names = sorted(holders.refs, key=lambda name: (not is_branch_or_tag(name), name))
    others = {"reflog": holders.logged, "checkout": holders.checkout, "pull request": holders.cited}
    shown = tuple(map(name_of, names[:MOST_NAMED]))
    rewrite, branches = None, list(filter(is_branch_or_tag, names))
    also_at, changed_at = list[str](), list[str]()
    if (pattern := wanted.pattern) and branches and not wanted.is_stranger(hit.repo):
        tips = [*(holders.refs[name] for name in branches), *queries.excluding(holders.last_clean)]
        paths = {path for _, path in paths_in_history(repo.git, tips, holders.blobs)}
        also_at = sorted(name_of(path) for path in paths if not pattern.matches(path))
        moved = renamed_to(repo.git, tips, holders.blobs) - paths
        changed_at = sorted(name_of(path) for path in moved if not pattern.matches(path))
        if len(also_at) < len(paths) or not paths:  # or it would change nothing
            rewrite = rewrite_commands(hit.repo, branches, holders.last_clean, pattern, wanted.settings)
    return Found(
        hit.repo.name,
        tuple(hit.places),
        refs=shown,
        ref_count=len(names),
        others=tuple(label for label, holds in others.items() if holds),
        lost=tuple(holders.lost[:MOST_NAMED]),
        rewrite=rewrite and printable(rewrite),
        also_at=tuple(also_at[:MOST_NAMED]),
        changed_at=tuple(changed_at[:MOST_NAMED]),
    )


def report_of(wanted: Wanted, result: Search, found: list[Found]) -> FindReport:
    if found or result.in_lfs or result.in_backup:
        answer = "found"
    elif result.unread:
        answer = "unknown"
    else:
        answer = "nowhere"
    ids = tuple(sorted(result.found | result.found_in_backup))
    in_lfs = tuple(name_of(copy.path) for copy in result.in_lfs[:MOST_NAMED])
    return FindReport(
        answer,
        result.searched,
        tuple(found),
        ids,
        tuple(result.unread[:MOST_NAMED]),
        in_lfs,
        tuple(result.in_backup[:MOST_NAMED]),
        tuple(sorted(wanted.versions, key=lambda each: not each.stays)[:MOST_NAMED]),
        len(wanted.versions),
        tuple(wanted.notes),
    )
