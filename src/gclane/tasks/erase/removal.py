"""Taking objects out of a repository's files.

They go to limbo first, as in an expiry, so that a push that lands on them, or a kill, loses nothing.
"""

import os
import shutil

from gclane.git.formats.ids import ObjectId, as_lines
from gclane.maintenance.packing.indexes import drop_commit_graph
from gclane.maintenance.packing.leaving_out import copy_ages, require_rest_in, set_times, times_of, write_rest
from gclane.repo.objects import limbo, packs, shallow
from gclane.repo.objects.packs import (
    VerifiedPacks,
    install,
    installed_name,
    link_if_possible,
    pack_objects,
    staging,
)
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.record.files import RECORD
from gclane.repo.repository import Repository
from gclane.util.fs import remove, sync_folder

# By a pack's device and inode: its mtime and its index's, and the stem of its replacement.
Rewritten = dict[tuple[int, int], tuple[float, float, str | None]]


class Removal:
    """Takes the erased objects out of one repository.

    The caller holds the repository's gc locks from the first call to the last.
    """

    def __init__(self, repo: Repository, erased: set[ObjectId], rewritten: Rewritten) -> None:
        """One job's removals share `rewritten`, so that forks which shared a pack share the new one."""
        self.repo, self._rewritten = repo, rewritten
        self._erased = {id for id in erased if len(id) == 2 * repo.config.id_length}
        self._leaving: list[str] = []  # in limbo

    def move_to_limbo(self) -> None:
        """Move the erased objects to limbo, and write the packs that held them again without them."""
        repo, survey = self.repo, self.repo.survey()
        for pack in survey.limbo:
            if self._holds(pack.stem, self._erased):
                self._replace_in_limbo(pack.stem, pack.since)
        stems = [pack.stem for pack in survey.packs if self._holds(pack.stem, self._erased)]
        loose = ObjectSet.loose(repo).among(self._erased)
        drop_commit_graph(repo, spare_borrowers=False)  # a missing commit in it breaks fetches
        for stem in stems:
            self._replace(stem)
        if loose:
            with staging(repo) as prefix:
                staged = pack_objects(repo, prefix, (), as_lines(loose), 0) or ""
                self._leaving.append(limbo.add(repo, staged, os.path.basename(installed_name(repo, staged))))
            packs.unlink_loose(repo, ObjectSet.loose(repo), VerifiedPacks(repo, self._leaving[-1:]))
        if self._leaving:
            shallow.drop_expired(repo)

    def delete(self, last: set[ObjectId]) -> None:
        """Delete for good what was moved to limbo.

        The packs that hold the ids in `last` go last, so that a second run can find what a kill has left.
        """
        for name in ("covered.json", "refs"):  # or a repair could bring a dropped ref back
            remove(f"{self.repo.git_dir}/{RECORD}/{name}")
        holds = {stem: self._holds(stem, last) for stem in self._leaving}
        if self._leaving:
            limbo.discard(self.repo, sorted(holds, key=holds.__getitem__))
        self.repo.update_server_info()

    def _replace(self, stem: str) -> None:
        """Install a copy of a pack without the erased objects, and move the old one to limbo."""
        repo, status = self.repo, os.stat(stem + ".pack")
        key = status.st_dev, status.st_ino
        mtime, written, replacement = self._rewritten.get(key, (*times_of(stem), None))
        with staging(repo) as prefix:
            staged = link_if_possible(replacement, prefix) or write_rest(
                repo, stem, self._erased, prefix, status.st_size
            )
            if staged:
                copy_ages(repo, stem, self._erased, staged)
            new = staged and install(repo, staged)
        if new:
            for marker in (".keep", ".promisor"):
                if os.path.exists(stem + marker):
                    shutil.copy(stem + marker, new + marker)
            set_times(new, (mtime, written))
        self._rewritten[key] = mtime, written, replacement or new
        require_rest_in(repo, stem, self._erased, new)
        self._leaving.append(limbo.add(repo, stem))
        packs.drop_midx(repo)
        packs.remove_pack(stem)
        remove(stem + ".keep")
        repo.sound.discard(stem)
        sync_folder(repo.objects + "/pack")

    def _replace_in_limbo(self, stem: str, since: float) -> None:
        """Add a copy of a limbo pack without the erased objects, and list the old one for deletion."""
        repo, new = self.repo, None
        with staging(repo) as prefix, limbo.readable(repo) as git:
            if staged := write_rest(repo, stem, self._erased, prefix, os.path.getsize(stem + ".pack"), git):
                new = limbo.add(repo, staged, os.path.basename(installed_name(repo, staged)))
                os.utime(new + ".pack", (since, since))
        require_rest_in(repo, stem, self._erased, new)
        self._leaving.append(stem)

    def _holds(self, stem: str, ids: set[ObjectId]) -> bool:
        return bool(ObjectSet.packed(self.repo, [stem]).among(ids))
