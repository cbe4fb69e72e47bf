"""gclane's record of a repository: the private folder `gclane` in its Git folder.

    health.json   the format's version, the time of the last check, and the known damage
    unsaved-damage   empty; damage was found, and health.json could not be written
    covered.json  the object files, reftables and ref tips that the last sound check covered
    refs          the refs at that check, as `git for-each-ref` lists them
    HEAD, config, shallow    copies from that check
    seen.json, seen-refs     the refs at the last look: what differs from a list, and that list; also those
                             that vanished, the state of their files, and some earlier values
    seen-packed-refs         a hard link to the packed-refs of that look
    guard.json    whether missing refs keep all objects, and when an admin accepted that
    first-locked, last-locked    dated when gclane first and last held the gc locks
    copied        there if it was made by copying another repository's objects
    fork-unchecked           there while a fork that was made during its parent's gc may lack objects
    named-DIGEST  stands for its name below the root, and is dated when it was renamed to that
    lenders.json  what it borrows from, until it is known to be whole without
    alternates    those of a borrower, while it is being detached
    lost.jsonl    the refs that were lost: a line of events, then a line for each ref
    reflogs.json  the bytes that only reflogs hold, and when those expire
    garbage-seen  dated when `inspect` last found enough unreachable objects for a full repack
    tidied-from, tidied-to   dated by the refs' clock before and after a tidying that moved no ref
    cited.json    the commits that the host cites, by pull request
    pointers      its LFS pointers, and whether their files ever came; repo/lfs/pointers.py has the format
    damaged/      files that were set aside, by time and then by their old path

A record that is missing, unreadable or of another version counts as empty.
"""

import glob
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import read_or_empty, read_start, remove, sync_folder

RECORD = "gclane"
POINTERS = "pointers"
FORMAT = 1


def read_json(git_dir: str, name: str, most: int = -1) -> dict[str, Any]:
    """A JSON file of the record, read up to `most` bytes. Empty if it is unreadable or of another format."""
    with suppress(OSError, ValueError, RecursionError):
        stored = json.loads(read_start(f"{git_dir}/{RECORD}/{name}", most))
        if isinstance(stored, dict) and stored.get("format") == FORMAT:
            return stored
    return {}


def write_json(git_dir: str, name: str, values: dict[str, Any]) -> None:
    write(git_dir, name, json.dumps({"format": FORMAT, **values}).encode())


def read(git_dir: str, name: str) -> bytes:
    return read_or_empty(f"{git_dir}/{RECORD}/{name}")


def write(git_dir: str, name: str, content: bytes) -> None:
    """Write a file of the record, and make the record's folder if need be."""
    folder(git_dir)
    update(git_dir, name, content)


def update(git_dir: str, name: str, content: bytes, *, sync: bool = True) -> None:
    """Replace a file of the record in one step, if its content differs.

    It does not make the record, which may have gone because somebody is deleting the repository.
    """
    if read(git_dir, name) != content:
        os.rename(_draft(git_dir, name, [content], sync), f"{git_dir}/{RECORD}/{name}")


def write_lines(git_dir: str, name: str, lines: Iterable[bytes]) -> None:
    """Write a file of the record that is too large for memory. Of two writers at once, the first fails."""
    path = f"{git_dir}/{RECORD}/{name}"
    for draft in glob.glob(glob.escape(path) + ".*.new"):
        remove(draft)
    os.rename(_draft(git_dir, f"{name}.{os.urandom(4).hex()}", lines), path)


def has_recorded_pointers(git_dir: str) -> bool:
    """Whether the last search found any LFS pointer."""
    return read_start(f"{git_dir}/{RECORD}/{POINTERS}", 1) not in (b"", b"{")


def folder(git_dir: str, *below: str) -> str:
    """The path of the record, or of a folder `below` it, made if need be.

    It never makes the Git folder itself, which somebody may just have renamed.
    """
    path = git_dir
    for part in (RECORD, *below):
        path += "/" + part
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)  # so that no web server hands it out
    return path


def set_aside(git_dir: str, files: Iterable[str], *, keep_in_place: bool = False) -> None:
    """Move damaged files to where Git does not look. Only an admin deletes them."""
    moment = time.strftime("%Y%m%d-%H%M%S-") + os.urandom(2).hex()
    for file in files:
        if os.path.lexists(source := f"{git_dir}/{file}"):
            *parents, name = file.split("/")
            target = folder(git_dir, "damaged", moment, *parents) + "/" + name
            try:
                os.link(source, target, follow_symlinks=False)
            except OSError:  # another file system, or another user's file
                shutil.copy(source, target, follow_symlinks=False)
            sync_folder(os.path.dirname(target))
            if not keep_in_place:
                os.unlink(source)


def replace_file(git_dir: str, file: str, content: bytes | None, old: bytes, *, keep: bool = True) -> None:
    """Under Git's own lock, replace a file that holds `old`, and `keep` that. None removes the file."""
    path, lock = f"{git_dir}/{file}", f"{git_dir}/{file}.lock"
    # The lock is a hard link to a draft of ours, so that one which a killed job left is known.
    name = hashlib.sha256(os.fsencode(file)).hexdigest()[:16]
    with suppress(FileNotFoundError):
        if os.path.samefile(lock, f"{git_dir}/{RECORD}/{name}.new"):
            os.unlink(lock)
    folder(git_dir)
    draft = _draft(git_dir, name, [content or b""])
    os.chmod(draft, os.stat(git_dir).st_mode & 0o666)
    try:
        os.link(draft, lock)
    except FileExistsError:
        raise JobFailure(
            ErrorCode.BUSY, f"A Git process holds {file}.lock. Ask again when it has ended."
        ) from None
    try:
        if read_or_empty(path) != old:
            raise JobFailure(ErrorCode.BUSY, f"{file} was changed meanwhile. Ask again.")
        if keep:
            set_aside(git_dir, [file], keep_in_place=True)
        if content is None:
            remove(path)
        else:
            os.rename(lock, path)
    finally:
        with suppress(FileNotFoundError):
            if os.path.samefile(lock, draft):
                os.unlink(lock)
        os.unlink(draft)


def _draft(git_dir: str, name: str, content: Iterable[bytes], sync: bool = True) -> str:
    """Write the content to NAME.new in the record, and return that path."""
    remove(draft := f"{git_dir}/{RECORD}/{name}.new")
    try:
        with open(draft, "xb") as file:
            file.writelines(content)
            file.flush()
            if sync:
                os.fsync(file)
    except OSError:  # on a full disk, it would hold the last blocks
        remove(draft)
        raise
    return draft
