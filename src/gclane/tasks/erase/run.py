"""Erasing objects from every repository that has them: drop what holds them, and remove them."""

import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.owner import Owner, acting_as, as_root
from gclane.hosts.opening import open_found, open_repository
from gclane.maintenance.reflogs import note_reflog_hold
from gclane.queue.kind import Context
from gclane.repo.lfs.pointers import State, find_pointers, recorded_ids
from gclane.repo.locks import Locking, Locks
from gclane.repo.objects import limbo, packs
from gclane.repo.policy import GcPolicy
from gclane.repo.refs.changing import RefChange, change_refs
from gclane.repo.refs.roots import walk_history
from gclane.repo.repository import Repository
from gclane.repo.retention.tracking import trim_losses, try_noting_refs
from gclane.repo.root.borrowers import lenders_of
from gclane.repo.root.walk import readable_repositories
from gclane.repo.survey import UNCHECKED
from gclane.tasks.erase.holders import Holders, drop_reflog_entries
from gclane.tasks.erase.leading import with_all_leading_to
from gclane.tasks.erase.lfs import LfsCopy
from gclane.tasks.erase.plan import Plan
from gclane.tasks.erase.removal import Removal, Rewritten
from gclane.tasks.erase.search import Hit
from gclane.tasks.erase.unnamed import UnnamedFiles
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import remove


def erase(plan: Plan, policy: GcPolicy, context: Context, unnamed: UnnamedFiles) -> int:
    """Erase the objects as planned. Returns how many went, with those that led to them."""
    ids = plan.search.ids
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # three for each fork
    # Lenders first, since a borrower's commits can lead to the object through theirs.
    hits = sorted(plan.search.hits, key=lambda hit: len(lenders_of(hit.repo.git_dir + "/objects")))
    with ExitStack() as stack:
        repos, locks = [], []
        for hit in hits:
            repo = stack.enter_context(open_repository(hit.repo.name, policy, context))
            repos.append(repo)
            locks.append(stack.enter_context(repo.locked()))
            stack.enter_context(as_root())
        erased = set(ids)
        for hit, repo, held in zip(hits, repos, locks, strict=True):
            with _working_in(repo, "drop-holders"):
                _prepare(repo, held, hit, plan.holders[repo.name])
                if (leading := with_all_leading_to(repo, erased)) is None:
                    raise JobFailure(
                        ErrorCode.BUSY, "Something has come to hold it since the search. Ask again."
                    )
                erased = leading
                staying = queries.objects(repo.git, "--all").required()
                with limbo.readable(repo) as git:
                    unnamed.note(repo.name, git, repo.config.id_length, erased, staying)
        rewritten: Rewritten = {}
        removals = [Removal(repo, erased, rewritten) for repo in repos]
        _move_to_limbo(removals)
        _delete_lfs_files(plan.search.in_lfs, repos)
        for removal in reversed(removals):
            with acting_as(Owner.of(removal.repo.git_dir)):
                removal.delete(ids)
                try_noting_refs(removal.repo)
                trim_losses(removal.repo)
                note_reflog_hold(removal.repo, removal.repo.survey())
    _renew_pointer_records(erased, policy, context)
    return len(erased - (ids - plan.search.found))


def _renew_pointer_records(erased: set[ObjectId], policy: GcPolicy, context: Context) -> None:
    """Search again for LFS pointers wherever the record has an erased id, also if the object left earlier."""
    for found in readable_repositories(policy.root):
        if not erased.isdisjoint(recorded_ids(found.git_dir)):
            with (
                suppress(JobFailure),
                open_found(found, policy, context) as repo,
                find_pointers(repo) as pointers,
            ):
                pointers.save()


def _delete_lfs_files(copies: list[LfsCopy], repos: list[Repository]) -> None:
    """Delete them before their pointers, through which a second run finds what a kill has left."""
    for repo in repos if copies else ():
        with acting_as(Owner.of(repo.git_dir)), find_pointers(repo) as pointers:
            pointers.mark({copy.id for copy in copies}, State.GIVEN_UP)
            pointers.save()
    for copy in copies:
        with copy.store.as_owner():
            remove(copy.path)


def _prepare(repo: Repository, held: Locks, hit: Hit, holders: Holders) -> None:
    """Clear leftover files, and drop the reflog entries and refs that hold the objects.

    Afterwards nothing holds the objects, and they are only where Git or limbo has them.
    """
    repo.require_pushes_ended()
    packs.remove_staged(repo)
    if os.path.exists(f"{repo.limbo}/{UNCHECKED}"):  # a killed job's
        limbo.put_back(repo)
    limbo.discard(repo, [])
    for copy in hit.copies:
        path = f"{repo.git_dir}/{copy.file}"
        if copy.is_leftover and path.endswith(".pack"):
            packs.remove_pack(path.removesuffix(".pack"))
        elif copy.is_leftover:
            remove(path)
            if path.endswith(".old-pack"):
                remove(path.removesuffix("pack") + "idx")
        elif path.endswith(".pack") and os.path.exists(path):
            is_temporary = os.path.basename(path).startswith((".tmp-", "tmp_"))
            if limbo.has_index(repo, path[:-5]) and is_temporary:  # Git reads it, and a survey does not
                packs.install(repo, path[:-5])
    for pack in repo.survey().limbo:
        limbo.has_index(repo, pack.stem)
    try_noting_refs(repo)
    held.begin(Locking.REFS)
    drop_reflog_entries(repo, holders)
    if holders.refs:
        change_refs(repo, (RefChange(name, id, None) for name, id in holders.refs.items()), "gclane erase")
    held.begin(Locking.NOTHING)


def _move_to_limbo(removals: list[Removal]) -> None:
    """Move the objects to limbo, and check that no ref needs them.

    It does so in all repositories or in none, since a borrower's push can land on its lender's objects.
    """
    try:
        for removal in reversed(removals):
            with _working_in(removal.repo, "rewrite-packs"):
                removal.move_to_limbo()
        for removal in removals:
            repo = removal.repo
            with _working_in(repo, "check-refs"):
                repo.require_pushes_ended()
                if os.path.isdir(repo.limbo):
                    is_whole = limbo.refs_are_whole(repo, thorough=True)
                else:
                    is_whole = walk_history(repo).is_complete
                if not is_whole:
                    raise JobFailure(
                        ErrorCode.BUSY, "Somebody pushed it again, so it was put back. Run gclane find."
                    )
    except BaseException:
        for removal in removals:
            with suppress(Exception), acting_as(Owner.of(removal.repo.git_dir)):
                limbo.put_back(removal.repo, quick=True)
        raise


@contextmanager
def _working_in(repo: Repository, step: str) -> Iterator[None]:
    """Take a step as the repository's owner, and put the repository's name in any failure."""
    try:
        with acting_as(Owner.of(repo.git_dir)):
            repo.begin(step)
            yield
    except JobFailure as failure:
        raise JobFailure(failure.code, f"{repo.name}: {failure.cause}", failure.remedy) from None
