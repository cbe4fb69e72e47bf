"""Junk: unreadable files among the objects that no ref needs, such as a power cut leaves."""

import os

from gclane.fs import head, listing
from gclane.git.command import NO_GRAPH
from gclane.repo import refs
from gclane.repo.checksums import loose_files, loose_id, mismatched
from gclane.repo.debris import SIDECARS
from gclane.repo.names import name_of
from gclane.repo.record import set_aside
from gclane.repo.repository import Repository


def set_junk_aside(repo: Repository) -> bool:
    """False if there is none, or if the history is too damaged to tell what it needs."""
    bad = {loose_id(file): file for file in mismatched(repo, list(loose_files(repo)))}
    packs = [
        f"objects/pack/{name[:-5]}{suffix}"
        for name, entry in listing(repo.objects + "/pack").items()
        if name.endswith(".pack") and is_no_pack(entry.path)
        for suffix in (".pack", *SIDECARS)
    ]
    if not (bad or packs):
        return False
    arguments = ("rev-list", "--objects", "--no-object-names", *refs.ROOTS, "--stdin", "--")
    walk = repo.git.attempt(*arguments, stdin=refs.extra_tips(repo), config=NO_GRAPH)
    for id in walk.stdout:
        bad.pop(id, None)
    if walk.status != 0 or not (junk := [*bad.values(), *packs]):
        return False
    set_aside(repo.git_dir, junk)
    repo.note(
        "set-aside", f"unreadable files that nothing needs, such as {name_of(junk[0])}, are in gclane/damaged"
    )
    return True


def is_no_pack(path: str) -> bool:
    """Empty, or neither named nor begun as Git's packs are."""
    name, start = os.path.basename(path), head(path, 4)
    return not name.startswith((".tmp-", "tmp_")) and (
        not start or (start != b"PACK" and name[:5] != "pack-")
    )
