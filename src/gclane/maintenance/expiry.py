"""The only way out for an object: from the cruft, through limbo, when nobody turns out to need it."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from gclane.git.borrowers import loans
from gclane.git.command import failure
from gclane.git.owner import acting_as
from gclane.git.repos import is_within, listing
from gclane.maintenance import compact, locks, refs
from gclane.maintenance.files import remove, stamp, sync_folder
from gclane.maintenance.indexes import drop_commit_graph
from gclane.maintenance.order import GcOrder, GcPolicy
from gclane.maintenance.packindex import PackIndex, read_ages, write_ages
from gclane.maintenance.packs import Holders, install, pack_objects, remove_pack, retire, staging
from gclane.maintenance.plan import Situation, packs_to_sort_out
from gclane.maintenance.survey import EXPIRED, UNCHECKED, is_pushing
from gclane.maintenance.work import Work, working_on

# Enough to find a lost branch by; git fsck lists the rest.
MOST_TIPS = 20


@dataclass(frozen=True)
class Restored:
    bytes_restored: int
    tips: tuple[str, ...]  # commits that came back and that no other restored commit leads to, newest first


def expire_cruft(work: Work, situation: Situation) -> None:
    if not situation.expired_ages or _must_wait(work):
        return
    stamp(f"{work.git_dir}/{EXPIRED}", time.time())
    if _may_be_borrowed(work):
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

    limbo = _open_limbo(work)
    stamp(f"{limbo}/{UNCHECKED}", time.time())
    try:
        parked = [park(work, stem) for stem in leaving]
        drop_commit_graph(work)  # one that names a missing commit breaks fetches
        work.sound.update(parked)  # the very files that are being retired
        retire(work, leaving, Holders(work, parked))
        if not _can_do_without_limbo(work):
            return
    except BaseException:
        with suppress(Exception):  # failing that, the mark makes the next gc see to it
            put_back(work)
        raise
    if situation.hurried or work.look().survey.refs_changed <= situation.now - situation.grace:
        _discard(work, parked)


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
    _can_do_without_limbo(work)


def empty_limbo(work: Work, situation: Situation) -> None:
    if _must_wait(work):
        return
    stamp(f"{work.git_dir}/{EXPIRED}", time.time())
    if _can_do_without_limbo(work):
        _discard(work, [pack.stem for pack in situation.limbo_of_age])


def _can_do_without_limbo(work: Work) -> bool:
    """If anything may need what is in limbo, it is put back."""
    unchecked = f"{work.limbo}/{UNCHECKED}"
    # In this order: a push that ends before the first look has moved its ref before the second.
    if os.path.exists(unchecked) and _must_wait(work):
        put_back(work)
    elif (walk := refs.walk_history(work)).status != 0:
        put_back(work)
        if walk.killed:
            raise failure("git rev-list", walk)
        refs.check_connectivity(work)
        note_put_back(work)
    elif _may_be_borrowed(work):
        put_back(work)
    else:
        remove(unchecked)
        _discard(work, [])
        return True
    return False


def _must_wait(work: Work) -> bool:
    if pushing := is_pushing(work.objects):
        _note_postponed(work)
    return pushing


def note_put_back(work: Work) -> None:
    work.note("put-back", "expired objects turned out to be needed, and were put back")


def _note_postponed(work: Work) -> None:
    work.note("postponed", "objects are being written, so expired ones are left for the next gc")


def _may_be_borrowed(work: Work) -> bool:
    """Searched for afresh each time. The note names no borrower, because the owner reads it."""
    consequence = "so no unreachable object is deleted"
    if os.path.islink(work.objects) or os.path.islink(work.objects + "/pack"):
        work.note("lends", f"its object folder is a link that others may share, {consequence}")
        return True
    if (root := work.policy.root) is None:
        return True
    try:
        with acting_as(None):
            lends = any(
                is_within(loan.lender, work.objects) and os.path.realpath(loan.borrower) != work.git_dir
                for loan in loans(root, work.check)
            )
    except OSError as error:
        work.note("search-failed", f"the search for borrowers stopped ({error.strerror}), {consequence}")
        return True
    if lends:
        work.note("lends", f"another repository borrows its objects, {consequence}")
    return lends


def _open_limbo(work: Work) -> str:
    with suppress(FileExistsError):
        os.mkdir(work.limbo, 0o700)  # so that no web server hands it out
        sync_folder(work.git_dir)
    return work.limbo


def park(work: Work, stem: str) -> str:
    """Give a pack a second name in limbo, dated now."""
    limbo = _open_limbo(work)
    parked = f"{limbo}/{os.path.basename(stem)}"
    _duplicate(stem, limbo + "/arriving")
    for suffix in (".idx", ".pack"):
        with suppress(FileNotFoundError):
            os.rename(f"{limbo}/arriving{suffix}", parked + suffix)
    remove_pack(limbo + "/arriving")  # renaming a file onto itself leaves both names
    sync_folder(limbo)
    return parked


def _duplicate(stem: str, twin: str) -> None:
    """By hard links where possible, which need no space. The twin's mtime is now."""
    for suffix in (".idx", ".pack"):
        remove(twin + suffix)
        if not os.path.exists(stem + suffix):
            continue
        try:
            os.link(stem + suffix, twin + suffix)
            os.utime(twin + suffix)
        except OSError:  # another file system, or another member's file
            remove(twin + suffix)
            shutil.copy(stem + suffix, twin + suffix)
            with open(twin + suffix, "rb") as file:
                os.fsync(file.fileno())


def _discard(work: Work, parked: Iterable[str]) -> None:
    for stem in parked:
        remove_pack(stem)
    if not any(name.endswith(".pack") for name in listing(work.limbo)):
        remove(work.limbo)


def put_back(work: Work) -> int:
    """Return limbo's packs as ordinary ones, whose grace starts again. Their size in bytes."""
    size = 0
    for name, entry in listing(work.limbo).items():
        stem = entry.path.removesuffix(".pack")
        # One with no index is here because Git cannot read it.
        if name.endswith(".pack") and not name.startswith("arriving") and os.path.exists(stem + ".idx"):
            size += entry.stat().st_size
            with staging(work) as staged:
                _duplicate(stem, staged)
                work.sound.discard(install(work, staged))  # nobody has verified it
            remove_pack(stem)
    remove(f"{work.limbo}/{UNCHECKED}")
    _discard(work, [])
    return size


def restore(name: str, policy: GcPolicy) -> Restored:
    """Put back what is in limbo. Nothing there is no error; a gc at work in the repository is."""
    with working_on(GcOrder(name), policy) as work:
        if not listing(work.limbo):
            return Restored(0, ())
        with locks.holding(work.git_dir, work.check):
            situation = work.look()
            stems = [pack.stem for pack in situation.survey.limbo if os.path.exists(pack.stem + ".idx")]
            ids = compact.id_lines([PackIndex(stem, work.shape.id_length) for stem in stems])
            absent = _ids_of_type(work, ids, b"missing")
            size = put_back(work)
            if situation.survey.server_info_written is not None:
                work.git("update-server-info")
        commits = _ids_of_type(work, absent, b"commit")
        walk = work.git.attempt("rev-list", "--no-walk", "--parents", "--stdin", stdin=commits)
        families = [line.decode().split() for line in walk.stdout]
    parents = {parent for family in families for parent in family[1:]}
    return Restored(size, tuple(family[0] for family in families if family[0] not in parents)[:MOST_TIPS])


def _ids_of_type(work: Work, ids: Iterable[bytes], wanted: bytes) -> list[bytes]:
    answers = work.git("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype)", stdin=ids)
    return [id + b"\n" for id, kind in map(bytes.split, answers) if kind == wanted]
