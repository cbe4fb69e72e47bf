"""The step that completes a fork which was copied while its parent's files moved."""

import os

from gclane.fs import listing, remove, status_of
from gclane.repo import locks, packs, refs
from gclane.repo.forks import parent_of
from gclane.repo.fsck import run_fsck
from gclane.repo.limbo import has_index
from gclane.repo.names import discover
from gclane.repo.record import RECORD
from gclane.repo.repository import Repository
from gclane.repo.sources import Clone, take
from gclane.repo.survey import FORK_UNCHECKED
from gclane.tasks.gc.indexes import drop_commit_graph
from gclane.tasks.gc.plan import PlanInput


def check_fork(repo: Repository, state: PlanInput) -> None:
    """Take from the parent what the fork's own refs reach and lack."""
    locks.clear_inherited(repo.git_dir)
    if not run_fsck(repo, "--connectivity-only").is_clean:
        packs.drop_midx(repo)  # both may name files that were not copied
        drop_commit_graph(repo)
        for name, entry in listing(repo.objects + "/pack").items():
            if name.startswith("pack-") and name.endswith(".pack"):
                has_index(repo, entry.path.removesuffix(".pack"))
        _take_missing(repo)
    remove(f"{repo.git_dir}/{RECORD}/{FORK_UNCHECKED}")
    refs.check_connectivity(repo)
    for index in state.survey.packless:
        if not os.path.exists((stem := index.removesuffix(".idx")) + ".pack"):
            packs.remove_pack(stem)


def _take_missing(repo: Repository) -> None:
    wanted = run_fsck(repo, "--connectivity-only").wanted
    for git_dir in _possible_parents(repo):
        while wanted and take(repo, Clone(git_dir, "its parent"), wanted):
            repo.note("fork-healed", "objects that it missed when it was forked were taken from its parent")
            wanted = run_fsck(repo, "--connectivity-only").wanted
        if not wanted:
            return


def _possible_parents(repo: Repository) -> list[str]:
    """If its parent has been renamed, any repository that its owner could read as well."""
    if parent := parent_of(repo):
        return [parent]
    owner, found = os.stat(repo.git_dir).st_uid, list[str]()
    for other in discover(repo.policy.root, lambda error: None) if repo.policy.root else ():
        if other.git_dir != repo.git_dir and (status := status_of(other.git_dir)) and status.st_uid == owner:
            found.append(other.git_dir)
    return found
