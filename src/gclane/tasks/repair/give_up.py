"""Giving up what is nowhere to be found, so that the rest of a repository works again."""

import os
from bisect import bisect_left

from gclane.git.command import NO_GRAPH
from gclane.hosts.forge import some_of
from gclane.repo import record
from gclane.repo.history import whole_tips
from gclane.repo.limbo import readable
from gclane.repo.names import name_of
from gclane.repo.record import RECORD, set_aside
from gclane.repo.ref_list import format_refs, list_refs
from gclane.repo.repository import Repository
from gclane.repo.tracking import accept_loss, forget, note_refs, try_noting_refs
from gclane.tasks.repair.checkouts import give_up_staged, repair_heads
from gclane.tasks.repair.known_refs import KnownRefs
from gclane.tasks.repair.ref_files import garbled_refs
from gclane.tasks.restore.reflogs import moves

GIVEN_UP = "refs-given-up"


def give_up(repo: Repository, known: KnownRefs) -> None:
    """Set each broken branch back to its newest commit that is whole. Delete other refs that are broken."""
    if garbled := [os.fsdecode(name) for name in garbled_refs(repo, known)]:
        set_aside(repo.git_dir, garbled)
    vanished = note_refs(repo).vanished
    if vanished:
        accept_loss(repo)
    refs = list_refs(repo)
    whole = set(whole_tips(repo, map(_line, refs.values()), trust_refs=False))
    broken = {
        name: id
        for name, id in refs.items()
        if _line(id) not in whole or os.fsencode(name) in known.no_commits
    }
    earlier = _earlier_tips(repo, known)
    new = {
        name: _newest_whole(repo, [id, *earlier.get(name, ())]) if name.startswith("refs/heads/") else None
        for name, id in broken.items()
    }
    if broken:
        saved = f"damaged/{GIVEN_UP}"
        record.folder(repo.git_dir, "damaged")
        record.write(repo.git_dir, saved, record.read(repo.git_dir, saved) + format_refs(broken))
        commands = (
            f"update {name}\0{id}\0{broken[name]}\0" if id else f"delete {name}\0{broken[name]}\0"
            for name, id in new.items()
        )
        options = ("--no-deref", "--stdin", "-z", "-m", "gclane repair")
        repo.git("update-ref", *options, stdin=map(os.fsencode, commands), idle=False)
    repair_heads(repo, give_up=True)
    give_up_staged(repo)
    _forget_what_cannot_be_restored(repo)
    fates = [f"{name_of(name)} is back at {id[:12]}" for name, id in new.items() if id]
    fates += (f"{name_of(name)} is deleted" for name, id in new.items() if not id)
    fates += (f"{name_of(name)} is given up" for name in {*garbled, *vanished}.difference(new))
    if fates:
        where = f". Their old ids are in {RECORD}/damaged"
        repo.note("given-up", f"WORK MAY BE LOST, so ask its owners to push again: {some_of(fates)}{where}")


def _forget_what_cannot_be_restored(repo: Repository) -> None:
    """Or an alert would offer to."""
    if look := try_noting_refs(repo):
        with readable(repo) as env:
            whole = set(whole_tips(repo, (_line(loss.commit) for loss in look.losses), env))
        if gone := {loss for loss in look.losses if _line(loss.commit) not in whole}:
            forget(repo, gone.__contains__, early=True)


def _earlier_tips(repo: Repository, known: KnownRefs) -> dict[str, list[str]]:
    """What each ref held before, newest first."""
    tips = dict[str, list[str]]()
    for move in sorted(moves(repo), key=lambda move: move.at)[::-1]:
        tips.setdefault(move.ref, []).append(move.old)
    for name, id in known.recorded.items():
        tips.setdefault(os.fsdecode(name), []).append(id.decode())
    return tips


def _newest_whole(repo: Repository, tips: list[str]) -> str | None:
    """The newest whole commit on the line of first parents of the first tip that has one."""
    for tip in dict.fromkeys(tips):
        # A walk that ends at a missing commit has found none that is whole.
        line = list(repo.git.attempt("rev-list", "--first-parent", tip, "--", config=NO_GRAPH).stdout)
        at = bisect_left(line, True, key=lambda commit: bool(whole_tips(repo, [commit], trust_refs=False)))
        if at < len(line):
            return line[at].decode().strip()
    return None


def _line(id: str) -> bytes:
    return f"{id}\n".encode()
