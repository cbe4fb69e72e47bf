"""The files that make fetches fast. All of them can be made again from the objects."""

import os
import struct
from collections.abc import Iterable
from contextlib import suppress

from gclane.errors import ErrorCode
from gclane.fs import head, listing, reading, remove
from gclane.git.command import failure, may_pass
from gclane.git.owner import acting_as
from gclane.repo import refs
from gclane.repo.keeping import search
from gclane.repo.packindex import PackIndex
from gclane.repo.packs import drop_midx
from gclane.repo.repository import Repository
from gclane.repo.survey import graph_files, graph_layers, server_info_files
from gclane.tasks.gc.plan import PlanInput

# More new commits than a busy repository gains between two gcs; their filters take under a second.
EVERYDAY_FILTERS = 2000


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
    # Git reuses the filters that are there. Replacing the chain also drops commits that became unreachable.
    split, most = ("--split=replace", -1) if state.rewrites_graph else ("--split", EVERYDAY_FILTERS)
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
    """False only if no commit-graph lists an object of these packs; see gitformat-commit-graph(5)."""
    length = repo.config.id_length
    indexes = [PackIndex(stem, length) for stem in stems]
    layers = [
        entry.path
        for name, entry in listing(repo.objects + "/info/commit-graphs").items()
        if name.endswith(".graph")
    ]
    for path in filter(os.path.lexists, [graph_files(repo.git_dir)[0], *layers]):
        header = head(path, 44).ljust(44)
        fan_out_chunk, fan_outs_at, id_chunk, ids_at, end = struct.unpack(">8x4sQ4sQ4xQ", header)
        bounds = [0, *struct.unpack(">256I", head(path, min(fan_outs_at, 1024) + 1024)[-1024:].ljust(1024))]
        if (fan_out_chunk, id_chunk, end - ids_at) != (
            b"OIDF",
            b"OIDL",
            bounds[-1] * length,
        ) or bounds != sorted(bounds):
            return True
        with reading(path) as file:
            file.seek(ids_at)
            for fan_out in range(256):
                table = file.read((bounds[fan_out + 1] - bounds[fan_out]) * length)
                ids = {table[at : at + length] for at in range(0, len(table), length)}
                if any(not ids.isdisjoint(index.ids(fan_out)) for index in indexes):
                    return True
    return False


def drop_commit_graph(repo: Repository, *, spare_borrowers: bool = True) -> None:
    for path in graph_files(repo.git_dir):
        remove(path)
    _remove_unused_layers(repo, spare_borrowers=spare_borrowers)


def _remove_unused_layers(repo: Repository, *, spare_borrowers: bool = True) -> None:
    folder = repo.objects + "/info/commit-graphs"
    unused = {name for name in listing(folder) if name.endswith(".graph")} - set(graph_layers(repo.objects))
    if unused and spare_borrowers:
        for borrower in search(repo).borrowers_of(repo.objects):
            with suppress(OSError), acting_as(None):
                unused -= set(graph_layers(borrower + "/objects"))
    for name in unused:
        remove(f"{folder}/{name}")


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
