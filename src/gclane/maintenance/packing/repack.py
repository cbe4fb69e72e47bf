"""Moving objects between files. Nothing here deletes an object. The caller judges whether it fits."""

import io
import os
import re
import time
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from gclane.git import queries
from gclane.git.formats.ids import ObjectId, as_lines
from gclane.git.formats.packindex import PackIndex, damaged_pack, read_ages, write_ages
from gclane.maintenance.dating import Unreachable
from gclane.maintenance.packing.deltas import smaller_pack
from gclane.maintenance.space import pack_files, require_no_growth
from gclane.maintenance.state import RepoState
from gclane.repo.objects.packs import (
    VerifiedPacks,
    install,
    installed_name,
    pack_objects,
    pack_within_limit,
    require_sound,
    retire,
    staging,
    unlink_loose,
)
from gclane.repo.objects.sets import ObjectSet, loose_path
from gclane.repo.refs.roots import ROOTS, check_connectivity, extra_tips
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import search
from gclane.repo.root.borrowers import lenders_of
from gclane.repo.survey import FAN_OUTS, Pack, packs_in
from gclane.util.fs import modified
from gclane.util.units import MIB

# Verifying this much of a pack costs about what one second copy of an object does: it is packed again, and
# every clone has to compute afresh the deltas that lean on it.
VERIFIED_PER_COPY = 4 * MIB
# Past this many objects, finding their names here would take more memory than a server should.
MOST_NAMED = 200_000
# Git follows alternates no deeper.
ALTERNATES_DEPTH = 5


def unlink_copies(repo: Repository, state: RepoState) -> None:
    """Remove the loose objects that a verified pack holds."""
    loose = ObjectSet.loose(repo)
    if holders := _holders_of_copies(repo, state, loose, []):
        unlink_loose(repo, loose, VerifiedPacks(repo, holders))


def drop_spare_packs(repo: Repository, state: RepoState, packs: Sequence[Pack]) -> None:
    """Remove those of the packs whose every object other verified packs hold."""
    stems = [pack.stem for pack in packs]
    holders = _holders_of_copies(repo, state, ObjectSet.packed(repo, stems), stems, however_few=True)
    retire(repo, stems, VerifiedPacks(repo, holders))


def _holders_of_copies(
    repo: Repository, state: RepoState, objects: ObjectSet, leaving: list[str], *, however_few: bool = False
) -> list[str]:
    """The packs, other than those `leaving`, that hold enough of the objects to be worth verifying.

    It also raises the mtime of each pack that holds any of them to that of the fresher copies.
    """
    places = [f"{repo.objects}/{name}" for name in FAN_OUTS] + [stem + ".pack" for stem in leaving]
    newest = min(max(map(modified, places)), state.now)
    indexes = {
        pack: PackIndex(pack.stem, repo.config.id_length)
        for pack in state.survey.packs
        if not pack.cruft and pack.stem not in leaving
    }
    copies = dict.fromkeys(indexes, 0)
    for fan_out in objects.fan_outs():
        undecided = [pack for pack in indexes if copies[pack] * VERIFIED_PER_COPY < pack.size]
        if undecided and (ids := set(objects.ids(fan_out))):
            for pack in undecided:
                copies[pack] += len(indexes[pack].holding(fan_out, ids))
    holders = []
    for pack in filter(copies.get, indexes):
        with suppress(PermissionError):
            if modified(pack.stem + ".pack") < newest:  # the pack inherits the grace of the fresher copy
                os.utime(pack.stem + ".pack", (newest, newest))
            if however_few or copies[pack] * VERIFIED_PER_COPY >= pack.size:
                holders.append(pack.stem)
    return holders


def pack_together(repo: Repository, state: RepoState, packs: Sequence[Pack], *, with_loose: bool) -> None:
    """Write one new pack in place of these packs and the loose objects, reachable or not."""
    stems = [pack.stem for pack in packs]
    loose = ObjectSet.loose(repo) if with_loose else ObjectSet([])
    objects = ObjectSet.packed(repo, stems) | loose
    # A push completes its thin pack with copies of the objects that its deltas lean on.
    staying = _holders_of_copies(repo, state, objects, stems) if packs else []
    options: list[str] = []
    ids = objects.without(ObjectSet.packed(repo, staying))
    if objects.count <= MOST_NAMED:
        lines = _with_names(repo, state, ids)
    elif with_loose:
        lines = as_lines(ids)
    else:
        options = ["--stdin-packs"]
        lines = as_lines(pack.name for pack in packs)
    with staging(repo) as prefix, repo.meanwhile(lambda: require_sound(repo, staying)) as verifying:
        written = pack_within_limit(repo, prefix, options, lines)
        verifying.result()
        _require_no_growth(repo, state, written, stems, loose)
        holders = VerifiedPacks(repo, [install(repo, staged) for staged in written] + staying)
    retire(repo, stems, holders)
    if with_loose:
        unlink_loose(repo, loose, holders)


def _with_names(repo: Repository, state: RepoState, ids: Iterable[ObjectId]) -> Iterator[bytes]:
    """The ids as lines for Git, in history's order and with their paths, by which it finds good deltas."""
    wanted = dict.fromkeys(ids)
    # Their commits are nearly always the newest, and asking for those is cheaper than asking for each type.
    newest = queries.commits(repo.git, "--all", f"--max-count={len(wanted)}", use_graph=True)
    commits = filter(wanted.__contains__, newest)
    walk = queries.objects(repo.git, "--no-walk", tips=commits, missing="print", paths=True, use_graph=True)
    for id, path in walk.with_paths():
        if id in wanted:
            del wanted[id]
            yield b"%b %b\n" % (id.encode(), (path or b"")[-200:])  # only the end of a path counts
    is_whole = newest.is_complete and walk.is_complete and not walk.missing()
    if not is_whole and not state.partial:
        check_connectivity(repo)
    yield from as_lines(wanted)


def split_off_cruft(
    repo: Repository,
    state: RepoState,
    sources: Sequence[Pack],
    options: list[str],
    to_beat: int | None = None,
) -> bool:
    """Turn these packs and the loose objects into a pack of the reachable and one of cruft.

    Given a size `to_beat`, deltas are computed afresh, and that is kept if it comes out smaller.
    Returns False if Git has wanted some of the cruft again meanwhile, so that it may be reachable.
    """
    loose = ObjectSet.loose(repo)
    stems = [pack.stem for pack in sources]
    staying = [pack for pack in state.survey.packs if pack.stem not in stems and not pack.cruft]
    borrowed = [pack for folder in _lenders_in_use(repo) for pack in packs_in(folder, state.now)]
    options = [*options, *ROOTS, "--keep-true-parents", "--local", "--honor-pack-keep"]
    options += (f"--keep-pack={pack.name}" for pack in staying if not pack.kept)
    others = [pack.stem for pack in staying + borrowed if not pack.cruft]
    # Neither new pack is installed until both are written, so that a failed attempt leaves nothing.
    with staging(repo) as prefix, staging(repo) as cruft_prefix:
        written = smaller_pack(
            repo,
            to_beat,
            lambda fresh: pack_within_limit(repo, prefix, options + fresh, as_lines(extra_tips(repo))),
        )
        repo.sound.update(written)
        same = [installed_name(repo, staged) for staged in written]  # Git may write the very same pack again
        sources = [pack for pack in sources if pack.stem not in same]
        leftovers = Unreachable(repo, sources, loose)
        lines = io.BytesIO()
        lines.writelines(as_lines(leftovers.find(VerifiedPacks(repo, written + others))))
        ages = leftovers.ages
        if not written and _is_same_cruft(sources, loose, ages):
            return True
        if ages:
            cruft = pack_objects(repo, cruft_prefix, (), [lines.getvalue()], size=0)
            if not cruft or PackIndex(cruft, repo.config.id_length).count != len(ages):
                raise damaged_pack(cruft_prefix, "lacks objects that Git was told to put in it")
            if leftovers.freshened_packs():  # which of its objects was wanted, nobody can tell
                ages = array("I", [int(time.time())]) * len(ages)
            write_ages(cruft, ages, repo.config.id_length)
            written.append(cruft)
        _require_no_growth(repo, state, written, stems, loose)
        held = VerifiedPacks(repo, [install(repo, staged) for staged in written] + others)
    freshened = leftovers.freshened_packs()
    spared = leftovers.freshened_loose()
    retire(repo, [pack.stem for pack in sources if pack.stem not in freshened], held)
    unlink_loose(repo, loose, held, spared)
    return not spared and all(stem in held for stem in freshened)


def _is_same_cruft(sources: Sequence[Pack], loose: ObjectSet, ages: Sequence[int]) -> bool:
    """Whether the leftovers with these ages are just the one cruft pack that they came from."""
    is_one_pack = len(sources) == 1 and sources[0].cruft and not loose.count
    return is_one_pack and bool(ages) and tuple(ages) == read_ages(sources[0].stem)


def _require_no_growth(
    repo: Repository, state: RepoState, staged: list[str], stems: list[str], loose: ObjectSet
) -> None:
    if state.must_not_grow:
        loose_files = (f"{repo.git_dir}/{loose_path(id)}" for id in loose)
        require_no_growth(staged, chain(pack_files(stems), loose_files))


def _lenders_in_use(repo: Repository) -> list[str]:
    """The lenders whose copy of an object can stand in for ours.

    Git must read them, also on behalf of those who borrow from this repository.
    """
    if not (lenders := lenders_of(repo.objects)):
        return []
    if any(
        len(lenders_of(each + "/objects")) > ALTERNATES_DEPTH
        for each in search(repo).borrowers_of(repo.objects)
    ):
        return []
    counted = repo.git("count-objects", "-v", config={"core.quotePath": "false"}).read()
    read_by_git = {
        os.path.realpath(os.path.join(repo.git_dir, os.fsdecode(path)))
        for path in re.findall(rb"(?m)^alternate: (.*)", counted)
    }
    return [lender for lender in lenders if lender in read_by_git]
