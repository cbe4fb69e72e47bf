"""Restoring loose and packed refs that are garbled. A ref that can be read is never moved."""

import os
import re
from collections.abc import Iterator, Mapping

from gclane.fs import head
from gclane.repo.record import replace_file
from gclane.repo.repository import Repository
from gclane.tasks.repair.known_refs import REF_NAME, KnownRefs


def repair_ref_files(repo: Repository, known: KnownRefs, dangling: Mapping[bytes, bytes]) -> None:
    """`dangling` refs hold the id of an object that is nowhere, which may be a garbled id."""
    _repair_packed(repo, known, dangling)
    for name, old in _loose_refs(repo):
        value = old.strip()
        if value == dangling.get(name):
            new = known.corrected({name: value}).get(name)
        elif (known.id.fullmatch(value) and value.strip(b"0")) or re.fullmatch(rb"ref: *" + REF_NAME, value):
            continue
        else:
            new = (
                b"ref: " + known.symbolic[name] if name in known.symbolic else known.newest([name]).get(name)
            )
        if new:
            replace_file(repo.git_dir, os.fsdecode(name), new + b"\n", old)
    # HEAD may be good enough for Git to start, and still name no branch that could exist.
    old = head(repo.git_dir + "/HEAD", 4096)
    if old[:4] == b"ref:" and not re.fullmatch(rb"ref: *(?=refs/heads/)" + REF_NAME, old.strip()):
        replace_file(repo.git_dir, "HEAD", known.head(b"refs/heads/main") + b"\n", old)
        repo.note("head", "HEAD was written again")


def _repair_packed(repo: Repository, known: KnownRefs, dangling: Mapping[bytes, bytes]) -> None:
    old = head(path := repo.git_dir + "/packed-refs", -1)
    pairs = re.findall(rb"(?m)^(%b) (%b)\n" % (known.id.pattern, REF_NAME), old)
    others = re.findall(rb"(?m)\A# pack-refs with:[ a-z-]*\n|^\^%b\n" % known.id.pattern, old)
    refs, names = {name: id for id, name in pairs}, [name for _, name in pairs]
    unsorted = b" sorted" in old.partition(b"\n")[0] and names != sorted(names)
    garbled = (
        len(pairs) + len(others) != len(old.splitlines()) or unsorted or (not old and os.path.exists(path))
    )
    changes = known.corrected({name: id for name, id in dangling.items() if refs.get(name) == id})
    if garbled:
        changes |= known.newest(known.names.difference(refs, dict(_loose_refs(repo))))
    if garbled or changes:
        lines = (id + b" " + name + b"\n" for name, id in sorted((refs | changes).items()))
        replace_file(repo.git_dir, "packed-refs", b"# pack-refs with: sorted \n" + b"".join(lines), old)


def _loose_refs(repo: Repository) -> Iterator[tuple[bytes, bytes]]:
    for folder, _, files in os.walk(repo.git_dir + "/refs"):
        for path in (f"{folder}/{file}" for file in files):
            name = os.fsencode(path[len(repo.git_dir) + 1 :])
            if re.fullmatch(REF_NAME, name) and not os.path.islink(path) and os.path.exists(path):
                yield name, head(path, -1)
