"""The stages of a repair, from the least to the most that it takes from elsewhere."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from gclane.git.formats.refs import Refs
from gclane.git.formats.reftable import has_reftable
from gclane.hosts.gitea.lfs import UNKNOWN
from gclane.hosts.opening import open_repository
from gclane.maintenance.integrity.diagnosis import cannot_open
from gclane.maintenance.integrity.examine import Examination, examine
from gclane.maintenance.integrity.fsck import Fsck, run_fsck
from gclane.maintenance.integrity.lfs import LFS, check_lfs
from gclane.maintenance.integrity.lost_work import note_broken_lost_work
from gclane.maintenance.integrity.sharers import damaged_alike, lacking_the_same_lfs, mark_sharers
from gclane.maintenance.integrity.verdict import damage_failure
from gclane.maintenance.packing import indexes
from gclane.maintenance.packing.choice import packs_to_absorb
from gclane.maintenance.packing.repack import pack_together
from gclane.maintenance.state import RepoState
from gclane.queue.kind import Context
from gclane.repo.debris import SIDECARS
from gclane.repo.locks import Locking, Locks
from gclane.repo.objects.packs import remove_staged
from gclane.repo.objects.sources import Bundle, Clone
from gclane.repo.record import files as record
from gclane.repo.record.files import set_aside
from gclane.repo.record.health import Damage
from gclane.repo.record.reftables import bad_tables
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import note_missing_refs
from gclane.repo.retention.tracking import keep_nameless, try_noting_refs
from gclane.settings import Settings
from gclane.tasks.repair.basics import drop_dangling_alternates, repair_basics, repair_shallow
from gclane.tasks.repair.checkouts import repair_heads
from gclane.tasks.repair.finder import Finder
from gclane.tasks.repair.give_up import give_up
from gclane.tasks.repair.known_refs import KnownRefs
from gclane.tasks.repair.lfs import LfsRepair
from gclane.tasks.repair.ref_files import garbled_refs, repair_ref_files, set_refs_aside, set_strays_aside
from gclane.tasks.repair.reftable import repair_reftable
from gclane.tasks.repair.salvage import salvage_files
from gclane.tasks.repair.source_refs import make_lost_refs, refs_if_related
from gclane.util.errors import JobFailure, Note
from gclane.util.text import plural


@dataclass(frozen=True)
class RepairReport:
    was_damaged: bool
    objects_found: int
    forks_healed: int
    notes: tuple[Note, ...] = ()

    @property
    def is_complete(self) -> bool:
        return all(note.code not in ("forks-left", UNKNOWN) for note in self.notes)


class FamilyRepair:
    """Repairs one repository, and the forks that share its damaged files."""

    def __init__(
        self, policy: Settings, context: Context, source: Clone | Bundle | None, lfs: LfsRepair
    ) -> None:
        self._policy, self._context, self._source, self._lfs = policy, context, source, lfs
        self._salvaged: dict[int, str] = {}
        self._finder = Finder(source, policy.backup_dir)
        self._notes: dict[str, list[Note]] = {}  # by repository
        self._source_refs: dict[str, Refs] = {}  # by repository
        self.forks: list[str] = []

    def repair(self, name: str, *, accept_loss: bool = False) -> RepairReport:
        """Repair the repository and its damaged forks. Raises `JobFailure` if it stays damaged.

        `accept_loss` holds for this repository alone, since a fork is somebody else's.
        """
        # All are salvaged before any is completed, so that none is asked for a shared file's bad objects.
        was_damaged = self._salvage(name, first=True)
        for fork in self.forks:
            with suppress(JobFailure):  # it stays marked, and is counted below
                self._salvage(fork)
        damage = self._complete(name, accept_loss=accept_loss) if was_damaged else []
        if not damage and self._complete_lost_work(name, accept_loss=accept_loss):
            was_damaged = True
        left = [fork for fork in self.forks if not self._try_completing(fork)]
        notes = [note for note in self._notes[name] if note.code not in ("oddities", "dangling-symref")]
        if damage:
            raise damage_failure(damage, remedy=self._remedy(name, damage, notes, accept_loss))
        if left:
            notes.append(
                Note("forks-left", f"{plural(len(left), 'fork')} could not be healed; see gclane doctor")
            )
        found = self._finder.found + self._lfs.found
        return RepairReport(was_damaged, found, len(self.forks) - len(left), tuple(notes))

    def _remedy(self, name: str, damage: list[Damage], notes: Sequence[Note], accept_loss: bool) -> str:
        """What to try next when damage is left, and what has been done."""
        if any(note.code == "unrecorded" for note in notes):
            remedy = "First see to what keeps its record from being written, and run it again."
        elif all(each.code == LFS for each in damage):
            remedy = (
                "Run it again with --from a clone or a copy of the store that has them, or have an owner run "
                "git lfs push --all, and then check it. If nobody has them, "
                f"gclane repair {shlex.quote(name)} --accept-loss ends the alert."
            )
        else:
            remedy = (
                "Try --from with another clone, a bundle or a backup."
                if self._source
                else "Run it again with --from CLONE, or with a bundle."
            )
            if not accept_loss:
                remedy += (
                    f" If there is none, gclane repair {shlex.quote(name)} --accept-loss sets each broken "
                    "branch back to its last known commit that is whole, and deletes other broken refs."
                )
        done = "; ".join(note.message for note in notes).rstrip(".")
        return f"{remedy} So far, {done}." if done else remedy

    @contextmanager
    def _opened(self, name: str) -> Iterator[Repository]:
        with open_repository(name, self._policy, self._context, maybe_damaged=True) as repo:
            repo.notes = self._notes.setdefault(name, [])
            yield repo

    def _salvage(self, name: str, *, first: bool = False) -> bool:
        """Mend what needs nothing from elsewhere. False if the repository was sound."""
        with self._opened(name) as repo:
            found = self._examine(repo)  # it marks the damage, so that no gc deletes anything meanwhile
            if unopened := cannot_open(repo):
                repair_basics(repo, self._from_source("HEAD"))
        with self._opened(name) as repo:
            if unopened and cannot_open(repo):
                return True
            contents = self._examine(repo) if unopened else found
            if first:
                mark_sharers(repo, contents)
                self.forks = sorted({*damaged_alike(repo), *lacking_the_same_lfs(repo, contents.lfs.ids)})
            if found.damage:
                with repo.locked():
                    repo.begin("salvage")
                    remove_staged(repo)
                    repair_shallow(repo)
                    salvage_files(repo, contents.bad_files, self._salvaged)
        return bool(found.damage or found.dangling_symrefs)

    def _try_completing(self, fork: str) -> bool:
        """Complete a fork. False if that fails or leaves damage."""
        try:
            return not self._complete(fork)
        except JobFailure:
            self._context.check()
            return False

    def _complete(self, name: str, *, accept_loss: bool = False) -> list[Damage]:
        """Restore refs, find missing objects and rebuild indexes. Returns the damage that is left."""
        with self._opened(name) as repo:
            if not cannot_open(repo):
                with repo.locked() as held:
                    known = KnownRefs(repo, self._refs_of_source(repo), self._from_source("HEAD"))
                    lacking = self._restore_refs(repo, held, known)
                    if known.has_guessed:
                        with suppress(JobFailure, OSError):  # the examination below says what is wrong
                            keep_nameless(repo)
                    held.begin(Locking.REFS)
                    if accept_loss:
                        lacking = _accept_loss(repo, known)
                    if not (lacking.missing or lacking.bad_refs):
                        _finish(repo, held, lacking)
            found = self._examine(repo)
            if found.lfs.damage and self._lfs.mend(repo, found.lfs, accept_loss=accept_loss):
                found = self._examine(repo)
            return found.damage

    def _examine(self, repo: Repository) -> Examination:
        return examine(repo, full=True, sound_lfs=self._lfs.sound)

    def _complete_lost_work(self, name: str, *, accept_loss: bool) -> bool:
        """Find what is no damage to lack: parts and names of lost branches, and LFS files that never came.

        False if nothing came.
        """
        before, has_named = self._finder.found + self._lfs.found, False
        with self._opened(name) as repo:
            self._finder.find_lost_work(repo)
            note_broken_lost_work(repo)
            look = try_noting_refs(repo, thorough=True)
            if look and self._source:
                has_named = make_lost_refs(repo, look, self._refs_of_source(repo), self._source.label)
            note_missing_refs(repo, None if has_named else look)
            faults = check_lfs(repo, self._lfs.sound, probe=False)
            if self._lfs.mend(repo, faults, accept_loss=accept_loss):
                check_lfs(repo, self._lfs.sound, probe=False)  # for its notes
        return has_named or self._finder.found + self._lfs.found > before

    def _refs_of_source(self, repo: Repository) -> Refs:
        if self._source and repo.name not in self._source_refs:
            self._source_refs[repo.name] = refs_if_related(repo, self._source)
        return self._source_refs.get(repo.name, {})

    def _restore_refs(self, repo: Repository, held: Locks, known: KnownRefs) -> Fsck:
        """Restore refs, and find their objects. Returns what is still lacking."""
        repair_refs = repair_reftable if has_reftable(repo.git_dir) else repair_ref_files
        repo.begin("restore-refs")
        known.note_those_gone_back()
        broken = known.recorded if bad_tables(repo.git_dir) else [*garbled_refs(repo, known), *known.vanished]
        self._finder.find_tips(repo, known.missing_tips(broken))
        held.begin(Locking.REFS)
        repair_refs(repo, known, {})
        if set_strays_aside(repo, known):  # one may have been in a ref's way
            repair_refs(repo, known, {})
        repair_heads(repo)
        if (lacking := self._finder.find_missing(repo)).wanted:
            held.begin(Locking.REFS)
            repair_refs(repo, known, lacking.bad_refs)
            # Never the source's: where a shallow clone ends says nothing of this repository.
            repair_shallow(repo, record.read(repo.git_dir, "shallow"))
            lacking = self._finder.find_missing(repo)
        return lacking

    def _from_source(self, file: str) -> bytes:
        return self._source.file(file) if self._source else b""


def _accept_loss(repo: Repository, known: KnownRefs) -> Fsck:
    """Give up the refs and reflog entries whose objects are nowhere. Returns what is still lacking."""
    if has_reftable(repo.git_dir):
        repair_reftable(repo, known, {}, give_up=True)
    give_up(repo, known)
    lacking = run_fsck(repo, "--connectivity-only")
    if lacking.wanted:
        _drop_broken_reflog_entries(repo)
        lacking = run_fsck(repo, "--connectivity-only")
    return lacking


def _finish(repo: Repository, held: Locks, lacking: Fsck) -> None:
    """Drop what leads nowhere, and write the derived files. The refs must have all their objects."""
    repo.begin("rebuild")
    drop_dangling_alternates(repo)
    set_refs_aside(repo, lacking.dangling_symrefs)
    if lacking.bad_reflogs:
        _drop_broken_reflog_entries(repo)
    for index in repo.survey().packless:  # nothing needs what its pack held
        set_aside(repo.git_dir, (os.path.relpath(index[:-4] + suffix, repo.git_dir) for suffix in SIDECARS))
    if repo.git_dir.endswith("/.git") and not os.path.exists(repo.git_dir + "/index"):
        repo.git.attempt("read-tree", "HEAD")
    _write_indexes(repo, held)


def _write_indexes(repo: Repository, held: Locks) -> None:
    """Write the bitmap, the commit-graph and the lists for dumb HTTP, each if it is wanted."""

    @contextmanager
    def trying() -> Iterator[RepoState]:
        held.begin(Locking.INDEXES)
        try:
            yield RepoState.of(repo)
        except JobFailure:  # Git works without them, and the next gc tries again
            held.clean_up()

    with trying() as state:
        if indexes.lacks_bitmap(state):
            if state.survey.loose:  # a bitmap needs every reachable object in a pack
                pack_together(repo, state, packs_to_absorb(state), with_loose=True)
            indexes.write_bitmap(repo, state.refreshed(repo))
    with trying() as state:
        if state.takes_commit_graph:
            indexes.write_commit_graph(repo, state)
    with trying() as state:
        if state.survey.server_info_written is not None:
            indexes.write_server_info(repo)


def _drop_broken_reflog_entries(repo: Repository) -> None:
    if not (os.path.isdir(repo.git_dir + "/logs") or has_reftable(repo.git_dir)):
        return
    logs = [
        os.path.relpath(f"{folder}/{file}", repo.git_dir)
        for folder, _, files in os.walk(repo.git_dir + "/logs")
        for file in files
    ]
    set_aside(repo.git_dir, logs, keep_in_place=True)
    repo.git.attempt(
        "reflog", "expire", "--stale-fix", "--expire=never", "--expire-unreachable=never", "--all"
    )
    repo.note("reflog", "reflog entries whose commits are nowhere were dropped")
