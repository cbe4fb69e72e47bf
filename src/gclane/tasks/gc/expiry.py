"""The steps that delete objects: from the cruft into limbo, and from limbo for good."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from gclane.git.formats.packindex import read_ages, write_ages
from gclane.maintenance.packing.choice import packs_to_sort_out
from gclane.maintenance.packing.indexes import drop_commit_graph, graph_may_name
from gclane.maintenance.packing.repack import split_off_cruft
from gclane.repo.objects import limbo, shallow
from gclane.repo.objects.packs import VerifiedPacks, install, pack_objects, retire, staging
from gclane.repo.refs.cited import cited_tips
from gclane.repo.refs.roots import check_connectivity
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import reason_to_keep
from gclane.repo.survey import EXPIRED, UNCHECKED, Pack, is_pushing
from gclane.tasks.gc.state import GcState
from gclane.util.errors import Note
from gclane.util.fs import remove, stamp


def expire_cruft(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    """Move the unreachable objects that have outlived their grace to limbo, unless anything needs them."""
    if not state.expired_ages or must_wait(repo):
        return
    stamp(f"{repo.git_dir}/{EXPIRED}", time.time())
    cited = cited_tips(repo)
    if noted_reason_to_keep(repo):
        return
    if not state.so_far.cruft_is_unreachable or cited_tips(repo) != cited:
        state.so_far.cruft_is_unreachable = split_off_cruft(repo, state, packs_to_sort_out(state), [])
        state = state.refreshed(repo)
    old = [pack.stem for pack in state.cruft]
    staying = [pack.stem for pack in state.survey.packs if not pack.cruft]
    if not state.expired_ages:
        return
    if not state.so_far.cruft_is_unreachable:
        _note_postponed(repo)
        return
    staying = _write_survivors(repo, state) + staying
    retire(repo, old, VerifiedPacks(repo, staying))
    leaving = [stem for stem in old if stem not in staying and os.path.exists(stem + ".pack")]
    if not leaving or must_wait(repo):
        return

    with entering_limbo(repo):
        in_limbo = [limbo.add(repo, stem) for stem in leaving]
        if graph_may_name(repo, leaving):  # a missing commit in it breaks fetches
            drop_commit_graph(repo)
        repo.sound.update(in_limbo)  # the very files that are being retired
        retire(repo, leaving, VerifiedPacks(repo, in_limbo))


@contextmanager
def entering_limbo(repo: Repository) -> Iterator[None]:
    """Move objects to limbo. Afterwards all is put back, unless the repository is whole without it."""
    try:
        yield
        if not os.path.isdir(repo.limbo):
            return
        shallow.drop_expired(repo)
        # A push that has seen these objects writes its ref only after its hooks.
        if repo.wait_for_pushes():
            _check_or_put_back(repo)
        else:
            limbo.put_back(repo)
            _note_postponed(repo)
    except BaseException:
        with suppress(Exception):  # failing that, limbo stays marked as unchecked
            limbo.put_back(repo)
        raise


def _write_survivors(repo: Repository, state: GcState) -> list[str]:
    """A new cruft pack, of the objects in grace and of all that they refer to."""
    cutoff = int(state.now - state.grace)
    names = (
        (b"-" if pack in state.cruft else b"") + os.fsencode(pack.name) + b"\n" for pack in state.survey.packs
    )
    options = ("--cruft", f"--cruft-expiration=@{cutoff} +0000", "--local", "--honor-pack-keep")
    with staging(repo) as prefix:
        if not (staged := pack_objects(repo, prefix, options, names, size=0)):
            return []
        # What is kept for a younger object's sake need not be looked at again until one of those expires.
        ages = read_ages(staged)
        soonest = min((age for age in ages if age > cutoff), default=int(state.now))
        remove(staged + ".mtimes")
        write_ages(staged, [max(age, soonest) for age in ages], repo.config.id_length)
        return [install(repo, staged)]


def check_limbo(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    """Put limbo back if the refs need anything in it."""
    if state.survey.limbo_unchecked:
        _check_or_put_back(repo)
    elif not limbo.refs_are_whole(repo, thorough=False):
        restore_needed(repo)


def empty_limbo(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    """Delete the packs whose time in limbo is over."""
    if must_wait(repo) or not repo.wait_for_pushes():
        _note_postponed(repo)
        return
    stamp(f"{repo.git_dir}/{EXPIRED}", time.time())
    if _check_or_put_back(repo):
        limbo.discard(repo, [pack.stem for pack in state.expired_limbo])


def _check_or_put_back(repo: Repository) -> bool:
    """Put limbo back if anything may need it. Otherwise mark it as checked, and return True."""
    # In this order: a push that ends before the first look has moved its ref before the second.
    if os.path.exists(f"{repo.limbo}/{UNCHECKED}") and must_wait(repo):
        limbo.put_back(repo)
    elif not limbo.refs_are_whole(repo, thorough=True):
        restore_needed(repo)
        check_connectivity(repo)
    elif noted_reason_to_keep(repo):
        limbo.put_back(repo)
    else:
        limbo.discard(repo, [])
        return True
    return False


def restore_needed(repo: Repository) -> bool:
    """Put limbo back because the repository lacks something. False if there was nothing to put back."""
    if size := limbo.put_back(repo):
        repo.note("put-back", "expired objects turned out to be needed, and were put back")
    return size > 0


def noted_reason_to_keep(repo: Repository) -> Note | None:
    """Why no object may be deleted, if there is a reason. It is added to the notes."""
    if note := reason_to_keep(repo):
        repo.note(note.code, note.message)
    return note


def must_wait(repo: Repository) -> bool:
    """Whether a push is writing objects. If so, a note says that the expiry is postponed."""
    if pushing := is_pushing(repo.objects):
        _note_postponed(repo)
    return pushing


def _note_postponed(repo: Repository) -> None:
    repo.note("postponed", "objects are being written, so expired ones are left for the next gc")
