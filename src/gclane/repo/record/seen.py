"""The refs as the record last saw them, and telling those that vanished from those that Git deleted."""

import hashlib
import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from gclane.git.formats.refs import Refs, format_refs, parse_refs
from gclane.git.formats.reftable import has_reftable, last_update, table_digests
from gclane.repo.record import files as record
from gclane.repo.record.files import FORMAT, RECORD
from gclane.repo.record.losses import PACKED_LINK, SEEN
from gclane.repo.record.reftables import bad_tables
from gclane.util.fs import modified, read_or_empty, remove

_BASE = "seen-refs"
# Up to this many changes are kept beside the list, so that a push does not rewrite a list of 100,000 refs.
MOST_CHANGES = 1000
# A power cut takes the last half minute's pushes. A repair then needs the values from before those.
MOST_EARLIER = 100

_ODD_LINE = re.compile(rb"(?m)^(?![0-9a-f]{40,64} refs/[^\0- ]+\n|\^[0-9a-f]{40,64}\n|\A# pack-refs.*\n|\Z)")


class Storage(NamedTuple):
    """The state of the file that holds most of the refs."""

    packed: str | None = None  # the digest of packed-refs, if there is one
    update: int = 0  # the number of a reftable's last change
    tables: Mapping[str, str] = {}  # the digest that each of its tables had when it was first seen

    @classmethod
    def of(cls, git_dir: str, before: "Storage") -> "Storage":
        """Read the present state. A table that `before` knows keeps the digest that it has there."""
        if has_reftable(git_dir):
            digests = {
                name: before.tables.get(name, digest) for name, digest in table_digests(git_dir).items()
            }
            tables = {name: digest for name, digest in digests.items() if digest}
            return cls(update=last_update(git_dir), tables=tables)
        path = git_dir + "/packed-refs"
        return cls(hashlib.sha256(read_or_empty(path)).hexdigest() if os.path.lexists(path) else None)


class Seen(NamedTuple):
    """The refs at the last look."""

    refs: Refs | None  # None if they are not known. A ref that is damaged keeps its last good value here.
    vanished: Refs  # for each ref that vanished, the wrong value that it has, or an empty one
    storage: Storage
    base: Refs  # the list, from which `refs` is stored as a difference
    at: float = 0
    earlier: tuple[tuple[str, str], ...] = ()  # names with the values that they moved on from, oldest first
    last_event: int = 0  # its number outlives it, so that an old alert's command never restores a later loss


def read_seen(git_dir: str) -> Seen:
    stored = record.read_json(git_dir, SEEN)
    text = record.read(git_dir, _BASE)
    base = parse_refs(text)
    at = modified(f"{git_dir}/{RECORD}/{SEEN}")
    with suppress(KeyError, TypeError, ValueError, AttributeError, OverflowError):
        if stored["base"] == hashlib.sha256(text).hexdigest():
            refs = base | parse_refs(os.fsencode(stored["set"]))
            for name in stored["unset"]:
                del refs[name]
            vanished = {name: str(id) for name, id in stored.get("vanished", {}).items()}
            storage = Storage(
                packed=stored.get("packed"),
                update=int(stored.get("update", 0)),
                tables=dict(stored.get("tables", {})),
            )
            earlier = tuple((str(name), str(id)) for name, id in stored.get("earlier", ()))
            last_event = int(stored.get("last_event", 0))
            return Seen(refs, vanished, storage, base, at if at <= time.time() else 0, earlier, last_event)
    return Seen(refs=None, vanished={}, storage=Storage(), base=base)


def write_seen(git_dir: str, seen: Seen, *, sync: bool) -> None:
    """Record the refs as a difference from the list, which is rewritten once that grows too large."""
    refs, base = seen.refs or {}, seen.base
    changed = {name: id for name, id in refs.items() if base.get(name) != id}
    unset = sorted(base.keys() - refs.keys())
    if len(changed) + len(unset) > MOST_CHANGES:
        record.update(git_dir, _BASE, format_refs(refs), sync=sync)
        changed, unset = {}, []
    stored = {
        "format": FORMAT,
        "base": hashlib.sha256(record.read(git_dir, _BASE)).hexdigest(),
        "set": os.fsdecode(format_refs(changed)),
        "unset": unset,
        "vanished": seen.vanished,
        "earlier": seen.earlier[-MOST_EARLIER:],
        "last_event": seen.last_event,
        **seen.storage._asdict(),
    }
    record.update(git_dir, SEEN, json.dumps(stored).encode(), sync=sync)


def link_packed_refs(git_dir: str, storage: Storage) -> None:
    """Keep a hard link to the packed-refs that was seen.

    Git never writes into that file, but replaces it. So while the link is the same file, Git has changed no
    packed ref. An inode's number alone would not tell, since the next file is soon given it again.
    """
    link = f"{git_dir}/{RECORD}/{PACKED_LINK}"
    if _is_same_packed_refs(git_dir):
        return
    remove(link)
    with suppress(OSError):  # there is none, or it is another member's
        os.link(git_dir + "/packed-refs", link)
        if hashlib.sha256(read_or_empty(link)).hexdigest() != storage.packed:  # Git has just replaced it
            remove(link)


def find_vanished(git_dir: str, seen: Seen, now: Refs, storage: Storage) -> Refs:
    """The refs that are gone or set back in a way that Git never leaves them, each with its present value.

    `storage` was read before the refs were listed.
    """
    known = seen.refs or {}
    changed = [name for name, id in known.items() if now.get(name) != id]
    vanished = []
    if changed and has_reftable(git_dir):
        # git refs migrate starts counting afresh too, but keeps no table.
        went_back = (
            storage.update < seen.storage.update and storage.tables.keys() & seen.storage.tables.keys()
        )
        if bad_tables(git_dir):
            vanished = [*changed, *(now.keys() - known.keys())]  # a name may be garbled too
        elif went_back:
            vanished = changed
    elif changed:
        vanished = _vanished_from_files(git_dir, changed, now, seen.storage, storage)
        # A name that was garbled into another valid one.
        ids = {known[name] for name in vanished if name not in now}
        if ids and _is_same_packed_refs(git_dir):
            strangers = (name for name in now.keys() - known.keys() if now[name] in ids)
            vanished += (name for name in strangers if not os.path.lexists(f"{git_dir}/{name}"))
    vanished += (name for name in changed if now.get(name) == "")  # its file is empty or garbled
    # What showed these may be gone by now, as when Git has written a new packed-refs.
    vanished += (name for name, id in seen.vanished.items() if id == now.get(name, "") != known.get(name, ""))
    return {name: now.get(name, "") for name in vanished}


def may_have_lost_refs(git_dir: str, storage: Storage) -> bool:
    """Whether there are signs of lost refs that need no record.

    Git gives packed-refs a first line, and never removes refs/heads or refs/tags.
    """
    has_folders = all(os.path.lexists(f"{git_dir}/refs/{name}") for name in ("heads", "tags"))
    return storage.packed == hashlib.sha256().hexdigest() or not (has_folders or has_reftable(git_dir))


def _vanished_from_files(
    git_dir: str, changed: list[str], now: Refs, before: Storage, storage: Storage
) -> list[str]:
    """Those of the changed refs that Git cannot have changed, where refs are kept in files."""
    # The lock first: a ref that is being made has its reflog before its file.
    not_loose = [
        name
        for name in changed
        if not (os.path.lexists(f"{git_dir}/{name}.lock") or os.path.isfile(f"{git_dir}/{name}"))
    ]
    if not not_loose:
        return []
    is_same_file = _is_same_packed_refs(git_dir)
    if os.path.lexists(path := git_dir + "/packed-refs"):
        text = read_or_empty(path)
        is_harmed = not text or _ODD_LINE.search(text) or (is_same_file and storage.packed != before.packed)
    else:
        is_harmed = before.packed is not None
    traces = [name for name in not_loose if (is_same_file if name in now else _left_a_trace(git_dir, name))]
    if is_harmed:
        return not_loose
    # If Git has written a new packed-refs since, what went with the old one may have left no trace.
    if traces and not is_same_file:
        return traces + [name for name in not_loose if name not in now]
    return traces


def _left_a_trace(git_dir: str, name: str) -> bool:
    """Whether a ref that is gone shows that Git did not delete it.

    Git deletes a ref's reflog before the ref, and never removes refs/heads or its like.
    """
    namespace = "/".join(name.split("/")[:-1][:2])
    has_reflog = os.path.isfile(f"{git_dir}/logs/{name}")
    is_being_made = has_reflog and any(os.path.lexists(f"{git_dir}/{name}{end}") for end in (".lock", ""))
    return (has_reflog and not is_being_made) or not os.path.isdir(f"{git_dir}/{namespace}")


def _is_same_packed_refs(git_dir: str) -> bool:
    """Whether packed-refs is still the file that the record has a hard link to."""
    with suppress(OSError):
        return os.path.samefile(git_dir + "/packed-refs", f"{git_dir}/{RECORD}/{PACKED_LINK}")
    return False
