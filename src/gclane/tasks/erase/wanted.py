"""What a find or an erase is about: the objects that its path, or its ids, stand for."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from gclane.git.formats.ids import ObjectId, fan_out_of, is_id
from gclane.git.formats.packindex import PackIndex
from gclane.git.formats.pointer import LfsId
from gclane.hosts.opening import open_found
from gclane.maintenance.backup.family import Family
from gclane.maintenance.backup.folder import ERASED, BackupFolder
from gclane.maintenance.backup.snapshots import identity_of, read_rows, read_snapshot, snapshot_names
from gclane.queue.kind import Context
from gclane.repo.objects.sets import loose_ids, packs_by_checksum
from gclane.repo.repository import as_failure
from gclane.repo.root.names import Repo, path_of, resolve
from gclane.repo.root.walk import RootWalk
from gclane.settings import Settings
from gclane.tasks.erase.order import FindOrder
from gclane.tasks.erase.pattern import PathPattern
from gclane.tasks.erase.search import Search, search, search_git
from gclane.tasks.erase.unnamed import UnnamedFiles
from gclane.tasks.erase.versions import Version, VersionSearch
from gclane.tasks.task import TaskEnv
from gclane.util.errors import ErrorCode, JobFailure, Note, NotFound, Refused
from gclane.util.fs import listing
from gclane.util.text import some_of

# Each is an argument of one Git command, and Linux takes two megabytes of those.
MOST_VERSIONS = 10_000
OTHER_PATHS = "other-paths"


@dataclass
class Wanted:
    """The objects of one order. `unread` has the places whose versions are not known."""

    order: FindOrder
    settings: Settings
    context: Context
    unnamed: UnnamedFiles
    given: set[ObjectId] = field(default_factory=set)
    versions: list[Version] = field(default_factory=list)
    lfs_ids: dict[ObjectId, LfsId] = field(default_factory=dict)
    paths: set[str] = field(default_factory=set)
    family: list[Repo] | None = None  # with --repo
    unread: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    is_second_search: bool = False  # the one that follows an erase

    @classmethod
    def of(cls, order: FindOrder, env: TaskEnv, context: Context) -> "Wanted":
        wanted = cls(order, env.settings, context, UnnamedFiles(env.database))
        if wanted.pattern:
            wanted._find_versions(wanted.pattern)
        else:
            wanted.given = {wanted._completed(id) for id in order.ids}
        return wanted

    @property
    def pattern(self) -> PathPattern | None:
        return PathPattern(path_of(self.order.path)) if self.order.path else None

    @property
    def ids(self) -> set[ObjectId]:
        going = {each.id for each in self.versions if not each.stays}
        return self.given | going | {self.lfs_ids[id] for id in going & self.lfs_ids.keys()}

    def is_stranger(self, repo: Repo) -> bool:
        """Whether --repo leaves it out."""
        return self.family is not None and all(each.git_dir != repo.git_dir for each in self.family)

    def spare(self, reasons: dict[ObjectId, str]) -> None:
        self.versions = [replace(each, stays=each.stays or reasons.get(each.id)) for each in self.versions]

    def again(self, erased: set[ObjectId]) -> "Wanted":
        """What to search for after an erase: those objects, and any version that has come since."""
        later = Wanted(
            replace(self.order, from_files=True),
            self.settings,
            self.context,
            self.unnamed,
            given=erased,
            is_second_search=True,
        )
        if later.pattern:
            later.family = self.family
            later._find_versions(later.pattern)
            later.spare({each.id: each.stays for each in self.versions if each.stays})
        return later

    def search(self) -> Search:
        """Search the box for them. Objects that were given by id get their paths and sizes from that."""
        is_explained = self.order.from_files or bool(self.pattern)
        result = search(self.ids, self.settings, self.context, from_files=is_explained)
        if not self.pattern:
            reader = VersionSearch(lambda _, id: id in result.ids)
            for hit in result.hits:
                with suppress(JobFailure), open_found(hit.repo, self.settings, self.context) as repo:
                    repo.begin("find-paths")
                    reader.read_repository(repo)
            self.versions, self.paths = reader.versions(), reader.paths
        if self.family is not None:
            result.searched = len({*self.family, *(hit.repo for hit in result.hits)})
        result.unread = list(dict.fromkeys([*self.unread, *result.unread]))
        return result

    def _find_versions(self, pattern: PathPattern) -> None:
        reader = VersionSearch(lambda path, _: pattern.matches(path), pattern.may_match_in)
        every = self._repos()
        if self.order.repo:
            self._find_family(reader, self.order.repo, every)
        repos = every if self.family is None else self.family
        strangers = {each.name for each in every if self.is_stranger(each)}
        self.unnamed.recall(reader, lambda name: name not in strangers, but=self.given)
        self._read_repos(reader, repos)
        self._read_backup(reader, self._saved_families(reader.first_commits))
        self.versions, self.lfs_ids, self.paths = reader.versions(), reader.lfs_ids, reader.paths
        if len(self.versions) > MOST_VERSIONS:
            cause = f"It has {len(self.versions):,} versions, and one job takes {MOST_VERSIONS:,}."
            raise JobFailure(ErrorCode.REFUSED, cause, "Narrow the path, or add --repo.")
        self.spare({each.id: "it is empty" for each in self.versions if not each.size})
        # An erase that has yet to reach the off-site copy finds nothing here, and is no mistake.
        is_unfinished = self.settings.backup_dir and os.path.exists(f"{self.settings.backup_dir}/{ERASED}")
        if not (self.versions or is_unfinished or self.is_second_search):
            self._suggest_others(pattern, repos)

    def _find_family(self, reader: VersionSearch, name: str, every: list[Repo]) -> None:
        """Read all that has or had this name, on the disk and in the backup, and find its forks."""
        names = (name, _wiki_of(name))
        own = [each for each in every if each.name in names]
        with suppress(NotFound):
            own.append(resolve(self.settings.root, name))
        self._read_repos(reader, own)
        self._read_backup(reader, self._saved_under(names, own))
        if self.family is None:
            # Also by unreachable first commits, since a rewrite may have replaced the one that forks share.
            hits = search_git(reader.first_commits, every, self.settings, self.context).hits
            self.family = list({each.git_dir: each for each in (*own, *(hit.repo for hit in hits))}.values())
            places = some_of([each.name for each in self.family]) if self.family else "the backup"
            self.notes.append(Note("family", f"the path was looked up in {places}"))

    def _suggest_others(self, pattern: PathPattern, repos: list[Repo]) -> None:
        """Name the files that she may have meant: those of that name in another folder, or another case."""
        name = os.path.basename(pattern.text.replace("\\", "/")).strip().lower()
        reader = VersionSearch(lambda path, _: os.path.basename(path).lower() == name)
        self._read_repos(reader, repos)
        if others := sorted({each.path for each in reader.versions()}):
            self.notes.append(
                Note(OTHER_PATHS, f"NO FILE HAS THAT PATH. These have its name: {some_of(others)}")
            )

    def _read_repos(self, reader: VersionSearch, repos: list[Repo]) -> None:
        for done, found in enumerate(repos):
            self.context.progress("find-versions", done, len(repos))
            with self._noting(found.name), open_found(found, self.settings, self.context) as repo:
                reader.read_repository(repo)

    def _saved_under(self, names: Collection[str], own: list[Repo]) -> Iterator[Family]:
        """The families in which any snapshot has these names, or these repositories and their wikis."""
        folder = BackupFolder(self.settings.backup_dir or "")
        identities, families = {identity_of(each.git_dir) for each in own}, set[str]()
        for snapshot in snapshot_names(folder):
            rows = read_rows(folder, read_snapshot(folder, snapshot))
            then = [row.name for row in rows.values() if row.identity in identities]
            families.update(
                rows[name].family for name in (*names, *then, *map(_wiki_of, then)) if name in rows
            )
        yield from (Family(folder, name) for name in sorted(families))

    def _saved_families(self, first_commits: set[ObjectId]) -> Iterator[Family]:
        """All of the backup's, or with --repo those that have one of these commits."""
        folder, first_commits = BackupFolder(self.settings.backup_dir or ""), set(first_commits)
        for name in listing(folder.path + "/families"):
            family = Family(folder, name.removesuffix(".git"))
            indexes = (PackIndex(stem, family.id_length) for stem in family.stems())
            own = [id for id in first_commits if len(id) == 2 * family.id_length]
            if self.family is None or any(id in index for index in indexes for id in own):
                yield family

    def _read_backup(self, reader: VersionSearch, families: Iterator[Family]) -> None:
        with self._noting("the backup"):
            for family in families if self.settings.backup_dir else ():
                if packs := {stem: PackIndex(stem, family.id_length) for stem in family.stems()}:
                    with self._noting("the backup"), family.git(self.settings, self.context) as git:
                        reader.read(git, family.id_length, packs, ())

    def _completed(self, start: str) -> ObjectId:
        """The id of the one object of the root that begins so."""
        if is_id(start):
            return start
        fan_out, ids = fan_out_of(start), set[ObjectId]()
        for found in self._repos():
            with self._noting(found.name), open_found(found, self.settings, self.context) as repo:
                packed = (index.ids(fan_out) for index in packs_by_checksum(repo, [repo.objects]).values())
                for some in (loose_ids(repo.objects, fan_out), *packed):
                    ids.update(id for id in some if id.startswith(start))
        if len(ids) != 1:
            cause = "Several objects have an id" if ids else "No object of the root has an id"
            raise JobFailure(ErrorCode.REFUSED, f"{cause} that begins so.", "Give the whole id, or --path.")
        return ids.pop()

    def _repos(self) -> list[Repo]:
        return RootWalk(self.settings.root or "", check=self.context.check).named_git_dirs()

    @contextmanager
    def _noting(self, place: str) -> Iterator[None]:
        try:
            yield
        except (JobFailure, OSError, Refused) as error:
            self.context.check()
            why = error.cause if isinstance(error, Refused) else as_failure(error).cause
            self.unread.append(f"{place} ({why.rstrip('.')})")


def _wiki_of(name: str) -> str:
    return name.removesuffix(".git") + ".wiki.git"
