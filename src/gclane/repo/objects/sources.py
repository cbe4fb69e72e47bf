"""Where a repair looks for objects: limbo, old packs, other repositories and bundles. None is trusted.

Each only fills a scratch folder. What is taken from there is hashed afresh, and is reached by our own refs.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import BinaryIO, Protocol

from gclane.git import queries
from gclane.git.command import NO_GRAPH, Git
from gclane.git.failures import failure
from gclane.git.formats.ids import ObjectId, as_lines
from gclane.git.formats.refs import LIST_REFS, Refs, parse_listing, parse_refs
from gclane.git.owner import LARGEST_FILE, Owner, acting_as, as_root
from gclane.repo.objects.limbo import has_index
from gclane.repo.objects.packs import install, pack_objects, staging
from gclane.repo.objects.scratch import git_with_objects, scratch_objects
from gclane.repo.repository import Repository
from gclane.repo.root.names import LONGEST_NAME, name_of, resolve
from gclane.util.errors import ErrorCode, JobFailure, NotFound, Refused
from gclane.util.fs import listing, read_start, reading
from gclane.util.units import MIB

# A bundle's header has a line for each ref. This is room for a million.
BUNDLE_HEADER_BYTES = 100 * MIB
_NO_GRAFTS = {"GIT_GRAFT_FILE": os.devnull}


class Source(Protocol):
    """A place from which a repair can take objects."""

    label: str

    def offer(self, repo: Repository, wanted: Collection[ObjectId], scratch: str) -> None:
        """Put packs into the scratch object folder that may hold these objects, and what they lead to."""


class Limbo:
    """The repository's own expired packs."""

    label = "limbo"

    def offer(self, repo: Repository, wanted: Collection[ObjectId], scratch: str) -> None:
        for number, pack in enumerate(repo.survey().limbo):
            if has_index(repo, pack.stem):
                for suffix in (".pack", ".idx"):
                    os.symlink(pack.stem + suffix, f"{scratch}/pack/pack-{number}{suffix}")


class Preserved:
    """The packs that JGit's gc has replaced, and keeps until its next one."""

    label = "preserved packs"

    def offer(self, repo: Repository, wanted: Collection[ObjectId], scratch: str) -> None:
        for number, (name, entry) in enumerate(listing(repo.objects + "/pack/preserved").items()):
            if name.endswith("pack"):
                stem = f"{scratch}/pack/pack-{number}"
                os.symlink(entry.path, stem + ".pack")
                has_index(repo, stem)


class Clone:
    """Another repository on this box. Git runs there as its owner, and only to list and to pack."""

    def __init__(self, git_dir: str, label: str) -> None:
        self.git_dir, self.label = git_dir, label

    def offer(self, repo: Repository, wanted: Collection[ObjectId], scratch: str) -> None:
        with self._git(repo) as git:
            if not (held := sorted(set(wanted) - queries.absent(git, wanted))):
                return
            beyond = _reached_from(git, held)
        # The second try is for a source whose other objects are damaged.
        for ids in (queries.absent(repo.git, {*held, *beyond}), held):
            with open(scratch + "/offered", "w+b", buffering=0) as pack, repo.room_for(0):
                with self._git(repo) as git:
                    packed = git.attempt(
                        "pack-objects", "--stdout", "-q", stdin=as_lines(ids), stdout=pack, config=NO_GRAPH
                    )
                if packed.status == 0:
                    _index(repo, pack, scratch)
                    return
                if (error := failure("git pack-objects", packed)).code is ErrorCode.NO_SPACE:
                    raise error

    def refs(self, repo: Repository) -> Refs:
        with self._git(repo) as git:
            return _as_served(parse_listing(git.attempt(*LIST_REFS).stdout.read())[0])

    def commits(self, repo: Repository) -> set[ObjectId]:
        with self._git(repo) as git:
            return set(queries.commits(git, "--all"))

    def file(self, name: str) -> bytes:
        """The content of a file in its Git folder, up to `LARGEST_FILE` bytes."""
        with as_root(), acting_as(Owner.of(self.git_dir)):
            return read_start(f"{self.git_dir}/{name}", LARGEST_FILE)

    @contextmanager
    def _git(self, repo: Repository) -> Iterator[Git]:
        with as_root():
            launcher = replace(repo.launcher, folder=self.git_dir, check=lambda: check_as_owner(repo))
            yield Git(repo.policy.git, launcher, repo.policy.memory)


class Bundle:
    """A bundle file: lines of refs, an empty line, and a pack. See gitformat-bundle(5)."""

    def __init__(self, path: str) -> None:
        self.label = "the bundle"
        self._path = path
        self._lines: list[bytes] = []
        with reading(path) as file:
            if not re.fullmatch(rb"# v[23] git bundle\n", file.readline(20)):
                raise ValueError("it is neither a repository nor a Git bundle")
            while (line := file.readline(LONGEST_NAME)).strip() and file.tell() < BUNDLE_HEADER_BYTES:
                self._lines.append(line)
            self._pack_at = file.tell()

    def offer(self, repo: Repository, wanted: Collection[ObjectId], scratch: str) -> None:
        with as_root():
            file = open(self._path, "rb", buffering=0)  # noqa: SIM115 (closed below, as the owner again)
        with file, repo.room_for(os.fstat(file.fileno()).st_size):
            file.seek(self._pack_at)
            _index(repo, file, scratch)

    def refs(self, repo: Repository) -> Refs:
        return _as_served(parse_refs(b"".join(self._lines)))

    def commits(self, repo: Repository) -> set[ObjectId]:
        """The commits in the bundle, and those that it builds on."""
        commits = {id.decode() for line in self._lines for id in re.findall(rb"^-([0-9a-f]+)", line)}
        with suppress(JobFailure), scratch_objects(repo) as scratch:
            self.offer(repo, (), scratch)
            both = git_with_objects(repo, repo.objects, scratch)
            commits.update(queries.commits(both, tips=self.refs(repo).values()))
        return commits

    def file(self, name: str) -> bytes:
        return b""


def open_source(path: str) -> Clone | Bundle:
    """The clone or bundle at an absolute path. Raises `Refused` if it cannot be used."""
    try:
        if not os.path.isabs(path):
            raise ValueError("it is not an absolute path on the server's box")
        if os.path.isfile(path):
            return Bundle(path)
        os.listdir(path)
        with suppress(NotFound):
            return Clone(resolve(None, name_of(path)).git_dir, "the clone")
        raise ValueError("it is neither a repository nor a Git bundle")
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise Refused(
            f"{name_of(path)[:200]} cannot be used ({why}). Give a clone or bundle that gclane can read.",
            code="bad-source",
        ) from None


def take(repo: Repository, source: Source, wanted: Collection[ObjectId]) -> int:
    """Install those of the wanted objects that the source has, with what they lead to. How many came."""
    with scratch_objects(repo) as scratch, staging(repo) as prefix:
        source.offer(repo, wanted, scratch)
        if not listing(scratch + "/pack"):
            return 0
        both = git_with_objects(repo, repo.objects, scratch)
        held = set(wanted) - queries.absent(both, wanted)
        ids = queries.absent(repo.git, {*held, *_reached_from(both, held)}) if held else set()
        if not ids:
            return 0
        staged = pack_objects(repo, prefix, options=(), stdin=as_lines(ids), size=0, git=both)
        if not staged:
            return 0
        install(repo, staged)
    return len(ids)


def _reached_from(git: Git, ids: Iterable[ObjectId]) -> list[ObjectId]:
    """The objects that these lead to, as far as their history can be walked."""
    return list(queries.objects(git.with_env(_NO_GRAFTS), tips=ids, missing="allow-any"))


def _index(repo: Repository, pack: BinaryIO, scratch: str) -> None:
    """Store and index a pack in the scratch folder. A thin one is completed from the repository."""
    git_with_objects(repo, scratch, repo.objects)("index-pack", "--stdin", "--fix-thin", stdin=pack)


def check_as_owner(repo: Repository) -> None:
    with acting_as(Owner.of(repo.git_dir)):
        repo.check()


def _as_served(refs: Refs) -> Refs:
    """A source's refs, by the names that they have on the server."""
    remote = "refs/remotes/origin/"
    branches = {
        "refs/heads/" + name.removeprefix(remote): id
        for name, id in refs.items()
        if name.startswith(remote) and name != remote + "HEAD"
    }
    if not branches:
        return refs
    return branches | {name: id for name, id in refs.items() if name.startswith("refs/tags/")}
