"""Where a repair looks for objects: limbo, old packs, other repositories and bundles. None is trusted.

Each only fills a scratch folder. What is taken from there is hashed afresh, and is reached by our own refs.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import BinaryIO, Protocol

from gclane.errors import ErrorCode, JobFailure, NotFound, Refused
from gclane.fs import head, listing, reading
from gclane.git.command import NO_GRAPH, Git, failure
from gclane.git.owner import LARGEST_FILE, Owner, acting_as
from gclane.repo.limbo import has_index
from gclane.repo.names import LONGEST_NAME, name_of, resolve
from gclane.repo.packs import install, pack_objects, staging
from gclane.repo.refs import absent
from gclane.repo.repository import Repository
from gclane.repo.scratch import object_env, scratch_objects
from gclane.units import MIB

# A bundle's header has a line for each ref. This is room for a million.
BUNDLE_HEADER_BYTES = 100 * MIB
_NO_GRAFTS = {"GIT_GRAFT_FILE": os.devnull}


class Source(Protocol):
    label: str

    def offer(self, repo: Repository, wanted: Collection[bytes], scratch: str) -> None:
        """Put packs into the scratch object folder that may hold these objects, and what they lead to."""


class Limbo:
    label = "limbo"

    def offer(self, repo: Repository, wanted: Collection[bytes], scratch: str) -> None:
        for number, pack in enumerate(repo.survey().limbo):
            for suffix in (".pack", ".idx") if has_index(repo, pack.stem) else ():
                os.symlink(pack.stem + suffix, f"{scratch}/pack/pack-{number}{suffix}")


class Preserved:
    """The packs that JGit's gc has replaced, and keeps until its next one."""

    label = "preserved packs"

    def offer(self, repo: Repository, wanted: Collection[bytes], scratch: str) -> None:
        for number, (name, entry) in enumerate(listing(repo.objects + "/pack/preserved").items()):
            if name.endswith("pack"):
                os.symlink(entry.path, (stem := f"{scratch}/pack/pack-{number}") + ".pack")
                has_index(repo, stem)


class Clone:
    """Git runs there as that repository's owner, and only to list and to pack."""

    def __init__(self, git_dir: str, label: str) -> None:
        self.git_dir, self.label = git_dir, label

    def offer(self, repo: Repository, wanted: Collection[bytes], scratch: str) -> None:
        with self._git(repo) as git:
            held = sorted(set(wanted) - absent(git, wanted))
            beyond = reached_from(git, held) if held else []
        for ids in (
            (absent(repo.git, {*held, *beyond}), held) if held else ()
        ):  # its other objects may be damaged
            with open(scratch + "/offered", "w+b", buffering=0) as pack, repo.room_for(0):
                with self._git(repo) as git:
                    packed = git.attempt(
                        "pack-objects", "--stdout", "-q", stdin=ids, stdout=pack, config=NO_GRAPH
                    )
                if packed.status == 0:
                    return _index(repo, pack, scratch)
                if failure("", packed).code is ErrorCode.NO_SPACE:
                    raise failure("git pack-objects", packed)
        return None

    def refs(self, repo: Repository) -> dict[bytes, bytes]:
        with self._git(repo) as git:
            return _as_served(git.attempt("for-each-ref", "--format=%(objectname) %(refname)").stdout)

    def commits(self, repo: Repository) -> set[bytes]:
        with self._git(repo) as git:
            return set(git.attempt("rev-list", "--all", "--", config=NO_GRAPH).stdout)

    def file(self, name: str) -> bytes:
        with acting_as(None), acting_as(Owner.of(self.git_dir)):
            return head(f"{self.git_dir}/{name}", LARGEST_FILE)

    @contextmanager
    def _git(self, repo: Repository) -> Iterator[Git]:
        with acting_as(None):
            launcher = replace(repo.launcher, folder=self.git_dir, check=lambda: _check_as_owner(repo))
            yield Git(repo.policy.git, launcher, repo.policy.memory)


class Bundle:
    """See gitformat-bundle(5): lines of refs, an empty line, and a pack."""

    def __init__(self, path: str) -> None:
        self.label, self._path, self._lines = "the bundle", path, list[bytes]()
        with reading(path) as file:
            if not re.fullmatch(rb"# v[23] git bundle\n", file.readline(20)):
                raise ValueError("it is neither a repository nor a Git bundle")
            while (line := file.readline(LONGEST_NAME)).strip() and file.tell() < BUNDLE_HEADER_BYTES:
                self._lines.append(line)
            self._pack_at = file.tell()

    def offer(self, repo: Repository, wanted: Collection[bytes], scratch: str) -> None:
        with acting_as(None):
            file = open(self._path, "rb", buffering=0)  # noqa: SIM115 (closed below, as the owner again)
        with file, repo.room_for(os.fstat(file.fileno()).st_size):
            file.seek(self._pack_at)
            _index(repo, file, scratch)

    def refs(self, repo: Repository) -> dict[bytes, bytes]:
        return _as_served(line for line in self._lines if line[:1] not in b"-@")

    def commits(self, repo: Repository) -> set[bytes]:
        """With those that it builds on."""
        commits = {id + b"\n" for line in self._lines for id in re.findall(rb"^-([0-9a-f]+)", line)}
        with suppress(JobFailure), scratch_objects(repo) as scratch:
            self.offer(repo, (), scratch)
            tips = (id + b"\n" for id in self.refs(repo).values())
            both = object_env(repo, repo.objects, scratch)
            walk = repo.git.attempt("rev-list", "--stdin", stdin=tips, env=both, config=NO_GRAPH)
            commits.update(walk.stdout)
        return commits

    def file(self, name: str) -> bytes:
        return b""


def open_source(path: str) -> Clone | Bundle:
    """Raises `Refused`."""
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


def take(repo: Repository, source: Source, wanted: Collection[bytes]) -> int:
    """Install those of the wanted objects that the source has, with what they lead to. How many came."""
    with scratch_objects(repo) as scratch, staging(repo) as prefix:
        source.offer(repo, wanted, scratch)
        if not listing(scratch + "/pack"):
            return 0
        both = object_env(repo, repo.objects, scratch)
        held = set(wanted) - absent(repo.git, wanted, both)
        ids = absent(repo.git, {*held, *reached_from(repo.git, held, both)}) if held else set()
        if not (staged := ids and pack_objects(repo, prefix, (), ids, 0, both)):
            return 0
        install(repo, staged)
    return len(ids)


def reached_from(git: Git, ids: Iterable[bytes], env: Mapping[str, str] = {}) -> list[bytes]:
    """As much as can be walked."""
    options = ("--objects", "--no-object-names", "--missing=allow-any", "--stdin")
    return list(
        git.attempt("rev-list", *options, stdin=ids, env={**_NO_GRAFTS, **env}, config=NO_GRAPH).stdout
    )


def _index(repo: Repository, pack: BinaryIO, scratch: str) -> None:
    repo.git("index-pack", "--stdin", "--fix-thin", stdin=pack, env=object_env(repo, scratch, repo.objects))


def _check_as_owner(repo: Repository) -> None:
    with acting_as(Owner.of(repo.git_dir)):
        repo.check()


def _as_served(lines: Iterable[bytes]) -> dict[bytes, bytes]:
    """A source's refs, by the names that they have on the server."""
    refs = {
        name: id for id, _, name in (line.strip().partition(b" ") for line in lines) if name[:5] == b"refs/"
    }
    origin = {
        b"refs/heads/" + name[20:]: id for name, id in refs.items() if name[:20] == b"refs/remotes/origin/"
    }
    origin.pop(b"refs/heads/HEAD", None)
    return origin | {name: id for name, id in refs.items() if name[:10] == b"refs/tags/"} if origin else refs
