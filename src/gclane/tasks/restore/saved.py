"""A branch or a tag as the backup has it."""

from typing import NamedTuple

from gclane.git import queries
from gclane.git.queries import BEYOND_REFS
from gclane.maintenance.backup.family import Family
from gclane.maintenance.backup.folder import BackupFolder
from gclane.maintenance.backup.snapshots import Saved, identity_of, read_state
from gclane.maintenance.backup.source import SavedFamily, saved_copies, saved_state_of
from gclane.maintenance.backup.trees import read_tree
from gclane.maintenance.lfs import lfs_of
from gclane.repo.lfs.pointers import pointers_among
from gclane.repo.objects.sources import take
from gclane.repo.repository import Repository
from gclane.repo.root.names import name_of, path_of
from gclane.tasks.restore.lost import LostWork
from gclane.util.errors import NotFound, Refused
from gclane.util.time import show_minute


class SavedRef(NamedTuple):
    work: LostWork
    snapshot: str
    folder: BackupFolder
    row: Saved

    def fetch_objects(self, repo: Repository) -> None:
        """Copy what its history lacks here."""
        take(repo, SavedFamily(Family(self.folder, self.row.family)), [self.work.commit])

    def fetch_lfs_files(self, repo: Repository) -> None:
        """Put back the LFS files that it needs, of those that the repository had in that state."""
        walk = queries.objects(repo.git, *BEYOND_REFS, tips=[self.work.commit], missing="allow-any")
        had = set(read_state(self.folder, self.row.refs).lfs)
        had.update(
            entry.content for entry in read_tree(self.folder, self.row.files) if entry.path.startswith("lfs/")
        )
        needed = had.intersection(id for _, id in pointers_among(repo.git, walk)) if had else set()
        with lfs_of(repo) as lfs:
            for id, located in lfs.locate(needed).items():
                if not located.is_served:
                    any(lfs.install(id, located, copy) for copy in saved_copies(self.folder.path, id))


def saved_ref(
    repo: Repository, backup_dir: str | None, typed: str, at: str, readable_since: float = 0
) -> SavedRef:
    """The ref of that name at that time. A state from before `readable_since` was another repository's."""
    if not backup_dir:
        raise Refused("--at takes a branch from the backup, and backups are not set up.", code="no-backup")
    found = saved_state_of(repo, folder := BackupFolder(backup_dir), at)
    if found and found[0].taken_at < readable_since and found[1].identity == identity_of(repo.git_dir):
        raise NotFound(
            "That snapshot is from before the repository had this name. Only an admin can restore from it.",
            code="earlier-name",
        )
    if not found or found[0].taken_at < readable_since:
        raise NotFound(
            f"The backup has no state of {repo.name} from {at[:40]} or before.", code="no-snapshot"
        )
    snapshot, row = found
    refs = read_state(folder, row.refs).refs
    names = (path_of(start + typed) for start in ("", "refs/heads/", "refs/tags/", "refs/"))
    if not (ref := next((name for name in names if name in refs and name != "HEAD"), None)):
        moment = show_minute(snapshot.taken_at)
        raise NotFound(
            f"At {moment}, {repo.name} had nothing named {typed[:200]!r}, or an erase has taken it. "
            "Try an earlier day.",
            code="not-saved",
        )
    work = LostWork(repo.name, name_of(ref), refs[ref], "saved", "", "", None, None)
    return SavedRef(work, snapshot.id, folder, row)
