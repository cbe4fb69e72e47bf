"""Detach: give a borrower its own copy of all that it needs of its lenders, and stop its borrowing."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.packindex import PackIndex
from gclane.git.queries import Walk
from gclane.hosts.opening import open_repository
from gclane.maintenance.integrity.verdict import diagnosing
from gclane.maintenance.packing.indexes import drop_commit_graph
from gclane.maintenance.space import BATCH
from gclane.queue.kind import Context
from gclane.repo.objects import limbo, packs
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.record.detaching import drop_suspended_alternates, resume_alternates, suspend_alternates
from gclane.repo.record.lenders import former_lenders, note_whole_with
from gclane.repo.record.losses import read_losses
from gclane.repo.refs.history import whole_tips
from gclane.repo.refs.roots import ROOTS, check_connectivity, extra_tips
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import forget_needless_lenders, search
from gclane.repo.retention.tracking import try_noting_refs
from gclane.repo.root.borrowers import lenders_of
from gclane.tasks.task import Task
from gclane.util.errors import ErrorCode, JobFailure, Note
from gclane.util.text import plural


@dataclass(frozen=True)
class DetachOrder:
    repo: str


@dataclass(frozen=True)
class DetachReport:
    was_borrowing: bool
    objects_copied: int = 0
    notes: tuple[Note, ...] = ()


class Detach(Task[DetachOrder, DetachReport]):
    noun = "detach"
    name, title, order_type, report_type = "detach", "Detaching", DetachOrder, DetachReport
    admin_only = "detach a repository"

    @staticmethod
    def summary(report: DetachReport) -> str:
        if not report.was_borrowing:
            return "it borrows nothing through alternates"
        return f"independent, with {plural(report.objects_copied, 'object')} copied"

    def run(self, order: DetachOrder, context: Context) -> DetachReport:
        with (
            diagnosing(order.repo, self.settings, context),
            open_repository(order.repo, self.settings, context) as repo,
            repo.locked(),
        ):
            if not (lenders := lenders_of(repo.objects)):
                if former_lenders(repo.git_dir, lenders):  # its alternates were lost, or removed by hand
                    check_connectivity(repo)
                    forget_needless_lenders(repo)
                return DetachReport(False)
            _require_no_borrowers(repo)
            return DetachReport(True, _detach(repo, lenders), tuple(repo.notes))


def _require_no_borrowers(repo: Repository) -> None:
    """Fail if others borrow from it, since they reach its lenders through its alternates."""
    borrower_search = search(repo)
    if borrower_search.error:
        raise JobFailure(
            ErrorCode.CRASHED, f"The search for its own borrowers stopped ({borrower_search.error.strerror})."
        )
    if borrowers := sorted(set(borrower_search.borrowers_of(repo.objects)) - {repo.git_dir}):
        count = plural(len(borrowers), "other repository")
        raise JobFailure(ErrorCode.BUSY, f"It lends to {count}. Detach those first.")


def _detach(repo: Repository, lenders: list[str]) -> int:
    """Copy what it borrows, and drop its alternates. Returns how many objects were copied."""
    repo.begin("copy-objects")
    check_connectivity(repo)
    if repo.why_cited_unknown:
        message = "Gitea cannot be asked which commits its pull requests need. gclane doctor says why."
        raise JobFailure(ErrorCode.BUSY, message)
    packs.remove_staged(repo)
    limbo.put_back(repo)  # what is there may lean on a lender too
    copied = _copy_borrowed(repo, repo.git)
    drop_commit_graph(repo)  # its chain may rest on a lender's
    # Git quotes a path in this list as C does.
    quoted = ('"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"' for path in lenders)
    suspend_alternates(repo.git_dir)
    try:
        # A push that has seen the lender's objects may still write a ref to them.
        repo.require_pushes_ended()
        copied += _copy_borrowed(
            repo, repo.git.with_env({"GIT_ALTERNATE_OBJECT_DIRECTORIES": ":".join(quoted)})
        )
        check_connectivity(repo)
    except BaseException:
        resume_alternates(repo.git_dir)
        raise
    drop_suspended_alternates(repo.git_dir)
    note_whole_with(repo.git_dir, [])
    repo.update_server_info()
    return copied


def _copy_borrowed(repo: Repository, git: Git) -> int:
    """Copy what its refs, its lost work and its other unreachable commits need. `git` sees the lenders."""
    try_noting_refs(repo)
    own = ObjectSet.loose_and(repo, repo.survey().packs)
    tips = [
        *queries.of_type(git, own, "commit", "tag"),
        *(loss.commit for loss in read_losses(repo.git_dir)[1]),
    ]
    walk = queries.objects(git, *ROOTS, tips=[*whole_tips(repo, tips, git), *extra_tips(repo)], paths=True)
    with packs.staging(repo) as prefix:
        if not (staged := packs.pack_objects(repo, prefix, (), _not_in(own, walk.required()), 0, git)):
            return 0
        return PackIndex(packs.install(repo, staged), repo.config.id_length).count


def _not_in(own: ObjectSet, walk: Walk) -> Iterator[bytes]:
    """The walk's objects that are not in `own`, with their paths, as lines for Git."""
    listed = walk.with_paths()
    while paths := dict(islice(listed, BATCH)):
        present = own.among(paths)
        yield from (
            b"%b %b\n" % (id.encode(), path or b"") for id, path in paths.items() if id not in present
        )
