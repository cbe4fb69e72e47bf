"""The step that completes a fork which was copied while its parent's files moved."""

import os
from collections.abc import Sequence

from gclane.maintenance.integrity.fsck import run_fsck
from gclane.maintenance.packing.indexes import drop_commit_graph
from gclane.repo import locks
from gclane.repo.objects.limbo import has_index
from gclane.repo.objects.packs import drop_midx, remove_pack
from gclane.repo.objects.sources import Clone, take
from gclane.repo.record.files import RECORD
from gclane.repo.refs.roots import check_connectivity
from gclane.repo.repository import Repository
from gclane.repo.retention.forks import parent_of
from gclane.repo.root.walk import readable_repositories
from gclane.repo.survey import FORK_UNCHECKED, Pack
from gclane.tasks.gc.state import GcState
from gclane.util.fs import listing, remove, status_of


def check_fork(repo: Repository, state: GcState, packs: Sequence[Pack]) -> None:
    """Take from the parent what the fork's own refs reach and lack."""
    locks.clear_inherited(repo.git_dir)
    if not run_fsck(repo, "--connectivity-only").is_clean:
        drop_midx(repo)  # both may name files that were not copied
        drop_commit_graph(repo)
        for name, entry in listing(repo.objects + "/pack").items():
            if name.startswith("pack-") and name.endswith(".pack"):
                has_index(repo, entry.path.removesuffix(".pack"))
        _take_missing(repo)
    remove(f"{repo.git_dir}/{RECORD}/{FORK_UNCHECKED}")
    check_connectivity(repo)
    for index in state.survey.packless:
        if not os.path.exists((stem := index.removesuffix(".idx")) + ".pack"):
            remove_pack(stem)


def _take_missing(repo: Repository) -> None:
    wanted = run_fsck(repo, "--connectivity-only").wanted
    for git_dir in _possible_parents(repo):
        while wanted and take(repo, Clone(git_dir, "its parent"), wanted):
            repo.note("fork-healed", "objects that it missed when it was forked were taken from its parent")
            wanted = run_fsck(repo, "--connectivity-only").wanted
        if not wanted:
            return


def _possible_parents(repo: Repository) -> list[str]:
    """The Git folder of its parent. If that has been renamed, of every repository with the same owner.

    Its owner could read those as well.
    """
    if parent := parent_of(repo):
        return [parent]
    owner = os.stat(repo.git_dir).st_uid
    found = []
    for other in readable_repositories(repo.policy.root):
        if other.git_dir != repo.git_dir and (status := status_of(other.git_dir)) and status.st_uid == owner:
            found.append(other.git_dir)
    return found
