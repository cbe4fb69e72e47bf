"""Find as a kind of job: every repository that has an object, and what keeps it there."""

import hashlib
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from gclane.auth.caller import Caller
from gclane.errors import ErrorCode, JobFailure, Refused
from gclane.hosts.forge import some_of
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.repo.names import name_of
from gclane.repo.policy import GcPolicy
from gclane.repo.record import read_health
from gclane.repo.tracking import compare_refs
from gclane.tasks.erase.holders import Holders, holders_of
from gclane.tasks.erase.search import Hit, Search, open_found, search
from gclane.tasks.task import Body, Name, Task
from gclane.units import plural

# Each is an argument of one Git command, and all fit a request.
MOST_IDS = 500
# Of a repository's refs, and of unread places: enough to act on.
MOST_NAMED = 100


class FindRequest(Body):
    ids: Annotated[list[Name] | Annotated[str, Field(max_length=65 * MOST_IDS)], Field(min_length=1)] = Field(
        description="Whole ids of blobs or commits, as a list or with spaces between them."
    )


@dataclass(frozen=True)
class FindOrder:
    ids: tuple[str, ...]


@dataclass(frozen=True)
class Found:
    repo: str
    places: tuple[str, ...]  # loose, pack, cruft, shared pack, borrowed, limbo, set aside, quarantine, ...
    refs: tuple[str, ...] = ()  # branches and tags first
    ref_count: int = 0
    others: tuple[str, ...] = ()  # what else keeps it: reflog, checkout, pull request
    error: str | None = None  # why that is not known

    def __str__(self) -> str:
        more = [f"{self.ref_count - len(self.refs):,} more refs"] * (self.ref_count > len(self.refs))
        holders = [some_of(list(self.refs))] * bool(self.refs) + more + list(self.others)
        held = f"held by {', '.join(holders)}" if holders else "unreachable"
        return f"{self.repo}: {self.error or held}; in {', '.join(self.places)}"


@dataclass(frozen=True)
class FindReport:
    answer: str  # found, nowhere or unknown
    searched: int
    found: tuple[Found, ...]
    found_ids: tuple[str, ...]
    unread: tuple[str, ...]

    @property
    def summary(self) -> str:
        searched = plural(self.searched, "repository")
        if self.answer == "unknown":
            return f"unknown: not seen in {searched}, but some places could not be read"
        return f"found in {len(self.found):,} of {searched}" if self.found else f"nowhere in {searched}"

    @property
    def lines(self) -> list[str]:
        return [*map(str, self.found), *(f"could not be read: {place}" for place in self.unread)]


class Find(Task[FindOrder, FindReport]):
    name, title, order_type, report_type = "find", "Searches", FindOrder, FindReport
    request_type, admin_only = FindRequest, "search for an object"

    @staticmethod
    def summary(report: FindReport) -> str:
        return report.summary

    @staticmethod
    def details(report: FindReport) -> list[str]:
        return report.lines

    def subject(self, order: FindOrder) -> str:
        return subject_of(order.ids)

    def submit(self, request: FindRequest, caller: Caller) -> tuple[Job[FindOrder, FindReport], bool]:
        return self.enqueue(FindOrder(parse_ids(request.ids)), caller)

    def settle(self, order: FindOrder) -> None:
        """It changes nothing."""

    def run(self, order: FindOrder, context: Context) -> FindReport:
        return find(order.ids, self.settings, context)


def parse_ids(typed: list[str] | str) -> tuple[str, ...]:
    ids = sorted(
        {id.lower() for id in (typed.replace(",", " ").split() if isinstance(typed, str) else typed)}
    )
    if wrong := [id for id in ids if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", id)]:
        message = (
            f"{wrong[0][:80]!r} is not a whole object id. In a clone, git rev-parse COMMIT:PATH gives one."
        )
        raise Refused(message)
    if not 0 < len(ids) <= MOST_IDS:
        raise Refused(f"Give from 1 to {MOST_IDS} ids at a time.")
    return tuple(ids)


def subject_of(ids: tuple[str, ...]) -> str:
    """It begins with a slash, so that it is no account's."""
    digest = hashlib.sha256(" ".join(ids).encode()).hexdigest()[:8]
    return f"/{ids[0]}" + f" and {len(ids) - 1} more ({digest})" * (len(ids) > 1)


def find(ids: tuple[str, ...], policy: GcPolicy, context: Context) -> FindReport:
    result, found = search(wanted := set(map(bytes.fromhex, ids)), policy, context), []
    for hit in result.hits:
        try:
            with open_found(hit.repo, policy, context) as repo:
                repo.begin("find-holders")
                holders = holders_of(repo, wanted)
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
    names = sorted(holders.refs, key=lambda name: (not is_branch_or_tag(name), name))
    others = {"reflog": holders.logged, "checkout": holders.checkout, "pull request": holders.cited}
    shown = tuple(map(name_of, names[:MOST_NAMED]))
    return Found(
        hit.repo.name, tuple(hit.places), shown, len(names), tuple(each for each in others if others[each])
    )


def report_of(result: Search, found: list[Found]) -> FindReport:
    answer = "found" if found else "unknown" if result.unread else "nowhere"
    ids = tuple(sorted(id.hex() for id in result.found))
    return FindReport(answer, result.searched, tuple(found), ids, tuple(result.unread[:MOST_NAMED]))


def is_branch_or_tag(ref: str) -> bool:
    return bool(re.match(r"(refs/namespaces/[^/]+/)*refs/(heads|tags)/", ref))
