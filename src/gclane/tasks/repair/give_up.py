"""Giving up what is nowhere to be found, so that the rest of a repository works again."""

import os
import shlex
from bisect import bisect_left
from collections import defaultdict

from gclane.fs import head
from gclane.git.command import NO_GRAPH
from gclane.hosts.forge import some_of
from gclane.repo import record
from gclane.repo.history import whole_tips
from gclane.repo.names import name_of
from gclane.repo.record import RECORD, set_aside
from gclane.repo.ref_list import Refs, format_refs, list_refs, parse_refs
from gclane.repo.repository import Repository
from gclane.repo.tracking import is_ancestor, note_given_up, try_noting_refs
from gclane.tasks.repair.checkouts import give_up_staged, repair_heads
from gclane.tasks.repair.known_refs import KnownRefs
from gclane.tasks.repair.ref_files import garbled_refs
from gclane.tasks.restore.reflogs import moves

GIVEN_UP = "damaged/refs-given-up"


def give_up(repo: Repository, known: KnownRefs) -> None:
    """Set each broken branch back to its newest commit that is whole. Delete other refs that are broken."""
    garbled = list(map(os.fsdecode, garbled_refs(repo, known)))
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
    commands = [f"update {name}\0{id}\0{now.get(name, '')}\0" for name, id in new.items() if id]
    commands += (f"delete {name}\0{now[name]}\0" for name, id in new.items() if not id and name in now)
    options = ("--no-deref", "--stdin", "-z", "-m", "gclane repair")
    repo.git("update-ref", *options, stdin=map(os.fsencode, commands), idle=False)
    repair_heads(repo, give_up=True)
    give_up_staged(repo)
    note_given_up(repo, old.values())
    try_noting_refs(repo, thorough=True)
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
    whole = set(whole_tips(repo, map(_line, now.values()), trust_refs=False))
    broken = {
        name: [id]
        for name, id in now.items()
        if _line(id) not in whole or os.fsencode(name) in known.no_commits
    }
    recorded = {os.fsdecode(name): id.decode() for name, id in known.recorded.items()}
    unrestored = (name for name in map(os.fsdecode, known.vanished) if recorded.get(name) != now.get(name))
    dropped = (name for name in recorded if name not in now and known.missing_tips([os.fsencode(name)]))
    for name in (*garbled, *unrestored, *dropped):
        broken.setdefault(name, [])
    return {name: [*values, *known.every_value(os.fsencode(name))] for name, values in broken.items()}


def _earlier_tips(repo: Repository) -> defaultdict[str, list[str]]:
    """What each ref held before, by its reflog and by packed-refs. Newest first."""
    tips = defaultdict[str, list[str]](list)
    for move in sorted(moves(repo), key=lambda move: move.at)[::-1]:
        tips[move.ref].append(move.old)
    for name, id in parse_refs(head(repo.git_dir + "/packed-refs", -1)).items():
        tips[name].append(id)
    return tips


def _newest_whole(repo: Repository, tips: list[str]) -> str | None:
    """The newest whole commit behind the first tip that has one, or a later tip's that descends from it."""
    newest = None
    for tip in dict.fromkeys(tips):
        if newest and not is_ancestor(repo, newest, tip):
            continue
        # A walk that ends at a missing commit has found none that is whole.
        line = list(repo.git.attempt("rev-list", "--first-parent", tip, "--", config=NO_GRAPH).stdout)
        at = bisect_left(line, True, key=lambda commit: bool(whole_tips(repo, [commit], trust_refs=False)))
        if at < len(line) and (not newest or is_ancestor(repo, newest, line[at].decode().strip())):
            newest = line[at].decode().strip()
    return newest


def _line(id: str) -> bytes:
    return f"{id}\n".encode()
