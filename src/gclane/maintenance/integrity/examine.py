"""Examining a repository: every byte against its checksum, and then whatever is new to the record.

The short way can only show that a repository is sound. At any doubt, `git fsck` decides.
"""

import hashlib
import os
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gclane.git import queries
from gclane.git.command import NO_GRAPH
from gclane.git.formats.ids import is_id
from gclane.git.formats.packindex import tail
from gclane.git.formats.refs import LIST_REFS, parse_refs
from gclane.git.formats.reftable import REFTABLE_HEAD, table_digests
from gclane.git.owner import LARGEST_FILE
from gclane.git.process import Finished
from gclane.git.queries import Missing
from gclane.maintenance.integrity import diagnosis
from gclane.maintenance.integrity.fsck import Fsck, run_fsck
from gclane.maintenance.integrity.lfs import LfsFaults, SoundFiles, check_lfs
from gclane.repo.objects.checksums import checksummed_files, mismatched
from gclane.repo.record import files as record
from gclane.repo.record.health import MOST_LISTED, Damage, Health, forget_health, read_health, write_health
from gclane.repo.record.lenders import note_whole_with
from gclane.repo.record.reftables import bad_tables
from gclane.repo.refs.roots import ROOTS
from gclane.repo.repository import Repository, as_failure
from gclane.repo.retention.deletion_guard import is_partial
from gclane.repo.retention.tracking import note_refs
from gclane.repo.root.borrowers import lenders_of
from gclane.repo.root.names import name_of
from gclane.repo.survey import LIMBO
from gclane.util.errors import JobFailure
from gclane.util.fs import listing, read_or_empty, read_start, status_of

# The record keeps a copy of each, for a repair.
COPIED = ("HEAD", "config", "shallow")
# These decide what the refs reach, so after a change to one the last check no longer counts.
_UNCHANGED = ("HEAD", "shallow", "info/grafts", "objects/info/alternates")
# Arguments of one command, far below the kernel's limit.
PACKS_AT_ONCE = 500
_NO_INDEXES = NO_GRAPH | {"core.multiPackIndex": "false"}


@dataclass
class Examination:
    """What a check of one repository found, and how much it read."""

    damage: list[Damage] = field(default_factory=list)
    bad_files: list[str] = field(default_factory=list)  # all that do not match their checksums
    bad_borrowed: list[str] = field(default_factory=list)  # the same of its lenders, by absolute path
    bytes_read: int = 0
    full: bool = False  # whether git fsck ran
    dangling_symrefs: list[str] = field(default_factory=list)
    lfs: LfsFaults = field(default_factory=LfsFaults)


def find_damage(
    repo: Repository, *, full: bool = False, to_read: Callable[[list[str]], list[str]] = lambda files: files
) -> Examination:
    """Look for damage in what is Git's. `to_read` may leave out files that are known to be sound."""
    found = Examination(diagnosis.cannot_open(repo))
    if not found.damage:
        _examine_contents(repo, found, full, to_read)
    return found


def examine(
    repo: Repository,
    *,
    full: bool = False,
    to_read: Callable[[list[str]], list[str]] = lambda files: files,
    sound_lfs: SoundFiles | None = None,
) -> Examination:
    """Look for damage, in LFS too, and mark the repository as damaged or sound.

    It changes only the record, and brings back LFS files that it needs from limbo.
    """
    found = find_damage(repo, full=full, to_read=to_read)
    if not found.damage:
        found.lfs = check_lfs(repo, sound_lfs, probe=found.full)
        found.damage += found.lfs.damage
        found.bytes_read += found.lfs.bytes_read
    try:
        write_health(repo.git_dir, Health(time.time(), tuple(found.damage[:MOST_LISTED])))
    except OSError as error:
        cause = as_failure(error)
        if not found.damage and read_health(repo.git_dir).damage:
            with suppress(OSError):
                forget_health(repo.git_dir)
        if not found.damage and read_health(repo.git_dir).damage:
            raise JobFailure(cause.code, f"It is sound, but stays marked as damaged: {cause}") from None
        repo.note("unrecorded", f"the result could not be recorded: {cause}")
    return found


def _examine_contents(
    repo: Repository, found: Examination, full: bool, to_read: Callable[[list[str]], list[str]]
) -> None:
    """Check the files and refs of a repository that Git can open, and add the results to `found`."""
    repo.begin("read-files")
    with suppress(JobFailure):  # refs that cannot be listed are found below
        found.damage += note_refs(repo).damage
    # In this order, so that the files hold all that the listed refs reach.
    listed = repo.git.attempt(*LIST_REFS, idle=False)
    refs = listed.stdout.read()
    files = checksummed_files(repo)
    lenders = lenders_of(repo.objects)
    borrowed = [file for lender in lenders for file in checksummed_files(repo, lender)]
    in_limbo = [f"{LIMBO}/{name}" for name in listing(repo.limbo) if name.startswith("pack-")]
    basis = hashlib.sha256(
        repr([read_or_empty(f"{repo.git_dir}/{name}") for name in _UNCHANGED]).encode()
    ).hexdigest()
    covered = record.read_json(repo.git_dir, "covered.json")
    is_in_doubt = full or listed.status or listed.stderr or read_health(repo.git_dir).damage
    needs_fsck = is_in_doubt or covered.get("basis") != basis
    # fsck uses one CPU. The reading, and the indexes that fsck would verify last, are done beside it.
    with repo.meanwhile(lambda: run_fsck(repo, config=_NO_INDEXES) if needs_fsck else None) as early_fsck:
        _check_files(repo, found, files, to_read(files + borrowed + in_limbo))
        _check_ref_listing(repo, found, listed)
        if not found.damage:
            repo.begin("fsck" if needs_fsck else "check-new-objects")
        fsck = None
        if needs_fsck and not found.damage and _indexes_verify(repo, lenders, files + borrowed):
            fsck = early_fsck.result()
    if found.damage:
        if {"lender", "alternates"}.isdisjoint(damage.code for damage in found.damage):
            found.damage += diagnosis.missing_besides(repo, found.bad_files)
        found.damage.sort(key=lambda damage: damage.code in ("junk", "derived"))  # the main thing first
        return
    found.damage += diagnosis.wrong_head(repo)

    files += borrowed
    files += (
        f"objects/pack/{name}" for name in listing(repo.objects + "/pack") if name.endswith(".promisor")
    )
    if not fsck and (needs_fsck or not _is_sound_since(repo, covered, files, lenders)):
        repo.begin("fsck")
        fsck = run_fsck(repo)
    if fsck:
        _add_findings_of(fsck, repo, found)
    if not found.damage and listed.status == 0:
        _record_sound_state(repo, basis, files, refs, lenders)


def _check_files(repo: Repository, found: Examination, files: Sequence[str], reading: Sequence[str]) -> None:
    """Add the damage in checksummed files, alternates and reftables. Of the files, `reading` are read."""
    found.bytes_read = sum(
        status.st_size for file in reading if (status := status_of(os.path.join(repo.git_dir, file)))
    )
    for file in _bad_files(repo, files, reading):
        if os.path.isabs(file):
            found.bad_borrowed.append(file)
        else:
            found.bad_files.append(file)
    found.damage += diagnosis.damaged_files(repo, found.bad_files)
    found.damage += diagnosis.dangling_alternates(repo)
    found.damage += diagnosis.damaged_tables(repo)
    if found.bad_borrowed:
        found.damage.append(diagnosis.DAMAGED_LENDER)


def _check_ref_listing(repo: Repository, found: Examination, listed: Finished) -> None:
    """If Git complained as it listed the refs, add the unreadable ones that no finding names yet."""
    if listed.status or listed.stderr:
        named = {ref for damage in found.damage if damage.code == "refs" for ref in damage.refs}
        unreadable = [] if bad_tables(repo.git_dir) else diagnosis.unreadable_refs(repo)
        found.damage += (each for each in unreadable if not (each.refs and named.issuperset(each.refs)))


def _add_findings_of(result: Fsck, repo: Repository, found: Examination) -> None:
    """Add the damage that `git fsck` found, and note what it reported that clones accept."""
    found.full = True
    if not result.is_clean:
        found.damage += diagnosis.reported_by_fsck(repo, result)
    if not found.damage:
        found.damage += diagnosis.staged_and_missing(repo)
    if names := result.dangling_symrefs:
        found.dangling_symrefs = names
        what = f"symbolic refs such as {name_of(names[0])} lead nowhere"
        repo.note("dangling-symref", f"{what}, which clones accept; gclane repair sets them aside")
    # Git reads these files for every tree. Had a ref needed one, it would be among the missing objects.
    unread = sum(result.oddities.pop(kind, 0) for kind in ("gitattributesMissing", "gitmodulesMissing"))
    if unread and not found.damage:
        repo.note(
            "fsck-lost-work",
            "git fsck fails until its lost work is deleted, which lacks a .gitattributes or .gitmodules "
            f"file. No ref needs that; gclane gc {shlex.quote(repo.name)} --grace 1h deletes all lost work",
        )
    if result.oddities:
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in result.oddities.most_common(MOST_LISTED))
        repo.note("oddities", f"its history has oddities that clones accept: {kinds}")


def _record_sound_state(
    repo: Repository, basis: str, files: list[str], refs: bytes, lenders: list[str]
) -> None:
    """Record what this check covered, for the next one, and copy the files that a repair needs."""
    tips = sorted(set(parse_refs(refs).values()))
    with suppress(OSError):  # on a full disk, the next check is a longer one
        covered = {"basis": basis, "files": files, "tips": tips, "tables": table_digests(repo.git_dir)}
        record.write_json(repo.git_dir, "covered.json", covered)
        record.write(repo.git_dir, "refs", refs)
        note_whole_with(repo.git_dir, lenders)
        for name in COPIED:
            content = read_start(f"{repo.git_dir}/{name}", LARGEST_FILE)
            if content == REFTABLE_HEAD:
                content = b"ref: " + repo.git.attempt("symbolic-ref", "HEAD", idle=False).stdout.read()
            record.write(repo.git_dir, name, content)


def _bad_files(repo: Repository, files: Sequence[str], reading: Sequence[str]) -> list[str]:
    """The files that do not match their checksums, or the files beside them."""
    bad = mismatched(repo, reading)
    bad += [file for file in diagnosis.mismatched_pairs(repo, files) if file[:-3] + "pack" not in bad]
    if _is_corrupt_index(repo):
        bad.append("index")
    return list(dict.fromkeys(bad))


def _is_sound_since(
    repo: Repository, covered: dict[str, Any], files: Sequence[str], lenders: Sequence[str]
) -> bool:
    """Whether Git has no complaint about the packs, refs and commits that are new since the last check."""
    try:
        known = set(covered["files"])
        tips = list(filter(is_id, covered["tips"]))
    except (KeyError, TypeError):
        return False
    new = [file for file in files if file not in known]
    any_gone = not known.issubset(files)
    packs = [file for file in new if file.endswith(".pack")]
    if not all(
        _passes(repo, "verify-pack", *packs[at : at + PACKS_AT_ONCE])
        for at in range(0, len(packs), PACKS_AT_ONCE)
    ):
        return False
    if not _indexes_verify(repo, lenders, files if any_gone else new):
        return False
    if set(repo.git.attempt("for-each-ref", "--format=%(objecttype)", "refs/heads").stdout) - {b"commit\n"}:
        return False
    checked_refs = repo.git.attempt("refs", "verify")  # from Git 2.47, and a part of fsck since
    if checked_refs.status and "is not a git command" not in checked_refs.stderr:
        return False
    # While every covered file is still there, so is all that the covered tips reach.
    missing: Missing = "allow-promisor" if is_partial(repo.survey(), repo.config) else "error"
    walk = queries.connectivity(
        repo.git, *ROOTS, tips=[] if any_gone else queries.excluding(tips), missing=missing
    )
    return walk.is_complete and not walk.complaints


def _indexes_verify(repo: Repository, lenders: Sequence[str], suspects: Sequence[str]) -> bool:
    """Whether Git finds the multi-pack-indexes and commit-graphs right, if any is among these files."""
    return all(
        _passes(repo, index, "verify", "--no-progress", f"--object-dir={folder}")
        for index, mark in (("multi-pack-index", "multi-pack-index"), ("commit-graph", "graph"))
        if any(mark in file for file in suspects)
        for folder in (repo.objects, *lenders)
    )


def _passes(repo: Repository, *arguments: str) -> bool:
    finished = repo.git.attempt(*arguments)
    return finished.status == 0 and not finished.stderr


def _is_corrupt_index(repo: Repository) -> bool:
    """Whether a checkout's index fails its checksum. Under index.skipHash it ends with zeros instead."""
    if not os.path.exists(path := repo.git_dir + "/index"):
        return False
    unhashed = (
        tail(path, repo.config.id_length) == bytes(repo.config.id_length) and read_start(path, 4) == b"DIRC"
    )
    return not unhashed and bool(mismatched(repo, ["./index"]))
