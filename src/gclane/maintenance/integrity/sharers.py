"""The other repositories that use a damaged file, through a hard link or through alternates."""

import os
import re
import stat
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress

from gclane.git.formats.pointer import LfsId
from gclane.git.owner import Owner, acting_as, as_root
from gclane.maintenance.integrity.diagnosis import DAMAGED_LENDER
from gclane.maintenance.integrity.examine import Examination
from gclane.maintenance.integrity.lfs import LFS, LfsFaults
from gclane.repo.lfs.pointers import recorded_files
from gclane.repo.lfs.store import Store
from gclane.repo.record.files import RECORD
from gclane.repo.record.health import MOST_LISTED, Damage, read_health, write_health
from gclane.repo.repository import Repository
from gclane.repo.root.borrowers import lenders_of
from gclane.repo.root.names import Repo, name_of, path_of
from gclane.repo.root.walk import readable_repositories
from gclane.util.fs import status_of
from gclane.util.usage import walk


def mark_sharers(repo: Repository, found: Examination) -> list[str]:
    """Mark the other repositories that use a file that was found damaged, and return their names."""
    if found.lfs.damage:
        return _mark_lfs_sharers(repo, found.lfs)
    paths = [*(f"{repo.git_dir}/{file}" for file in found.bad_files), *found.bad_borrowed]
    # By their names below an object folder.
    bad = {re.sub("(?s).*/objects/", "", path): status for path in paths if (status := status_of(path))}
    if not bad:
        return []

    def bad_in(objects: str) -> list[str]:
        theirs = {file: status_of(f"{objects}/{file}") for file in bad}
        return [file for file, status in theirs.items() if status and os.path.samestat(status, bad[file])]

    marked = []
    with as_root():
        for other in _others(repo):
            # Failing that, its own check finds it.
            with suppress(OSError), acting_as(Owner.of(other.git_dir)):
                objects = other.git_dir + "/objects"
                marks = [_shared_damage(name_of(f"objects/{file}")) for file in bad_in(objects)]
                if any(map(bad_in, lenders_of(objects))):
                    marks.append(DAMAGED_LENDER)
                if marks:
                    _mark(other.git_dir, marks)
                    marked.append(other.name)
    return marked


def _mark_lfs_sharers(repo: Repository, faults: LfsFaults) -> list[str]:
    """Mark those that have a hard link to a rotten LFS file, or name one in Gitea's store."""
    linked = {
        id: status for store, id in faults.rotten if not store.is_giteas and (status := store.status(id))
    }
    giteas = {id for store, id in faults.rotten if store.is_giteas}
    mark = Damage(
        LFS, "", "An LFS file that it shares is corrupt.", "gclane repair of any of them heals all."
    )
    marked = []
    with as_root():
        for other in _others(repo) if faults.rotten else ():
            with suppress(OSError), acting_as(Owner.of(other.git_dir)):
                theirs = ((Store.of(other.git_dir).status(id), ours) for id, ours in linked.items())
                is_linked = any(status and os.path.samestat(status, ours) for status, ours in theirs)
                if is_linked or not giteas.isdisjoint(recorded_files(other.git_dir)):
                    _mark(other.git_dir, [mark])
                    marked.append(other.name)
    return marked


def lacking_the_same_lfs(repo: Repository, ids: Set[LfsId]) -> list[str]:
    """The other repositories marked for their LFS files that name or have one of these."""
    names = []
    with as_root():
        for name, git_dir in _others(repo) if ids else ():
            with suppress(OSError), acting_as(Owner.of(git_dir)):
                is_marked = any(damage.code == LFS for damage in read_health(git_dir).damage)
                has_any = is_marked and any(map(Store.of(git_dir).status, ids))
                if has_any or (is_marked and not ids.isdisjoint(recorded_files(git_dir))):
                    names.append(name)
    return names


def damaged_alike(repo: Repository) -> list[str]:
    """The other repositories marked as damaged that are joined to it by alternates or a damaged file."""
    with as_root():
        marked = [other for other in _others(repo) if read_health(other.git_dir).damage]
        lenders = {os.path.dirname(lender) for lender in lenders_of(repo.objects)}
        sources = {repo.git_dir, *(other.git_dir for other in marked if other.git_dir in lenders)}
        inodes = {inode for git_dir in sources for inode in _damaged_inodes(git_dir)}
        return [
            name
            for name, git_dir in marked
            if inodes & _damaged_inodes(git_dir)
            or sources & {git_dir, *map(os.path.dirname, lenders_of(git_dir + "/objects"))}
        ]


def _others(repo: Repository) -> Iterator[Repo]:
    found = readable_repositories(repo.policy.root)
    return (other for other in found if other.git_dir != repo.git_dir)


def _shared_damage(file: str) -> Damage:
    message = f"{file}, which it shares with a fork, is corrupt."
    return Damage("shared", file, message, "gclane repair of any of them heals all.")


def _mark(git_dir: str, marks: Sequence[Damage]) -> None:
    """Add findings to a repository's record, except for files that it lists already."""
    health = read_health(git_dir)
    new = (mark for mark in marks if all(mark.file != known.file for known in health.damage))
    write_health(git_dir, health._replace(damage=(*health.damage, *new)[:MOST_LISTED]))


def _damaged_inodes(git_dir: str) -> set[tuple[int, int]]:
    """The device and inode of each hard-linked file that is recorded or set aside as damaged."""
    named = [
        status_of(f"{git_dir}/{path_of(each.file)}")
        for each in read_health(git_dir).damage
        if each.file.startswith("objects/")
    ]
    files = filter(None, (*named, *walk(f"{git_dir}/{RECORD}/damaged")))
    return {(file.st_dev, file.st_ino) for file in files if stat.S_ISREG(file.st_mode) and file.st_nlink > 1}
