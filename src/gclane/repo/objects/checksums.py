"""Listing a repository's checksummed files, and finding those that no longer match."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gclane.git.failures import failure
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.packindex import HASHES
from gclane.git.owner import Owner
from gclane.git.process import Launcher
from gclane.repo.objects import verifier
from gclane.repo.repository import Repository
from gclane.repo.survey import FAN_OUTS, LOOSE_NAME
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import listing
from gclane.util.units import MIB

# So little is read here, since that is over before a Python of its own would have started.
FEW_FILES, FEW_BYTES = 30, 8 * MIB
_CHECKSUMMED = re.compile(r"[^.].*\.(pack|idx|rev|bitmap|mtimes|graph)|multi-pack-index|commit-graph")
_FOLDERS = ("pack", "pack/multi-pack-index.d", "info", "info/commit-graphs")


def loose_files(repo: Repository, objects: str = "objects") -> Iterator[str]:
    """The paths of the loose objects: below the Git folder, or absolute if `objects` is."""
    folder = os.path.join(repo.git_dir, objects)
    for fan_out in sorted(FAN_OUTS.intersection(listing(folder))):
        names = filter(LOOSE_NAME.fullmatch, listing(f"{folder}/{fan_out}"))
        yield from (f"{objects}/{fan_out}/{name}" for name in names)


def checksummed_files(repo: Repository, objects: str = "objects") -> list[str]:
    """The files that have a checksum, as paths below the Git folder, or absolute for a lender's `objects`.

    Loose objects come first, so that none is missed as it is packed.
    """
    files = list(loose_files(repo, objects))
    for folder in _FOLDERS:
        names = filter(_CHECKSUMMED.fullmatch, listing(os.path.join(repo.git_dir, objects, folder)))
        files += (f"{objects}/{folder}/{name}" for name in sorted(names) if not name.startswith("tmp_"))
    return files


def mismatched(repo: Repository, files: Sequence[str]) -> list[str]:
    """Those of the files that do not match their checksums."""
    if len(files) <= FEW_FILES:
        paths = {file: os.path.join(repo.git_dir, file) for file in files}
        with suppress(OSError):  # the verifier knows what to make of that
            if sum(map(os.path.getsize, paths.values())) <= FEW_BYTES:
                return [
                    file
                    for file in files
                    if not verifier.is_sound(paths[file], HASHES[repo.config.id_length])
                ]
    return [files[int(number)] for number in _run_verifier(repo, "files", files)]


def unreadable_ids(repo: Repository, stem: str) -> tuple[set[ObjectId], int]:
    """The ids that a damaged pack has lost, and the offset at which the rest end. Its index must be sound."""
    end, *lost = _run_verifier(repo, "entries", [stem])
    return {line.decode().strip() for line in lost}, int(end)


def loose_id(file: str) -> ObjectId:
    """The id of the loose object at this path."""
    return "".join(file.split("/")[-2:])


def _run_verifier(repo: Repository, mode: str, paths: Iterable[str]) -> Iterable[bytes]:
    return run_verifier(repo.launcher, HASHES[repo.config.id_length], mode, paths)


def run_verifier(launcher: Launcher, algorithm: str, mode: str, paths: Iterable[str]) -> Iterable[bytes]:
    """Run verifier.py on these paths as the owner of the launcher's folder, and return its lines."""
    owner = Owner.of(launcher.folder)
    ids = " ".join(map(str, (owner.uid, owner.gid, *owner.groups)))
    lines = (os.fsencode(path) + b"\0" for path in paths)
    finished = launcher.run_python(Path(verifier.__file__), ids, algorithm, mode, stdin=lines)
    if finished.status != 0:  # it could not read, which says nothing of what is there
        error = failure("Reading the files", finished)
        raise JobFailure(ErrorCode.CRASHED, error.cause, "" if error.may_be_damage else error.remedy)
    return finished.stdout
