"""The files that make fetches fast. All of them can be made again from the objects."""

import os
from contextlib import suppress

from gclane.errors import ErrorCode
from gclane.git.command import failure, may_pass
from gclane.git.repos import listing
from gclane.maintenance import refs
from gclane.maintenance.files import remove
from gclane.maintenance.packs import drop_midx
from gclane.maintenance.plan import Situation
from gclane.maintenance.survey import graph_files, server_info_files
from gclane.maintenance.work import Work


def write_bitmap(work: Work, situation: Situation) -> None:
    if not situation.survey.packs:
        return
    largest = max(situation.survey.packs, key=lambda pack: (not pack.cruft, pack.size))
    command = ("multi-pack-index", "write", "--bitmap", "--progress", f"--preferred-pack={largest.name}")
    if _tried_in_vain(work, *command):
        drop_midx(work)  # it may name a pack that somebody removed
        if _tried_in_vain(work, *command):
            refs.check_connectivity(work)
            work.note(
                "no-bitmap",
                "the bitmap could not be written, as when a push comes in; the next gc tries again",
            )


def write_commit_graph(work: Work, situation: Situation) -> None:
    command = ("commit-graph", "write", "--reachable", "--split", "--progress")
    if _tried_in_vain(work, *command):
        drop_commit_graph(work)  # it may name a commit that somebody pruned
        with work.room_for(0):
            work.git(*command)
    _touch(*graph_files(work.git_dir))


def drop_commit_graph(work: Work) -> None:
    for path in graph_files(work.git_dir):
        remove(path)
    for name, entry in listing(work.objects + "/info/commit-graphs").items():
        if name.endswith(".graph"):
            remove(entry.path)


def update_server_info(work: Work, situation: Situation) -> None:
    work.git("update-server-info")
    _touch(*server_info_files(work.git_dir))


def _tried_in_vain(work: Work, *command: str) -> bool:
    """Whether Git failed in a way that a fresh start may cure. Other failures are raised."""
    with work.room_for(0):
        finished = work.git.attempt(*command)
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
