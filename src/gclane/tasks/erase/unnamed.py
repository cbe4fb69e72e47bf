"""Remembering the paths of the files that only erased commits had, so that a later search finds them."""

from collections.abc import Callable, Iterable, Mapping, Set

from gclane.db.database import Database
from gclane.git.command import Git
from gclane.git.formats.ids import ObjectId
from gclane.git.formats.pointer import LfsId
from gclane.git.owner import as_root
from gclane.repo.root.names import path_of
from gclane.tasks.erase.versions import Version, VersionSearch

_INSERT = """INSERT INTO unnamed_files (lane, id, path, repo, lfs_id, size, committed_at)
    VALUES (:lane, :id, :path, :repo, :lfs_id, :size, :committed_at) ON CONFLICT DO NOTHING"""


class UnnamedFiles:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(
        self, repo: str, git: Git, id_length: int, going: Set[ObjectId], staying: Iterable[ObjectId]
    ) -> None:
        """Note the files of the commits that are `going`, apart from those that go too or are `staying`."""
        reader = VersionSearch(lambda _, id: id not in going)
        reader.read(git, id_length, {}, (id for id in going if len(id) == 2 * id_length))
        versions = {each.id: each for each in reader.versions()}
        for id in staying:
            versions.pop(id, None)

        self.note_versions(repo, versions.values(), reader.lfs_ids)

    def note_versions(
        self, repo: str, versions: Iterable[Version], lfs_ids: Mapping[ObjectId, LfsId]
    ) -> None:
        rows = [
            {
                "id": each.id,
                "path": each.path,
                "lfs_id": lfs_ids.get(each.id),
                "size": each.size,
                "committed_at": int(each.committed_at.timestamp()) if each.committed_at else 0,
            }
            for each in versions
        ]
        with as_root():
            self._database.write(lambda query: [query(_INSERT, repo=repo, **row) for row in rows])

    def recall(self, reader: VersionSearch, counts: Callable[[str], bool], but: Set[ObjectId]) -> None:
        """Tell a search of those that were in a repository that `counts`."""
        for row in self._database.read("SELECT * FROM unnamed_files WHERE lane = :lane"):
            if counts(row["repo"]) and row["id"] not in but:
                pointer = (row["lfs_id"], row["size"]) if row["lfs_id"] else None
                reader.add(row["id"], path_of(row["path"]), row["committed_at"], pointer)
