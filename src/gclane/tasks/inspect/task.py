"""Inspect: a repository's bytes, split by what keeps them there."""

import math
import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.process import Supervisor
from gclane.hosts.gitea.folders import LARGE
from gclane.hosts.opening import open_repository
from gclane.maintenance.dating import garbage_date, limbo_date, with_doubts
from gclane.maintenance.integrity.verdict import diagnosing
from gclane.maintenance.lfs import lfs_of
from gclane.maintenance.reflogs import note_reflog_hold, when_reflogs_let_go
from gclane.maintenance.space import (
    WORTH_SAYING,
    WORTHWHILE_SHARE,
    garbage_leaned_on,
    has_little_room,
    reached_bytes,
)
from gclane.maintenance.state import RepoState
from gclane.queue.kind import Context
from gclane.repo.debris import DEBRIS_FOLDERS, SIDECARS, debris_in
from gclane.repo.objects.sets import ObjectSet, loose_bytes
from gclane.repo.policy import GcPolicy
from gclane.repo.record.files import RECORD
from gclane.repo.refs.cited import cited_tips
from gclane.repo.refs.roots import ROOTS, extra_tips
from gclane.repo.repository import Repository
from gclane.repo.retention.forks import may_be_a_copy
from gclane.repo.retention.tracking import try_noting_refs
from gclane.repo.root.borrowers import lenders_of
from gclane.repo.root.names import name_of
from gclane.repo.survey import GARBAGE_SEEN, LIMBO, Pack
from gclane.tasks.inspect.largest import UNREACHABLE, LargeFile, largest_files
from gclane.tasks.task import Task
from gclane.util.fs import listing, stamp
from gclane.util.units import show_size
from gclane.util.usage import Usage

# Each namespace costs a walk. Hosts use a handful; any beyond the fullest are counted together.
MOST_NAMESPACES = 12
# In a Git folder, what Git needs or another part counts.
_KNOWN = {
    "objects",
    "refs",
    "logs",
    "reftable",
    "packed-refs",
    "index",
    "info",
    "shallow",
    "worktrees",
    "modules",
    "lfs",
    RECORD,
    LIMBO,
}
_CITED = "Cited by pull requests"


@dataclass(frozen=True)
class Part:
    # branches, refs, reflogs, cited, unreachable, kept, shared, limbo, debris, not-git, lfs or other
    kind: str
    label: str
    size: int
    note: str | None = None


@dataclass(frozen=True)
class Breakdown:
    total: int
    parts: tuple[Part, ...]  # they add up to the total; empty ones are left out
    largest: tuple[LargeFile, ...] = ()
    may_be_a_copy: bool = True  # its unreachable files may then be what a parent deleted, and are for admins


@dataclass(frozen=True)
class InspectOrder:
    repo: str


class Inspect(Task[InspectOrder, Breakdown]):
    noun = "inspection"
    name, title, order_type, report_type = "inspect", "Inspections", InspectOrder, Breakdown

    @staticmethod
    def summary(report: Breakdown) -> str:
        return f"{show_size(report.total)} in all"

    @staticmethod
    def report_for_owner(report: Breakdown) -> Breakdown:
        if not report.may_be_a_copy:
            return report
        return replace(report, largest=tuple(file for file in report.largest if file.held_by != UNREACHABLE))

    def run(self, order: InspectOrder, context: Context) -> Breakdown:
        with diagnosing(order.repo, self.settings, context):
            return measure(order.repo, context, self.settings)


def measure(name: str, context: Supervisor, policy: GcPolicy) -> Breakdown:
    """Split a repository's bytes by what keeps them, and list its largest files.

    It walks the whole history, at idle priority, and writes only to the record.
    """
    with open_repository(name, policy, context) as repo:
        repo.begin("measure")
        look, state = try_noting_refs(repo, thorough=True), RepoState.of(repo)
        if look:  # a full disk may have kept it from the record
            state.survey.guard = look.guard
        state = with_doubts(repo, state)
        note_reflog_hold(repo, state.survey)
        total = Usage.of_repository(repo.git_dir).total
        parts = [*_object_parts(repo, state), *_file_parts(repo, state)]
        holders = [(label, roots, list[ObjectId]()) for _, label, roots in _holders(repo)]
        with lfs_of(repo) as lfs:
            largest = tuple(largest_files(lfs, state.survey, [*holders, (_CITED, [], cited_tips(repo))]))
            in_gitea = lfs.gitea.bytes_of(repo.git_dir) if lfs.gitea else 0
        is_copy = may_be_a_copy(repo)
    # A push may have come in between, so the total is at least what was counted.
    other = max(0, total - sum(part.size for part in parts))
    parts.append(Part("other", "Indexes, refs and other files", other, "with the unused ends of disk blocks"))
    parts.append(
        Part("lfs", "LFS files in Gitea's store", in_gitea, "forks may share them; no gc touches them")
    )
    return Breakdown(
        sum(part.size for part in parts), tuple(part for part in parts if part.size), largest, is_copy
    )


def _object_parts(repo: Repository, state: RepoState) -> Iterator[Part]:
    """The repository's own objects, each counted for the first thing that reaches it."""
    survey = state.survey
    own = [pack for pack in survey.packs if not (pack.kept or pack.shared)]
    left = sum(pack.size - 12 - repo.config.id_length for pack in own) + loose_bytes(repo)
    sources: ObjectSet | None = None
    if len(own) < len(survey.packs) or lenders_of(repo.objects):
        sources = ObjectSet.loose_and(repo, own)
    counted: list[str] = []
    doubt, cited = repo.why_cited_unknown, cited_tips(repo)
    for kind, label, roots in _holders(repo):
        tips = []
        if kind == "reflogs":  # what the host cites outlasts them
            size = min(left, reached_bytes(repo, ["--not", *counted], cited, sources)) if cited else 0
            yield Part("cited", _CITED, size, "old heads and reviewed commits, kept for good")
            left -= size
            tips = [*extra_tips(repo, cited=False), *queries.excluding(cited)]
        size = min(left, reached_bytes(repo, [*roots, "--not", *counted], tips, sources))
        counted += roots
        left -= size
        yield Part(kind, label, size, _what_frees(state, kind, label, size))
    size = min(left, garbage_leaned_on(repo)) if left > WORTH_SAYING else 0
    yield Part(
        "branches",
        "Unreachable versions of live files",
        size,
        "the live ones are stored as changes to these, so deleting them frees nothing",
    )
    left -= size
    until = doubt.message if doubt else _until(repo, state, left)
    yield Part("unreachable", "Unreachable objects and spare copies", left, until)


def _what_frees(state: RepoState, kind: str, label: str, size: int) -> str | None:
    """What would free the bytes of one of the `_holders`."""
    if kind == "reflogs":
        if not (held := state.survey.reflog_hold.size):
            return "no gc would free much of them"
        some = f"for {show_size(held)} of them, " if size - held > WORTH_SAYING else ""
        return some + when_reflogs_let_go(state)
    if label in ("refs/pull", "refs/merge-requests", "refs/changes"):
        return "the host keeps each pull request's commits for good, also after its branch is deleted"
    return "no gc frees them while these refs exist" if kind == "refs" else None


def _holders(repo: Repository) -> Iterator[tuple[str, str, list[str]]]:
    """The kind, label and revisions of each thing that holds objects, in the order of counting."""
    names = repo.git("for-each-ref", "--format=%(refname)")
    counts = Counter(re.sub(rb"(?s)^(refs/[^/]*/).*|\n", rb"\1", name) for name in names)
    namespaces = [name for name, _ in counts.most_common() if name not in (b"refs/heads/", b"refs/tags/")]
    yield "branches", "Branches and tags", ["--branches", "--tags"]
    for name in map(os.fsdecode, namespaces[:MOST_NAMESPACES]):
        yield "refs", name_of(name.rstrip("/")), [f"--glob={name}*" if name.endswith("/") else name]
    if len(namespaces) > MOST_NAMESPACES:
        yield "refs", "Other refs", ["--glob=refs/*"]
    yield "reflogs", "Reflogs and checkouts", list(ROOTS)


def _until(repo: Repository, state: RepoState, size: int) -> str:
    """When that many unreachable bytes leave the disk, or what gives them a date.

    If they are worth a full repack, the next gc is told to look for them.
    """
    if state.protections:
        return state.protections[0].message
    garbage = garbage_date(state)
    said = [f"{show_size(garbage.size)} of them leave the disk {garbage.when}"] if garbage else []
    undated = size - (garbage.size if garbage else 0)
    if garbage and undated <= WORTH_SAYING:
        return said[0]
    setter = f"gclane gc {shlex.quote(repo.name)} --full"
    if undated > WORTH_SAYING and undated >= WORTHWHILE_SHARE * state.survey.own_bytes:
        with suppress(OSError):
            stamp(f"{repo.git_dir}/{RECORD}/{GARBAGE_SEEN}", time.time())
            setter = "the next gc within full_hours" if state.policy.full_hours else "the next gc"
    which = "the rest" if said else "them"
    said.append(f"{setter} gives {which} a date")
    if has_little_room(repo.objects, Usage.of(repo.objects + "/").total, state.policy):
        deleting = f"gclane gc {shlex.quote(repo.name)} --grace 1h deletes those that are an hour old"
        said[-1] = f"there may be too little room for a gc to give {which} a date; {deleting}"
    return "; ".join(said)


def _young_leftovers(repo: Repository, state: RepoState) -> list[str]:
    """The temporary files that are too new for a gc to clear."""
    found = (debris_in(folder, listing(f"{repo.git_dir}/{folder}"), math.inf) for folder in DEBRIS_FOLDERS)
    stale = set(map(os.path.normpath, state.survey.debris))
    return [path for paths in found for path in paths if os.path.normpath(path) not in stale]


def _other_entries(repo: Repository) -> list[str]:
    """What lies in the Git folder and is nothing of Git's, as paths below it."""
    entries = listing(repo.git_dir).items()
    others = (
        f"{name}/" if entry.is_dir(follow_symlinks=False) else name
        for name, entry in entries
        if name not in _KNOWN
    )
    return [*sorted(others), "objects/pack/preserved/"]


def _file_parts(repo: Repository, state: RepoState) -> Iterator[Part]:
    """The parts that are counted by their files: kept and shared packs, limbo, LFS and debris."""
    survey = state.survey

    def size(packs: Iterator[Pack]) -> int:
        return Usage.of(*(pack.stem + suffix for pack in packs for suffix in (".pack", *SIDECARS))).total

    yield Part(
        "kept", "Kept packs", size(pack for pack in survey.packs if pack.kept), "a .keep file protects them"
    )
    shared = size(pack for pack in survey.packs if pack.shared and not pack.kept)
    yield Part(
        "shared",
        "History shared with forks",
        shared,
        "hard-linked, so deleting them here frees nothing; gclane space says what all forks can free",
    )
    if survey.limbo:
        until = f"can be restored until it leaves the disk {limbo_date(state).when}"
        yield Part("limbo", "Expired objects, in limbo", Usage.of(repo.limbo).total, until)
    yield Part("not-git", "LFS files", Usage.of(repo.git_dir + "/lfs").total, "no gc touches them")
    later = Usage.of(*_young_leftovers(repo, state)).total
    yield Part(
        "debris",
        "Recent leftovers",
        later,
        "a gc clears them once they are 3 days old, if no push is at work",
    )
    aside = f"{repo.git_dir}/{RECORD}/damaged"
    how = "gclane space --delete set-aside deletes them"
    yield Part(
        "debris",
        "Damaged files that were set aside",
        Usage.of(*(each.path for each in listing(aside).values())).total,
        how,
    )
    for path in _other_entries(repo):
        if (size_there := Usage.of(f"{repo.git_dir}/{path}").total) >= LARGE:
            yield Part(
                "not-git", name_of(path), size_there, "no gc touches it; delete it if nothing needs it"
            )
    debris = Usage.of(*survey.debris, *(stem + ".pack" for stem in survey.unindexed)).total
    yield Part("debris", "Leftovers of interrupted Git commands", debris, "the next gc removes them")
