"""Reading a whole backup from its disk, to find what would not come back."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress

from gclane.git.process import Launcher, Supervisor
from gclane.maintenance.backup.family import SHALLOW, Family, is_whole
from gclane.maintenance.backup.folder import NEEDS_MENDING, TWIN, BackupFolder, FileId, is_sound
from gclane.maintenance.backup.needed import Needed, all_needed
from gclane.maintenance.backup.snapshots import State, read_state
from gclane.maintenance.backup.taking.objects import rotten_files
from gclane.maintenance.backup.turns import Turns
from gclane.repo.objects.checksums import run_verifier
from gclane.repo.policy import GcPolicy
from gclane.util.bulk import in_batches
from gclane.util.errors import JobFailure
from gclane.util.fs import stamp
from gclane.util.text import some_of

# Files that are read in one turn at the box lock. Of a size that is usual in LFS, they take some seconds.
FILES_A_TURN = 500


class Verifying:
    """One verify. It marks what it finds, so that the next backup takes that from the box again."""

    def __init__(self, folder: BackupFolder, policy: GcPolicy, job: Turns) -> None:
        self._folder, self._policy, self._job = folder, policy, job
        self.bytes_read = 0
        self.snapshots = 0

    def faults(self) -> list[str]:
        """A sentence for each."""
        with all_needed(self._folder, self._job) as needed:
            self.snapshots = len(needed.snapshots)
            faults = [*needed.unreadable, *self._in_snapshots(needed), *self._in_files(needed)]
            for done, (name, states) in enumerate(needed.states.items()):
                self._job.progress("verify-objects", done, len(needed.states))
                with self._job.turn():
                    faults += self._in_family(Family(self._folder, name), states)
        if faults:
            with suppress(OSError):  # it may be mounted read-only
                stamp(f"{self._folder.path}/{NEEDS_MENDING}", time.time())
        return faults

    def _in_snapshots(self, needed: Needed) -> Iterator[str]:
        if not self._folder.id:
            yield "FORMAT is missing or rotten."
        for name in needed.snapshots:
            for each in (name, name + TWIN):
                if not is_sound(f"{self._folder.path}/snapshots/{each}", name[-8:]):
                    yield f"snapshots/{each}, which is one of two twins, is missing or rotten."

    def _in_files(self, needed: Needed) -> Iterator[str]:
        copies = (
            (self._folder.file(id) + ending, id, what)
            for id, is_list, what in needed.files()
            for ending in (("", TWIN) if is_list else ("",))
        )
        for batch in in_batches(copies, FILES_A_TURN):
            self._job.progress("verify-files")
            with self._job.turn():
                launcher = Launcher.for_job(self._folder.path, self._job)
                lines = run_verifier(launcher, "sha256", "lfs", (path for path, _, _ in batch))
                digests = {
                    int(number): digest for number, *digest in (line.decode().split() for line in lines)
                }
            for number, (path, id, what) in enumerate(batch):
                if digests.get(number) == [id]:
                    self.bytes_read += os.path.getsize(path)
                    continue
                yield f"{os.path.relpath(path, self._folder.path)} is missing or rotten. It holds {what}."
                with suppress(OSError):
                    self._folder.set_aside(path)

    def _in_family(self, family: Family, whose: dict[FileId, str]) -> list[str]:
        states: dict[FileId, State] = {}
        faults = []
        for id in whose:
            try:
                states[id] = read_state(self._folder, id)
            except JobFailure as failure:
                faults.append(f"{whose[id]} cannot be restored. {failure.cause}")
        self.bytes_read += sum(family.packs().values())
        with family.git(self._policy, self._job) as store:
            rotten = rotten_files(family, store)
            tips = {tip for state in states.values() for tip in state.tips}
            are_all_whole = not rotten and SHALLOW not in family.name and is_whole(family, store, tips)
        if rotten:
            files = ", ".join(os.path.relpath(path, self._folder.path) for path in rotten)
            faults.append(f"{files}: missing or rotten. That may affect {some_of(list(whose.values())[:3])}.")
        for id, state in () if are_all_whole or rotten else states.items():
            with family.git(self._policy, self._job, state.shallow) as store:
                if not is_whole(family, store, state.tips):
                    faults.append(f"{whose[id]} lacks objects, and cannot be restored.")
        if faults:
            with suppress(OSError):
                family.distrust()
        return faults


def mend_twins(folder: BackupFolder, job: Supervisor) -> None:
    """Where one of two twins is not sound, copy the other."""
    with all_needed(folder, job) as needed:
        pairs = [(f"{folder.path}/snapshots/{name}", name[-8:]) for name in needed.snapshots]
        pairs += ((folder.file(id), id) for id, is_list, _ in needed.files() if is_list)
    for path, hash_start in pairs:
        twins = {each: is_sound(each, hash_start) for each in (path, path + TWIN)}
        if len(set(twins.values())) > 1:
            bad, good = sorted(twins, key=twins.__getitem__)
            folder.install(shutil.copy(good, folder.new_path()), bad)
