"""Limbo: the private folder in which expired packs wait, and from which they can be put back."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.failures import failure
from gclane.git.formats.ids import ObjectId, as_lines
from gclane.repo.objects import shallow
from gclane.repo.objects.packs import install_link, link_pack, remove_pack
from gclane.repo.objects.sets import loose_path
from gclane.repo.refs.roots import walk_history
from gclane.repo.repository import Repository
from gclane.repo.survey import ARRIVING, CHECKED_TIPS, FAN_OUTS, UNCHECKED
from gclane.util.fs import listing, modified, read_or_empty, remove, stamp, sync_folder

# The kernel dates files by a coarser clock than ours, some milliseconds behind.
CLOCK_SLACK = 1.0


def add(repo: Repository, stem: str, name: str | None = None) -> str:
    """Give a pack a second name in limbo, dated now. Limbo counts as unchecked from here on."""
    _open(repo)
    in_limbo = f"{repo.limbo}/{name or os.path.basename(stem)}"
    arriving = f"{repo.limbo}/{ARRIVING}"
    duplicate(stem, arriving)
    # The later of our clock and the file system's, so that a clock that is ahead cannot shorten limbo too.
    if (now := time.time()) > modified(arriving + ".pack") + CLOCK_SLACK:
        os.utime(arriving + ".pack", (now, now))
    for suffix in (".idx", ".pack"):
        with suppress(FileNotFoundError):
            os.rename(arriving + suffix, in_limbo + suffix)
    remove_pack(arriving)  # renaming a file onto itself leaves both names
    sync_folder(repo.limbo)
    return in_limbo


def add_loose(repo: Repository, id: ObjectId) -> None:
    """Move a loose object here, which takes no room. It stays only until limbo is next checked.

    So it is for a job that skips the time in limbo.
    """
    if not os.path.exists(f"{repo.limbo}/{UNCHECKED}"):
        _open(repo)
    os.makedirs(f"{repo.limbo}/{id[:2]}", exist_ok=True)
    os.rename(f"{repo.git_dir}/{loose_path(id)}", f"{repo.limbo}/{id[:2]}/{id[2:]}")


def _open(repo: Repository) -> None:
    """Make the folder if need be, and mark it as unchecked."""
    with suppress(FileExistsError):
        os.mkdir(repo.limbo, 0o700)  # so that no web server hands it out
        sync_folder(repo.git_dir)
    stamp(f"{repo.limbo}/{UNCHECKED}", time.time())
    sync_folder(repo.limbo)


def duplicate(stem: str, twin: str) -> None:
    """Copy a pack and its index, by hard links where possible, which need no space.

    The twin's mtime is now.
    """
    for suffix in (".idx", ".pack"):
        remove(twin + suffix)
        try:
            if link_pack(stem, twin, [suffix]):
                os.utime(twin + suffix)
        except OSError:  # another file system, or another member's file
            remove(twin + suffix)
            shutil.copy(stem + suffix, twin + suffix)
            with open(twin + suffix, "rb") as file:
                os.fsync(file.fileno())


def discard(repo: Repository, in_limbo: Iterable[str]) -> None:
    """Delete these packs, any loose objects, and what a killed `add` left. An empty limbo goes too."""
    for name in FAN_OUTS.intersection(listing(repo.limbo)):
        remove(f"{repo.limbo}/{name}")
    for stem in (*in_limbo, f"{repo.limbo}/{ARRIVING}"):
        remove_pack(stem)
    if not any(name.endswith(".pack") for name in listing(repo.limbo)):
        remove(repo.limbo)


def put_back(repo: Repository, *, quick: bool = False) -> int:
    """Return limbo's packs as ordinary ones, whose grace starts again. Their size in bytes.

    Unless it has to be `quick`, a pack that Git could not index is given another try.
    """
    shallow.restore_saved(repo)
    size = _put_back_loose(repo)
    for name, entry in listing(repo.limbo).items():
        stem = entry.path.removesuffix(".pack")
        if not name.endswith(".pack") or name.startswith(ARRIVING):
            continue
        is_indexed = os.path.exists(stem + ".idx") if quick else has_index(repo, stem)
        if is_indexed:
            size += entry.stat().st_size
            repo.sound.discard(install_link(repo, partial(duplicate, stem)))  # nobody has verified it
            remove_pack(stem)
    remove(f"{repo.limbo}/{UNCHECKED}")
    discard(repo, [])
    if size:
        repo.update_server_info()
    return size


def _put_back_loose(repo: Repository) -> int:
    size = 0
    for name in FAN_OUTS.intersection(listing(repo.limbo)):
        with suppress(FileExistsError):
            os.mkdir(folder := f"{repo.objects}/{name}")
            os.chmod(folder, os.stat(repo.objects).st_mode & 0o7777)
        for entry in listing(f"{repo.limbo}/{name}").values():
            size += entry.stat().st_size
            with suppress(PermissionError):
                os.utime(entry.path)
            os.rename(entry.path, f"{repo.objects}/{name}/{entry.name}")
        sync_folder(f"{repo.objects}/{name}")
    return size


@contextmanager
def readable(repo: Repository) -> Iterator[Git]:
    """A Git that can also read what is in limbo."""
    if not os.path.isdir(repo.limbo):
        yield repo.git
        return
    # Git reads packs only from a folder named pack. This one is in memory, since the disk may be full.
    with tempfile.TemporaryDirectory(prefix="gclane-", dir="/dev/shm") as objects:
        os.symlink(repo.limbo, objects + "/pack")
        for name in FAN_OUTS.intersection(listing(repo.limbo)):
            os.symlink(f"{repo.limbo}/{name}", f"{objects}/{name}")
        yield repo.git.with_env({"GIT_ALTERNATE_OBJECT_DIRECTORIES": objects})


def has_index(repo: Repository, stem: str) -> bool:
    """Index a pack if need be. False if it is too damaged for that."""
    if os.path.exists(stem + ".idx"):
        return True
    finished = repo.git.attempt("index-pack", stem + ".pack")
    if finished.status and not (error := failure("git index-pack", finished)).may_be_damage:
        raise error
    return finished.status == 0


def refs_are_whole(repo: Repository, *, thorough: bool) -> bool:
    """Whether the repository has every object that it needs. If so, that is recorded for the next call.

    A `thorough` check walks the whole history. Another walks only what refs and reflogs have gained since
    the last check, which takes milliseconds.
    """
    path = f"{repo.limbo}/{CHECKED_TIPS}"
    known = [] if thorough else os.fsdecode(read_or_empty(path)).split()
    os.utime(repo.limbo)
    listed_at = modified(repo.limbo)  # by the clock that dates the refs
    # Listed before the walk and handed to it, so that a ref which moves meanwhile is not vouched for.
    walk = queries.commits(repo.git.urgent(), "--no-walk", "--all", "--reflog")
    if _reflogs_need_limbo(repo):  # after the listing, so that a ref which has moved on is in its log
        return False
    if walk.is_complete and (thorough or os.path.exists(path)):
        tips = list(walk)
        walk = walk_history(repo, [*tips, *queries.excluding(known)], thorough=thorough)
        if walk.is_complete:
            _record_checked_tips(path, tips, listed_at)
    if walk.trusted().is_complete and thorough:
        remove(f"{repo.limbo}/{UNCHECKED}")
    return walk.is_complete


def _reflogs_need_limbo(repo: Repository) -> bool:
    """Whether a reflog names a commit that is only in limbo. Git's walks only warn of that."""
    if not any(os.path.isdir(f"{repo.git_dir}/{name}") for name in ("logs", "reftable", "worktrees")):
        return False
    without = queries.commits(repo.git.urgent(), "--no-walk", "--reflog")
    if not without.complaints:
        return False
    with readable(repo) as git:
        return not set(queries.commits(git.urgent(), "--no-walk", "--reflog")) <= set(without)


def _record_checked_tips(path: str, tips: list[ObjectId], listed_at: float) -> None:
    """Record the tips that need nothing in limbo.

    On a full disk the old record stays, which only makes the next check longer.
    """
    draft = path + ".new"
    remove(draft)
    try:
        with open(draft, "xb") as file:
            file.writelines(as_lines(tips))
        os.utime(draft, (listed_at, listed_at))
        os.rename(draft, path)
    except OSError:
        remove(draft)
