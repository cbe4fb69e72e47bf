"""Detach: give a borrower its own copy of all that it needs of its lenders, and end the loan."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from gclane.errors import ErrorCode, JobFailure, Note
from gclane.git.command import NO_GRAPH
from gclane.git.running import PUSH_WAIT_SECONDS, wait_for_pushes
from gclane.hosts.opening import open_repository
from gclane.queue.kind import Context
from gclane.repo import limbo, packs, refs
from gclane.repo.detaching import drop_suspended_alternates, resume_alternates, suspend_alternates
from gclane.repo.history import whole_tips
from gclane.repo.keeping import search
from gclane.repo.loans import lenders_of
from gclane.repo.losses import read_losses
from gclane.repo.packindex import PackIndex
from gclane.repo.reach import BATCH, held_by
from gclane.repo.repository import Repository
from gclane.repo.survey import server_info_files
from gclane.repo.tracking import try_noting_refs
from gclane.tasks.gc.indexes import drop_commit_graph
from gclane.tasks.task import Task
from gclane.units import plural


@dataclass(frozen=True)
class DetachOrder:
    repo: str


@dataclass(frozen=True)
class DetachReport:
    was_borrowing: bool
    objects_copied: int = 0
    notes: tuple[Note, ...] = ()


class Detach(Task[DetachOrder, DetachReport]):
    name, title, order_type, report_type = "detach", "Detaching", DetachOrder, DetachReport
    admin_only = "detach a repository"

    @staticmethod
    def summary(report: DetachReport) -> str:
        if not report.was_borrowing:
            return "it borrows nothing through alternates"
        return f"independent, with {plural(report.objects_copied, 'object')} copied"

    def run(self, order: DetachOrder, context: Context) -> DetachReport:
        with open_repository(order.repo, self.settings, context) as repo, repo.locked():
            if not (lenders := lenders_of(repo.objects)):
                return DetachReport(False)
            _require_no_borrowers(repo)
            return DetachReport(True, _detach(repo, lenders), tuple(repo.notes))


def _require_no_borrowers(repo: Repository) -> None:
    """They reach its lenders through its alternates."""
    loans = search(repo)
    if loans.error:
        raise JobFailure(
            ErrorCode.CRASHED, f"The search for its own borrowers stopped ({loans.error.strerror})."
        )
    if borrowers := sorted(set(loans.borrowers_of(repo.objects)) - {repo.git_dir}):
        count = plural(len(borrowers), "other repository")
        raise JobFailure(ErrorCode.BUSY, f"It lends to {count}. Detach those first.")


def _detach(repo: Repository, lenders: list[str]) -> int:
    repo.begin("copy-objects")
    refs.check_connectivity(repo)
    if repo.why_cited_unknown:
        message = "Gitea cannot be asked which commits its pull requests need. gclane doctor says why."
        raise JobFailure(ErrorCode.BUSY, message)
    packs.remove_staged(repo)
    limbo.put_back(repo)  # what is there may lean on a lender too
    copied = _copy_borrowed(repo, {})
    drop_commit_graph(repo)  # its chain may rest on a lender's
    # Git quotes a path in this list as C does.
    quoted = ('"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"' for path in lenders)
    suspend_alternates(repo.git_dir)
    try:
        # A push that has seen the lender's objects may still write a ref to them.
        if not wait_for_pushes(repo.git_dir, PUSH_WAIT_SECONDS, repo.check):
            raise JobFailure(ErrorCode.BUSY, "A push is still running there. Ask again when it has ended.")
        copied += _copy_borrowed(repo, {"GIT_ALTERNATE_OBJECT_DIRECTORIES": ":".join(quoted)})
        refs.check_connectivity(repo)
    except BaseException:
        resume_alternates(repo.git_dir)
        raise
    drop_suspended_alternates(repo.git_dir)
    if any(map(os.path.exists, server_info_files(repo.git_dir))):
        repo.git("update-server-info", idle=False)
    return copied


def _copy_borrowed(repo: Repository, env: Mapping[str, str]) -> int:
    """Copy what its refs need, and what its lost work and its other unreachable commits do."""
    try_noting_refs(repo)
    indexes = [PackIndex(pack.stem, repo.config.id_length) for pack in repo.survey().packs]
    own: list[packs.Loose | PackIndex] = [packs.Loose(repo), *indexes]
    kinds = repo.git(
        "cat-file",
        "--buffer",
        "--batch-check=%(objecttype) %(objectname)",
        stdin=packs.id_lines(own),
        env=env,
    )
    tips = [line.split()[1] + b"\n" for line in kinds if line.startswith((b"commit ", b"tag "))]
    tips += (f"{loss.commit}\n".encode() for loss in read_losses(repo.git_dir)[1])
    tips = [*whole_tips(repo, tips, env), *refs.extra_tips(repo)]
    walk = repo.git(
        "rev-list", "--objects", *refs.ROOTS, "--stdin", "--", stdin=tips, env=env, config=NO_GRAPH
    )
    with packs.staging(repo) as prefix:
        if not (staged := packs.pack_objects(repo, prefix, (), _not_in(own, walk), 0, env)):
            return 0
        return PackIndex(packs.install(repo, staged), repo.config.id_length).count


def _not_in(sources: list[packs.Loose | PackIndex], walk: Iterator[bytes]) -> Iterator[bytes]:
    """The lines of an id and a path whose objects none of the sources has."""
    while lines := {bytes.fromhex(line.split()[0].decode()): line for line in islice(walk, BATCH)}:
        own = held_by(sources, lines)
        yield from (line for id, line in lines.items() if id not in own)
