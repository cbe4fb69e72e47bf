"""Listing a repository's lost work: from the record, from reflogs, and tips that nothing names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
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
from gclane.repo.retention.missing_refs import all_commits
from gclane.repo.retention.tracking import try_noting_refs
from gclane.repo.root.names import name_of
from gclane.repo.survey import Survey
from gclane.util.errors import JobFailure
from gclane.util.time import moment

# A listing is no job, so it must be quick. It looks for tips among this many objects, in a tenth of a second,
MOST_SEARCHED = 5000
# and walks this many lost commits to see what they lack.
MOST_WALKED = 2000
# Of tips that nothing names, and of reflog entries. The newest are listed.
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


def list_lost(
    repo: Repository, *, recorded_only: bool = False, for_admin: bool = True, found: Iterable[ObjectId] = ()
) -> list[LostWork]:
    """All that can still be restored, newest first. A large repository needs what a search `found`.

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
                commits = [*_commits_at_hand(repo, git, state.survey), *found]
                unnamed_too = for_admin or not may_be_a_copy(repo)
                tips += [tip for tip in _unrecorded(repo, git, commits, tips) if tip.ref or unnamed_too]
        texts = _describe(git, {tip.commit for tip in tips})
        whole = _whole(repo, git, state.survey, set(texts))
    needing_limbo = whole - _whole(repo, repo.git, state.survey, whole) if state.survey.limbo else set()
    dates = TipDates(repo, state)
    never_expires = bool(state.protections)

    @cache  # a mirror loses thousands of refs at once, many of them with one tip
    def until(commit: ObjectId, at: float | None, is_recorded: bool) -> float | None:
        if never_expires or commit not in whole:
            return None
        if commit in needing_limbo:
            return dates.needing_limbo(commit)
        return dates.in_grace(commit, at, is_recorded=is_recorded)

    as_date = cache(moment)

    return [
        LostWork(
            repo=repo.name,
            ref=tip.ref and name_of(tip.ref),
            commit=tip.commit,
            how=tip.how,
            subject=texts[tip.commit][0],
            author=texts[tip.commit][1],
            lost_at=as_date(tip.at),
            restorable_until=as_date(until(tip.commit, tip.at, tip.event is not None)),
            event=tip.event,
            why_no_date=None if tip.commit in whole else _INCOMPLETE,
        )
        for tip in sorted(tips, key=lambda tip: -(tip.at or 0))
        if tip.commit in texts
    ]


def without_routine(repo: Repository, rows: list[LostWork]) -> list[LostWork]:
    """The rows that are worth listing: not the host's own moves of refs/pull, nor renamed branches."""
    renamed = defaultdict[str | None, list[ObjectId]](list)
    for name, tip in renames(repo) if any(row.how == "deleted" for row in rows) else ():
        renamed[name_of(name)].append(tip)

    def is_routine(row: LostWork) -> bool:
        if row.how == "force-pushed":
            return (row.ref or "").startswith("refs/pull/")
        tips = renamed.get(row.ref, ()) if row.how == "deleted" else ()
        return any(queries.is_ancestor(repo.git, row.commit, tip) for tip in tips)

    return [row for row in rows if not is_routine(row)]


def with_lfs_gone(repo: Repository, rows: list[LostWork]) -> list[LostWork]:
    """The rows, each with the LFS files that it lacks. Where much is lost, only a restore says that."""
    tips = [row.commit for row in rows if row.why_no_date != _INCOMPLETE]
    if not tips:
        return rows
    with lfs_of(repo) as lfs:
        if not (lfs.is_in_use() and _are_few(repo.git, tips)):
            return rows
        with limbo.readable(repo) as git:
            if not lfs.gone_from(git, tips):
                return rows
            gone = {tip: tuple(lfs.gone_from(git, [tip])[:MOST_LISTED]) for tip in tips[:MOST_WALKS]}
    return [replace(row, lfs_gone=gone.get(row.commit, ())) for row in rows]


def search_for_tips(repo: Repository) -> list[ObjectId]:
    """The newest commits that no ref and no other commit leads to. It reads every object's type."""
    with limbo.readable(repo) as git:
        walk = queries.commits_with_parents(git, *BEYOND_REFS, tips=all_commits(repo)).required()
    recorded = {loss.commit for loss in read_losses(repo.git_dir)[1]}
    return [tip for tip in queries.childless(walk.rows()) if tip not in recorded][:MOST_UNRECORDED]


def needs_search(survey: Survey, searched_at: float) -> bool:
    """Whether it may have lost work that a listing overlooks, and that a search of that time did not see."""
    is_large = sum(pack.objects for pack in survey.packs) + survey.loose > MOST_SEARCHED
    return is_large and survey.refs_changed >= searched_at - limbo.CLOCK_SLACK


def _commits_at_hand(repo: Repository, git: Git, survey: Survey) -> Iterator[ObjectId]:
    """The commits in those files where lost work is likeliest, as far as a listing may read."""
    in_limbo = [pack.stem for pack in survey.limbo if limbo.has_index(repo, pack.stem)]
    packs = sorted(survey.packs, key=lambda pack: (not pack.cruft, pack.objects))
    parts = [ObjectSet.packed(repo, [stem]) for stem in (*in_limbo, *(pack.stem for pack in packs))]
    if survey.loose <= MOST_SEARCHED:
        parts.insert(0, ObjectSet.loose(repo))
    chosen = ObjectSet([])
    for part in parts:
        if chosen.count + part.count <= MOST_SEARCHED:
            chosen |= part
    return queries.of_type(git.urgent(), chosen, "commit")


def _unrecorded(repo: Repository, git: Git, commits: list[ObjectId], recorded: list[_Tip]) -> list[_Tip]:
    """The force pushes that only reflogs know, and the unreachable tips among these commits."""
    logged = sorted((move for move in moves(repo) if move.ref.startswith("refs/")), key=lambda move: -move.at)
    tips = [*commits, *(move.old for move in logged)]
    walk = queries.commits_with_parents(git.urgent(), *BEYOND_REFS, tips=tips)
    unreachable = set(walk.required())

    found: list[_Tip] = []
    named = {(tip.ref, tip.commit) for tip in recorded}
    forced = (move for move in logged if move.old in unreachable and move.ref != "refs/stash")
    newest = list(islice(forced, MOST_UNRECORDED))
    forwards = queries.fast_forwards(repo.git, {(move.old, move.new) for move in newest})
    for move in newest:
        if (move.ref, move.old) not in named and (move.old, move.new) not in forwards:
            named.add((move.ref, move.old))
            found.append(_Tip(move.ref, move.old, "force-pushed", move.at))
    covered = set(queries.resolve_names(git.urgent(), {f"{id}^{{}}" for _, id in named}))
    covered.update(move.old for move in logged if move.ref == "refs/stash")
    unnamed = [tip for tip in queries.childless(walk.rows()) if tip not in covered][:MOST_UNRECORDED]
    return found + [_Tip(None, commit, "unknown", None) for commit in unnamed]


def _are_few(git: Git, tips: Iterable[ObjectId]) -> bool:
    """Whether a listing can afford to walk what only these tips reach."""
    count = queries.count_commits(git.urgent(), f"--max-count={MOST_WALKED}", *BEYOND_REFS, tips=tips)
    return (count or 0) < MOST_WALKED


def _whole(repo: Repository, git: Git, survey: Survey, tips: set[ObjectId]) -> set[ObjectId]:
    """The tips that have all their history. Of a long one with no sign of trouble, it is assumed."""
    is_damaged = bool(survey.health.damage)
    if tips and (survey.limbo or is_damaged or _are_few(git, tips)):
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
