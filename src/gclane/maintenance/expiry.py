"""The only way out for an object: from the cruft, through limbo, when nobody turns out to need it."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from gclane.git.repos import listing
from gclane.git.running import wait_for_pushes
from gclane.maintenance import compact, limbo, locks, refs
from gclane.maintenance.files import remove, stamp
from gclane.maintenance.indexes import drop_commit_graph
from gclane.maintenance.keeping import reason_to_keep
from gclane.maintenance.order import GcOrder, GcPolicy, Note
from gclane.maintenance.packindex import PackIndex, read_ages, write_ages
from gclane.maintenance.packs import Holders, install, pack_objects, retire, staging
from gclane.maintenance.plan import Situation, packs_to_sort_out
from gclane.maintenance.survey import EXPIRED, UNCHECKED, is_pushing
from gclane.maintenance.work import Work, working_on

# Enough to find a lost branch by; git fsck lists the rest.
MOST_TIPS = 20
# Longer than nearly any hook, and short enough that a stalled push does not hold up the queue.
PUSH_WAIT_SECONDS = 30.0


@dataclass(frozen=True)
class Restored:
    bytes_restored: int
    tips: tuple[str, ...]  # commits that came back and that no other restored commit leads to, newest first


def expire_cruft(work: Work, situation: Situation) -> None:
    if not situation.expired_ages or _must_wait(work):
        return
    stamp(f"{work.git_dir}/{EXPIRED}", time.time())
    if _reason_to_keep(work):
        return
    if not work.sorted_out:
        compact.split(work, situation, packs_to_sort_out(situation), [])
        situation = work.look()
    old = [pack.stem for pack in situation.cruft]
    staying = [pack.stem for pack in situation.survey.packs if not pack.cruft]
    if not situation.expired_ages:
        return
    if not work.sorted_out:
        _note_postponed(work)
        return
    staying = _write_survivors(work, situation) + staying
    retire(work, old, Holders(work, staying))
    leaving = [stem for stem in old if stem not in staying and os.path.exists(stem + ".pack")]
    if not leaving or _must_wait(work):
        return

    try:
        parked = [limbo.park(work, stem) for stem in leaving]
        drop_commit_graph(work)  # one that names a missing commit breaks fetches
        work.sound.update(parked)  # the very files that are being retired
        retire(work, leaving, Holders(work, parked))
        # A push that has seen these objects writes its ref only after its hooks. One that outlasts this
        # wait is healed from limbo.
        wait_for_pushes(work.git_dir, PUSH_WAIT_SECONDS, work.check)
        _can_do_without_limbo(work)
    except BaseException:
        with suppress(Exception):  # failing that, limbo stays marked as unchecked
            limbo.put_back(work)
        raise


def _write_survivors(work: Work, situation: Situation) -> list[str]:
    """A new cruft pack, of the objects in grace and of all that they refer to."""
    cutoff = int(situation.now - situation.grace)
    names = (
        (b"-" if pack in situation.cruft else b"") + os.fsencode(pack.name) + b"\n"
        for pack in situation.survey.packs
    )
    options = ("--cruft", f"--cruft-expiration=@{cutoff} +0000", "--local", "--honor-pack-keep")
    with staging(work) as prefix:
        if not (staged := pack_objects(work, prefix, options, names, size=0)):
            return []
        # What is kept for a younger object's sake need not be looked at again until one of those expires.
        ages = read_ages(staged)
        soonest = min((age for age in ages if age > cutoff), default=int(situation.now))
        remove(staged + ".mtimes")
        write_ages(staged, [max(age, soonest) for age in ages], work.shape.id_length)
        return [install(work, staged)]


def check_limbo(work: Work, situation: Situation) -> None:
    if situation.survey.limbo_unchecked:
        _can_do_without_limbo(work)
    elif not limbo.refs_are_whole(work, thorough=False):
        put_back_needed(work)


def empty_limbo(work: Work, situation: Situation) -> None:
    """The one place where an object is deleted for good."""
    if _must_wait(work) or not wait_for_pushes(work.git_dir, PUSH_WAIT_SECONDS, work.check):
        _note_postponed(work)
        return
    stamp(f"{work.git_dir}/{EXPIRED}", time.time())
    if _can_do_without_limbo(work):
        limbo.discard(work, [pack.stem for pack in situation.limbo_of_age])


def _can_do_without_limbo(work: Work) -> bool:
    """If anything may need what is in limbo, it is put back."""
    # In this order: a push that ends before the first look has moved its ref before the second.
    if os.path.exists(f"{work.limbo}/{UNCHECKED}") and _must_wait(work):
        limbo.put_back(work)
    elif not limbo.refs_are_whole(work, thorough=True):
        put_back_needed(work)
        refs.check_connectivity(work)
    elif _reason_to_keep(work):
        limbo.put_back(work)
    else:
        limbo.discard(work, [])
        return True
    return False


def put_back_needed(work: Work) -> bool:
    """Put limbo back because the repository lacks something. False if there was nothing to put back."""
    if size := limbo.put_back(work):
        work.note("put-back", "expired objects turned out to be needed, and were put back")
    return size > 0


def _reason_to_keep(work: Work) -> Note | None:
    if note := reason_to_keep(work):
        work.note(note.code, note.message)
    return note


def _must_wait(work: Work) -> bool:
    if pushing := is_pushing(work.objects):
        _note_postponed(work)
    return pushing


def _note_postponed(work: Work) -> None:
    work.note("postponed", "objects are being written, so expired ones are left for the next gc")


def restore(name: str, policy: GcPolicy) -> Restored:
    """Put back what is in limbo. Nothing there is no error; a gc at work in the repository is."""
    with working_on(GcOrder(name), policy) as work:
        if not listing(work.limbo):
            return Restored(0, ())
        with locks.holding(work.git_dir, work.check):
            situation = work.look()
            stems = [pack.stem for pack in situation.survey.limbo if limbo.has_index(work, pack.stem)]
            ids = compact.id_lines([PackIndex(stem, work.shape.id_length) for stem in stems])
            absent = _ids_of_type(work, ids, b"missing")
            size = limbo.put_back(work)
        commits = _ids_of_type(work, absent, b"commit")
        walk = work.git.attempt("rev-list", "--no-walk", "--parents", "--stdin", stdin=commits)
        families = [line.decode().split() for line in walk.stdout]
    parents = {parent for family in families for parent in family[1:]}
    return Restored(size, tuple(family[0] for family in families if family[0] not in parents)[:MOST_TIPS])


def _ids_of_type(work: Work, ids: Iterable[bytes], wanted: bytes) -> list[bytes]:
    answers = work.git("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype)", stdin=ids)
    return [id + b"\n" for id, kind in map(bytes.split, answers) if kind == wanted]
