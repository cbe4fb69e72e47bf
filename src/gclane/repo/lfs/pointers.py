"""The LFS pointers among all of a repository's objects: reachable or not, borrowed, and in limbo.

They are kept in the record, so that only new packs and loose objects are read. That file has a line
"FILE BLOB SIZE STATE" for each, a line of JSON that says what was read, and the SHA-256 of all that.
"""

import hashlib
import json
import os
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.pointer import POINTER_SIZES, LfsId, mentioned_ids, parse_pointer
from gclane.repo.objects import limbo
from gclane.repo.objects.checksums import loose_files, loose_id
from gclane.repo.objects.sets import packs_by_checksum
from gclane.repo.record import files as record
from gclane.repo.record.files import FORMAT, POINTERS, RECORD
from gclane.repo.repository import Repository
from gclane.repo.root.borrowers import lenders_of
from gclane.util.bulk import in_batches, scratch_table
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import reading

# Objects for one Git command, whose answer is held in memory: a few megabytes.
BATCH = 30_000
# A quick search reads no pack with more objects than this, which take a few tenths of a second.
MOST_QUICK = 50_000
# Git's own repack can move objects during a search. It is seldom met twice.
SEARCHES = 4


class State(StrEnum):
    """What is known of a pointer's file."""

    # Where two pointers to one file differ, the first of these counts, as it does in the alphabet.
    CAME = "came"
    GIVEN_UP = "given-up"  # it is missing, and an admin has accepted that
    NEVER_CAME = "never-came"


class LfsFile(NamedTuple):
    id: LfsId
    size: int  # as its pointers give it
    state: State
    pointers: list[ObjectId]


class Pointers:
    """The result of a search, in a temporary table. A blob that only resembles a pointer has the size 0."""

    def __init__(self, repo: Repository, table: sqlite3.Connection) -> None:
        self._repo, self._table = repo, table
        self._read: set[str] = set()  # the checksums of packs, and the ids of loose objects
        self._started = time.time() - limbo.CLOCK_SLACK
        self._is_changed = False

    def files(self, *, unless_came: bool = False) -> Iterator[LfsFile]:
        """The files that real pointers name, by id."""
        return self._files("GROUP BY file HAVING NOT (? AND min(state) = ?)", unless_came, State.CAME)

    def mentioned(self) -> Iterator[LfsId]:
        """Every file that a pointer names, or a blob that resembles one."""
        return (id for (id,) in self._table.execute("SELECT DISTINCT file FROM pointers"))

    def mentions(self, id: LfsId) -> bool:
        return bool(self._table.execute("SELECT 1 FROM pointers WHERE file = ?", (id,)).fetchone())

    def file(self, id: LfsId) -> LfsFile | None:
        """That file, if a real pointer names it."""
        return next(self._files("AND file = ? GROUP BY file", id), None)

    def _files(self, rest_of_query: str, *values: object) -> Iterator[LfsFile]:
        query = "SELECT file, max(size), min(state), group_concat(blob) FROM pointers WHERE size "
        rows = self._table.execute(query + rest_of_query, values)
        return (LfsFile(id, size, State(state), blobs.split(",")) for id, size, state, blobs in rows)

    def mark(self, ids: Iterable[LfsId], state: State) -> None:
        changes = self._table.executemany(
            "UPDATE pointers SET state = ? WHERE file = ?", ((state, id) for id in ids)
        )
        self._is_changed |= changes.rowcount > 0

    def save(self, *, make_record: bool = True) -> None:
        """Write it to the record, dated when the search began. If that fails, the next search is longer."""
        git_dir = self._repo.git_dir
        with suppress(OSError):
            if self._is_changed:
                if make_record:
                    record.folder(git_dir)
                record.write_lines(git_dir, POINTERS, self._lines())
                self._is_changed = False
            os.utime(f"{git_dir}/{RECORD}/{POINTERS}", (self._started, self._started))

    def _lines(self) -> Iterator[bytes]:
        digest = hashlib.sha256()
        rows = self._table.execute("SELECT file || ' ' || blob || ' ' || size || ' ' || state FROM pointers")
        ending = json.dumps({"format": FORMAT, "read": sorted(self._read)})
        for (text,) in chain(rows, [(ending,)]):
            digest.update(line := f"{text}\n".encode())
            yield line
        yield digest.hexdigest().encode()

    def _load(self) -> None:
        """Take over the record's, unless that is missing, damaged or of another format."""
        digest, checksum, ending = hashlib.sha256(), b"", {}
        with (
            suppress(OSError, ValueError, KeyError, TypeError, sqlite3.ProgrammingError),
            reading(f"{self._repo.git_dir}/{RECORD}/{POINTERS}") as file,
        ):
            for lines in in_batches(iter(file), BATCH):
                if not lines[-1].endswith(b"\n"):
                    checksum = lines.pop()
                digest.update(b"".join(lines))
                if lines and lines[-1].startswith(b"{"):
                    ending = json.loads(lines.pop())
                self._add(line.decode().split() for line in lines)
            if checksum == digest.hexdigest().encode() and ending["format"] == FORMAT:
                self._read = set(ending["read"])
                return
        self._table.execute("DELETE FROM pointers")
        self._is_changed = True

    def _add(self, rows: Iterable[Iterable[object]]) -> None:
        self._table.executemany("INSERT OR IGNORE INTO pointers VALUES (?, ?, ?, ?)", map(tuple, rows))

    def _search(self, git: Git, *, quick: bool) -> bool:
        """Read what is new, and forget the pointers that have gone. False if objects moved meanwhile."""
        repo = self._repo
        folders = [repo.objects, *lenders_of(repo.objects)]
        packs = packs_by_checksum(repo, folders)
        loose = {loose_id(file) for folder in folders for file in loose_files(repo, folder)}
        new = packs.keys() - self._read
        skipped = {checksum for checksum in new if quick and packs[checksum].count > MOST_QUICK}
        in_packs = (packs[checksum].verified() for checksum in new - skipped)
        for ids in in_batches(chain(sorted(loose - self._read), *in_packs), BATCH):
            small, are_all_there = queries.blobs_of_size(git, ids, POINTER_SIZES)
            blobs = {id: _rows(id, content) for id, _, content in queries.contents(git, small)}
            if not (are_all_there and blobs.keys() == set(small)):
                return False
            self._add(chain.from_iterable(blobs.values()))
        if packs.keys() != packs_by_checksum(repo, folders).keys():
            return False
        present = (packs.keys() - skipped) | loose
        if self._read - present:
            self._forget_absent(git)
        self._is_changed |= present != self._read
        self._read = present
        return True

    def _forget_absent(self, git: Git) -> None:
        gone: list[tuple[LfsId, ObjectId]] = []
        for rows in in_batches(self._table.execute("SELECT file, blob FROM pointers"), BATCH):
            absent = queries.absent(git, (blob for _, blob in rows))
            gone += (row for row in rows if row[1] in absent)
        self._table.executemany("DELETE FROM pointers WHERE file = ? AND blob = ?", gone)


@contextmanager
def find_pointers(repo: Repository, *, quick: bool = False) -> Iterator[Pointers]:
    """Search a repository for pointers. Raises `JobFailure` if an object cannot be read.

    A `quick` search is for what pushes have brought, and passes over large packs that were never read.
    """
    with scratch_table("pointers (file, blob, size INTEGER, state, PRIMARY KEY (file, blob))") as table:
        pointers = Pointers(repo, table)
        pointers._load()
        for _ in range(SEARCHES):
            with suppress(FileNotFoundError), limbo.readable(repo) as git:
                if pointers._search(git, quick=quick):
                    break
        else:
            raise JobFailure(
                ErrorCode.DAMAGED,
                "Some objects cannot be read, so its LFS pointers are not all known.",
                "gclane check says whether that is damage.",
            )
        yield pointers


def pointers_among(git: Git, ids: Iterable[ObjectId]) -> Iterator[tuple[ObjectId, LfsId]]:
    """Those of the objects that are pointers, each with its file."""
    for batch in in_batches(ids, BATCH):
        small, _ = queries.blobs_of_size(git, batch, POINTER_SIZES)
        for id, _, content in queries.contents(git, small):
            if pointer := parse_pointer(content):
                yield id, pointer.id


def recorded_files(git_dir: str) -> Iterator[LfsId]:
    """The files that the last search found named. It starts no Git, and is not checked for damage."""
    with suppress(FileNotFoundError), reading(f"{git_dir}/{RECORD}/{POINTERS}") as file:
        yield from (line[:64].decode(errors="replace") for line in file)


def recorded_ids(git_dir: str) -> Iterator[str]:
    """Every id in the record of the last search: of files, of pointers, and of the loose objects then."""
    with suppress(OSError), reading(f"{git_dir}/{RECORD}/{POINTERS}") as file:
        yield from (id.decode() for line in file for id in re.findall(rb"[0-9a-f]{40,64}", line))


def _rows(blob: ObjectId, content: bytes) -> list[tuple[LfsId, ObjectId, int, State]]:
    if pointer := parse_pointer(content):
        return [(pointer.id, blob, pointer.size, State.NEVER_CAME)]
    return [(id, blob, 0, State.NEVER_CAME) for id in mentioned_ids(content)]
