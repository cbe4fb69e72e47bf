"""Whether a sweep should pick a repository, and the notes on why its bytes are still there."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gclane.maintenance.dating import garbage_date, limbo_date
from gclane.maintenance.packing.choice import packs_to_merge, size_of
from gclane.maintenance.reflogs import when_reflogs_let_go
from gclane.maintenance.space import WORTH_SAYING
from gclane.repo.debris import STALE_LOCK
from gclane.tasks.gc.plan import REPACK_FULL
from gclane.tasks.gc.state import MEASURE_EVERY, GcState
from gclane.util.errors import Note
from gclane.util.text import plural
from gclane.util.units import MINUTE, show_size

FORK_TO_CHECK = "a new fork to check"
# For sweeps: where lookups and ref listings begin to slow measurably. Gitaly's figures are alike.
SWEEP_LOOSE, SWEEP_PACKS, SWEEP_REFS = 1000, 8, 250
# Work that waits for full_hours asks this often whether they have begun; nobody sets a shorter window.
HOURS_LOOK = 30 * MINUTE


class Need(NamedTuple):
    """Why a sweep should pick a repository, and how urgently."""

    reasons: tuple[str, ...]
    urgency: float  # 1 is a threshold just reached


def explain(state: GcState) -> Iterator[Note]:
    """Why bytes are still there."""
    survey = state.survey
    usual = replace(state, asked_grace=None)  # a job's own grace does not hold for later ones
    if state.protections:
        yield from state.protections
    elif garbage := garbage_date(usual):
        yield Note(
            "in-grace", f"{show_size(garbage.size)} of unreachable objects leave the disk {garbage.when}"
        )
    if survey.limbo:
        message = f"{size_of(survey.limbo)} of expired objects can be restored until they leave the disk"
        yield Note("in-limbo", f"{message} {limbo_date(state).when}")
    if size := survey.reflog_hold.size:
        yield Note(
            "reflogs", f"about {show_size(size)} are held only by reflogs; {when_reflogs_let_go(usual)}"
        )
    if kept := [pack for pack in survey.packs if pack.kept]:
        yield Note("kept", f"{size_of(kept)} are in packs that a .keep file protects")
    if shared := [pack for pack in survey.packs if pack.stays_shared]:
        yield Note("shared", f"{size_of(shared)} are in packs that a fork hard-links, and stay shared")
    unreachable = state.so_far.garbage or 0
    if unreachable > WORTH_SAYING and REPACK_FULL.name not in state.so_far.tried:
        command = f"gclane gc {shlex.quote(state.name)} --full"
        why = f"too little for a full repack; {command} gives it a date"
        yield Note("not-worthwhile", f"about {show_size(unreachable)} is unreachable: {why}")


def assess(state: GcState) -> Need:
    """Whether a sweep should pick this repository. A job does all that is planned; a sweep has thresholds."""
    survey, now = state.survey, state.now
    pressing = {}
    if survey.loose >= SWEEP_LOOSE:
        pressing[f"about {plural(survey.loose, 'loose object')}"] = survey.loose / SWEEP_LOOSE
    if len(survey.packs) >= SWEEP_PACKS and (count := len(packs_to_merge(state))) >= SWEEP_PACKS:
        pressing[f"{count:,} small packs"] = count / SWEEP_PACKS
    if survey.loose_refs >= SWEEP_REFS and state.config.pack_refs:
        pressing[plural(survey.loose_refs, "loose ref")] = survey.loose_refs / SWEEP_REFS
    if survey.debris or survey.unindexed or survey.gc_locked:
        pressing["leftovers of interrupted Git commands"] = 1
    if survey.fork_unchecked:
        pressing[FORK_TO_CHECK] = 1000  # its clones may fail until then
    if survey.limbo_unchecked:
        pressing["expired objects to check"] = 1000  # it may lack an object until it is checked
    if state.is_measuring_due and state.in_full_hours and state.repackable:
        pressing["a search for unreachable objects"] = 0.1  # routine, so it yields to everything else
    if (state.cruft or survey.limbo) and not state.protections:
        # What a gc has already left in place, for a borrower say, is tried again only now and then.
        since = survey.expired if survey.expired > now - MEASURE_EVERY else 0
        if any(age + state.grace > since for age in state.expired_ages):
            pressing["expired objects"] = 1
        if any(pack.since + state.policy.limbo > since for pack in state.expired_limbo):
            pressing["expired objects to delete for good"] = 1
    return Need(tuple(pressing), sum(pressing.values()))


def next_need(state: GcState) -> float:
    """When time alone may next change what `assess` says, apart from what can wait for hours."""
    survey, now = state.survey, state.now
    moments = [age + state.grace for pack in state.cruft for age in pack.ages or ()]
    moments += (pack.since + state.policy.limbo for pack in survey.limbo)
    moments.append(survey.reflog_hold.expires)
    moments.append(survey.refs_changed + STALE_LOCK + MINUTE)  # a dead push's lock refuses other pushes
    if state.policy.full_hours and (state.is_measuring_due or survey.reflog_hold.expires <= now):
        moments.append(now + HOURS_LOOK)
    return min((moment for moment in moments if moment > now), default=math.inf)
