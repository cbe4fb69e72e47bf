"""Find as a kind of job: every repository that has an object, and what keeps it there."""

import hashlib
import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from gclane.auth.caller import Caller
from gclane.git.formats.ids import ObjectId, is_id
from gclane.hosts.opening import open_found
from gclane.queue.kind import Context
from gclane.repo.record.health import read_health
from gclane.repo.retention.tracking import compare_refs
from gclane.repo.root.names import name_of
from gclane.settings import Settings
from gclane.tasks.erase.holders import Holders, holders_of
from gclane.tasks.erase.search import Hit, Search, search
from gclane.tasks.options import option
from gclane.tasks.requests import Name
from gclane.tasks.task import Scope, Task
from gclane.util.errors import ErrorCode, JobFailure, Refused
from gclane.util.text import plural, some_of

# Each is an argument of one Git command, and all fit a request.
MOST_IDS = 500
# Of a repository's refs, and of unread places: enough to act on.
MOST_NAMED = 100


@dataclass(frozen=True)
class FindOrder:
    ids: tuple[ObjectId, ...] = option(
        description="Whole ids of blobs, commits or LFS files, as a list or with spaces between them.",
        accepts=Annotated[list[Name] | Annotated[str, Field(max_length=65 * MOST_IDS)], Field(min_length=1)],
    )
    from_files: bool = option(
        False, "The ids are each file's as a blob and its SHA-256, so LFS files need not be read to compare."
    )


@dataclass(frozen=True)
class Found:
    repo: str
    places: tuple[str, ...]  # loose, pack, cruft, shared pack, borrowed, limbo, set aside, quarantine, ...
    refs: tuple[str, ...] = ()  # branches and tags first
    ref_count: int = 0
    others: tuple[str, ...] = ()  # what else keeps it: reflog, checkout, pull request
    error: str | None = None  # why that is not known

    def __str__(self) -> str:
        holders = [some_of(list(self.refs))] if self.refs else []
        if self.ref_count > len(self.refs):
            holders.append(f"{self.ref_count - len(self.refs):,} more refs")
        holders += self.others
        held = f"held by {', '.join(holders)}" if holders else "unreachable"
        return f"{self.repo}: {self.error or held}; in {', '.join(self.places)}"


@dataclass(frozen=True)
class FindReport:
    answer: str  # found, nowhere or unknown
    searched: int
    found: tuple[Found, ...]
    found_ids: tuple[str, ...]
    unread: tuple[str, ...]
    lfs_files: tuple[str, ...] = ()  # the paths of those that have the content
    backup_files: tuple[str, ...] = ()  # likewise

    @property
    def summary(self) -> str:
        searched = plural(self.searched, "repository")
        if self.answer == "unknown":
            return f"unknown: not seen in {searched}, but some places could not be read"
        if self.answer == "nowhere":
            return f"nowhere in {searched}"
        places = {"LFS": self.lfs_files, "the backup": self.backup_files}
        others = "".join(f", and in {place}" for place, files in places.items() if files)
        return f"found in {len(self.found):,} of {searched}{others}"

    @property
    def lines(self) -> list[str]:
        in_lfs = (f"LFS file: {path}" for path in self.lfs_files)
        in_backup = (f"in the backup: {path}" for path in self.backup_files)
        return [
            *map(str, self.found),
            *in_lfs,
            *in_backup,
            *(f"could not be read: {place}" for place in self.unread),
        ]


class Find(Task[FindOrder, FindReport]):
    name, title, order_type, report_type = "find", "Searches", FindOrder, FindReport
    scope, admin_only = Scope.BOX, "search for an object"

    @staticmethod
    def summary(report: FindReport) -> str:
        return report.summary

    @staticmethod
    def details(report: FindReport) -> list[str]:
        return report.lines

    def topic(self, order: FindOrder) -> str:
        return topic_of(order.ids)

    def order_for(self, request: dict[str, Any], caller: Caller) -> FindOrder:
        return FindOrder(parse_ids(request["ids"]), request["from_files"])

    def settle(self, order: FindOrder) -> None:
        """Do nothing, since a search changes nothing."""

    def run(self, order: FindOrder, context: Context) -> FindReport:
        return find(set(order.ids), self.settings, context, from_files=order.from_files)


def parse_ids(typed: list[str] | str) -> tuple[str, ...]:
    """The ids that somebody typed, in lower case and sorted, each once. Raises `Refused`."""
    words = typed.replace(",", " ").split() if isinstance(typed, str) else typed
    ids = sorted({word.lower() for word in words})
    if wrong := [id for id in ids if not is_id(id)]:
        message = (
            f"{wrong[0][:80]!r} is not a whole object id. In a clone, git rev-parse COMMIT:PATH gives one."
        )
        raise Refused(message)
    if not 0 < len(ids) <= MOST_IDS:
        raise Refused(f"Give from 1 to {MOST_IDS} ids at a time.")
    return tuple(ids)


def topic_of(ids: tuple[ObjectId, ...]) -> str:
    """A short name for a job on these ids."""
    if len(ids) == 1:
        return ids[0]
    digest = hashlib.sha256(" ".join(ids).encode()).hexdigest()[:8]
    return f"{ids[0]} and {len(ids) - 1} more ({digest})"


def find(ids: set[ObjectId], policy: Settings, context: Context, *, from_files: bool) -> FindReport:
    """Search the root for these objects, and say what holds them in each repository."""
    result = search(ids, policy, context, from_files=from_files)
    found = []
    for hit in result.hits:
        try:
            with open_found(hit.repo, policy, context) as repo:
                repo.begin("find-holders")
                holders = holders_of(repo, result.ids)
                if not holders.refs and (read_health(repo.git_dir).damage or compare_refs(repo).damage):
                    raise JobFailure(ErrorCode.DAMAGED, "it is damaged; see gclane check")
                found.append(described(hit, holders))
        except JobFailure as failure:
            context.check()
            found.append(
                Found(hit.repo.name, tuple(hit.places), error=f"what holds it is not known ({failure})")
            )
    return report_of(result, found)


def described(hit: Hit, holders: Holders) -> Found:
    """One repository's entry in the report."""
    names = sorted(holders.refs, key=lambda name: (not is_branch_or_tag(name), name))
    others = {"reflog": holders.logged, "checkout": holders.checkout, "pull request": holders.cited}
    shown = tuple(map(name_of, names[:MOST_NAMED]))
    return Found(
        hit.repo.name,
        tuple(hit.places),
        refs=shown,
        ref_count=len(names),
        others=tuple(label for label, holds in others.items() if holds),
    )


def report_of(result: Search, found: list[Found]) -> FindReport:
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
    )


def is_branch_or_tag(ref: str) -> bool:
    return bool(re.match(r"(refs/namespaces/[^/]+/)*refs/(heads|tags)/", ref))
