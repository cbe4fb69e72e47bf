"""Writing packs, and the only code that deletes a pack or a loose object.

The rule: a file goes only when every id in it is in a pack that stays, and that this job wrote or verified.
An erase, which means to lose some, checks the same of all the others.
"""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

from gclane.git.command import NO_GRAPH, Git
from gclane.git.failures import failure
from gclane.git.formats.ids import ObjectId, as_lines
from gclane.git.formats.midx import midx_packs
from gclane.git.formats.packindex import PackIndex, damaged_pack, is_index_of_pack, tail
from gclane.repo.debris import SIDECARS, STAGED
from gclane.repo.objects.checksums import mismatched
from gclane.repo.objects.sets import ObjectSet, loose_path
from gclane.repo.record.files import set_aside
from gclane.repo.repository import Repository
from gclane.repo.survey import FAN_OUTS, is_pushing
from gclane.util.fs import listing, remove, sync_folder

# Unlinking waits on the file system more than on a CPU, so it gains from more workers than cores.
UNLINKERS = 16
# Fewer paths are removed sooner than a process is started.
FEWEST_PER_UNLINKER = 100
# Files between two reports of progress.
UNLINK_BATCH = 40_000


class VerifiedPacks:
    """Packs that stay. Each is verified the first time that something depends on it."""

    def __init__(self, repo: Repository, stems: Iterable[str]) -> None:
        self._repo = repo
        self._indexes = [PackIndex(stem, repo.config.id_length) for stem in stems]
        self._files = {os.path.realpath(index.stem + ".pack") for index in self._indexes}

    def __contains__(self, stem: str) -> bool:
        """Whether a pack is one of these.

        It goes by real path, so that a link to a pack is not taken for a second copy of it.
        """
        return os.path.realpath(stem + ".pack") in self._files

    def lacking(self, objects: ObjectSet) -> Iterator[ObjectId]:
        """Those of the objects that none of these packs holds, sorted."""
        for fan_out in objects.fan_outs():
            yield from sorted(self.unheld(fan_out, objects.ids(fan_out)))

    def unheld(self, fan_out: int, ids: Iterable[ObjectId]) -> set[ObjectId]:
        """Those of the ids, all of one fan-out, that none of these packs holds."""
        rest = set(ids)
        for index in self._indexes:
            if rest and (held := index.holding(fan_out, rest)):
                require_sound(self._repo, [index.stem])
                rest -= held
        return rest


def require_sound(repo: Repository, stems: Iterable[str]) -> None:
    for stem in stems:
        if not is_sound(repo, stem):
            raise damaged_pack(stem, "does not match its checksum")


def is_sound(repo: Repository, stem: str) -> bool:
    """Whether a pack and its index match their checksums on the disk, and belong together."""
    if stem in repo.sound:
        return True
    files = [stem + ".pack", stem + ".idx"]
    if not mismatched(repo, files) and is_index_of_pack(stem, repo.config.id_length):
        repo.sound.add(stem)
    return stem in repo.sound


@contextmanager
def staging(repo: Repository) -> Iterator[str]:
    """A prefix for new packs, in a folder that Git does not read. Whatever is left there is removed.

    Git would rely on a pack that it can see: it drops loose copies, and writes none that a push brings.
    """
    os.mkdir(folder := _staged_path(repo))
    try:
        os.chmod(folder, os.stat(repo.objects + "/pack").st_mode & 0o7777)  # a local clone copies it
        yield folder + "/pack"
    finally:
        remove(folder)


def link_pack(stem: str, twin: str, suffixes: Iterable[str] = (".idx", ".rev", ".pack")) -> list[str]:
    """Hard-link those of a pack's files that it has, and return their suffixes."""
    present = [suffix for suffix in suffixes if os.path.exists(stem + suffix)]
    for suffix in present:
        os.link(stem + suffix, twin + suffix)
    return present


def link_if_possible(stem: str | None, twin: str) -> str | None:
    """Link a fork's pack under a staging prefix. None if there is none, or if it is another owner's."""
    try:
        if stem and ".pack" in link_pack(stem, twin):
            return twin
    except OSError:
        remove_pack(twin)
    return None


def install_link(repo: Repository, link: Callable[[str], None]) -> str:
    """Install the pack that `link` makes at the stem that it is given. Unlike `staging`, it takes no room."""
    staged = _staged_path(repo)
    try:
        link(staged)
        return install(repo, staged)
    finally:
        remove_pack(staged)


def _staged_path(repo: Repository) -> str:
    """A new temporary name in objects/pack, which is made if it is missing."""
    with suppress(FileExistsError):  # Git works without that folder, and a copy may have dropped it
        os.mkdir(repo.objects + "/pack")
        os.chmod(repo.objects + "/pack", os.stat(repo.objects).st_mode & 0o7777)
    return f"{repo.objects}/pack/{STAGED}{os.urandom(4).hex()}"


def remove_staged(repo: Repository) -> None:
    """Remove what a killed job left. The caller holds the gc locks."""
    entries = listing(repo.objects + "/pack")
    remove_temporary(repo, [entries[name].path for name in entries if name.startswith(STAGED)])


def remove_temporary(repo: Repository, paths: Sequence[str]) -> None:
    """Remove leftover files. Git reads a temporary pack that has an index, so that may be the only copy."""
    for stem in (path.removesuffix(".pack") for path in paths if path.endswith(".pack")):
        if os.path.dirname(stem) == repo.objects + "/pack" and os.path.exists(stem + ".idx"):
            _keep_if_needed(repo, stem)
    for path in paths:
        repo.check()
        remove(path)


def _keep_if_needed(repo: Repository, stem: str) -> None:
    """Install a temporary pack unless other packs hold all of it. A damaged one is set aside."""
    if not is_sound(repo, stem):
        below = os.path.relpath(stem, repo.git_dir)
        set_aside(repo.git_dir, [below + ".pack", below + ".idx"])
        return
    retire(repo, [stem], VerifiedPacks(repo, [pack.stem for pack in repo.survey().packs if not pack.cruft]))
    if os.path.exists(stem + ".pack"):
        drop_midx(repo)
        remove(stem + ".mtimes")
        install(repo, stem)


def pack_objects(
    repo: Repository,
    prefix: str,
    options: Iterable[str],
    stdin: Iterable[bytes],
    size: int,
    git: Git | None = None,
) -> str | None:
    """Write one pack of about that size under a staging prefix. Its stem, or None if it would be empty."""
    stems = _write_packs(repo, git or repo.git, prefix, options, stdin, size, size_limit=0)
    return stems[0] if stems else None


def pack_within_limit(
    repo: Repository, prefix: str, options: Iterable[str], stdin: Iterable[bytes], size: int = 0
) -> list[str]:
    """Like `pack_objects`, but it writes several packs if the repository limits their size."""
    return _write_packs(repo, repo.git, prefix, options, stdin, size, size_limit=repo.config.pack_size_limit)


def _write_packs(
    repo: Repository,
    git: Git,
    prefix: str,
    options: Iterable[str],
    stdin: Iterable[bytes],
    size: int,
    size_limit: int,
) -> list[str]:
    with repo.room_for(size):
        written = git(
            *("pack-objects", "--delta-base-offset", "--non-empty", "--progress", *options),
            prefix.removeprefix(repo.git_dir + "/"),  # relative, for the same reason as GIT_DIR
            stdin=stdin,
            config=NO_GRAPH | {"pack.packSizeLimit": str(size_limit)},
        )
    return [f"{prefix}-{checksum}" for checksum in written.read().decode().split()]


def installed_name(repo: Repository, staged: str) -> str:
    """The stem that `install` gives a staged pack."""
    return f"{repo.objects}/pack/pack-{tail(staged + '.pack', repo.config.id_length).hex()}"


def install(repo: Repository, staged: str) -> str:
    """Give a sound pack its real name. The .pack comes last, so it appears whole or not at all."""
    stem = installed_name(repo, staged)
    suffixes = [suffix for suffix in (*SIDECARS, ".pack") if os.path.exists(staged + suffix)]
    # The same name means the same bytes. Keeping the old file keeps it shared with forks.
    if os.path.exists(stem + ".pack") and os.path.exists(stem + ".idx") and is_sound(repo, stem):
        with suppress(PermissionError):
            os.utime(stem + ".pack")
            suffixes = [each for each in suffixes if each == ".mtimes" or not os.path.exists(stem + each)]
    remove(stem + (".bitmap" if ".mtimes" in suffixes else ".mtimes"))
    for suffix in suffixes:
        os.rename(staged + suffix, stem + suffix)
    sync_folder(repo.objects + "/pack")
    repo.sound.add(stem)
    return stem


def _redundant(repo: Repository, stems: Iterable[str], holders: VerifiedPacks) -> list[str]:
    """Those of the packs that hold nothing which the holders lack."""
    indexes = [PackIndex(stem, repo.config.id_length) for stem in stems if stem not in holders]
    for fan_out in repo.checking(ObjectSet(indexes).fan_outs()):
        contents = [index.ids(fan_out) for index in indexes]
        if unheld := holders.unheld(fan_out, chain(*contents)):
            indexes = [index for index, ids in zip(indexes, contents, strict=True) if unheld.isdisjoint(ids)]
    return [index.stem for index in indexes]


def retire(repo: Repository, stems: Iterable[str], holders: VerifiedPacks) -> None:
    """Delete those of the packs that have no .keep, and whose every object the holders have."""
    doomed = _redundant(repo, stems, holders)
    named = midx_packs(repo.objects + "/pack/multi-pack-index")
    if doomed and (not named or any(os.path.basename(stem) + ".idx" in named for stem in doomed)):
        drop_midx(repo)
    for stem in doomed:
        if not os.path.lexists(stem + ".keep"):
            remove_pack(stem)
            repo.sound.discard(stem)


def take_back(repo: Repository, stem: str) -> None:
    """Delete a pack that this job has installed, if verified packs and loose files still hold all of it."""
    others = VerifiedPacks(repo, [pack.stem for pack in repo.survey().packs if pack.stem != stem])
    loose = [loose_path(id) for id in others.lacking(ObjectSet.packed(repo, [stem]))]
    if all(os.path.exists(f"{repo.git_dir}/{file}") for file in loose) and not mismatched(repo, loose):
        drop_midx(repo)
        remove_pack(stem)
        repo.sound.discard(stem)


def remove_pack(stem: str) -> None:
    for suffix in (".pack", *SIDECARS):
        remove(stem + suffix)


def drop_midx(repo: Repository) -> None:
    """Remove the multi-pack-index and its other files, but not its lock."""
    for name, entry in sorted(listing(repo.objects + "/pack").items()):
        if name.startswith("multi-pack-index") and not name.endswith(".lock"):
            remove(entry.path)


def unlink_loose(
    repo: Repository, loose: ObjectSet, holders: VerifiedPacks, spared: Container[ObjectId] = ()
) -> None:
    """Delete the loose objects that the holders have, except the `spared`, and then empty fan-outs."""
    paths: list[bytes] = []
    done = 0
    for fan_out in (fan_outs := loose.fan_outs()):
        ids = loose.ids(fan_out)
        staying = holders.unheld(fan_out, ids)
        paths += as_lines(loose_path(id) for id in ids if id not in staying and id not in spared)
        done += len(ids)
        if paths and (len(paths) >= UNLINK_BATCH or fan_out == fan_outs[-1]):
            share = max(FEWEST_PER_UNLINKER, len(paths) // UNLINKERS + 1)
            finished = repo.launcher.run(["xargs", f"-P{UNLINKERS}", f"-n{share}", "rm", "-f"], paths)
            if finished.status != 0:
                raise failure("Unlinking loose objects", finished)
            paths.clear()
            repo.count(done, loose.count)
    # A push makes a fan-out folder a moment before it moves its objects in.
    if not is_pushing(repo.objects):
        for name in FAN_OUTS.intersection(listing(repo.objects)):
            with suppress(OSError):
                os.rmdir(f"{repo.objects}/{name}")
