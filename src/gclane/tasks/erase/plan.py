"""The plan of an erase: what would go, and what stands in its way. It changes nothing."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gclane.git.formats.ids import ObjectId
from gclane.hosts.opening import open_repository
from gclane.repo.retention.deletion_guard import reason_not_to_erase
from gclane.repo.root.names import TRASH_PREFIX, name_of
from gclane.tasks.erase.find import Found, described
from gclane.tasks.erase.holders import Compared, Holders, holders_of, is_branch_or_tag, paths_in_history
from gclane.tasks.erase.lfs import content_ids
from gclane.tasks.erase.search import Hit, Search
from gclane.tasks.erase.snapshots import saved_refs_holding
from gclane.tasks.erase.wanted import Wanted
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import is_within
from gclane.util.text import some_of


@dataclass
class Plan:
    """What an erase would take, and what stands in its way."""

    search: Search
    found: list[Found] = field(default_factory=list)
    holders: dict[str, Holders] = field(default_factory=dict)
    obstacles: list[str] = field(default_factory=list)
    other_refs: list[str] = field(default_factory=list)  # obstacles too, unless they may be dropped
    saved_refs: list[str] = field(default_factory=list)  # those that leave the backup's snapshots

    @property
    def fingerprint(self) -> str:
        """A digest of all that an erase would take: the objects, LFS files, repositories and refs."""
        refs = {name: (sorted(each.refs.items()), each.lost) for name, each in sorted(self.holders.items())}
        files = sorted(copy.path for copy in self.search.in_lfs)
        ids = sorted(self.search.found | self.search.found_in_backup)
        return hashlib.sha256(ascii((ids, refs, files, self.saved_refs)).encode()).hexdigest()[:16]

    @property
    def leaves_files(self) -> bool:
        """Whether any of the objects is no blob. A commit, a tree or a tag goes without what it leads to."""
        return any(each.kinds.keys() - each.blobs for each in self.holders.values())


def make_plan(wanted: Wanted) -> Plan:
    """Find the objects, what holds them, and the obstacles to erasing them."""
    plan = _plan_for(wanted)
    if reasons := _needed_elsewhere(wanted, plan):
        wanted.spare(reasons)
        plan = _plan_for(wanted)
    with suppress(JobFailure, OSError):  # the erase then says that it did not reach the backup
        plan.saved_refs = sorted(saved_refs_holding(plan.search, wanted.settings, wanted.context))
    return plan


def _needed_elsewhere(wanted: Wanted, plan: Plan) -> dict[ObjectId, str]:
    """The versions that a branch would still hold once the path was rewritten away, each with the reason."""
    reasons: dict[ObjectId, str] = {}
    versions = {each.id for each in wanted.versions if not each.stays}
    contents = plan.search.contents | wanted.lfs_ids
    for hit in plan.search.hits:
        holders, name = plan.holders.get(hit.repo.name), hit.repo.name
        is_stranger = wanted.is_stranger(hit.repo)
        if not (wanted.pattern and holders):
            continue
        if tips := [tip for ref, tip in holders.refs.items() if is_stranger or is_branch_or_tag(ref)]:
            with open_repository(name, wanted.settings, wanted.context) as repo:
                # The same content may be a blob at one path, and in LFS at another.
                twins = content_ids(repo.git, holders.blobs - versions)
                for id, path in sorted(paths_in_history(repo.git, tips, holders.blobs)):
                    if is_stranger or not wanted.pattern.matches(path):
                        content = twins.get(id) or contents.get(id)
                        for version in (
                            each for each in versions if each == id or contents.get(each, "") == content
                        ):
                            reasons.setdefault(version, f"{name} has the same bytes at {name_of(path)}")
    return reasons


def _plan_for(wanted: Wanted) -> Plan:
    policy, context, compared = wanted.settings, wanted.context, Compared()
    plan = Plan(wanted.search())
    plan.obstacles += plan.search.lfs_obstacles
    for hit in plan.search.hits:
        name = hit.repo.name
        try:
            if name.startswith(TRASH_PREFIX):
                raise JobFailure(ErrorCode.BUSY, "Its account is being purged. Finish that first.")
            if os.path.isabs(name):
                raise JobFailure(
                    ErrorCode.BUSY, "It is not below the root. Erase it first, with its own --root."
                )
            with open_repository(name, policy, context) as repo:
                repo.begin("find-holders")
                if note := reason_not_to_erase(repo):
                    raise JobFailure(ErrorCode.BUSY, f"{note.message[0].upper()}{note.message[1:]}.")
                plan.holders[name] = holders = holders_of(repo, plan.search.ids, compared)
                found = described(repo, hit, holders, wanted)
        except JobFailure as failure:
            context.check()
            plan.found.append(Found(name, tuple(hit.places), error="it cannot be erased here"))
            plan.obstacles.append(f"{name}: {failure}")
            continue
        plan.found.append(found)
        plan.obstacles += (f"{name}: {why}" for why in _obstacles(hit, holders, policy.root or ""))
        plan.other_refs += (f"{name}: {name_of(ref)}" for ref in holders.refs if not is_branch_or_tag(ref))
    return plan


def _obstacles(hit: Hit, holders: Holders, root: str) -> Iterator[str]:
    if named := [name_of(ref) for ref in holders.refs if is_branch_or_tag(ref)]:
        yield f"It is in the history of {some_of(named)}. Rewrite and force-push those, or delete them."
    if holders.checkout:
        yield "A worktree's HEAD or index holds it. Check out another commit there."
    if outside := [name_of(lender) for lender in hit.lenders if not is_within(lender, root)]:
        yield f"It borrows it from {outside[0]}, outside the root. Erase it there first, with that --root."
