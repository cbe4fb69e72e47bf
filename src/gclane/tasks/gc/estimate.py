"""What a gc would free and how much room it needs, from the repository's files. Starts no Git."""

import zlib
from bisect import bisect
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from gclane.git.formats.ids import FIRST_BYTES, ObjectId
from gclane.git.formats.packindex import PackIndex
from gclane.repo.objects.sets import loose_ids, loose_path
from gclane.repo.survey import FAN_OUTS, Pack, Survey
from gclane.tasks.gc.plan import EMPTY_LIMBO, WRITE_BITMAP, plan
from gclane.tasks.gc.state import GcState
from gclane.util.errors import JobFailure
from gclane.util.fs import read_start, status_of
from gclane.util.usage import Usage

# An object's entries in a pack's two indexes; and in a multi-pack-index with its bitmap.
INDEX_BYTES, BITMAP_BYTES = 32, 45
# Deltas among fewer bytes than this change no figure that anybody reads.
WORTH_SAMPLING = 256 * 1024
# Loose objects that are compared with their larger neighbours, as Git's default window would, and how far.
SAMPLES, WINDOW, COMPARED_BYTES = 12, 10, 128 * 1024
# Fan-outs in which packs are compared for copies. Ids are random, so a sixteenth of them tells.
SAMPLED_FAN_OUTS = range(0, 256, 16)


class Estimate(NamedTuple):
    frees: int  # negative if the repository grows
    room: int  # free bytes that the work needs meanwhile


def estimate(git_dir: str, state: GcState) -> Estimate:
    """What the planned steps would free, and the room that they need.

    Garbage does not count: a gc moves it to limbo, and a later one frees it.
    """
    planned, survey = plan(state), state.survey
    steps = [each.step for each in planned]
    rewritten = {pack for each in planned for pack in each.packs}
    going = [
        *survey.debris,
        *(pack.stem + ".pack" for pack in state.expired_limbo if EMPTY_LIMBO in steps),
    ]
    if state.grace_shortened and not state.protections:
        going += (
            pack.stem + ".pack"
            for pack in state.cruft
            if max(pack.ages or [state.now]) <= state.now - state.grace
        )
    written = _without_copies([pack for pack in rewritten if pack.stem + ".pack" not in going])
    going += (pack.stem + ".pack" for pack in rewritten)
    if survey.loose:
        going += (f"{git_dir}/objects/{name}" for name in FAN_OUTS)
        written += _loose_when_packed(git_dir, survey)
    if WRITE_BITMAP in steps:
        written += BITMAP_BYTES * sum(pack.objects for pack in survey.packs if not pack.in_midx)
    usage = Usage.of(*set(going)) if going else None
    removed = usage.total - usage.linked if usage else 0
    return Estimate(frees=removed - written, room=written)


def _without_copies(packs: list[Pack]) -> int:
    """The bytes of these packs, if each object were in them once."""
    size = sum(pack.size for pack in packs)
    if len(packs) < 2:
        return size
    ids: list[ObjectId] = []
    many = sum(pack.objects for pack in packs) > 256 * len(SAMPLED_FAN_OUTS)
    fan_outs = SAMPLED_FAN_OUTS if many else FIRST_BYTES
    with suppress(JobFailure, OSError):  # damaged, or just repacked
        for pack in packs:
            index = PackIndex.of_any_hash(pack.stem)
            ids += (id for fan_out in fan_outs for id in index.ids(fan_out))
    return size * len(set(ids)) // len(ids) if ids else size


def _loose_when_packed(git_dir: str, survey: Survey) -> int:
    """About how many bytes the loose objects that no pack has yet would take in a pack."""
    files = []
    indexes: list[PackIndex] = []
    with suppress(JobFailure, OSError):
        indexes = [PackIndex.of_any_hash(pack.stem) for pack in survey.packs if not pack.cruft]
    for fan_out in FIRST_BYTES:
        ids = loose_ids(git_dir + "/objects", fan_out)
        for index in indexes:
            with suppress(OSError):
                if ids:
                    ids -= index.holding(fan_out, ids)
        paths = (f"{git_dir}/{loose_path(id)}" for id in ids)
        files += [(status.st_size, path) for path in paths if (status := status_of(path))]
    size = sum(size for size, _ in files)
    share = _share_left_by_deltas(sorted(files)) if size > WORTH_SAMPLING else 1
    return round(size * share) + INDEX_BYTES * len(files)


def _share_left_by_deltas(files: list[tuple[int, str]]) -> float:
    """The share of these files' bytes that deltas would leave, by a sample. `files` is sorted by size."""
    ends = list(accumulate(size for size, _ in files))
    picks = [bisect(ends, ends[-1] * (2 * pick + 1) // (2 * SAMPLES)) for pick in range(SAMPLES)]
    shares = {}
    for at in set(picks):
        own, *larger = (_lines(path) for _, path in files[at : at + 1 + WINDOW])
        new = min((sum(map(len, own - other)) for other in larger), default=sum(map(len, own)))
        shares[at] = (new + 1) / (sum(map(len, own)) + 1)
    return sum(shares[at] for at in picks) / SAMPLES


def _lines(path: str) -> set[bytes]:
    """The lines at the start of a loose object. Empty if it cannot be read."""
    with suppress(OSError, zlib.error):
        return set(
            zlib.decompressobj().decompress(read_start(path, COMPARED_BYTES), COMPARED_BYTES).split(b"\n")
        )
    return set()
