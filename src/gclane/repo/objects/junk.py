"""Junk: unreadable files among the objects that no ref needs, such as a power cut leaves."""

import os

from gclane.git import queries
from gclane.repo.debris import SIDECARS
from gclane.repo.objects.checksums import loose_files, loose_id, mismatched
from gclane.repo.record.files import set_aside
from gclane.repo.refs.roots import ROOTS, extra_tips
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of
from gclane.util.fs import listing, read_start


def set_junk_aside(repo: Repository) -> bool:
    """Move junk to gclane/damaged.

    False if there is none, or if the history is too damaged to tell what it needs.
    """
    bad = {loose_id(file): file for file in mismatched(repo, list(loose_files(repo)))}
    packs = [
        f"objects/pack/{name[:-5]}{suffix}"
        for name, entry in listing(repo.objects + "/pack").items()
        if name.endswith(".pack") and is_no_pack(entry.path)
        for suffix in (".pack", *SIDECARS)
    ]
    if not (bad or packs):
        return False
    walk = queries.objects(repo.git, *ROOTS, tips=extra_tips(repo))
    for id in walk:
        bad.pop(id, None)
    if not walk.is_complete or not (junk := [*bad.values(), *packs]):
        return False
    set_aside(repo.git_dir, junk)
    repo.note(
        "set-aside", f"unreadable files that nothing needs, such as {name_of(junk[0])}, are in gclane/damaged"
    )
    return True


def is_no_pack(path: str) -> bool:
    """Whether a .pack file is empty, or neither named nor begun as Git's are. Temporary ones never count."""
    name = os.path.basename(path)
    start = read_start(path, 4)
    if name.startswith((".tmp-", "tmp_")):
        return False
    return not start or (start != b"PACK" and not name.startswith("pack-"))
