"""The commit-graph and its chain of layers; see gitformat-commit-graph(5)."""

import os
import struct
from collections.abc import Iterator
from itertools import pairwise

from gclane.git.formats.ids import ObjectId, split_ids
from gclane.util.fs import read_or_empty, read_start, reading


def graph_files(git_dir: str) -> tuple[str, str]:
    """The paths of the single commit-graph file and of the chain file."""
    return f"{git_dir}/objects/info/commit-graph", f"{git_dir}/objects/info/commit-graphs/commit-graph-chain"


def graph_layers(objects: str) -> list[str]:
    """The names of the files in an object folder's commit-graph chain. A borrower's may be its lender's."""
    chain = read_or_empty(objects + "/info/commit-graphs/commit-graph-chain").replace(b"\0", b"?")
    return [f"graph-{os.fsdecode(line[:100])}.graph" for line in chain.splitlines()]


def graph_ids(path: str, id_length: int) -> Iterator[list[ObjectId]]:
    """The commits in one file, a fan-out at a time. Raises ValueError if it is laid out otherwise."""
    header = read_start(path, 44).ljust(44)
    fan_out_chunk, fan_outs_at, id_chunk, ids_at, end = struct.unpack(">8x4sQ4sQ4xQ", header)
    table = read_start(path, min(fan_outs_at, 1024) + 1024)[-1024:].ljust(1024)
    bounds = [0, *struct.unpack(">256I", table)]
    has_chunks = (fan_out_chunk, id_chunk) == (b"OIDF", b"OIDL")
    if not has_chunks or end - ids_at != bounds[-1] * id_length or bounds != sorted(bounds):
        raise ValueError(path)
    with reading(path) as file:
        file.seek(ids_at)
        for start, stop in pairwise(bounds):
            yield split_ids(file.read((stop - start) * id_length), id_length)
