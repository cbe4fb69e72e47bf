"""Restoring loose and packed refs that are garbled or have vanished. No other ref is moved."""

import os
import re
from collections.abc import Iterator, Mapping

from gclane.fs import head
from gclane.hosts.forge import some_of
from gclane.repo.names import name_of
from gclane.repo.record import RECORD, replace_file, set_aside
from gclane.repo.refs import head_leads_somewhere
from gclane.repo.reftables import has_reftable
from gclane.repo.repository import Repository
from gclane.tasks.repair.known_refs import REF_NAME, KnownRefs

# What a crash or a disk makes of a ref: it is cut short, zeroed, or overwritten within its length.
_REMAINS_OF_A_REF = re.compile(rb"(?s)[0-9a-f\0]*\s*|[0-9a-f]{20}.*|.{41}|.{65}|ref:.*")
# The next fetch or push of their source makes these again.
_COPIES = (b"refs/pull/", b"refs/remotes/", b"refs/merge-requests/")


def repair_ref_files(repo: Repository, known: KnownRefs, dangling: Mapping[bytes, bytes]) -> None:
    """`dangling` refs hold the id of an object that is nowhere, which may be a garbled id."""
    _repair_packed(repo, known, dangling)
    for name, old in _loose_refs(repo):
        value = old.strip()
        if value == dangling.get(name):
            new = known.corrected({name: value}).get(name)
        elif _is_readable(known, name, value) and name not in known.no_commits:
            continue
        else:
            new = (
                b"ref: " + known.symbolic[name] if name in known.symbolic else known.newest([name]).get(name)
            )
        if new:
            replace_file(repo.git_dir, os.fsdecode(name), new + b"\n", old)
    # HEAD may be good enough for Git to start, and still name no branch that could exist.
    old = head(repo.git_dir + "/HEAD", 4096)
    is_branch = re.fullmatch(rb"ref: *(?=refs/heads/)" + REF_NAME, old.strip())
    if old[:4] == b"ref:" and not is_branch and not head_leads_somewhere(repo):
        replace_file(repo.git_dir, "HEAD", known.head(b"refs/heads/main") + b"\n", old)
        repo.note("head", "HEAD was written again")


def garbled_refs(repo: Repository, known: KnownRefs) -> dict[bytes, bytes]:
    """The loose refs that cannot be read, with what their files hold."""
    return {name: old for name, old in _loose_refs(repo) if not _is_readable(known, name, old.strip())}


def set_strays_aside(repo: Repository, known: KnownRefs) -> bool:
    """Clear the files under refs that are in Git's way, and that hold nobody's work. False if there is none.

    A branch or a tag that is garbled stays, since its commits may yet be found.
    """
    garbled, strays = garbled_refs(repo, known), []
    for name, old in _files_under_refs(repo):
        if name in garbled:
            was_a_folder = name.count(b"/") == 1 and name != b"refs/stash"
            was_a_ref = name in known.names or (_REMAINS_OF_A_REF.fullmatch(old) and not was_a_folder)
            is_stray = name.startswith(_COPIES) or not was_a_ref
        else:
            is_stray = not re.fullmatch(REF_NAME, name)
        if is_stray:
            strays.append(os.fsdecode(name))
    set_refs_aside(repo, strays)
    return bool(strays)


def set_refs_aside(repo: Repository, names: list[str]) -> None:
    if names:
        set_aside(repo.git_dir, names)
        shown = some_of(sorted(map(name_of, names)))
        repo.note("set-aside", f"files that are no usable refs went to {RECORD}/damaged: {shown}")


def _is_readable(known: KnownRefs, name: bytes, value: bytes) -> bool:
    if target := re.fullmatch(rb"ref: *(%b)" % REF_NAME, value):
        return target[1] != name
    return bool(known.id.fullmatch(value) and value.strip(b"0"))


def _repair_packed(repo: Repository, known: KnownRefs, dangling: Mapping[bytes, bytes]) -> None:
    old = head(path := repo.git_dir + "/packed-refs", -1)
    text = _with_last_line_ended(old, known)
    pairs = re.findall(rb"(?m)^(%b) (%b)\n" % (known.id.pattern, REF_NAME), text)
    others = re.findall(rb"(?m)\A# pack-refs with:[ a-z-]*\n|^\^%b\n" % known.id.pattern, text)
    refs, names = {name: id for id, name in pairs}, [name for _, name in pairs]
    unsorted = b" sorted" in old.partition(b"\n")[0] and names != sorted(names)
    is_emptied = not old and os.path.exists(path)
    garbled = len(pairs) + len(others) != len(text.splitlines()) or unsorted or is_emptied
    loose = dict(_loose_refs(repo))
    changes = known.corrected({name: id for name, id in dangling.items() if refs.get(name) == id})
    vanished = {
        name for name, id in known.vanished.items() if refs.get(name, b"") == id and name not in loose
    }
    lost = known.names.difference(refs, loose) if garbled else set()
    changes |= known.newest(without_clashes(vanished | lost, {*refs, *loose}))
    kept = {name: id for name, id in refs.items() if name not in vanished or name in known.recorded}
    known.has_guessed |= bool(garbled and not known.recorded)
    if garbled and not known.names:
        where = "gclane lost lists commits that have no name"
        repo.note("refs", f"nothing knew the refs that packed-refs has lost, so some may be missing; {where}")
    if garbled or text != old or kept | changes != refs:
        lines = (id + b" " + name + b"\n" for name, id in sorted((kept | changes).items()))
        replace_file(repo.git_dir, "packed-refs", b"# pack-refs with: sorted \n" + b"".join(lines), old)


def _with_last_line_ended(text: bytes, known: KnownRefs) -> bytes:
    """A last line that lacks only its newline is whole, unless it is the start of a ref that is known."""
    id, _, name = text.rpartition(b"\n")[2].partition(b" ")
    longer = (
        other for other in known.names if other.startswith(name) and known.recorded.get(other, id) == id
    )
    is_cut = name not in known.names and any(longer)
    return text + b"\n" if id and not is_cut else text


def without_clashes(names: set[bytes], present: set[bytes]) -> set[bytes]:
    """Git has no ref a/b beside a ref a."""

    def folders(name: bytes) -> set[bytes]:
        return {name[:at] for at, byte in enumerate(name) if byte == ord("/")}

    taken = set().union(*map(folders, present))
    return {name for name in names if name not in taken and present.isdisjoint(folders(name))}


def _loose_refs(repo: Repository) -> Iterator[tuple[bytes, bytes]]:
    return ((name, old) for name, old in _files_under_refs(repo) if re.fullmatch(REF_NAME, name))


def _files_under_refs(repo: Repository) -> Iterator[tuple[bytes, bytes]]:
    if has_reftable(repo.git_dir):  # its refs/heads is a file, which keeps old Gits out
        return
    for folder, _, files in os.walk(repo.git_dir + "/refs"):
        for path in (f"{folder}/{file}" for file in files):
            if not path.endswith(".lock") and not os.path.islink(path) and os.path.exists(path):
                yield os.fsencode(path[len(repo.git_dir) + 1 :]), head(path, -1)
