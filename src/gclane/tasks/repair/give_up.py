"""Giving up what is nowhere to be found, so that the rest of a repository works again."""

import shlex
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping

from gclane.git import queries
from gclane.git.formats.refs import Refs, format_refs, parse_refs
from gclane.repo.record import files as record
from gclane.repo.record.files import RECORD, set_aside
from gclane.repo.refs.changing import RefChange, change_refs
from gclane.repo.refs.history import whole_tips
from gclane.repo.refs.listing import list_refs
from gclane.repo.refs.reflogs import moves
from gclane.repo.repository import Repository
from gclane.repo.retention.tracking import note_given_up, try_noting_refs
from gclane.repo.root.names import name_of
from gclane.tasks.repair.checkouts import give_up_staged, repair_heads
from gclane.tasks.repair.known_refs import KnownRefs
from gclane.tasks.repair.ref_files import garbled_refs
from gclane.util.fs import read_or_empty
from gclane.util.text import some_of

GIVEN_UP = "damaged/refs-given-up"


def give_up(repo: Repository, known: KnownRefs) -> None:
    """Set each broken branch back to its newest commit that is whole. Delete other refs that are broken."""
    garbled = list(garbled_refs(repo, known))
    set_aside(repo.git_dir, garbled)
    now = list_refs(repo)
    broken = _broken(repo, known, now, garbled)
    earlier = _earlier_tips(repo)
    new = {
        name: _newest_whole(repo, [*values, *earlier[name]]) if name.startswith("refs/heads/") else None
        for name, values in broken.items()
    }
    if old := {name: values[0] for name, values in broken.items() if values}:
        record.folder(repo.git_dir, "damaged")
        record.write(repo.git_dir, GIVEN_UP, record.read(repo.git_dir, GIVEN_UP) + format_refs(old))
    changes = (RefChange(name, now.get(name), id) for name, id in new.items() if id or name in now)
    change_refs(repo, changes, "gclane repair")
    repair_heads(repo, give_up=True)
    give_up_staged(repo)
    note_given_up(repo, old.values())
    try_noting_refs(repo, thorough=True)
    _note_fates(repo, new)


def _note_fates(repo: Repository, new: Mapping[str, str | None]) -> None:
    """Tell the admin which refs were set back or deleted, and where to look for their work."""
    if fates := [
        f"{name_of(name)} is {f'back at {id[:12]}' if id else 'deleted'}" for name, id in new.items()
    ]:
        repo.note("given-up", f"WORK MAY BE LOST, so ask its owners to push again: {some_of(fates)}")
        repo.note(
            "given-up",
            f"gclane lost {shlex.quote(repo.name)} may list newer commits that are whole and have no name. "
            f"git archive gets the files of an old tip, whose ids are in {RECORD}/{GIVEN_UP}",
        )


def _broken(repo: Repository, known: KnownRefs, now: Refs, garbled: list[str]) -> dict[str, list[str]]:
    """Each ref that is not whole, or could not be restored, with the values that are known of it."""
    whole = set(whole_tips(repo, now.values(), trust_refs=False))
    broken = {name: [id] for name, id in now.items() if id not in whole or name in known.no_commits}
    recorded = known.recorded
    unrestored = (name for name in known.vanished if recorded.get(name) != now.get(name))
    dropped = (name for name in recorded if name not in now and known.missing_tips([name]))
    for name in (*garbled, *unrestored, *dropped):
        broken.setdefault(name, [])
    return {name: [*values, *known.every_value(name)] for name, values in broken.items()}


def _earlier_tips(repo: Repository) -> defaultdict[str, list[str]]:
    """What each ref held before, by its reflog and by packed-refs. Newest first."""
    tips = defaultdict[str, list[str]](list)
    for move in sorted(moves(repo), key=lambda move: move.at)[::-1]:
        tips[move.ref].append(move.old)
    for name, id in parse_refs(read_or_empty(repo.git_dir + "/packed-refs")).items():
        tips[name].append(id)
    return tips


def _newest_whole(repo: Repository, tips: list[str]) -> str | None:
    """The newest whole commit behind the first tip that has one, or a later tip's that descends from it."""
    newest = None
    for tip in dict.fromkeys(tips):
        if newest and not queries.is_ancestor(repo.git, newest, tip):
            continue
        # A walk that ends at a missing commit has found none that is whole.
        line = list(queries.commits(repo.git, "--first-parent", tips=[tip]))
        at = bisect_left(line, True, key=lambda commit: bool(whole_tips(repo, [commit], trust_refs=False)))
        if at < len(line) and (not newest or queries.is_ancestor(repo.git, newest, line[at])):
            newest = line[at]
    return newest
