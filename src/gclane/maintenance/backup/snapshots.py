"""Snapshots, their lists of repositories, and the refs of one saved state."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import NamedTuple

from gclane.git.formats.ids import ObjectId, is_id
from gclane.git.formats.refs import Refs
from gclane.git.owner import as_root
from gclane.maintenance.backup.folder import (
    TWIN,
    BackupFolder,
    FileId,
    damaged_backup,
    escaped,
    is_file_id,
    is_plain_path,
    open_sound,
)
from gclane.repo.root.names import name_of, path_of
from gclane.util.errors import JobFailure
from gclane.util.fs import listing, modified, remove

_NAME = re.compile(r"\d{6,}-\d{8}T\d{4}Z-([0-9a-f]{8})")
_FAMILY = re.compile(r"sha(1|256)-[0-9a-z-]{1,100}")
# Further off than any clock is wrong, and near enough for every date to be printable.
_LATEST = 2**34


@dataclass(frozen=True)
class SavedGitea:
    """Gitea's part of a snapshot. Paths are absolute, as gclane saw them."""

    files: FileId  # a list, whose paths start at /
    places: list[str]  # the folders and single files that it covers
    app_ini: str
    lfs_store: str | None
    database: FileId | None
    database_type: str  # as in app.ini, or "command" for the output of backup_dump_command
    database_file: str  # where it is put, if it is SQLite's or cannot be loaded


@dataclass(frozen=True)
class Deleted:
    """A repository that an earlier snapshot has, and a later one found gone."""

    snapshot: str
    noticed_at: float


@dataclass(frozen=True)
class Snapshot:
    number: int
    taken_at: float
    root: str
    list: FileId
    root_files: FileId  # all else in the root
    repositories: int
    added: int  # bytes
    failed: dict[str, str]  # what has an older state here or none, and why
    deleted: dict[str, Deleted]
    users: dict[str, str]  # names by id, since a new machine may number them otherwise
    groups: dict[str, str]
    gitea: SavedGitea | None = None
    name: str = field(default="", compare=False)  # its file's

    @property
    def id(self) -> str:
        return id_of(self.name)


class Saved(NamedTuple):
    """One repository's row in a snapshot."""

    name: str
    family: str
    refs: FileId
    files: FileId
    saved_at: float
    epoch: str  # the family's, when its objects were proven to be there
    identity: str  # of its folder, which a rename keeps
    stamp: str  # of its files' statuses; empty if they were too fresh to tell a later change by

    @property
    def line(self) -> bytes:
        return os.fsencode("\t".join((escaped(path_of(self.name)), *map(str, self[1:]))) + "\n")


@dataclass
class State:
    """What a repository had, apart from its objects and its files."""

    refs: Refs = field(default_factory=dict)  # with HEAD, if that is detached
    symbolic: dict[str, str] = field(default_factory=dict)
    cited: list[ObjectId] = field(default_factory=list)
    shallow: list[ObjectId] = field(default_factory=list)
    lfs: list[FileId] = field(default_factory=list)  # what Gitea listed for it
    layout: list[str] = field(default_factory=list)  # reftable, work-tree

    @property
    def tips(self) -> set[ObjectId]:
        return {*self.refs.values(), *self.cited}

    @property
    def head(self) -> ObjectId | None:
        return self.refs.get(self.symbolic.get("HEAD", "HEAD"))

    def lines(self) -> Iterator[bytes]:
        pairs = [(id, name) for name, id in sorted(self.refs.items())]
        pairs += (("ref:" + target, name) for name, target in sorted(self.symbolic.items()))
        for name in ("cited", "shallow", "lfs", "layout"):
            pairs += ((value, name) for value in sorted(getattr(self, name)))
        return (os.fsencode(f"{value} {name}\n") for value, name in pairs)


def read_state(folder: BackupFolder, id: FileId) -> State:
    state = State()
    for line in folder.lines(id):
        value, _, name = line.partition(" ")
        is_ref = name == "HEAD" or _is_ref(name)
        if is_ref and is_id(value):
            state.refs[name] = value
        elif is_ref and value.startswith("ref:") and _is_ref(value[4:]):
            state.symbolic[name] = value[4:]
        elif name == "layout" or (name in ("cited", "shallow", "lfs") and is_id(value)):
            getattr(state, name).append(value)
        else:
            raise damaged_backup("a list of refs has a line that is not understood")
    return state


def _is_ref(name: str) -> bool:
    return name.startswith("refs/") and is_plain_path(name) and not re.search(r"[\x00- ]", name)


def read_rows(folder: BackupFolder, snapshot: Snapshot) -> dict[str, Saved]:
    """A snapshot's repositories, by name."""
    rows = {}
    for line in folder.lines(snapshot.list):
        try:
            name, family, refs, files, saved_at, epoch, identity, stamp = line.split("\t")
            path = path_of(name)
            row = Saved(name_of(path), family, refs, files, float(saved_at), epoch, identity, stamp)
        except ValueError:
            raise damaged_backup(f"the list of {snapshot.id} is not understood") from None
        is_valid = _FAMILY.fullmatch(family) and is_file_id(refs) and is_file_id(files)
        if not (is_valid and is_plain_path(path) and 0 <= row.saved_at < _LATEST):
            raise damaged_backup(f"the list of {snapshot.id} has a name that is not allowed")
        rows[row.name] = row
    return rows


def identity_of(git_dir: str) -> str:
    """What a rename keeps, and a new repository on a reused inode does not."""
    return f"{os.stat(git_dir).st_ino}-{modified(git_dir + '/HEAD'):.6f}"


def snapshot_names(folder: BackupFolder) -> list[str]:
    """The names of the snapshots' files, newest first."""
    with as_root():
        names = {name.removesuffix(TWIN) for name in listing(folder.path + "/snapshots")}
    return sorted(filter(_NAME.fullmatch, names), key=lambda name: (number_of(name), name), reverse=True)


def still_kept(deleted: dict[str, Deleted], folder: BackupFolder) -> dict[str, Deleted]:
    """Those deleted repositories whose last snapshot has not been dropped since."""
    ids = set(map(id_of, snapshot_names(folder)))
    return {name: each for name, each in deleted.items() if each.snapshot in ids}


def id_of(name: str) -> str:
    """A snapshot's id: its file's name without the checksum, which an erase changes."""
    return name.rpartition("-")[0]


def number_of(id: str) -> int:
    return int(id.partition("-")[0])


def read_snapshot(folder: BackupFolder, name: str) -> Snapshot:
    with as_root():
        file = open_sound(f"{folder.path}/snapshots/{name}", name[-8:]) if _NAME.fullmatch(name) else None
    if not file:
        raise damaged_backup(f"snapshots/{name} is missing or rotten")
    with file:
        try:
            snapshot = _validator()({**json.load(file), "name": name})
        except (ValueError, TypeError, RecursionError):
            raise damaged_backup(f"snapshots/{name} is not understood") from None
    times = (snapshot.taken_at, *(each.noticed_at for each in snapshot.deleted.values()))
    if not all(0 <= at < _LATEST for at in times):
        raise damaged_backup(f"snapshots/{name} is not understood")
    return snapshot


@cache
def _validator() -> Callable[[object], Snapshot]:
    from pydantic import TypeAdapter  # few commands need it

    return TypeAdapter(Snapshot).validate_python


def readable_snapshots(folder: BackupFolder) -> Iterator[Snapshot]:
    """Newest first. A verify names the others."""
    for name in snapshot_names(folder):
        with suppress(JobFailure):
            yield read_snapshot(folder, name)


def write_snapshot(folder: BackupFolder, snapshot: Snapshot) -> Snapshot:
    """Write it, as the last step of a backup. Returns it with its name."""
    values = {key: value for key, value in asdict(snapshot).items() if key != "name"}
    content = json.dumps(values, indent=1).encode() + b"\n"
    moment = time.strftime("%Y%m%dT%H%MZ", time.gmtime(snapshot.taken_at))
    name = f"{snapshot.number:06}-{moment}-{hashlib.sha256(content).hexdigest()[:8]}"
    for each in (name, name + TWIN):
        folder.write(f"snapshots/{each}", content)
    return replace(snapshot, name=name)


def delete_snapshot(folder: BackupFolder, snapshot: Snapshot) -> None:
    for each in (snapshot.name + TWIN, snapshot.name):
        remove(f"{folder.path}/snapshots/{each}")
