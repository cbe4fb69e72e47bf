"""Comparing a repository's refs with the record, and noting what was lost.

The record may only shorten an object's grace if it is whole. So a loss is forgotten only when its tip is
reached again or when it is past its grace. Otherwise the older ones date nothing any more.
"""

import errno
import fcntl
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.refs import Refs
from gclane.git.queries import BEYOND_REFS
from gclane.repo.objects.limbo import CLOCK_SLACK, readable
from gclane.repo.objects.loose_commits import show_fast_forward
from gclane.repo.record import files as record
from gclane.repo.record.files import RECORD
from gclane.repo.record.health import Damage, read_health, write_health
from gclane.repo.record.lenders import note_lenders
from gclane.repo.record.losses import (
    GUARD,
    SEEN,
    Event,
    Guard,
    Loss,
    counted,
    read_guard,
    read_losses,
    write_losses,
)
from gclane.repo.record.naming import note_name
from gclane.repo.record.seen import (
    Seen,
    Storage,
    find_vanished,
    link_packed_refs,
    may_have_lost_refs,
    read_seen,
    write_seen,
)
from gclane.repo.refs.listing import list_refs
from gclane.repo.refs.roots import head_leads_somewhere, unfit_tips
from gclane.repo.repository import Repository
from gclane.repo.retention.forks import note_first_sight
from gclane.repo.retention.missing_refs import are_most_of_history, awaiting, nameless_tips, updated_guard
from gclane.repo.root.borrowers import lenders_of
from gclane.repo.root.names import name_of
from gclane.repo.survey import take_survey
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import is_nearly_full, modified, read_start
from gclane.util.text import plural

log = logging.getLogger("gclane")

_VANISHED_REMEDY = (
    "gclane repair REPO takes them from the record. "
    "If they were removed on purpose, run gclane lost REPO --accept."
)
# One push or fetch can span two looks. Losses of different refs this close together are one event.
EVENT_SECONDS = 2.0
# A push that has deleted this many is a long one, and the looks at a busy repository come seconds apart.
BULK_REFS, BULK_TIMES_AS_LONG = 5, 15
# Another look takes milliseconds, or seconds when a mirror has moved thousands of refs.
TURN_SECONDS = 60
# A record is worth some blocks of any disk, and this share of what a nearly full one has left.
SMALL_RECORD, RECORD_SHARE = 16 * 1024, 0.01


@dataclass(frozen=True)
class Look:
    """What the record holds after a look at the refs, or would hold if it could be written."""

    events: tuple[Event, ...]
    losses: list[Loss]
    guard: Guard
    seen: Seen
    why_unrecorded: str | None = None

    @property
    def vanished(self) -> Refs:
        """The last good values of the refs that vanished."""
        return {name: id for name, id in (self.seen.refs or {}).items() if name in self.seen.vanished}

    @property
    def damage(self) -> list[Damage]:
        """The refs that vanished, as one finding of damage, or none."""
        if not (names := sorted(map(name_of, self.vanished or self.seen.vanished))):
            return []
        what = "vanished, went back or became unreadable"
        message = f"{plural(len(names), 'ref')} {what}, and not by Git's doing."
        return [Damage.of_refs("refs", "", message, _VANISHED_REMEDY, names)]


def note_refs(repo: Repository, *, create: bool = True, thorough: bool = False) -> Look:
    """Record what was lost since the last look. For `thorough`, see `updated_guard`."""
    look = None
    try:
        if create:
            record.folder(repo.git_dir)
        with _record_lock(repo):
            started = time.time() - CLOCK_SLACK
            before = _read_record(repo)
            look = _compare(repo, before, thorough=thorough)
            _write_record(repo, before, look)
            os.utime(f"{repo.git_dir}/{RECORD}/{SEEN}", (started, started))
    except OSError as error:
        if isinstance(error, FileNotFoundError):  # somebody is deleting the repository
            raise
        look = look or compare_refs(repo, thorough=thorough)
        return replace(look, why_unrecorded=why_unrecorded(error))
    return look


def compare_refs(repo: Repository, *, thorough: bool = False) -> Look:
    """What `note_refs` would find, for a search or a dry run, which records nothing."""
    return _compare(repo, _read_record(repo), thorough=thorough)


def try_noting_refs(repo: Repository, *, thorough: bool = False) -> Look | None:
    """Like `note_refs`, for work that goes on without the record. A note then says so.

    None if the refs could not be compared.
    """
    try:
        look = note_refs(repo, thorough=thorough)
    except JobFailure:  # the work itself meets that, and says what it is
        repo.check()
        return None
    except OSError as error:
        repo.note("unrecorded", why_unrecorded(error))
        return None
    if look.why_unrecorded:
        repo.note("unrecorded", look.why_unrecorded)
    return look


def why_unrecorded(error: OSError) -> str:
    """The message for an error that kept the refs from being recorded, with its remedy."""
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    remedy = "free some space" if is_full else f"make {RECORD} in its Git folder a folder of the owner's"
    return f"its refs cannot be recorded ({error.strerror}), so lost branches lose their names; {remedy}"


def accept_loss(repo: Repository) -> bool:
    """Take refs that are missing or have vanished for deleted, and end their alerts. False if none was."""
    record.folder(repo.git_dir)
    before, look = _set_guard(
        repo, lambda look: Guard(accepted_at=time.time(), excuses_head=True), allow_vanished=False
    )
    alerted = any(event.is_mass_loss and event.noted > look.guard.accepted_at for event in look.events)
    return bool(look.guard.since or alerted or before.seen.vanished)


def note_given_up(repo: Repository, tips: Iterable[ObjectId]) -> None:
    """Take the refs that vanished for deleted, and keep all objects for the sake of these old tips."""
    _set_guard(repo, lambda look: awaiting(look.guard, tips), allow_vanished=False)


def keep_nameless(repo: Repository) -> None:
    """Keep all objects until refs reach every commit, since a repair had to guess at refs."""
    _set_guard(repo, lambda look: awaiting(look.guard, nameless_tips(repo, look.losses)), allow_vanished=True)


def _set_guard(
    repo: Repository, guard: Callable[[Look], Guard], *, allow_vanished: bool
) -> tuple[Look, Look]:
    """Record a look with another guard. Returns the record from before, and the look with its own guard."""
    with _record_lock(repo):
        before = _read_record(repo)
        look = _compare(repo, before, thorough=False, allow_vanished=allow_vanished)
        _write_record(repo, before, replace(look, guard=guard(look)))
    return before, look


def lift_guard(repo: Repository) -> None:
    """Stop missing refs from keeping all objects.

    It is for a job with a grace of its own, which says that what is unreachable may go.
    """
    repo.accepts_loss = True
    with suppress(OSError), _record_lock(repo):  # on a full disk, it holds for this job alone
        guard = read_guard(repo.git_dir)
        if guard.since:
            repo.note("loss-accepted", "its missing refs no longer keep objects, since a grace was given")
        if guard.since or not head_leads_somewhere(repo):
            lifted = Guard(accepted_at=guard.accepted_at, excuses_head=True)
            record.write_json(repo.git_dir, GUARD, lifted._asdict())


def forget(repo: Repository, is_unwanted: Callable[[Loss], bool], *, early: bool = False) -> None:
    """Drop the unwanted losses from the record.

    `early` is for one that is neither reached nor past its grace. Other losses then date nothing.
    """
    with _record_lock(repo):
        events, losses = read_losses(repo.git_dir)
        events = tuple(event._replace(only_refs=event.only_refs and not early) for event in events)
        write_losses(repo.git_dir, events, [loss for loss in losses if not is_unwanted(loss)])


def trim_losses(repo: Repository) -> None:
    """Forget losses that are gone for good, and old ones that refs reach anyway, as after a merge."""
    with suppress(OSError, JobFailure):
        if not (losses := read_losses(repo.git_dir)[1]):
            return
        past_grace = time.time() - repo.grace
        with readable(repo) as git:
            gone = queries.absent(git, _tips(losses))
            old = _tips(loss for loss in losses if loss.at < past_grace - repo.policy.limbo) - gone
            unreached: Iterable[ObjectId] = ()
            if old:
                unreached = queries.objects(git, "--filter=tree:0", *BEYOND_REFS, tips=old).required()
        reached = old.difference(unreached)
        done = {
            loss
            for loss in losses
            if loss.commit in gone or (loss.at < past_grace and loss.commit in reached)
        }
        if done:
            forget(repo, done.__contains__, early=any(loss.at >= past_grace for loss in done))


def _read_record(repo: Repository) -> Look:
    return Look(*read_losses(repo.git_dir), read_guard(repo.git_dir), read_seen(repo.git_dir))


def _compare(repo: Repository, before: Look, *, thorough: bool, allow_vanished: bool = True) -> Look:
    """Compare the refs with an earlier look.

    Without `allow_vanished`, a ref that vanished counts as deleted.
    """
    seen = before.seen
    storage = Storage.of(repo.git_dir, seen.storage)
    known = seen.refs or {}
    now = list_refs(repo)
    vanished = find_vanished(repo.git_dir, seen, now, storage) if allow_vanished else {}
    moved = {name: id for name, id in now.items() if id and known.get(name, id) != id}
    advanced = {name for name, id in moved.items() if show_fast_forward(repo.git_dir, known[name], id)}
    unfit = unfit_tips(repo.git, {name: id for name, id in moved.items() if name not in advanced})
    garbled = [name for name, id in now.items() if not id]
    for name in [*vanished, *garbled, *unfit]:  # damage is no loss
        now.pop(name, None)
        if name in known:
            now[name] = known[name]
    events, losses = before.events, before.losses
    new_event = None
    if seen.refs is None:  # anything may have happened since
        events = tuple(each._replace(only_refs=False) for each in events)
    if seen.refs != now:
        events, losses = _with_changes(repo, events, losses, seen, now, advanced)
        if events and events[-1] not in before.events and known:
            new_event = events[-1].number
        events = counted(events, losses)
    guard = before.guard
    if (seen.refs != now or thorough) and not vanished:
        guard = updated_guard(repo, guard, now, losses, new_event, thorough=thorough)
    if seen.refs is None and may_have_lost_refs(repo.git_dir, storage):
        guard = awaiting(guard, nameless_tips(repo, losses))
    if released := set(before.guard.events).difference(guard.events):  # the rest gets its grace only now
        moment = time.time()
        events = tuple(each._replace(at=moment) if each.number in released else each for each in events)
        losses = [loss._replace(at=moment) if loss.event in released else loss for loss in losses]
    moved_on = ((name, id) for name, id in known.items() if now.get(name, id) != id)
    seen = seen._replace(refs=now, vanished=vanished, storage=storage, earlier=(*seen.earlier, *moved_on))
    last_event = max([seen.last_event, *(each.number for each in (*before.events[-1:], *events[-1:]))])
    return Look(events, losses, guard, seen._replace(last_event=last_event))


def _write_record(repo: Repository, before: Look, look: Look) -> None:
    """Write what differs from `before`. The refs go last, so that a look which is cut short is made again."""
    git_dir = repo.git_dir
    if before.seen.refs is None:
        _require_room_for(look.seen.refs or {}, git_dir)
    if (look.events, look.losses) != (before.events, before.losses):
        write_losses(git_dir, look.events, look.losses)
    if look.guard != before.guard:
        record.write_json(git_dir, GUARD, look.guard._asdict())
    if look.seen.vanished != before.seen.vanished:
        health = read_health(git_dir)
        others = (each for each in health.damage if each.remedy != _VANISHED_REMEDY)
        write_health(git_dir, health._replace(damage=(*look.damage, *others)))
    if look.seen.refs and not before.seen.refs:
        note_first_sight(repo)
    if repo.policy.root:
        note_name(git_dir, repo.name)
    if lenders := lenders_of(repo.objects):
        note_lenders(git_dir, lenders)
    if look.seen != before.seen:
        # The first one need not reach the disk, since a record that is missing says nothing.
        write_seen(git_dir, look.seen, sync=before.seen.refs is not None)
    link_packed_refs(git_dir, look.seen.storage)


def _require_room_for(refs: Refs, git_dir: str) -> None:
    """Raise if a first record of these refs would take a share that counts of a nearly full disk."""
    size = sum(len(name) + len(id) + 2 for name, id in refs.items())
    if (
        size > SMALL_RECORD
        and is_nearly_full(git_dir)
        and size > RECORD_SHARE * shutil.disk_usage(git_dir).free
    ):
        raise OSError(errno.ENOSPC, "the disk is nearly full")


def _with_changes(
    repo: Repository, events: tuple[Event, ...], losses: list[Loss], last: Seen, now: Refs, advanced: set[str]
) -> tuple[tuple[Event, ...], list[Loss]]:
    """The events and losses, with the tips lost since `last`, and without those that are back.

    The `advanced` refs are known to have moved forward.
    """
    seen = now if last.refs is None else last.refs

    changed = [(name, id) for name, id in seen.items() if now.get(name) != id]
    # A ref that was made again, on or after its lost tip, has it back.
    remade = [(loss.ref, loss.commit) for loss in losses if loss.ref not in seen]
    moves = {
        (name, id): (id, now[name])
        for name, id in (*changed, *remade)
        if name in now and not name.startswith("refs/tags/")
    }
    forwards = {move for (name, _), move in moves.items() if name in advanced}
    forwards |= queries.fast_forwards(repo.git, set(moves.values()) - forwards)
    reached = {tip for tip, move in moves.items() if move in forwards}
    gone = {name: id for name, id in changed if (name, id) not in reached}
    kept = [
        loss
        for loss in losses
        # A repeated loss is dated anew.
        if loss.commit not in (gone.get(loss.ref), now.get(loss.ref))
        and (loss.ref in seen or (loss.ref, loss.commit) not in reached)
    ]
    if not gone:
        return events, kept
    at = _time_of_loss(repo, last, gone)
    noted = time.time()
    at = min(at or noted, noted)
    latest_number = events[-1].number if events else 0
    event = Event(
        number=max(latest_number, last.last_event) + 1,
        at=at,
        noted=noted,
        size=0,
        refs_before=len(seen),
        lost=0,
        only_refs=has_only_refs(repo),
    )
    again = any(loss.ref in gone and loss.event == latest_number for loss in losses)
    deleted = sum(loss.deleted and loss.event == latest_number for loss in losses)
    # With new refs in between it is no longer one push, and could lose more refs than there were.
    goes_on = events and not again and len(seen) + deleted <= events[-1].refs_before
    gap = EVENT_SECONDS * (BULK_TIMES_AS_LONG if deleted >= BULK_REFS else 1)
    if goes_on and 0 <= at - (latest := events[-1]).at < gap:
        events = events[:-1]
        event = latest._replace(at=at, noted=noted, only_refs=latest.only_refs and event.only_refs)
    new = [Loss(name, id, deleted=name not in now, at=at, event=event.number) for name, id in gone.items()]
    size = 0
    with suppress(JobFailure):
        size = queries.bytes_reached(repo.git.urgent(), *BEYOND_REFS, "--reflog", tips=_tips(new))
    repo.check()
    event = event._replace(size=event.size + size, lost=event.lost + len(new))
    if event.refs_before == 1:
        event = event._replace(took_most_history=are_most_of_history(repo, _tips(new)))
    if event.is_mass_loss:
        log.warning("%s has lost %d of its %s", repo.name, event.lost, plural(event.refs_before, "ref"))
    return (*events, event), kept + new


def _time_of_loss(repo: Repository, last: Seen, gone: Refs) -> float:
    """The latest time at which these refs can have gone. If they left no trace, refs/ is dated now."""
    # Read after the refs, so that none of them can have changed later.
    at = take_survey(repo.git_dir, time.time()).refs_changed
    if at < last.at or last.vanished.keys() & gone.keys():
        # They went with no trace in the files' times. All dating rests on those, so they are put right.
        os.utime(repo.git_dir + "/refs")
        at = modified(repo.git_dir + "/refs")
    return at


def has_only_refs(repo: Repository) -> bool:
    """Whether no checkout or detached HEAD can keep an object that the refs have let go."""
    checkouts = any(os.path.lexists(f"{repo.git_dir}/{name}") for name in ("index", "worktrees"))
    return not checkouts and read_start(repo.git_dir + "/HEAD", 4) == b"ref:"


def _tips(losses: Iterable[Loss]) -> set[ObjectId]:
    return {loss.commit for loss in losses}


@contextmanager
def _record_lock(repo: Repository) -> Iterator[None]:
    """Hold the lock on the record, or fail as busy after `TURN_SECONDS`."""
    fd = os.open(f"{repo.git_dir}/{RECORD}", os.O_DIRECTORY)
    deadline = time.monotonic() + TURN_SECONDS
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise JobFailure(ErrorCode.BUSY, "Another gclane is recording its refs. Ask again later.")
            repo.check()
            time.sleep(0.01)
        yield
    finally:
        os.close(fd)
