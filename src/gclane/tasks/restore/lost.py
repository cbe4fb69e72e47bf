"""Listing a repository's lost work: from the record, from reflogs, and tips that nothing names."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gclane.errors import JobFailure
from gclane.git.command import NO_GRAPH
from gclane.queue.store import moment
from gclane.repo import limbo
from gclane.repo.forks import may_be_a_copy
from gclane.repo.history import whole_tips
from gclane.repo.losses import read_losses
from gclane.repo.names import name_of
from gclane.repo.packindex import PackIndex, read_ages
from gclane.repo.packs import Loose, id_lines
from gclane.repo.record import read_health
from gclane.repo.repository import Repository
from gclane.repo.survey import Survey
from gclane.repo.tracking import is_ancestor, try_noting_refs
from gclane.tasks.gc.order import GcOrder
from gclane.tasks.gc.plan import PlanInput
from gclane.tasks.restore.reflogs import moves

# Listing is no job, so it must be quick. Past this many objects, ordinary packs are not searched for tips.
MOST_SEARCHED = 300_000
# Of tips that nothing names, and of reflog entries, which each cost a Git process. The newest are listed.
MOST_UNRECORDED = 200
# A subject or a name is one line of a table.
TEXT_LENGTH = 200
# To tell the tips whose history is there from the rest. Past it, the rest get no date.
MOST_WALKS = 100

_INCOMPLETE = "a part of its history may be gone already"


@dataclass(frozen=True)
class LostWork:
    repo: str
    ref: str | None  # None for a tip that neither the record nor a reflog names
    commit: str
    how: str  # deleted, force-pushed, vanished or unknown
    subject: str
    author: str
    lost_at: datetime | None
    restorable_until: datetime | None  # at least; None where nothing expires, or with `why_no_date`
    event: int | None = None  # shared by the refs that were lost together
    why_no_date: str | None = None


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
    state = PlanInput.of(repo, GcOrder(repo.name))
    tips = [_Tip(ref, id, "vanished", None) for ref, id in look.vanished.items()] if look else []
    tips += (
        _Tip(loss.ref, loss.commit, "deleted" if loss.deleted else "force-pushed", loss.at, loss.event)
        for loss in reversed(look.losses if look else read_losses(repo.git_dir)[1])
    )
    with limbo.readable(repo) as env:
        if not recorded_only:
            with suppress(JobFailure):  # damaged garbage must not hide what the record knows
                unnamed_too = for_admin or not may_be_a_copy(repo)
                tips += [tip for tip in _unrecorded(repo, state, tips, env) if tip.ref or unnamed_too]
        texts = _describe(repo, {tip.commit for tip in tips}, env)
        tips = sorted((tip for tip in tips if tip.commit in texts), key=lambda tip: -(tip.at or 0))
        until = _Deadlines(repo, state, {tip.commit for tip in tips}, env)
    return [
        LostWork(
            repo.name,
            tip.ref and name_of(tip.ref),
            tip.commit,
            tip.how,
            *texts[tip.commit],
            moment(tip.at),
            moment(until.of(tip)),
            tip.event,
            _INCOMPLETE if tip.commit in until.incomplete else None,
        )
        for tip in tips
    ]


def _unrecorded(
    repo: Repository, state: PlanInput, recorded: list[_Tip], env: Mapping[str, str]
) -> list[_Tip]:
    survey, length = state.survey, repo.config.id_length
    stems = [pack.stem for pack in survey.packs if _is_small(survey) or pack.cruft]
    stems += (pack.stem for pack in survey.limbo if limbo.has_index(repo, pack.stem))
    ids = id_lines([Loose(repo), *(PackIndex(stem, length) for stem in stems)])
    kinds = repo.git("cat-file", "--buffer", "--batch-check=%(objecttype) %(objectname)", stdin=ids, env=env)
    remembered = sorted(
        (move for move in moves(repo) if move.ref.startswith("refs/")), key=lambda move: -move.at
    )
    starts = [line[7:] for line in kinds if line.startswith(b"commit ")]
    options = ("--parents", "--ignore-missing", "--stdin", "--not", "--all", "--")
    walk = repo.git(
        "rev-list", *options, stdin=[*starts, *_lines(m.old for m in remembered)], env=env, config=NO_GRAPH
    )
    parents = {family[0]: family[1:] for family in (line.decode().split() for line in walk)}

    found, named = list[_Tip](), {(tip.ref, tip.commit) for tip in recorded}
    for move in [move for move in remembered if move.old in parents and move.ref != "refs/stash"][
        :MOST_UNRECORDED
    ]:
        if (move.ref, move.old) not in named and not is_ancestor(repo, move.old, move.new):
            named.add((move.ref, move.old))
            found.append(_Tip(move.ref, move.old, "force-pushed", move.at))
    peeled = repo.git(
        "cat-file", "--batch-check=%(objectname)", stdin=_lines(f"{id}^{{}}" for _, id in named), env=env
    )
    covered = {*peeled.read().decode().split(), *(parent for family in parents.values() for parent in family)}
    covered.update(move.old for move in remembered if move.ref == "refs/stash")
    unnamed = [commit for commit in parents if commit not in covered][:MOST_UNRECORDED]
    return found + [_Tip(None, commit, "unknown", None) for commit in unnamed]


def _is_small(survey: Survey) -> bool:
    return sum(pack.objects for pack in survey.packs) + survey.loose <= MOST_SEARCHED


def _describe(repo: Repository, ids: Iterable[str], env: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """The subject and the author of each commit or tag that is there."""
    texts, wanted = {}, _lines(ids)
    objects = (
        repo.git("cat-file", "--buffer", "--batch", stdin=wanted, env=env, idle=False) if wanted else None
    )
    while objects and (fields := objects.readline().decode().split()):
        if len(fields) == 3:
            header, _, message = objects.read(int(fields[2]) + 1).partition(b"\n\n")
            who = re.search(rb"(?m)^(?:author|tagger) ([^<\n]*)", header)
            subject, author = (message.strip().partition(b"\n")[0], who[1].strip()) if who else (b"", b"")
            texts[fields[0]] = _text(subject), _text(author)
    return texts


class _Deadlines:
    """Until when a tip can be restored for certain."""

    def __init__(self, repo: Repository, state: PlanInput, tips: set[str], env: Mapping[str, str]) -> None:
        def whole(env: Mapping[str, str]) -> set[str]:
            is_damaged = bool(read_health(repo.git_dir).damage)
            if _is_small(state.survey) or state.survey.limbo or is_damaged:
                found = set(whole_tips(repo, _lines(tips), env, verify=is_damaged, most_walks=MOST_WALKS))
                return {tip for tip in tips if f"{tip}\n".encode() in found}
            return tips

        self._state, self._never = state, bool(state.protections)
        self.incomplete = tips - whole(env)
        self._needs_limbo = tips - whole({}) if state.survey.limbo else set()
        self._limbo, self._cruft = list[tuple[PackIndex, float]](), list[tuple[PackIndex, Sequence[int]]]()
        with suppress(OSError, JobFailure):  # a gc has just moved them
            length = repo.config.id_length
            self._limbo = [(PackIndex(pack.stem, length), pack.since) for pack in state.survey.limbo]
            self._cruft = [(PackIndex(pack.stem, length), read_ages(pack.stem)) for pack in state.cruft]

    def of(self, tip: _Tip) -> float | None:
        state, id, now = self._state, bytes.fromhex(tip.commit), time.time()
        if self._never or tip.commit in self.incomplete:
            return None
        since = min(tip.at or now, state.survey.refs_changed)
        with suppress(OSError, IndexError):
            if tip.commit in self._needs_limbo:  # itself, or else a part of its history
                entered = [at for index, at in self._limbo if index.holding(id[0], {id})]
                first = min(pack.since for pack in state.survey.limbo)
                return max(max(entered, default=first) + state.policy.limbo, now)
            for index, ages in self._cruft if tip.event is None else ():
                if id in (ids := index.ids(id[0])):
                    since = min(since, ages[index.span(id[0])[ids.index(id)]])
        return max(since + state.grace, now) + state.policy.limbo


def _lines(ids: Iterable[str]) -> list[bytes]:
    return [f"{id}\n".encode() for id in ids]


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")[:TEXT_LENGTH]
