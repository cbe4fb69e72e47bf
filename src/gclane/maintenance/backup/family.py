"""The objects of a repository and its forks, as one bare repository of the backup."""

import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gclane.git import queries
from gclane.git.command import NO_GRAPH, Git
from gclane.git.failures import failure
from gclane.git.formats.ids import ObjectId, as_lines
from gclane.git.owner import as_root
from gclane.git.process import Launcher, Supervisor
from gclane.git.queries import Missing
from gclane.maintenance.backup.folder import BackupFolder
from gclane.repo.policy import GcPolicy
from gclane.util.fs import listing, read_start, remove, sync_folder
from gclane.util.units import MIB

SHALLOW, PARTIAL = "-shallow", "-partial"
# The packs that it must have, and its epoch. A name and a size for each of a year's packs are far smaller.
MANIFEST, MANIFEST_BYTES = "packs.json", 10 * MIB


class Family:
    """Its name is the hash, then a root commit. Shallow and partial clones get families of their own.

    Its epoch changes whenever objects may have been lost, so that what was proven before counts no more.
    """

    def __init__(self, folder: BackupFolder, name: str) -> None:
        self.folder, self.name = folder, name
        self.path = f"{folder.path}/families/{name}.git"
        self.algorithm = name.partition("-")[0]
        self.id_length = 32 if self.algorithm == "sha256" else 20
        self.is_cut = SHALLOW in name or PARTIAL in name
        self.missing: Missing = "allow-any" if PARTIAL in name else "error"

    def packs(self) -> dict[str, int]:
        """The sizes of its packs and indexes, by their file names."""
        with as_root():
            files = listing(self.path + "/objects/pack")
            return {
                name: files[name].stat().st_size for name in sorted(files) if name.endswith((".pack", ".idx"))
            }

    def stems(self) -> list[str]:
        return [f"{self.path}/objects/pack/{name[:-5]}" for name in self.packs() if name.endswith(".pack")]

    def epoch(self) -> str:
        """Empty if it is new, lacks a pack, or was found damaged."""
        with as_root(), suppress(ValueError, KeyError, TypeError, AttributeError):
            manifest = json.loads(read_start(f"{self.path}/{MANIFEST}", MANIFEST_BYTES))
            if manifest["packs"].items() <= self.packs().items() and manifest["epoch"].isalnum():
                return str(manifest["epoch"])
        return ""

    def record(self, epoch: str, without: Collection[str] = ()) -> None:
        """Write the manifest: for the packs that are there, less those stems that are about to go."""
        going = set(map(os.path.basename, without))
        packs = {name: size for name, size in self.packs().items() if name.partition(".")[0] not in going}
        with as_root():
            content = json.dumps({"epoch": epoch, "packs": packs}).encode()
            self.folder.write(f"families/{self.name}.git/{MANIFEST}", content)

    def distrust(self) -> None:
        remove(f"{self.path}/{MANIFEST}")

    def create(self) -> None:
        with as_root():
            _make_git_dir(self.path, self.algorithm)
            for below in ("/objects", "", "/.."):
                sync_folder(self.path + below)

    @contextmanager
    def git(self, policy: GcPolicy, job: Supervisor, shallow: Collection[ObjectId] = ()) -> Iterator[Git]:
        """A Git that sees its objects, with gclane's own rights. No config of the backup's is read."""
        with as_root(), tempfile.TemporaryDirectory(prefix="gclane-", dir="/dev/shm") as git_dir:
            _make_git_dir(git_dir, self.algorithm)
            os.rmdir(git_dir + "/objects/pack")
            os.symlink(self.path + "/objects/pack", git_dir + "/objects/pack")
            if shallow:
                Path(git_dir, "shallow").write_bytes(b"".join(as_lines(shallow)))
            launcher = Launcher.for_job(git_dir, job, patience=policy.patience)
            yield Git(policy.git, launcher, policy.memory)

    def add(self, store: Git, source: Git, ids: Iterable[bytes]) -> str:
        """Have `source` pack these lines of ids, and install that pack. Returns its stem."""
        draft = self.folder.new_path()
        try:
            checksum = write_pack(source, store, draft, ids)
            stem = f"{self.path}/objects/pack/pack-{checksum}"
            for suffix in (".idx", ".pack"):
                self.folder.install(draft + suffix, stem + suffix)
        finally:
            for suffix in (".idx", ".pack"):
                remove(draft + suffix)
        return stem


def write_pack(source: Git, indexer: Git, stem: str, stdin: Iterable[bytes], *options: str) -> str:
    """Write a pack and its index, for which every object is hashed afresh. Returns its checksum."""
    with open(stem + ".pack", "x+b", buffering=0) as pack:
        arguments = ("pack-objects", "--stdout", "--delta-base-offset", "-q", *options)
        packed = source.attempt(*arguments, stdin=stdin, stdout=pack, config=NO_GRAPH)
    if packed.status:
        raise failure("git pack-objects", packed)
    return indexer("index-pack", "--no-rev-index", stem + ".pack").read().decode().strip()


def is_whole(family: Family, store: Git, tips: Iterable[str]) -> bool:
    """Whether the family has all that these tips lead to."""
    return queries.connectivity(store, tips=tips, missing=family.missing).trusted().is_complete


def _make_git_dir(path: str, algorithm: str) -> None:
    for below in ("refs", "objects/pack"):
        os.makedirs(f"{path}/{below}", 0o700, exist_ok=True)
    Path(path, "HEAD").write_text("ref: refs/heads/main\n")
    Path(path, "config").write_text(
        "[core]\n\trepositoryformatversion = 1\n\tbare = true\n"
        f"[extensions]\n\tobjectformat = {algorithm}\n\tpreciousObjects = true\n"
    )
