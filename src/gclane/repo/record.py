"""gclane's record of a repository: the private folder `gclane` in its Git folder.

    health.json   the format's version, the time of the last check, and the known damage
    covered.json  the object files, reftables and ref tips that the last sound check covered
    refs          the refs at that check, as `git for-each-ref` lists them
    HEAD, config, shallow    copies from that check
    seen.json, seen-refs     the refs at the last look: what differs from a list, and that list
    lost.jsonl    the refs that were lost: a line of events, then a line for each ref
    cited.json    the commits that the host cites, by pull request
    damaged/      files that were set aside, by time and then by their old path

A record that is missing, unreadable or of another version counts as empty.
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from gclane.errors import ErrorCode, JobFailure
from gclane.fs import head, remove, sync_folder
from gclane.units import MIB, MINUTE, printable

RECORD = "gclane"
FORMAT = 1
# Enough to recognise what is affected, in a job's error of a few lines.
MOST_LISTED = 10
# Ten findings with their lists take some kilobytes. A scan reads this file for every repository.
HEALTH_BYTES = MIB


@dataclass(frozen=True)
class Damage:
    code: str
    file: str  # below the Git folder; empty if no single file is at fault
    message: str
    remedy: str
    refs: tuple[str, ...] = ()  # some of those that it affects
    paths: tuple[str, ...] = ()

    def __str__(self) -> str:
        lists = [(self.refs, "refs"), (self.paths, "paths")]
        affects = "; ".join(
            f"{what}: {', '.join(names[:3])}{', ...' * (len(names) > 3)}" for names, what in lists if names
        )
        return self.message + f" It affects {affects}." * bool(affects)


class Health(NamedTuple):
    checked_at: float | None = None
    damage: tuple[Damage, ...] = ()


def read_health(git_dir: str) -> Health:
    """The repository's owner can write the file, so nothing in it is taken on trust."""
    stored = read_json(git_dir, "health.json", HEALTH_BYTES)
    try:
        damage = tuple(_damage(**each) for each in stored["damage"][:MOST_LISTED])
        at = stored["checked_at"]
        return Health(at if at and 0 < at < time.time() + MINUTE else None, damage)
    except (KeyError, TypeError, AttributeError):
        return Health()


def _damage(refs: list[str], paths: list[str], **texts: str) -> Damage:
    shown = {key: printable(text) for key, text in texts.items()}
    return Damage(refs=tuple(map(printable, refs)), paths=tuple(map(printable, paths)), **shown)


def write_health(git_dir: str, health: Health) -> None:
    write_json(
        git_dir, "health.json", {"checked_at": health.checked_at, "damage": list(map(asdict, health.damage))}
    )


def read_json(git_dir: str, name: str, most: int = -1) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        stored = json.loads(head(f"{git_dir}/{RECORD}/{name}", most))
        if isinstance(stored, dict) and stored.get("format") == FORMAT:
            return stored
    return {}


def write_json(git_dir: str, name: str, values: dict[str, Any]) -> None:
    write(git_dir, name, json.dumps({"format": FORMAT, **values}).encode())


def read(git_dir: str, name: str) -> bytes:
    return head(f"{git_dir}/{RECORD}/{name}", -1)


def write(git_dir: str, name: str, content: bytes) -> None:
    folder(git_dir)
    update(git_dir, name, content)


def update(git_dir: str, name: str, content: bytes, *, sync: bool = True) -> None:
    """In a record that is there. It may have gone because somebody is deleting the repository."""
    if read(git_dir, name) != content:
        os.rename(_draft(git_dir, name, content, sync), f"{git_dir}/{RECORD}/{name}")


def folder(git_dir: str, *below: str) -> str:
    """Made if need be, but never the Git folder itself, which somebody may just have renamed."""
    for part in (RECORD, *below):
        git_dir += "/" + part
        with suppress(FileExistsError):
            os.mkdir(git_dir, 0o700)  # so that no web server hands it out
    return git_dir


def set_aside(git_dir: str, files: Iterable[str], *, keep_in_place: bool = False) -> None:
    """Move damaged files to where Git does not look. They are never deleted."""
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
    draft = _draft(git_dir, name, content or b"")
    os.chmod(draft, os.stat(git_dir).st_mode & 0o666)
    try:
        os.link(draft, lock)
    except FileExistsError:
        raise JobFailure(
            ErrorCode.BUSY, f"A Git process holds {file}.lock. Ask again when it has ended."
        ) from None
    try:
        if head(path, -1) != old:
            raise JobFailure(ErrorCode.BUSY, f"{file} was changed meanwhile. Ask again.")
        set_aside(git_dir, [file] * keep, keep_in_place=True)
        remove(path) if content is None else os.rename(lock, path)
    finally:
        with suppress(FileNotFoundError):
            if os.path.samefile(lock, draft):
                os.unlink(lock)
        os.unlink(draft)


def _draft(git_dir: str, name: str, content: bytes, sync: bool = True) -> str:
    remove(draft := f"{git_dir}/{RECORD}/{name}.new")
    try:
        with open(draft, "xb") as file:
            file.write(content)
            file.flush()
            if sync:
                os.fsync(file)
    except OSError:  # on a full disk, it would hold the last blocks
        remove(draft)
        raise
    return draft
