"""Backups of a random box. Every snapshot that is kept must come back as the box was then."""

import shutil
from dataclasses import replace

from gclane.maintenance.backup.folder import BackupFolder
from gclane.maintenance.backup.snapshots import id_of, read_snapshot, snapshot_names
from gclane.maintenance.backup.turns import Turns
from gclane.queue.kind import Context
from gclane.tasks.backup.restoring import Restoring
from gclane.util.keeping import Keep
from tests.model import oracles
from tests.model.box import refs_of
from tests.support.repos import git


class Backups:
    def __init__(self, admin):
        self.admin, self.box = admin, admin.box
        self.folder = BackupFolder(f"{self.box.home}/backup")
        self.settings = {"backup_dir": self.folder.path, "backup_keep": Keep.parse("2 last"), "grace": 0}
        self.states = {}  # by snapshot: the repositories as they were, or None if the box was harmed

    def back_up(self):
        box = self.box
        with self.admin.setting(**self.settings):
            job = self.admin.ask("backup")
        assert job.report, job.error
        self.admin.done(job)
        self._note_new_snapshots()
        box.tally["snapshot dropped"] += job.report.snapshots_dropped
        box.tally["not saved"] += len(job.report.failed)

    def note_erasure(self, blob):
        """The refs that held it have left the snapshots, and no other has."""
        for repo in (repo for repos in self.states.values() for repo in repos or ()):
            walks = {
                ref: git(self.box.client, "rev-list", "--objects", tip) for ref, tip in repo.refs.items()
            }
            repo.refs = {ref: tip for ref, tip in repo.refs.items() if blob not in walks[ref]}
        self._note_new_snapshots()

    def _note_new_snapshots(self):
        repos = [replace(repo, refs=dict(repo.refs), uploads=set(repo.uploads)) for repo in self.box.repos]
        for name in snapshot_names(self.folder):
            self.states.setdefault(id_of(name), None if self.box.is_harmed else repos)

    def verify(self):
        if self.states:
            with self.admin.setting(**self.settings):
                job = self.admin.ask("backup-verify")
            assert job.report and not job.report.faults, job.error

    def restore_each(self):
        for name in snapshot_names(self.folder):
            self.box.tell("restore of a snapshot", id := id_of(name))
            shutil.rmtree(out := self.box.home / "restored", ignore_errors=True)
            settings = replace(self.admin.settings, **self.settings)
            report = Restoring(
                self.folder, settings, Turns(settings.lock, Context()), id, str(out)
            ).everything()
            snapshot = read_snapshot(self.folder, name)
            # What the backup said it had not saved must be named again, and nothing else may fall short.
            named = {
                note.message.split()[0] for note in report.notes if note.code in ("older", "not-restored")
            }
            assert named == snapshot.failed.keys(), report.notes
            assert report.is_complete == all((out / each).exists() for each in named)
            assert len(list(out.glob("*/*.git"))) == snapshot.repositories
            for path in out.glob("*/*.git"):
                assert not oracles.complaint(replace(self.box.repos[0], path=path))
            for then in (each for each in self.states[id] or () if each.name not in named):
                repo = replace(then, path=out / then.name)
                assert refs_of(repo.path) == repo.refs
                for commit in repo.uploads & set(repo.refs.values()):
                    assert oracles.has_its_file(self.box, repo, commit)
