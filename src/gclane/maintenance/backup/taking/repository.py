"""Saving repositories: the refs first, then the objects that they lead to, then the other files."""

import hashlib
import os
import re
import stat
import time
from collections import defaultdict
from contextlib import suppress
from functools import cached_property, partial

from gclane.git import queries
from gclane.git.formats.ids import ObjectId, is_id
from gclane.git.formats.packindex import HASHES
from gclane.git.formats.refs import LIST_REFS, parse_listing
from gclane.git.formats.reftable import has_reftable
from gclane.git.owner import Owner, acting_as
from gclane.hosts.gitea.lfs import GiteaLfs
from gclane.hosts.opening import open_repository
from gclane.maintenance.backup.family import PARTIAL, SHALLOW, Family
from gclane.maintenance.backup.folder import BackupFolder, FileId
from gclane.maintenance.backup.snapshots import (
    Saved,
    State,
    identity_of,
    read_rows,
    read_state,
    readable_snapshots,
)
from gclane.maintenance.backup.taking.files import FileSaver, LfsPart
from gclane.maintenance.backup.taking.lfs import MissingFiles
from gclane.maintenance.backup.taking.objects import add_objects, mend
from gclane.maintenance.backup.trees import is_fresh, walk_tree
from gclane.maintenance.backup.turns import Turns
from gclane.maintenance.integrity.lfs import LFS
from gclane.maintenance.integrity.skeleton import broken_skeleton
from gclane.maintenance.lfs import RepoLfs
from gclane.repo.record.files import RECORD
from gclane.repo.record.health import read_health
from gclane.repo.refs.cited import CITED, cited_tips
from gclane.repo.refs.history import whole_tips
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import is_partial
from gclane.repo.retention.missing_refs import all_commits
from gclane.repo.retention.tracking import try_noting_refs
from gclane.repo.root.names import Repo
from gclane.settings import Settings
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import modified, read_or_empty

LFS_STORE = "lfs/objects"
_FOLLOWED = ("lfs", LFS_STORE, "refs", "packed-refs", "reftable")
# Saved as the state, and not as files.
_REFS = ("HEAD", "refs", "packed-refs", "reftable")
# Objects are saved apart. The rest would name objects that are not saved, or belongs to a process.
_NOT_SAVED = re.compile(
    r"objects|logs|worktrees|modules|index|gclane.*|gc\.(pid|log).*|[A-Z_]+_HEAD|[^/]*\.lock|lfs/(?!objects$)[^/]*"
)


class RepoSaver:
    """Saves the repositories of one backup."""

    def __init__(
        self, folder: BackupFolder, settings: Settings, job: Turns, files: FileSaver, gitea: GiteaLfs | None
    ) -> None:
        self._folder, self._settings, self._job = folder, settings, job
        self._files, self._gitea = files, gitea
        self._epochs: dict[str, str] = {}  # by family
        # By family and epoch: a tip that this backup has proven to be whole there, where forks' walks stop.
        self._proven: dict[tuple[str, str], ObjectId] = {}
        self._missing = MissingFiles(settings, job, gitea)

    def is_unchanged(self, found: Repo, old: Saved) -> bool:
        """Whether its last state still stands. It starts no Git."""
        if old.family not in self._epochs:
            self._epochs[old.family] = Family(self._folder, old.family).epoch()
        if old.epoch != self._epochs[old.family] or not old.stamp:
            return False
        with suppress(OSError), acting_as(Owner.of(found.git_dir)):
            return not read_health(found.git_dir).damage and old.stamp == _stamp(found.git_dir)
        return False

    def save(self, name: str, old: Saved | None) -> Saved:
        """Save a repository's present state. `FileSaver.troubles` then has the files that were left out."""
        with self._job.turn(), open_repository(name, self._settings, self._job) as repo:
            started, identity, stamp = time.time(), identity_of(repo.git_dir), _stamp(repo.git_dir)
            has_lfs_damage = _require_undamaged(repo)
            state = self._state_of(repo)
            family = Family(self._folder, _family_name(repo, state, old))
            epoch = self._add_objects(repo, family, state, old)
            walked = walk_tree(repo.git_dir, _is_no_file, self._files.unreadable, _FOLLOWED)
            lfs = LfsPart(LFS_STORE, partial(self._missing.has, name))
            files = self._files.save(repo.git_dir, walked, old and old.files, lfs)
            if has_lfs_damage:
                self._files.troubles.setdefault(LFS_STORE, "some LFS files are damaged; run gclane repair")
            refs = self._folder.add(state.lines(), twice=True)
            _note_lfs_files(repo, self._gitea)
        stamp = "" if self._files.troubles else stamp
        return Saved(name, family.name, refs, files, round(started, 3), epoch, identity, stamp)

    def _state_of(self, repo: Repository) -> State:
        git_dir = repo.git_dir
        refs, symbolic = parse_listing(repo.git(*LIST_REFS).read())
        head = repo.git.attempt("symbolic-ref", "--quiet", "HEAD")
        if head.status:
            refs["HEAD"] = repo.git("rev-parse", "--verify", "HEAD").read().decode().strip()
        else:
            symbolic["HEAD"] = os.fsdecode(head.stdout.read()).strip()
        # If the host cannot say which commits it cites, it may be any.
        cited = (
            whole_tips(repo, all_commits(repo) - set(queries.commits(repo.git, "--all")))
            if repo.why_cited_unknown
            else []
        )
        layout = {"reftable": has_reftable(git_dir), "work-tree": git_dir.endswith("/.git")}
        return State(
            refs,
            symbolic,
            cited=list({*cited, *cited_tips(repo)}),
            shallow=list(filter(is_id, os.fsdecode(read_or_empty(git_dir + "/shallow")).split())),
            lfs=self._gitea.ids_of(git_dir) if self._gitea else [],
            layout=[word for word, applies in layout.items() if applies],
        )

    def _add_objects(self, repo: Repository, family: Family, state: State, old: Saved | None) -> str:
        """Add all that the state needs to the family. Returns the epoch in which that was proven."""
        source = repo.git.with_env({"GIT_GRAFT_FILE": os.devnull})
        with family.git(self._settings, self._job, state.shallow) as store:
            if not (epoch := family.epoch()):
                family.create()
                mend(family, store)
                family.record(epoch := os.urandom(4).hex())
            self._epochs[family.name] = epoch
            proven = set[ObjectId]()
            is_same_family = old and old.family == family.name
            if old and is_same_family and old.epoch == epoch and not family.is_cut:
                with suppress(JobFailure):
                    proven = read_state(self._folder, old.refs).tips
            if not family.is_cut and (common := self._proven.get((family.name, epoch))):
                proven.add(common)
            before = family.packs()
            add_objects(family, store, source, state.tips, proven)
            if old and is_same_family and old.epoch != epoch:
                with acting_as(Owner.of(repo.git_dir)):
                    earlier = whole_tips(repo, self._earlier_tips(family))
                add_objects(family, store, source, set(earlier), state.tips)
            if family.packs() != before:
                family.record(epoch)
        if state.head:
            self._proven.setdefault((family.name, epoch), state.head)
        return epoch

    def _earlier_tips(self, family: Family) -> set[ObjectId]:
        """The tips of all the family's saved states, which a mended family may lack objects of."""
        tips = set[ObjectId]()
        for id in self._states[family.name]:
            with suppress(JobFailure):
                tips |= read_state(self._folder, id).tips
        return tips

    @cached_property
    def _states(self) -> defaultdict[str, set[FileId]]:
        states = defaultdict[str, set[FileId]](set)
        for snapshot in readable_snapshots(self._folder):
            with suppress(JobFailure):
                for row in read_rows(self._folder, snapshot).values():
                    states[row.family].add(row.refs)
        return states


def _require_undamaged(repo: Repository) -> bool:
    """Fail if its refs or objects cannot be trusted. Returns whether it has damaged LFS files."""
    look = try_noting_refs(repo)
    known = read_health(repo.git_dir).damage
    damage = [*broken_skeleton(repo.git_dir), *(look.damage if look else ()), *known]
    if found := next((each for each in damage if each.code != LFS), None):
        raise JobFailure(ErrorCode.DAMAGED, f"It is damaged: {found.message}", "Run gclane repair for it.")
    return bool(damage)


def _note_lfs_files(repo: Repository, gitea: GiteaLfs | None) -> None:
    """Record which files its own store has, so that check misses one that goes while it is still saved."""
    if os.path.isdir(f"{repo.git_dir}/{LFS_STORE}"):
        with suppress(JobFailure), RepoLfs(repo, gitea).pointers():
            pass


def _family_name(repo: Repository, state: State, old: Saved | None) -> str:
    algorithm = HASHES[repo.config.id_length]
    ending = (SHALLOW if state.shallow else "") + (PARTIAL if is_partial(repo.survey(), repo.config) else "")
    if old and re.fullmatch(f"{algorithm}-[0-9a-f]+{ending}", old.family):
        return old.family
    tips = [state.head] if state.head else state.tips
    roots = list(queries.commits(repo.git, "--max-parents=0", tips=tips, use_graph=True))
    return f"{algorithm}-{roots[-1][:16] if roots else 'empty'}{ending}"


def _is_no_file(path: str) -> bool:
    return path in _REFS or bool(_NOT_SAVED.fullmatch(path))


def _stamp(git_dir: str) -> str:
    """A digest that changes with its refs and saved files. Empty if a change could leave it as it is."""
    digest, errors = hashlib.sha256(str(modified(f"{git_dir}/{RECORD}/{CITED}")).encode()), []
    walked = walk_tree(
        git_dir,
        lambda path: bool(_NOT_SAVED.fullmatch(path)),
        lambda _, error: errors.append(error),
        _FOLLOWED,
    )
    for path, status in walked:
        is_folder = stat.S_ISDIR(status.st_mode)
        if not is_folder and is_fresh(status):
            return ""
        seen = (
            (status.st_mode, status.st_uid, status.st_gid)
            if is_folder
            else (status.st_size, status.st_ctime_ns)
        )
        digest.update(ascii((path, seen)).encode())
    return "" if errors else digest.hexdigest()[:16]
