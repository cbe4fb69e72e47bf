"""The bytes that only reflogs hold, as after a force push, and when they leave the disk."""

import math
import shlex
import time
from contextlib import suppress

from gclane.git import queries
from gclane.git.queries import BEYOND_REFS
from gclane.maintenance.dating import leaves_disk_at
from gclane.maintenance.space import WORTH_SAYING, WORTHWHILE_SHARE, bytes_leaned_on, reached_bytes
from gclane.maintenance.state import RepoState
from gclane.repo.config import reflog_lifetime
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.record.reflogs import ReflogHold, read_reflog_hold, write_reflog_hold
from gclane.repo.refs.cited import cited_tips
from gclane.repo.refs.reflogs import moves
from gclane.repo.repository import Repository
from gclane.repo.survey import Survey
from gclane.util.errors import JobFailure
from gclane.util.time import show_day
from gclane.util.units import MINUTE

EXPIRE_NOW = "git reflog expire --expire-unreachable=now --all"


def note_reflog_hold(repo: Repository, survey: Survey, *, just_expired: bool = False) -> None:
    """Measure what only reflogs hold, and put that into the survey and the record.

    Entries that are overdue though they were `just_expired` get no date, or a gc would be due for ever.
    """
    with suppress(OSError, JobFailure):  # it is only a figure
        hold = _measure(repo, survey) if survey.reflog_bytes or survey.reftable else ReflogHold()
        if just_expired and hold.expires <= time.time():
            hold = hold._replace(expires=math.inf)
        survey.reflog_hold = hold
        if hold != read_reflog_hold(repo.git_dir):
            write_reflog_hold(repo.git_dir, hold)


def _measure(repo: Repository, survey: Survey) -> ReflogHold:
    git = repo.git.urgent()
    if not (commits := set(queries.commits(git, "--reflog", *BEYOND_REFS, use_graph=True).required())):
        return ReflogHold()
    # Git keeps the stash's entries for good.
    holding = [move for move in moves(repo) if move.ref != "refs/stash" and {move.old, move.new} & commits]
    tips = [
        *commits.intersection(id for move in holding for id in (move.old, move.new)),
        *queries.excluding(cited_tips(repo)),
    ]
    own = [pack for pack in survey.packs if not (pack.kept or pack.stays_shared)]
    if len(own) < len(survey.packs) or survey.borrows:
        size = reached_bytes(repo, BEYOND_REFS, tips, ObjectSet.loose_and(repo, own))
    else:
        size = queries.bytes_reached(git, *BEYOND_REFS, tips=tips)
    if size > WORTH_SAYING:
        # What leans on them is nearly always a file of today, and asking of all takes too long for a look.
        held = set(queries.objects(git, *BEYOND_REFS, tips=tips, use_graph=True))
        size -= bytes_leaned_on(git, queries.objects(git, "--no-walk", "--all"), held.__contains__)
    if size <= WORTH_SAYING:
        return ReflogHold()
    lifetime = reflog_lifetime(git, repo.config, time.time())
    # Git counts in whole seconds, and only what is older expires.
    return ReflogHold(size, max(move.at for move in holding) + lifetime + MINUTE, survey.reflog_bytes)


def reflogs_leave_at(state: RepoState) -> float | None:
    """When what only reflogs hold has left the disk at the latest. None if it takes a command."""
    hold = state.survey.reflog_hold
    if state.protections or hold.expires == math.inf or hold.size < WORTHWHILE_SHARE * state.survey.own_bytes:
        return None
    return leaves_disk_at(state, max(hold.expires, state.now))


def when_reflogs_let_go(state: RepoState) -> str:
    """When what only reflogs hold leaves the disk, and how to have that sooner."""
    if state.protections:
        return state.protections[0].message
    sooner = f"{EXPIRE_NOW}, and then gclane gc {shlex.quote(state.name)} --grace 0s --force"
    if moment := reflogs_leave_at(state):
        return f"they leave the disk by {show_day(moment)}; to delete them now, run {sooner}"
    return f"to delete them, run {sooner}"
