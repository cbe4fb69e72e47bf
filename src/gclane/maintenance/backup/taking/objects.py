"""Adding a repository's objects to its family, and mending a family."""

import os
from collections.abc import Collection, Set

from gclane.git import queries
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId, as_lines
from gclane.git.formats.packindex import PackIndex, is_index_of_pack
from gclane.git.queries import Missing
from gclane.maintenance.backup.family import Family, is_whole
from gclane.repo.objects.checksums import run_verifier
from gclane.util.bulk import in_batches
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import remove

# Lines of a walk that are in memory at one time: some tens of megabytes.
BATCH = 200_000


def add_objects(family: Family, store: Git, source: Git, tips: Set[ObjectId], proven: Set[ObjectId]) -> None:
    """Add what these tips lead to and the family lacks, and prove that it is then all there.

    The family is known to have all that the `proven` tips lead to.
    """
    if not (new := tips - proven):
        return
    to_prove = [*new, *queries.excluding(proven)]
    if not family.is_cut and family.stems():
        _add_lacking(family, store, source, new, _known_commits(store, source, new, proven))
        if is_whole(family, store, to_prove):
            return
    # A commit that the family has may have lost its files there, so now none is taken on trust.
    _add_lacking(family, store, source, new, ())
    if not is_whole(family, store, to_prove):
        raise JobFailure(ErrorCode.CRASHED, "Its objects are not all in the backup after they were copied.")


def _known_commits(store: Git, source: Git, new: Set[ObjectId], proven: Set[ObjectId]) -> set[ObjectId]:
    """Where a walk of the source can stop: at commits that the family has, perhaps from a fork."""
    stops = set(proven) - queries.absent(source, proven)
    walk = queries.commits_with_parents(source, tips=[*new, *queries.excluding(stops)]).required()
    lacking = queries.absent(store, walk)
    for commit, *parents in walk.rows():
        if commit in lacking:
            stops.update(parent for parent in parents if parent not in lacking)
        elif commit in new:
            stops.add(commit)
    return stops


def _add_lacking(
    family: Family, store: Git, source: Git, tips: Set[ObjectId], stops: Collection[ObjectId]
) -> None:
    missing: Missing = "error" if family.missing == "error" else "allow-promisor"
    walk = queries.objects(source, tips=[*tips, *queries.excluding(stops)], paths=True, missing=missing)
    is_empty = not family.stems()
    with open(os.memfd_create("objects"), "w+b") as wanted:
        for lines in in_batches(walk.required().lines(), BATCH):
            ids = [line[: 2 * family.id_length].decode() for line in lines]
            lacking = ids if is_empty else queries.absent(store, ids)
            wanted.writelines(line for id, line in zip(ids, lines, strict=True) if is_empty or id in lacking)
        if wanted.tell():
            wanted.seek(0)
            family.add(store, source, wanted)


def rotten_files(family: Family, store: Git) -> list[str]:
    """The paths of its packs and indexes that do not match their checksums, or that are missing."""
    files = [stem + suffix for stem in family.stems() for suffix in (".pack", ".idx")]
    rotten = (
        {files[int(line)] for line in run_verifier(store.launcher, family.algorithm, "files", files)}
        if files
        else set()
    )
    for stem in family.stems():
        if not os.path.exists(stem + ".idx") or not (
            stem + ".pack" in rotten or is_index_of_pack(stem, family.id_length)
        ):
            rotten.add(stem + ".idx")
    return sorted(rotten)


def mend(family: Family, store: Git) -> None:
    """Keep what can be read of its rotten packs, and set them aside. The box then gives the rest again."""
    folder, rotten = family.folder, rotten_files(family, store)
    for stem in dict.fromkeys(path.rpartition(".")[0] for path in rotten):
        has_lost_pack = stem + ".pack" in rotten
        if stem + ".idx" in rotten:
            folder.set_aside(stem + ".idx")
            has_lost_pack = has_lost_pack or bool(
                store.attempt("index-pack", "--no-rev-index", stem + ".pack").status
            )
        else:
            has_lost_pack = _salvage(family, store, stem) != stem
        if has_lost_pack:
            folder.set_aside(stem + ".pack")
            remove(stem + ".idx")


def _salvage(family: Family, store: Git, stem: str) -> str | None:
    """Write a pack of what a rotten one still gives, and return its stem. That can be the old one's."""
    try:
        _, *lost = run_verifier(store.launcher, family.algorithm, "entries", [stem])
        unreadable = {line.decode().strip() for line in lost}
        readable = [id for id in PackIndex(stem, family.id_length) if id not in unreadable]
        return family.add(store, store, as_lines(readable)) if readable else None
    except JobFailure as failure:  # Git does not open a pack that is cut off
        store.launcher.check()
        if failure.code is ErrorCode.NO_SPACE:
            raise
    return None
