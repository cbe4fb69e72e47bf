"""Listing a repository's lost work: from the record, from reflogs, and tips that nothing names."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId
from gclane.git.queries import BEYOND_REFS
from gclane.maintenance.dating import TipDates
from gclane.maintenance.lfs import lfs_of
from gclane.maintenance.state import RepoState
from gclane.repo.objects import limbo
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.record.health import MOST_LISTED
from gclane.repo.record.losses import read_losses
from gclane.repo.refs.history import whole_tips
from gclane.repo.refs.reflogs import moves, renames
from gclane.repo.repository import Repository
from gclane.repo.retention.forks import may_be_a_copy
from gclane.repo.retention.tracking import try_noting_refs
from gclane.repo.root.names import name_of
from gclane.repo.survey import LimboPack, Pack, Survey
from gclane.util.errors import JobFailure
from gclane.util.time import moment

# Listing is no job, so it must be quick. Past this many objects, ordinary packs are not searched for tips.
MOST_SEARCHED = 300_000
# Of tips that nothing names, and of reflog entries, which each cost a Git process. The newest are listed.
MOST_UNRECORDED = 200
# A subject or a name is one line of a table.
TEXT_LENGTH = 200
# To tell the tips whose history is there from the rest. Past it, the rest get no date.
MOST_WALKS = 100

REPOSITORY_DELETED = "repository-deleted"
_INCOMPLETE = "a part of its history may be gone already"


@dataclass(frozen=True)
class LostWork:
    repo: str
    ref: str | None  # None for a tip that neither the record nor a reflog names
    commit: str
    how: str  # deleted, force-pushed, vanished, unknown or repository-deleted
    subject: str
    author: str
    lost_at: datetime | None
    restorable_until: datetime | None  # at least; None where nothing expires, or with `why_no_date`
    event: int | None = None  # shared by the refs that were lost together
    why_no_date: str | None = None
    lfs_gone: tuple[str, ...] = ()  # the first paths whose LFS files are not on this box


class _Tip(NamedTuple):
    ref: str | None
    commit: str
    how: str
    at: float | None
    event: int | None = None


def list_lost(repo: Repository, *, recorded_only: bool = False, for_admin: bool = True) -> list[LostWork]:
    """All that can still be restored, newest first.

    In a fork, tips with no name are for admins only: they may be what its parent deleted.
    """
    look = try_noting_refs(repo)
    state = RepoState.of(repo)
    tips = [_Tip(ref, id, "vanished", None) for ref, id in look.vanished.items()] if look else []
    tips += (
        _Tip(loss.ref, loss.commit, "deleted" if loss.deleted else "force-pushed", loss.at, loss.event)
        for loss in reversed(look.losses if look else read_losses(repo.git_dir)[1])
    )
    with limbo.readable(repo) as git:
        if not recorded_only:
            with suppress(JobFailure):  # damaged garbage must not hide what the record knows
                unnamed_too = for_admin or not may_be_a_copy(repo)
                tips += [tip for tip in _unrecorded(repo, git, state.survey, tips) if tip.ref or unnamed_too]
        texts = _describe(git, {tip.commit for tip in tips})
        whole = _whole(repo, git, state.survey, set(texts))
    needing_limbo = whole - _whole(repo, repo.git, state.survey, whole) if state.survey.limbo else set()
    dates = TipDates(repo, state)
    never_expires = bool(state.protections)

    def until(tip: _Tip) -> float | None:
        if never_expires or tip.commit not in whole:
            return None
        if tip.commit in needing_limbo:
            return dates.needing_limbo(tip.commit)
        return dates.in_grace(tip.commit, tip.at, is_recorded=tip.event is not None)

    return [
        LostWork(
            repo=repo.name,
            ref=tip.ref and name_of(tip.ref),
            commit=tip.commit,
            how=tip.how,
            subject=texts[tip.commit][0],
            author=texts[tip.commit][1],
            lost_at=moment(tip.at),
            restorable_until=moment(until(tip)),
            event=tip.event,
            why_no_date=None if tip.commit in whole else _INCOMPLETE,
        )
        for tip in sorted(tips, key=lambda tip: -(tip.at or 0))
        if tip.commit in texts
    ]


def without_routine(repo: Repository, rows: list[LostWork]) -> list[LostWork]:
    """The rows that are worth listing: not the host's own moves of refs/pull, nor renamed branches."""
    renamed = renames(repo) if any(row.how == "deleted" for row in rows) else []

    def is_routine(row: LostWork) -> bool:
        if row.how == "force-pushed":
            return (row.ref or "").startswith("refs/pull/")
        tips = (tip for name, tip in renamed if row.how == "deleted" and name_of(name) == row.ref)
        return any(queries.is_ancestor(repo.git, row.commit, tip) for tip in tips)

    return [row for row in rows if not is_routine(row)]


def with_lfs_gone(repo: Repository, rows: list[LostWork]) -> list[LostWork]:
    """The rows, each with the LFS files that it lacks. In a large repository, only a restore says that."""
    tips = [row.commit for row in rows if row.why_no_date != _INCOMPLETE]
    if not tips:
        return rows
    with lfs_of(repo) as lfs:
        if not (lfs.is_in_use() and _is_small(repo.survey())):
            return rows
        with limbo.readable(repo) as git:
            if not lfs.gone_from(git, tips):
                return rows
            gone = {tip: tuple(lfs.gone_from(git, [tip])[:MOST_LISTED]) for tip in tips[:MOST_WALKS]}
    return [replace(row, lfs_gone=gone.get(row.commit, ())) for row in rows]


def _unrecorded(repo: Repository, git: Git, survey: Survey, recorded: list[_Tip]) -> list[_Tip]:
    """The force pushes that only reflogs know, and the unreachable tips that nothing names."""
    searched: list[Pack | LimboPack] = [pack for pack in survey.packs if _is_small(survey) or pack.cruft]
    searched += (pack for pack in survey.limbo if limbo.has_index(repo, pack.stem))
    commits = queries.of_type(git, ObjectSet.loose_and(repo, searched), "commit")
    logged = sorted((move for move in moves(repo) if move.ref.startswith("refs/")), key=lambda move: -move.at)
    walk = queries.commits_with_parents(git, *BEYOND_REFS, tips=[*commits, *(move.old for move in logged)])
    unreachable = set(walk.required())

    found: list[_Tip] = []
    named = {(tip.ref, tip.commit) for tip in recorded}
    forced = (move for move in logged if move.old in unreachable and move.ref != "refs/stash")
    for move in islice(forced, MOST_UNRECORDED):
        if (move.ref, move.old) not in named and not queries.is_ancestor(repo.git, move.old, move.new):
            named.add((move.ref, move.old))
            found.append(_Tip(move.ref, move.old, "force-pushed", move.at))
    covered = set(queries.resolve_names(git, (f"{id}^{{}}" for _, id in named)))
    covered.update(move.old for move in logged if move.ref == "refs/stash")
    unnamed = [tip for tip in queries.childless(walk.rows()) if tip not in covered][:MOST_UNRECORDED]
    return found + [_Tip(None, commit, "unknown", None) for commit in unnamed]


def _is_small(survey: Survey) -> bool:
    return sum(pack.objects for pack in survey.packs) + survey.loose <= MOST_SEARCHED


def _whole(repo: Repository, git: Git, survey: Survey, tips: set[ObjectId]) -> set[ObjectId]:
    """The tips that have all their history. In a large repository with no sign of trouble, it is assumed."""
    is_damaged = bool(survey.health.damage)
    if _is_small(survey) or survey.limbo or is_damaged:
        return set(whole_tips(repo, tips, git, verify=is_damaged, most_walks=MOST_WALKS))
    return tips


def _describe(git: Git, ids: set[ObjectId]) -> dict[ObjectId, tuple[str, str]]:
    """The subject and the author of each commit or tag that is there."""
    texts = {}
    for id, _type, content in queries.contents(git.urgent(), ids):
        header, _, message = content.partition(b"\n\n")
        who = re.search(rb"(?m)^(?:author|tagger) ([^<\n]*)", header)
        subject, author = (message.strip().partition(b"\n")[0], who[1].strip()) if who else (b"", b"")
        texts[id] = _text(subject), _text(author)
    return texts


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")[:TEXT_LENGTH]
