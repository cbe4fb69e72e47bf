"""Restore: make lost refs again, or put back all the expired objects that are still in limbo."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gclane.auth.caller import Caller
from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.refs import Refs
from gclane.hosts.database import HostDatabase
from gclane.hosts.opening import open_repository
from gclane.maintenance.backup.turns import Turns
from gclane.maintenance.lfs import lfs_of
from gclane.maintenance.reflogs import note_reflog_hold
from gclane.queue.job import Job
from gclane.queue.kind import Context
from gclane.repo.locks import Locking
from gclane.repo.objects import limbo
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.policy import GcPolicy
from gclane.repo.record.naming import owned_since
from gclane.repo.refs.changing import RefChange, change_refs
from gclane.repo.refs.history import whole_tips
from gclane.repo.refs.listing import list_refs
from gclane.repo.repository import Repository
from gclane.repo.retention.forks import may_be_a_copy
from gclane.repo.retention.tracking import forget, note_refs, try_noting_refs
from gclane.repo.root.names import name_of, path_of
from gclane.tasks.options import derived, option
from gclane.tasks.restore.saved import saved_ref
from gclane.tasks.restore.wanted import Wanted, named, one_ref, whole_event
from gclane.tasks.task import Task
from gclane.util.errors import Conflict, ErrorCode, Forbidden, JobFailure, Note, Refused
from gclane.util.fs import listing
from gclane.util.text import plural, some_of
from gclane.util.units import show_size

# Enough to find a lost branch by; git fsck lists the rest.
MOST_TIPS = 20
LFS_GONE = "lfs-gone"


@dataclass(frozen=True)
class RestoreOrder:
    repo: str
    ref: str | None = option(None, "A lost ref's name, or a lost commit's id.")
    commit: str | None = option(None, "Which of that ref's losses. Default: the newest.")
    event: int | None = option(
        None, "In place of ref: all the refs that were lost together under this number."
    )
    new_name: str | None = option(None, "A name for the ref, or a prefix for an event's.")
    at: str | None = option(None, "Take ref from the backup: a snapshot's id, or a time.")
    user: str | None = derived(None)  # as whom the host makes the refs


@dataclass(frozen=True)
class Restored:
    bytes_restored: int
    tips: tuple[str, ...]  # commits that came back and that no other restored commit leads to, newest first
    refs: tuple[str, ...] = ()  # the first of those that were made
    refs_made: int = 0
    notes: tuple[Note, ...] = ()
    may_be_a_copy: bool = True  # its tips may then be what a parent deleted, and are for admins

    @property
    def is_complete(self) -> bool:
        return all(note.code not in ("exists", "refused") for note in self.notes)


class Restore(Task[RestoreOrder, Restored]):
    noun = "restore"
    name, title, order_type, report_type = "restore", "Restores", RestoreOrder, Restored
    takes_box_lock = False  # it only links files, and somebody is waiting for them

    @staticmethod
    def summary(report: Restored) -> str:
        if report.refs:
            words = f"restored {report.refs[0] if report.refs_made == 1 else plural(report.refs_made, 'ref')}"
            if any(note.code == LFS_GONE for note in report.notes):
                words += " without some LFS files"
            return words if report.is_complete else f"{words}, but not all"
        return (
            f"restored {show_size(report.bytes_restored)}" if report.bytes_restored else "nothing to restore"
        )

    @staticmethod
    def is_good_news(report: Restored) -> bool:
        return bool(report.refs or report.bytes_restored) and all(
            note.code != LFS_GONE for note in report.notes
        )

    @staticmethod
    def details(report: Restored) -> list[str]:
        made = list(report.refs) if report.refs_made > 1 else []
        return made + [f"git branch restored-{tip[:8]} {tip}" for tip in report.tips] + Task.details(report)

    @staticmethod
    def report_for_owner(report: Restored) -> Restored:
        return replace(report, tips=()) if report.may_be_a_copy else report

    def order_for(self, request: dict[str, Any], caller: Caller) -> RestoreOrder:
        """The order for a request. What would fail is refused now, with no change made and no job left."""
        order = RestoreOrder(**request, user=caller.login or caller.account)
        if order.at and (order.ref is None or order.event is not None or order.commit):
            raise Refused(
                "--at takes one branch or tag, with --ref NAME. For all: gclane backup restore REPO"
            )
        if (order.ref is None) == (order.event is None) and order != RestoreOrder(order.repo):
            raise Refused("Give either --ref NAME or --event NUMBER; gclane lost lists both.")
        if order != RestoreOrder(order.repo):
            if not caller.may_write:
                raise Forbidden("Restoring a ref takes a token that may write to repositories.")
            try:
                with open_repository(order.repo, self.settings) as repo:
                    if order.at:
                        return replace(order, at=self._snapshot_for(repo, order, caller))
                    _wanted(repo, order, for_admin=caller.is_admin)
            except JobFailure as failure:
                raise Conflict(caller.redact(str(failure), self.settings.root), code=failure.code) from None
        return order

    def merge(self, live: Job[RestoreOrder, Restored], order: RestoreOrder) -> RestoreOrder:
        if order != live.order:
            raise Conflict(f"{live.id} is restoring something else here. Ask again in a moment.")
        return order

    def run(self, order: RestoreOrder, context: Context) -> Restored:
        if order == RestoreOrder(order.repo):
            return restore(order.repo, self.settings, context)
        with open_repository(order.repo, self.settings, context) as repo:
            wanted = self._fetched(repo, order, context) if order.at else _wanted(repo, order, for_admin=True)
            return _restore_refs(repo, wanted, self.env.host, order.user)

    def _snapshot_for(self, repo: Repository, order: RestoreOrder, caller: Caller) -> str:
        """The snapshot that `at` means now. An owner gets none from before the repository was hers."""
        since = 0.0
        if not caller.is_admin:
            since = owned_since(repo.git_dir, repo.name, by_account=bool(caller.account))
        saved = saved_ref(repo, self.settings.backup_dir, order.ref or "", order.at or "", since)
        named(repo, saved.work, order.new_name)
        return saved.snapshot

    def _fetched(self, repo: Repository, order: RestoreOrder, context: Context) -> list[Wanted]:
        """Take the ref's objects and LFS files from the backup."""
        saved = saved_ref(repo, self.settings.backup_dir, order.ref or "", order.at or "")
        wanted, tip = named(repo, saved.work, order.new_name), saved.work.commit
        if not _are_whole(repo, [tip]):
            with Turns(self.settings.lock, context).turn(), repo.locked():
                repo.begin("read-backup")
                saved.fetch_objects(repo)
        saved.fetch_lfs_files(repo)
        return [wanted]


def _wanted(repo: Repository, order: RestoreOrder, *, for_admin: bool) -> list[Wanted]:
    """The refs that an order asks to have made."""
    if order.event is not None:
        return whole_event(repo, order.event, order.new_name)
    return [one_ref(repo, order.ref or "", order.commit, order.new_name, for_admin=for_admin)]


def _restore_refs(repo: Repository, wanted: list[Wanted], host: HostDatabase, user: str | None) -> Restored:
    """Make the wanted refs that nothing is in the way of, with limbo put back if they need it."""
    skipped = list(dict.fromkeys(name_of(each.in_the_way) for each in wanted if each.in_the_way))
    wanted = [each for each in wanted if not each.in_the_way]
    size = 0
    tips = [each.lost.commit for each in wanted]
    # With the gc's locks, nothing can expire between the walk and the new refs.
    with repo.locked(waits=True) as held:
        repo.begin("restore-refs")
        # Their content is read too, since a ref to a rotten file breaks every clone.
        if not _are_whole(repo, tips, verify=True):
            if not _are_whole(repo, tips):
                size = limbo.put_back(repo)
            _require_sound(repo, tips)
        _note_lfs_gone(repo, tips)
        refused = host.make_refs(repo, {each.ref: each.lost.commit for each in wanted}, user)
        made = list_refs(repo)
        # An answer can be lost after the ref was made.
        refused = {
            each.ref: refused[each.ref]
            for each in wanted
            if each.ref in refused and made.get(each.ref) != each.lost.commit
        }
        if not (wanted := [each for each in wanted if each.ref not in refused]):
            raise JobFailure(ErrorCode.REFUSED, " ".join(_refusals(refused)))
        held.begin(Locking.REFS)
        change_refs(repo, list(_changes_left(repo, wanted, made)), "gclane restore")
    repo.update_server_info()
    with suppress(OSError, JobFailure):  # the refs are back, whatever becomes of the record
        note_refs(repo)
        back = {(path_of(each.lost.ref or ""), each.lost.commit) for each in wanted}
        # Gitea makes an annotated tag at its commit first, and a look may have taken our move for a push.
        back |= {(each.ref, made[each.ref]) for each in wanted if each.ref in made}
        forget(repo, lambda loss: (loss.ref, loss.commit) in back)
        if (survey := repo.survey()).reflog_hold.size:
            note_reflog_hold(repo, survey)
    notes = (
        [Note("exists", f"these exist, are in the way, and were not moved: {some_of(skipped)}")]
        if skipped
        else []
    )
    notes += (Note("refused", sentence) for sentence in _refusals(refused))
    return Restored(
        bytes_restored=size,
        tips=(),
        refs=tuple(name_of(each.ref) for each in wanted[:MOST_TIPS]),
        refs_made=len(wanted),
        notes=(*notes, *repo.notes),
    )


def _note_lfs_gone(repo: Repository, tips: list[ObjectId]) -> None:
    """Bring back the LFS files of these tips that are in limbo, and name those that are gone."""
    with lfs_of(repo) as lfs:
        if paths := lfs.gone_from(repo.git, tips):
            repo.note(
                LFS_GONE,
                f"it lacks {plural(len(paths), 'LFS file')}, so a checkout of those fails: "
                f"{some_of(list(dict.fromkeys(paths)))}. git lfs push --all from a clone sends them",
            )


def _changes_left(repo: Repository, wanted: list[Wanted], made: Refs) -> Iterator[RefChange]:
    """Make the refs that the host did not, and move the tags that it made at a commit to their objects."""
    for each in wanted:
        if (present := made.get(each.ref)) != each.lost.commit:
            peeled = queries.resolve_names(repo.git, [each.lost.commit + "^{}"]) if present else ()
            yield RefChange(each.ref, present if present in peeled else None, each.lost.commit)


def _refusals(refused: dict[str, str]) -> Iterator[str]:
    """For each of the host's reasons, the refs that it refused."""
    for why in dict.fromkeys(refused.values()):
        yield f"Not restored: {some_of([name_of(ref) for ref in refused if refused[ref] == why])}. {why}"


def _require_sound(repo: Repository, tips: list[ObjectId]) -> None:
    if not _are_whole(repo, tips, verify=True):
        raise JobFailure(
            ErrorCode.DAMAGED,
            f"A part of its history is {'corrupt' if _are_whole(repo, tips) else 'missing'}.",
            "Push it from a clone, or have an admin run gclane repair --from CLONE.",
        )


def _are_whole(repo: Repository, tips: list[ObjectId], *, verify: bool = False) -> bool:
    return set(whole_tips(repo, tips, verify=verify)) == set(tips)


def restore(name: str, policy: GcPolicy, context: Context | None = None) -> Restored:
    """Put back all that is in limbo. An empty limbo is no error."""
    with open_repository(name, policy, context) as repo:
        try_noting_refs(repo)
        if not listing(repo.limbo):
            return Restored(0, ())
        with repo.locked(waits=True):
            stems = [pack.stem for pack in repo.survey().limbo if limbo.has_index(repo, pack.stem)]
            returning = queries.absent(repo.git, ObjectSet.packed(repo, stems))
            size = limbo.put_back(repo)
        walk = queries.tips_among(repo.git, sorted(queries.of_type(repo.git, returning, "commit")))
        tips = queries.childless(walk.rows())
        is_copy = may_be_a_copy(repo)
        if not is_copy:  # or the paths may be its parent's
            _note_lfs_gone(repo, tips)
        return Restored(size, tuple(tips[:MOST_TIPS]), notes=tuple(repo.notes), may_be_a_copy=is_copy)
