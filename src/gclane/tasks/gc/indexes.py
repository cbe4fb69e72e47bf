"""The files that make fetches fast. All of them can be made again from the objects."""

import os
from contextlib import suppress

from gclane.errors import ErrorCode
from gclane.fs import listing, remove
from gclane.git.command import failure, may_pass
from gclane.repo import refs
from gclane.repo.packs import drop_midx
from gclane.repo.repository import Repository
from gclane.repo.survey import graph_files, server_info_files
from gclane.tasks.gc.plan import PlanInput


def write_bitmap(repo: Repository, state: PlanInput) -> None:
    if not state.survey.packs:
        return
    largest = max(state.survey.packs, key=lambda pack: (not pack.cruft, pack.size))
    command = ("multi-pack-index", "write", "--bitmap", "--progress", f"--preferred-pack={largest.name}")
    if _tried_in_vain(repo, *command):
        drop_midx(repo)  # it may name a pack that somebody removed
        if _tried_in_vain(repo, *command):
            refs.check_connectivity(repo)
            repo.note(
                "no-bitmap",
                "the bitmap could not be written, as when a push comes in; the next gc tries again",
            )


def write_commit_graph(repo: Repository, state: PlanInput) -> None:
    command = ("commit-graph", "write", "--reachable", "--split", "--progress")
    if _tried_in_vain(repo, *command):
        drop_commit_graph(repo)  # it may name a commit that somebody pruned
        with repo.room_for(0):
            repo.git(*command)
    _touch(*graph_files(repo.git_dir))


def drop_commit_graph(repo: Repository) -> None:
    for path in graph_files(repo.git_dir):
        remove(path)
    for name, entry in listing(repo.objects + "/info/commit-graphs").items():
        if name.endswith(".graph"):
            remove(entry.path)


def update_server_info(repo: Repository, state: PlanInput) -> None:
    repo.git("update-server-info")
    _touch(*server_info_files(repo.git_dir))


def _tried_in_vain(repo: Repository, *command: str) -> bool:
    """Whether Git failed in a way that a fresh start may cure. Other failures are raised."""
    with repo.room_for(0):
        finished = repo.git.attempt(*command)
    if finished.status == 0:
        return False
    error = failure(f"git {command[0]}", finished)
    if may_pass(finished) or error.code is ErrorCode.BUSY:
        raise error
    return True


def _touch(*paths: str) -> None:
    """Git leaves a file alone when it has nothing to add, but its mtime is how we know that it is current."""
    for path in paths:
        with suppress(FileNotFoundError, PermissionError):
            os.utime(path)
