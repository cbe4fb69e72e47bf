"""Comparing a repository's refs with the record, and dating unreachable objects by the losses in it.

The record may only shorten an object's grace if it is whole. So a loss is forgotten only when its tip is
reached again, when it is past its grace, or together with all older ones.
"""

import fcntl
import hashlib
import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from gclane.errors import ErrorCode, JobFailure
from gclane.fs import head
from gclane.git.command import NO_GRAPH
from gclane.repo import record
from gclane.repo.limbo import CLOCK_SLACK, readable
from gclane.repo.losses import SEEN, Event, Loss, read_losses, write_losses
from gclane.repo.record import FORMAT, RECORD
from gclane.repo.ref_list import Refs, format_refs, list_refs, parse_refs
from gclane.repo.refs import absent
from gclane.repo.repository import Repository
from gclane.repo.survey import take_survey
from gclane.units import plural

log = logging.getLogger("gclane")

_BASE = "seen-refs"
# Up to this many changes are kept beside the list, so that a push does not rewrite a list of 100,000 refs.
MOST_CHANGES = 1000
# One push or fetch can span two looks. Losses of different refs this close together are one event.
EVENT_SECONDS = 2.0
# Each date costs a walk. With more losses than this, neighbours share the latest one's.
MOST_DATES = 32
# Another look takes milliseconds, or seconds when a mirror has moved thousands of refs.
TURN_SECONDS = 60


class LossDate(NamedTuple):
    at: float
    is_certain: bool  # nothing else can have kept the object for longer


def note_refs(repo: Repository, *, create: bool = True) -> tuple[tuple[Event, ...], list[Loss]]:
    """Record what was lost since the last look, and return all that the record holds."""
    if create:
        record.folder(repo.git_dir)
    with _turn(repo):
        started, (events, losses) = time.time() - CLOCK_SLACK, read_losses(repo.git_dir)
        base, seen = _read_seen(repo.git_dir)
        now = list_refs(repo)
        for broken in [name for name, id in now.items() if not id]:  # damage, which is no loss
            del now[broken]
            now |= {broken: seen[broken]} if seen and broken in seen else {}
        if seen is None:  # anything may have happened since
            events = tuple(event._replace(only_refs=False) for event in events)
        if seen != now:
            write_losses(
                repo.git_dir, *_with_changes(repo, events, losses, now if seen is None else seen, now)
            )
            _write_seen(repo.git_dir, base, now, sync=seen is not None)
            events, losses = read_losses(repo.git_dir)
        if seen != now or take_survey(repo.git_dir, started, thorough=False).refs_unseen:
            os.utime(f"{repo.git_dir}/{RECORD}/{SEEN}", (started, started))
    return events, losses


def try_noting_refs(repo: Repository) -> None:
    """For work that goes on without the record, as on a full disk."""
    with suppress(OSError, JobFailure):
        note_refs(repo)


def forget(repo: Repository, is_unwanted: Callable[[Loss], bool], *, early: bool = False) -> None:
    """`early` is for one that is neither reached nor past its grace. Other losses then date nothing."""
    with _turn(repo):
        events, losses = read_losses(repo.git_dir)
        events = tuple(event._replace(only_refs=event.only_refs and not early) for event in events)
        write_losses(repo.git_dir, events, [loss for loss in losses if not is_unwanted(loss)])


def trim_losses(repo: Repository) -> None:
    """Forget losses that are gone for good, and old ones that refs reach anyway, as after a merge."""
    with suppress(OSError, JobFailure):
        if not (losses := read_losses(repo.git_dir)[1]):
            return
        past_grace = time.time() - max(repo.policy.grace, repo.config.own_grace)
        with readable(repo) as with_limbo:
            gone = absent(repo.git, _lines(losses), with_limbo)
            old = _lines(loss for loss in losses if loss.at < past_grace - repo.policy.limbo) - gone
            options = ("--objects", "--no-object-names", "--filter=tree:0", "--stdin", "--not", "--all", "--")
            reached = old.difference(repo.git("rev-list", *options, stdin=old, env=with_limbo) if old else ())
        done = {
            loss
            for loss in losses
            if not gone.isdisjoint(line := _lines([loss])) or (loss.at < past_grace and line <= reached)
        }
        if done:
            forget(repo, done.__contains__, early=any(loss.at >= past_grace for loss in done))


def loss_dates(repo: Repository) -> dict[bytes, LossDate]:
    """For each unreachable object that a recorded loss explains, when the last such loss happened."""
    dates: dict[bytes, LossDate] = {}
    with suppress(OSError, JobFailure):  # it goes from new to old, so what is found until then holds
        events, losses = note_refs(repo)
        only_refs = {event.number: event.only_refs and _has_only_refs(repo) for event in events}
        past_grace = time.time() - max(repo.policy.grace, repo.config.own_grace)
        gone = absent(repo.git, _lines(loss for loss in losses if loss.at < past_grace)) if losses else ()
        losses = [loss for loss in losses if loss.at >= past_grace or f"{loss.commit}\n".encode() not in gone]
        moments = sorted({loss.at for loss in losses}, reverse=True)
        stride = math.ceil(len(moments) / MOST_DATES) or 1
        for group in (moments[at : at + stride] for at in range(0, len(moments), stride)):
            together = [loss for loss in losses if group[-1] <= loss.at <= group[0]]
            date = LossDate(group[0], all(only_refs[loss.event] for loss in together))
            options = ("--objects", "--no-object-names", "--stdin", "--not", "--all", "--")
            for line in repo.git("rev-list", *options, stdin=_lines(together), config=NO_GRAPH):
                dates.setdefault(bytes.fromhex(line.decode()), date)
    return dates


def is_ancestor(repo: Repository, old: str, new: str) -> bool:
    """False too if Git cannot tell, so that in doubt a loss is recorded."""
    return old == new or repo.git.attempt("merge-base", "--is-ancestor", old, new, idle=False).status == 0


def _with_changes(
    repo: Repository, events: tuple[Event, ...], losses: list[Loss], seen: Refs, now: Refs
) -> tuple[tuple[Event, ...], list[Loss]]:
    def is_reached(name: str, id: str) -> bool:
        return name in now and (
            id == now[name] or (not name.startswith("refs/tags/") and is_ancestor(repo, id, now[name]))
        )

    gone = {name: id for name, id in seen.items() if now.get(name) != id and not is_reached(name, id)}
    kept = [
        loss
        for loss in losses
        # A ref that was made again, on or after its lost tip, has it back. A repeated loss is dated anew.
        if loss.commit not in (gone.get(loss.ref), now.get(loss.ref))
        and (loss.ref in seen or not is_reached(loss.ref, loss.commit))
    ]
    if not gone:
        return events, kept
    # Read after the refs, so that none of them can have changed later.
    noted = time.time()
    at = min(take_survey(repo.git_dir, noted).refs_changed or noted, noted)
    event = Event(events[-1].number + 1 if events else 1, at, noted, 0, len(seen), 0, _has_only_refs(repo))
    again = any(loss.ref in gone and loss.event == event.number - 1 for loss in losses)
    if events and not again and 0 <= at - (last := events[-1]).at < EVENT_SECONDS:
        events, event = (
            events[:-1],
            last._replace(at=at, noted=noted, only_refs=last.only_refs and event.only_refs),
        )
    new = [Loss(name, id, name not in now, at, event.number) for name, id in gone.items()]
    options = ("--objects", "--disk-usage", "--ignore-missing", "--stdin", "--not", "--all", "--reflog", "--")
    size = int(repo.git.attempt("rev-list", *options, stdin=_lines(new), idle=False).stdout.read() or 0)
    event = event._replace(size=event.size + size, lost=event.lost + len(new))
    if event.is_mass_loss:
        log.warning("%s has lost %d of its %s", repo.name, event.lost, plural(event.refs_before, "ref"))
    return (*events, event), kept + new


def _has_only_refs(repo: Repository) -> bool:
    checkouts = any(os.path.lexists(f"{repo.git_dir}/{name}") for name in ("index", "worktrees"))
    return not checkouts and head(repo.git_dir + "/HEAD", 4) == b"ref:"


def _lines(losses: Iterable[Loss]) -> set[bytes]:
    return {f"{loss.commit}\n".encode() for loss in losses}


def _read_seen(git_dir: str) -> tuple[Refs, Refs | None]:
    """The list, and the refs at the last look or None if they are not known."""
    stored, text = record.read_json(git_dir, SEEN), record.read(git_dir, _BASE)
    base = parse_refs(text)
    with suppress(KeyError, TypeError, ValueError):
        if stored["base"] == hashlib.sha256(text).hexdigest():
            seen = base | parse_refs(os.fsencode(stored["set"]))
            for name in stored["unset"]:
                del seen[name]
            return base, seen
    return base, None


def _write_seen(git_dir: str, base: Refs, now: Refs, *, sync: bool) -> None:
    """The first one need not reach the disk, since a record that is missing says nothing."""
    changed = {name: id for name, id in now.items() if base.get(name) != id}
    if len(changed) + len(unset := sorted(base.keys() - now.keys())) > MOST_CHANGES:
        record.update(git_dir, _BASE, format_refs(now), sync=sync)
        changed, unset = {}, []
    digest = hashlib.sha256(record.read(git_dir, _BASE)).hexdigest()
    stored = {"format": FORMAT, "base": digest, "set": os.fsdecode(format_refs(changed)), "unset": unset}
    record.update(git_dir, SEEN, json.dumps(stored).encode(), sync=sync)


@contextmanager
def _turn(repo: Repository) -> Iterator[None]:
    fd, deadline = os.open(f"{repo.git_dir}/{RECORD}", os.O_DIRECTORY), time.monotonic() + TURN_SECONDS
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
