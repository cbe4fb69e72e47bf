"""The files that make fetches fast. All of them can be made again from the objects."""

import os
from collections.abc import Iterable
from contextlib import suppress

from gclane.git.failures import failure, is_transient
from gclane.git.formats.graph import graph_files, graph_ids, graph_layers
from gclane.git.owner import as_root
from gclane.maintenance.packing.choice import BITMAP_COVERAGE, bitmap_coverage
from gclane.maintenance.state import RepoState
from gclane.repo.objects.packs import drop_midx
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.refs.roots import check_connectivity
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import search
from gclane.repo.survey import server_info_files
from gclane.util.errors import ErrorCode
from gclane.util.fs import listing, remove

# More new commits than a busy repository gains between two gcs; their filters take under a second.
EVERYDAY_FILTERS = 2000


def lacks_bitmap(state: RepoState) -> bool:
    """Whether it can have a bitmap, and has none that covers enough."""
    return state.bitmappable and bitmap_coverage(state.survey) < BITMAP_COVERAGE


def write_bitmap(repo: Repository, state: RepoState) -> None:
    """Write a multi-pack-index with a bitmap. If Git fails, drop the old index and try once more."""
    if not state.survey.packs:
        return
    largest = max(state.survey.packs, key=lambda pack: (not pack.cruft, pack.size))
    command = ("multi-pack-index", "write", "--bitmap", "--progress", f"--preferred-pack={largest.name}")
    if _tried_in_vain(repo, *command):
        drop_midx(repo)  # it may name a pack that somebody removed
        if _tried_in_vain(repo, *command):
            check_connectivity(repo)
            repo.note(
                "no-bitmap",
                "the bitmap could not be written, as when a push comes in; the next gc tries again",
            )


def write_commit_graph(repo: Repository, state: RepoState, *, replace: bool = False) -> None:
    """Add a layer for the new commits, or `replace` the chain and give every commit its filter."""
    # Git reuses the filters that are there. Replacing the chain also drops commits that became unreachable.
    split = "--split=replace" if replace else "--split"
    most = -1 if replace else EVERYDAY_FILTERS
    # A partial clone may lack the trees that a filter is computed from.
    filters = ["--no-changed-paths"] if state.partial else ["--changed-paths", f"--max-new-filters={most}"]
    command: tuple[str, ...] = ("commit-graph", "write", "--reachable", split, *filters, "--progress")
    command += ("--expire-time=@1 +0000",)  # Git would remove old layers that a borrower's chain rests on
    if _tried_in_vain(repo, *command):
        drop_commit_graph(repo)  # it may name a commit that somebody pruned
        with repo.room_for(0):
            repo.git(*command)
    _remove_unused_layers(repo)
    _touch(*graph_files(repo.git_dir))


def graph_may_name(repo: Repository, stems: Iterable[str]) -> bool:
    """Whether a commit-graph lists an object of these packs. True too if one is not laid out as expected."""
    objects = ObjectSet.packed(repo, stems)
    layers = listing(repo.objects + "/info/commit-graphs")
    files = [graph_files(repo.git_dir)[0], *(layers[name].path for name in layers if name.endswith(".graph"))]
    try:
        return any(
            not set(ids).isdisjoint(objects.ids(fan_out))
            for path in filter(os.path.lexists, files)
            for fan_out, ids in enumerate(graph_ids(path, repo.config.id_length))
        )
    except ValueError:
        return True


def drop_commit_graph(repo: Repository, *, spare_borrowers: bool = True) -> None:
    for path in graph_files(repo.git_dir):
        remove(path)
    _remove_unused_layers(repo, spare_borrowers=spare_borrowers)


def _remove_unused_layers(repo: Repository, *, spare_borrowers: bool = True) -> None:
    """Remove the graph layers that are not in its chain. To `spare_borrowers` is to keep those in theirs."""
    folder = repo.objects + "/info/commit-graphs"
    unused = {name for name in listing(folder) if name.endswith(".graph")} - set(graph_layers(repo.objects))
    if unused and spare_borrowers:
        for borrower in search(repo).borrowers_of(repo.objects):
            with suppress(OSError), as_root():
                unused -= set(graph_layers(borrower + "/objects"))
    for name in unused:
        remove(f"{folder}/{name}")


def write_server_info(repo: Repository) -> None:
    repo.git("update-server-info")
    _touch(*server_info_files(repo.git_dir))


def _tried_in_vain(repo: Repository, *command: str) -> bool:
    """Run Git, and say whether it failed in a way that a fresh start may cure. Other failures are raised."""
    with repo.room_for(0):
        finished = repo.git.attempt(*command)
    if finished.status == 0:
        return False
    error = failure(f"git {command[0]}", finished)
    if is_transient(finished) or error.code is ErrorCode.BUSY:
        raise error
    return True


def _touch(*paths: str) -> None:
    """Set the mtime of these files to now, where that is allowed.

    Git leaves a file alone when it has nothing to add, but its mtime is how we know that it is current.
    """
    for path in paths:
        with suppress(FileNotFoundError, PermissionError):
            os.utime(path)
