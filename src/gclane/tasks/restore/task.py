"""Restore: make lost refs again, or put back all the expired objects that are still in limbo."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import Field

from gclane.auth.caller import Caller
from gclane.errors import Conflict, ErrorCode, Forbidden, JobFailure, Note, Refused
from gclane.fs import listing
from gclane.hosts.database import HostDatabase
from gclane.hosts.forge import some_of
from gclane.hosts.opening import open_repository
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.repo import limbo
from gclane.repo.forks import may_be_a_copy
from gclane.repo.history import whole_tips
from gclane.repo.locks import WRITE_REFS
from gclane.repo.names import name_of, path_of
from gclane.repo.packindex import PackIndex
from gclane.repo.packs import id_lines
from gclane.repo.policy import GcPolicy
from gclane.repo.ref_list import list_refs
from gclane.repo.repository import Repository
from gclane.repo.survey import server_info_files
from gclane.repo.tracking import forget, note_refs, try_noting_refs
from gclane.tasks.restore.wanted import Wanted, one_ref, whole_event
from gclane.tasks.task import Name, RepoRequest, Task
from gclane.units import plural, show_size

# Enough to find a lost branch by; git fsck lists the rest.
MOST_TIPS = 20


class RestoreRequest(RepoRequest):
    ref: Name | None = Field(None, description="A lost ref's name, or a lost commit's id.")
    commit: Name | None = Field(None, description="Which of that ref's losses. Default: the newest.")
    event: int | None = Field(None, description="In place of ref: all that this event took.")
    new_name: Name | None = Field(None, description="A name for the ref, or a prefix for an event's.")


@dataclass(frozen=True)
class RestoreOrder:
    repo: str
    ref: str | None = None
    commit: str | None = None
    event: int | None = None
    new_name: str | None = None


@dataclass(frozen=True)
class Restored:
    bytes_restored: int
    tips: tuple[str, ...]  # commits that came back and that no other restored commit leads to, newest first
    refs: tuple[str, ...] = ()  # the first of those that were made
    refs_made: int = 0
    notes: tuple[Note, ...] = ()
    may_be_a_copy: bool = True  # its tips may then be what a parent deleted, and are for admins


class Restore(Task[RestoreOrder, Restored]):
    name, title, order_type, report_type = "restore", "Restores", RestoreOrder, Restored
    request_type = RestoreRequest
    takes_box_lock = False  # it only links files, and somebody is waiting for them

    @staticmethod
    def summary(report: Restored) -> str:
        if report.refs:
            return f"restored {report.refs[0] if report.refs_made == 1 else plural(report.refs_made, 'ref')}"
        return (
            f"restored {show_size(report.bytes_restored)}" if report.bytes_restored else "nothing to restore"
        )

    @staticmethod
    def details(report: Restored) -> list[str]:
        made = list(report.refs) if report.refs_made > 1 else []
        return made + [f"git branch restored-{tip[:8]} {tip}" for tip in report.tips] + Task.details(report)

    @staticmethod
    def report_for_owner(report: Restored) -> Restored:
        return replace(report, tips=()) if report.may_be_a_copy else report

    def submit(self, request: RestoreRequest, caller: Caller) -> tuple[Job[RestoreOrder, Restored], bool]:
        """What would fail is refused now, so that it changes nothing and leaves no job."""
        order = RestoreOrder(**dict(request))
        if (order.ref is None) == (order.event is None) and order != RestoreOrder(order.repo):
            raise Refused("Give either --ref NAME or --event NUMBER; gclane lost lists both.")
        if order != RestoreOrder(order.repo):
            if not caller.may_write:
                raise Forbidden("Restoring a ref takes a token that may write to repositories.")
            try:
                with open_repository(order.repo, self.settings) as repo:
                    _wanted(repo, order, for_admin=caller.is_admin)
            except JobFailure as failure:
                raise Conflict(caller.redact(str(failure), self.settings.root), code=failure.code) from None
        return self.enqueue(order, caller)

    def merge(self, live: Job[RestoreOrder, Restored], order: RestoreOrder) -> RestoreOrder:
        if order != live.order:
            raise Conflict(f"{live.id} is restoring something else here. Ask again in a moment.")
        return order

    def run(self, order: RestoreOrder, context: Context) -> Restored:
        if order == RestoreOrder(order.repo):
            return restore(order.repo, self.settings, context)
        with open_repository(order.repo, self.settings, context) as repo:
            return _restore_refs(repo, _wanted(repo, order, for_admin=True), self.env.host)


def _wanted(repo: Repository, order: RestoreOrder, *, for_admin: bool) -> list[Wanted]:
    if order.event is not None:
        return whole_event(repo, order.event, order.new_name)
    return [one_ref(repo, order.ref or "", order.commit, order.new_name, for_admin=for_admin)]


def _restore_refs(repo: Repository, wanted: list[Wanted], host: HostDatabase) -> Restored:
    skipped = [name_of(each.ref) for each in wanted if each.in_the_way]
    wanted, size = [each for each in wanted if not each.in_the_way], 0
    tips = [f"{each.lost.commit}\n".encode() for each in wanted]
    # With the gc's locks, nothing can expire between the walk and the new refs.
    with repo.locked() as held:
        if not _are_whole(repo, tips):
            size = limbo.put_back(repo)
            if not _are_whole(repo, tips):
                raise JobFailure(
                    ErrorCode.DAMAGED,
                    "A part of its history is missing. Push it from a clone, "
                    "or have an admin run gclane repair --from CLONE.",
                )
        if not _are_whole(repo, tips, verify=True):  # a ref to a rotten file breaks every clone
            raise JobFailure(
                ErrorCode.DAMAGED,
                "A part of its history is corrupt. Have an admin run gclane repair --from CLONE.",
            )
        host.make_refs(repo, {each.ref: each.lost.commit for each in wanted})
        made = list_refs(repo)
        missing = (each for each in wanted if made.get(each.ref) != each.lost.commit)
        commands = (os.fsencode(f"create {each.ref}\0{each.lost.commit}\0") for each in missing)
        held.begin(WRITE_REFS)
        repo.git(
            "update-ref", "--no-deref", "--stdin", "-z", "-m", "gclane restore", stdin=commands, idle=False
        )
    if any(map(os.path.exists, server_info_files(repo.git_dir))):
        repo.git("update-server-info", idle=False)
    with suppress(OSError, JobFailure):  # the refs are back, whatever becomes of the record
        note_refs(repo)
        back = {(path_of(each.lost.ref or ""), each.lost.commit) for each in wanted}
        forget(repo, lambda loss: (loss.ref, loss.commit) in back)
    notes = [Note("exists", f"these exist and were not moved: {some_of(skipped)}")] if skipped else []
    return Restored(
        size, (), tuple(name_of(each.ref) for each in wanted[:MOST_TIPS]), len(wanted), (*notes, *repo.notes)
    )


def _are_whole(repo: Repository, tips: list[bytes], *, verify: bool = False) -> bool:
    return set(whole_tips(repo, tips, verify=verify)) == set(tips)


def restore(name: str, policy: GcPolicy, context: Context | None = None) -> Restored:
    """An empty limbo is no error; a gc that is running in the repository is."""
    with open_repository(name, policy, context) as repo:
        try_noting_refs(repo)
        if not listing(repo.limbo):
            return Restored(0, ())
        with repo.locked():
            stems = [pack.stem for pack in repo.survey().limbo if limbo.has_index(repo, pack.stem)]
            ids = id_lines([PackIndex(stem, repo.config.id_length) for stem in stems])
            absent = _ids_of_type(repo, ids, b"missing")
            size = limbo.put_back(repo)
        commits = _ids_of_type(repo, absent, b"commit")
        walk = repo.git.attempt("rev-list", "--no-walk", "--parents", "--stdin", stdin=commits)
        is_copy = may_be_a_copy(repo)
        families = [line.decode().split() for line in walk.stdout]
    parents = {parent for family in families for parent in family[1:]}
    tips = tuple(family[0] for family in families if family[0] not in parents)
    return Restored(size, tips[:MOST_TIPS], may_be_a_copy=is_copy)


def _ids_of_type(repo: Repository, ids: Iterable[bytes], wanted: bytes) -> list[bytes]:
    answers = repo.git("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype)", stdin=ids)
    return [id + b"\n" for id, kind in map(bytes.split, answers) if kind == wanted]
