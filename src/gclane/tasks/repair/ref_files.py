"""Restoring loose and packed refs that are garbled or have vanished. No other ref is moved."""

import os
import re
import string
from collections.abc import Iterator, Mapping

from gclane.git.formats.reftable import has_reftable
from gclane.repo.record.files import RECORD, replace_file, set_aside
from gclane.repo.refs.roots import head_leads_somewhere
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of
from gclane.tasks.repair.known_refs import REF_NAME, KnownRefs
from gclane.util.fs import read_or_empty, read_start
from gclane.util.text import some_of

# What a crash or a disk makes of a ref: it is cut short, zeroed, or overwritten within its length.
_REMAINS_OF_A_REF = re.compile(rb"(?s)[0-9a-f\0]*\s*|[0-9a-f]{20}.*|.{41}|.{65}|ref:.*")
# The next fetch or push of their source makes these again.
_COPIES = ("refs/pull/", "refs/remotes/", "refs/merge-requests/")


def repair_ref_files(repo: Repository, known: KnownRefs, dangling: Mapping[str, str]) -> None:
    """Restore packed-refs, the loose refs and HEAD from what is known of them.

    `dangling` refs hold the id of an object that is nowhere, which may be a garbled id.
    """
    _repair_packed(repo, known, dangling)
    for name, old in _loose_refs(repo):
        value = old.strip(string.whitespace)
        if value == dangling.get(name):
            new = known.corrected({name: value}).get(name)
        elif _is_readable(known, name, value) and name not in known.no_commits:
            continue
        elif name in known.symbolic:
            new = "ref: " + known.symbolic[name]
        else:
            new = known.newest([name]).get(name)
        if new:
            _rewrite(repo, name, new + "\n", old)
    # HEAD may be good enough for Git to start, and still name no branch that could exist.
    old = os.fsdecode(read_start(repo.git_dir + "/HEAD", 4096))
    is_branch = re.fullmatch(r"ref: *(?=refs/heads/)" + REF_NAME, old.strip(string.whitespace))
    if old[:4] == "ref:" and not is_branch and not head_leads_somewhere(repo):
        _rewrite(repo, "HEAD", known.head("refs/heads/main") + "\n", old)
        repo.note("head", "HEAD was written again")


def garbled_refs(repo: Repository, known: KnownRefs) -> dict[str, str]:
    """The loose refs that cannot be read, with what their files hold."""
    return {
        name: old
        for name, old in _loose_refs(repo)
        if not _is_readable(known, name, old.strip(string.whitespace))
    }


def set_strays_aside(repo: Repository, known: KnownRefs) -> bool:
    """Clear the files under refs that are in Git's way, and that hold nobody's work. False if there is none.

    A branch or a tag that is garbled stays, since its commits may yet be found.
    """
    garbled, strays = garbled_refs(repo, known), []
    for name, old in _files_under_refs(repo):
        if name in garbled:
            was_a_folder = name.count("/") == 1 and name != "refs/stash"
            was_a_ref = name in known.names or (
                _REMAINS_OF_A_REF.fullmatch(os.fsencode(old)) and not was_a_folder
            )
            is_stray = name.startswith(_COPIES) or not was_a_ref
        else:
            is_stray = not re.fullmatch(REF_NAME, name)
        if is_stray:
            strays.append(name)
    set_refs_aside(repo, strays)
    return bool(strays)


def set_refs_aside(repo: Repository, names: list[str]) -> None:
    if names:
        set_aside(repo.git_dir, names)
        shown = some_of(sorted(map(name_of, names)))
        repo.note("set-aside", f"files that are no usable refs went to {RECORD}/damaged: {shown}")


def _is_readable(known: KnownRefs, name: str, value: str) -> bool:
    """Whether a loose ref holds an id that is not all zeros, or the name of another ref."""
    if target := re.fullmatch(f"ref: *({REF_NAME})", value):
        return target[1] != name
    return bool(known.id.fullmatch(value) and value.strip("0"))


def _repair_packed(repo: Repository, known: KnownRefs, dangling: Mapping[str, str]) -> None:
    """Write packed-refs again if it is garbled, or if refs in it have to be restored."""
    path = repo.git_dir + "/packed-refs"
    old = os.fsdecode(read_or_empty(path))
    text = _with_last_line_ended(old, known)
    pairs = re.findall(rf"(?m)^({known.id.pattern}) ({REF_NAME})\n", text)
    others = re.findall(rf"(?m)\A# pack-refs with:[ a-z-]*\n|^\^{known.id.pattern}\n", text)
    refs = {name: id for id, name in pairs}
    names = [name for _, name in pairs]
    unsorted = " sorted" in old.partition("\n")[0] and names != sorted(names, key=os.fsencode)
    is_emptied = not old and os.path.exists(path)
    garbled = len(pairs) + len(others) != len(os.fsencode(text).splitlines()) or unsorted or is_emptied
    loose = dict(_loose_refs(repo))
    changes = known.corrected({name: id for name, id in dangling.items() if refs.get(name) == id})
    vanished = {name for name, id in known.vanished.items() if refs.get(name, "") == id and name not in loose}
    lost = known.names.difference(refs, loose) if garbled else set()
    changes |= known.newest(without_clashes(vanished | lost, {*refs, *loose}))
    kept = {name: id for name, id in refs.items() if name not in vanished or name in known.recorded}
    known.has_guessed |= bool(garbled and not known.recorded)
    if garbled and not known.names:
        where = "gclane lost lists commits that have no name"
        repo.note("refs", f"nothing knew the refs that packed-refs has lost, so some may be missing; {where}")
    if garbled or text != old or kept | changes != refs:
        wanted = kept | changes
        lines = (f"{wanted[name]} {name}\n" for name in sorted(wanted, key=os.fsencode))  # Git sorts by bytes
        _rewrite(repo, "packed-refs", "# pack-refs with: sorted \n" + "".join(lines), old)


def _with_last_line_ended(text: str, known: KnownRefs) -> str:
    """The text of packed-refs, with a newline added if its last line lacks only that.

    Such a line is whole, unless it is the start of a ref that is known.
    """
    id, _, name = text.rpartition("\n")[2].partition(" ")
    longer = (
        other for other in known.names if other.startswith(name) and known.recorded.get(other, id) == id
    )
    is_cut = name not in known.names and any(longer)
    return text + "\n" if id and not is_cut else text


def without_clashes(names: set[str], present: set[str]) -> set[str]:
    """Those names that can exist beside the `present` refs. Git has no ref a/b beside a ref a."""

    def folders(name: str) -> set[str]:
        return {name[:at] for at, char in enumerate(name) if char == "/"}

    taken = set().union(*map(folders, present))
    return {name for name in names if name not in taken and present.isdisjoint(folders(name))}


def _loose_refs(repo: Repository) -> Iterator[tuple[str, str]]:
    return ((name, old) for name, old in _files_under_refs(repo) if re.fullmatch(REF_NAME, name))


def _files_under_refs(repo: Repository) -> Iterator[tuple[str, str]]:
    """The name and content of each file under refs, apart from locks and symlinks."""
    if has_reftable(repo.git_dir):  # its refs/heads is a file, which keeps old Gits out
        return
    for folder, _, files in os.walk(repo.git_dir + "/refs"):
        for path in (f"{folder}/{file}" for file in files):
            if not path.endswith(".lock") and not os.path.islink(path) and os.path.exists(path):
                yield path[len(repo.git_dir) + 1 :], os.fsdecode(read_or_empty(path))


def _rewrite(repo: Repository, file: str, new: str, old: str) -> None:
    replace_file(repo.git_dir, file, os.fsencode(new), os.fsencode(old))
