"""Which LFS files the box names, and whether that is known in full."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gclane.git.formats.pointer import LfsId
from gclane.hosts.gitea.lfs import GiteaLfs
from gclane.hosts.opening import open_found
from gclane.maintenance.integrity.lfs import LFS
from gclane.maintenance.integrity.lost_work import broken_tips
from gclane.maintenance.lfs import RepoLfs
from gclane.queue.kind import Context
from gclane.repo.lfs.pointers import Pointers, find_pointers
from gclane.repo.policy import GcPolicy
from gclane.repo.record.losses import read_losses
from gclane.repo.refs.roots import walk_history
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import is_partial
from gclane.repo.retention.tracking import compare_refs
from gclane.repo.root.names import Repo, matches, name_of
from gclane.repo.root.walk import RootWalk
from gclane.repo.survey import Survey, is_pushing, take_survey
from gclane.util.bulk import scratch_table
from gclane.util.errors import ErrorCode, JobFailure


class NamedFiles:
    """The files that any object of the box names: reachable or not, in limbo, or only like a pointer."""

    def __init__(self, table: sqlite3.Connection, policy: GcPolicy, context: Context) -> None:
        assert policy.root
        self._table, self._policy, self._context = table, policy, context
        walk = RootWalk(policy.root, check=context.check)
        self.repos = walk.named_git_dirs()
        # Why the search is not complete. While there is any, no file goes.
        self.gaps = [f"{name_of(str(error.filename))}: {error.strerror}." for error in walk.unreadable]
        if not self.repos:
            self.gaps.append(f"{name_of(policy.root)} has no repository. Is its disk mounted?")
        self.keeping: dict[str, str] = {}  # the repositories that lose no file, and why
        self.graces: dict[str, float] = {}  # of those whose own is longer than the setting

    def __contains__(self, id: LfsId) -> bool:
        return bool(self._table.execute("SELECT 1 FROM named WHERE file = ?", (id,)).fetchone())

    def search(self, gitea: GiteaLfs | None, *, record: bool) -> None:
        """Search every repository. To `record` what was read makes the next search short."""
        for done, found in enumerate(self.repos):
            self._context.progress("find-pointers", done, len(self.repos))
            try:
                with open_found(found, self._policy, self._context) as repo:
                    survey = repo.survey()
                    _require_whole(repo, survey)
                    with RepoLfs(repo, gitea).pointers() if record else find_pointers(repo) as pointers:
                        self._add(pointers)
                    if why := self._why_keeping(found, repo, survey):
                        self.keeping[found.name] = why
                    elif repo.grace > self._policy.grace:
                        self.graces[found.name] = repo.grace
            except JobFailure as failure:
                self._context.check()
                self.gaps.append(f"{found.name}: {failure}")

    def search_pushes(self) -> None:
        """Add what has been pushed since the search, once the pushes that are running have ended."""
        searched = set(self.repos)
        for found in RootWalk(self._policy.root or "", check=self._context.check).named_git_dirs():
            with suppress(JobFailure, OSError):  # a server, or the next job there, looks again
                is_busy = is_pushing(found.git_dir + "/objects")
                is_new = found not in searched
                if (
                    is_busy
                    or is_new
                    or take_survey(found.git_dir, time.time(), thorough=False).pointers_unseen
                ):
                    with open_found(found, self._policy, self._context) as repo:
                        if is_busy:
                            repo.wait_for_pushes()
                        with find_pointers(repo) as pointers:
                            self._add(pointers)
        self._context.check()

    def _add(self, pointers: Pointers) -> None:
        self._table.executemany("INSERT OR IGNORE INTO named VALUES (?)", zip(pointers.mentioned()))

    def _why_keeping(self, found: Repo, repo: Repository, survey: Survey) -> str | None:
        if found.name.startswith("/"):
            return "it is outside the root"
        if matches(found.name, self._policy.lenders):
            return "the lenders setting lists it"
        if not survey.has_refs:
            return "it has no ref, so it may only keep files for a repository elsewhere"
        return "extensions.preciousObjects is set" if repo.config.precious else repo.config.keeps_everything


@contextmanager
def named_files(policy: GcPolicy, context: Context) -> Iterator[NamedFiles]:
    with scratch_table("named (file PRIMARY KEY)") as table:
        yield NamedFiles(table, policy, context)


def _require_whole(repo: Repository, survey: Survey) -> None:
    """Fail if the repository may have pointers that cannot be seen."""
    if is_partial(survey, repo.config):
        raise JobFailure(ErrorCode.BUSY, "It is a partial clone, so its pointers are not all here.")
    if survey.unindexed or not all(pack.has_index for pack in survey.limbo):
        raise JobFailure(ErrorCode.DAMAGED, "A pack has no index.", "Run gclane gc for it first.")
    look = compare_refs(repo)
    is_marked = any(each.code != LFS for each in survey.health.damage)
    if is_marked or survey.packless or look.damage or not walk_history(repo).trusted().is_complete:
        raise JobFailure(ErrorCode.DAMAGED, "It is damaged.", "Run gclane repair for it first.")
    if look.guard.since:
        remedy = "Restore them, or if they are gone on purpose, run gclane lost for it with --accept."
        raise JobFailure(ErrorCode.DAMAGED, "Its refs are missing.", remedy)
    # No gc of gclane's has taken the objects of a loss that is not on record yet, whatever its age.
    unrecorded = {loss.commit for loss in look.losses} - {
        loss.commit for loss in read_losses(repo.git_dir)[1]
    }
    if broken_tips(repo, look.losses, unrecorded):
        remedy = "Run gclane repair with --from a clone, or wait until that work has expired."
        raise JobFailure(ErrorCode.DAMAGED, "Its lost work lacks objects.", remedy)
