"""The admin of a random box. She asks for every kind of job, and holds each verdict against its oracle."""

import math
import os
import shutil
from contextlib import contextmanager
from dataclasses import replace

from gclane.hosts.opening import open_repository
from gclane.maintenance.integrity.lfs import caveat
from gclane.queue.job import JobState
from gclane.repo.retention.tracking import accept_loss
from gclane.settings import Settings
from gclane.util.errors import ErrorCode, Refused
from tests.model import driver, oracles
from tests.model.box import refs_of
from tests.model.saving import Backups
from tests.support.repos import du, git, is_whole, try_git

# gclane's own small files, which it writes after it has measured.
SLACK_BYTES = 3 * 4096


class Admin:
    def __init__(self, box, program):
        self.box, self.chance, home = box, box.chance, box.home
        self.settings = Settings(
            root=str(box.root),
            state=f"{home}/state",
            lock=f"{home}/lock",
            git=program,
            forge="plain",
            min_free=0,
        )
        self.backups = Backups(self)

    @contextmanager
    def setting(self, **values):
        usual, self.settings = self.settings, replace(self.settings, **values)
        try:
            yield
        finally:
            self.settings = usual

    def ask(self, kind, *, may_go_wrong=True, **fields):
        """The ended job. Often it first meets a kill or a full disk, and must then work when asked again."""
        box, accidents = self.box, [self._gclane_dies, self._disk_is_full]
        if kind not in ("check", "inspect"):  # their Git writes nothing
            accidents += self._git_dies, self._git_dies
        box.tell(kind, fields)
        if may_go_wrong and self.chance.random() < 0.5:
            self.chance.choice(accidents)(kind, fields)
        self.used_before = du(box.root)
        job = driver.run_job(self.settings, kind, **fields)
        box.story.append(f"    {job.state}: {job.error or job.report}")
        return job

    def _gclane_dies(self, kind, fields):
        nth = round(math.exp(self.chance.uniform(1.5, 5.3)))  # from 4 to 200, since jobs differ that much
        if driver.run_and_die(self.settings, nth, kind, **fields):
            self.box.tell("gclane killed", "at", nth)

    def _git_dies(self, kind, fields):
        at = self.chance.choice((1, 1, 1, 2, 2, 3, 4)), self.chance.choice((1, 1, 2))
        settings, fired = driver.with_dying_git(
            self.settings, self.box.home / f"git{len(self.box.story)}", *at
        )
        job = driver.run_job(settings, kind, **fields)
        if fired.exists():
            self.box.tell("Git killed", "at", at, job.state, job.error)

    def _disk_is_full(self, kind, fields):
        self.box.fill_disk()
        job = driver.run_job(self.settings, kind, **fields)
        self.box.empty_disk()
        self.box.tell("full disk", job.state, job.error)
        assert self.box.is_harmed or job.error_code is not ErrorCode.DAMAGED

    def done(self, job):
        """In a box that nobody has harmed, every job ends done."""
        assert job.state is JobState.DONE or self.box.is_harmed, job.error
        return job.state is JobState.DONE

    @contextmanager
    def sometimes_nearly_full(self):
        """With 4 of its 48 MB free, a gc takes other steps."""
        filler = self.box.root / "ballast"
        if is_nearly_full := self.chance.random() < 0.35:
            self.box.tell("nearly full disk")
            with filler.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self.box.root).free - 4_000_000)
        try:
            yield is_nearly_full
        finally:
            filler.unlink(missing_ok=True)

    def gc(self):
        repo = self.box.any_repo()
        with self.sometimes_nearly_full() as is_nearly_full:
            is_shortened = self.chance.random() < (0.3 if is_nearly_full else 0.05) and not self.box.is_harmed
            if is_shortened:
                repo.promises.clear()
            grace = "1h" if is_shortened else None
            job = self.ask("gc", repo=repo.name, full=self.chance.random() < 0.5, grace=grace)
            freed = self.used_before - du(self.box.root)
        if not (is_nearly_full and job.error_code is ErrorCode.NO_SPACE) and self.done(job):
            assert oracles.has_its_tips(repo)
            assert abs(freed - job.report.bytes_reclaimed) <= SLACK_BYTES
            assert not [*repo.path.rglob("*.lock"), *repo.path.rglob(".tmp-gclane*")]
            self.box.tally.update(job.report.steps)

    def sweep(self):
        self.box.tell("sweep")
        with driver.command(self.settings) as service:
            names = service.scan(recover=True)
        for name in names:
            with self.sometimes_nearly_full():
                job = self.ask("gc", repo=name, may_go_wrong=self.chance.random() < 0.5)
            if self.done(job):
                self.box.tally.update(job.report.steps)

    def free_space(self):
        with self.sometimes_nearly_full():
            assert self.ask("space", free=True).report

    def check(self, repo=None):
        """Whether it is called sound."""
        repo = repo or self.box.any_repo()
        if is_sound := self.done(job := self.ask("check", repo=repo.name, full=self.chance.random() < 0.2)):
            assert not oracles.complaint(repo) and (repo.path / "config").exists()
            # Where no LFS file ever came, only the pointers of HEAD are looked for.
            if (repo.path / "lfs/objects").exists() and not caveat(job.report.notes):
                assert not oracles.failing_checkouts(self.box, repo)
        return is_sound

    def repair(self, repo=None, **fields):
        repo = repo or self.box.any_repo()
        job = self.ask("repair", repo=repo.name, **fields)
        # A fork may need a source or a decision of its own, and gets its turn.
        has_left_forks = job.report and any(note.code == "forks-left" for note in job.report.notes)
        if is_whole_again := self.done(job) or bool(has_left_forks):
            assert not oracles.complaint(repo)
        return is_whole_again

    def prune(self):
        """With no grace, since the ctimes of its uploads cannot be set back."""
        with self.setting(grace=0):
            job = self.ask("lfs-prune")
        assert job.report, job.error
        self.box.tally.update(f"LFS {store.action}" for store in job.report.stores)
        reasons = [note.message for note in job.report.notes if note.code == "left-out"][1:]
        assert self.box.is_harmed or all("refs are missing" in why or "lost work" in why for why in reasons)

    def inspect(self):
        repo = self.box.any_repo()
        if self.done(job := self.ask("inspect", repo=repo.name)):
            assert abs(job.report.total - du(repo.path)) <= SLACK_BYTES

    def share(self):
        self.done(self.ask("share"))

    def detach(self):
        borrowers = [repo for repo in self.box.repos if repo.lender and not self.box.borrowers_of(repo)]
        for repo in borrowers[:1]:
            assert self.done(self.ask("detach", repo=repo.name))
            assert not (repo.path / "objects/info/alternates").exists()
            repo.lender = None

    def purge(self):
        box, repo = self.box, self.box.any_repo()
        if len(box.repos) > 1:
            account = repo.name.partition("/")[0]
            try:
                assert self.done(self.ask("purge", account=account, confirm=account, may_go_wrong=False))
            except Refused:
                assert box.borrowers_of(repo)
            else:
                assert not repo.path.parent.exists()
                box.repos.remove(repo)

    def lost(self, repo=None):
        """Every date is remembered, and held against the disk after each later step."""
        repo = repo or self.box.any_repo()
        with driver.command(self.settings) as service:
            rows = service.lost(repo.name, limit=1000).items
        self.box.tell(
            "lost", repo.name, [(row.ref, row.commit[:8], str(row.restorable_until)) for row in rows]
        )
        for row in rows:
            if row.restorable_until and not self.box.is_harmed:
                self.box.tally["date"] += 1
                until = self.box.clock(row.restorable_until.timestamp())
                repo.promises[row.commit] = max(until, repo.promises.get(row.commit, 0))
        return rows

    def mourn(self):
        """A branch is lost, and weeks go by, with sweeps, until it is restored or its date has passed."""
        box, repo = self.box, self.box.any_repo()
        box.send(repo, "refs/heads/doomed", box.commit(repo.refs.get("refs/heads/main"), size=150_000))
        self.chance.choice((self.sweep, self.sweep, self.gc, box.gits_own_gc))()
        if self.chance.random() < 0.5:
            box.wait()
        box.tell("deletion", repo.name, "refs/heads/doomed")
        box.send(repo, "refs/heads/doomed", "")
        for _ in range(3):
            self.lost(repo)
            for deed in (box.wait, self.chance.choice((box.push, box.gits_own_gc)), self.sweep):
                deed()
                oracles.assert_nothing_lost(box)
            if self.chance.random() < 0.3:
                return self.restore(repo)
        return None

    def restore(self, repo=None):
        repo = repo or self.box.any_repo()
        if not (rows := [row for row in self.lost(repo) if row.restorable_until or not row.why_no_date]):
            return
        row, name = self.chance.choice(rows), f"back{len(self.box.story)}"
        ref = f"refs/tags/{name}" if (row.ref or "").startswith("refs/tags/") else f"refs/heads/{name}"
        try:
            assert self.done(self.ask("restore", repo=repo.name, ref=row.commit, new_name=name))
        except Refused as refusal:  # the attempt that went wrong had made the ref
            assert refusal.code in ("ref-exists", "not-lost")
        assert refs_of(repo.path)[ref] == row.commit and is_whole(repo.path, ref)
        repo.refs[ref] = row.commit

    def erase(self):
        """A secret is pushed, spreads, and is dropped. Then it must be found, and be nowhere afterwards."""
        box, repo = self.box, self.box.any_repo()
        secret = b"password = %d\n" % self.chance.getrandbits(64)
        blob = git(box.client, "hash-object", "--stdin", stdin=secret)
        ref = self.chance.choice(("refs/heads/leak", "refs/pull/1/head"))
        box.tell("leak", repo.name, ref)
        box.send(repo, ref, box.commit(repo.refs.get("refs/heads/main"), content=secret))
        self.chance.choice((box.fork, box.gits_own_gc, self.gc, self.backups.back_up))()
        for each in box.repos:
            if "refs/heads/leak" in each.refs:
                box.send(each, "refs/heads/leak", "")
        self.chance.choice((self.gc, box.wait, self.sweep))()
        if packs := sorted(repo.path.glob("objects/pack/pack-*.pack")) if self.chance.random() < 0.2 else []:
            (preserved := repo.path / "objects/pack/preserved").mkdir(exist_ok=True)
            shutil.copy(packs[0], preserved / f"{packs[0].stem}.old-pack")
        with self.setting(backup_dir=self.backups.folder.path if self.backups.states else None):
            self._erase(secret, blob)
        self.backups.note_erasure(blob)

    def _erase(self, secret, blob):
        box = self.box
        answer = self.ask("find", ids=[blob], may_go_wrong=False).report.answer
        assert answer == ("found" if oracles.files_holding(box, secret, blob) else "nowhere")
        job = self.ask("erase", ids=[blob], drop_refs=True, confirm="erase")
        if "--accept" in (job.error or ""):
            for each in (each for each in box.repos if f"lost {each.name} --accept" in job.error):
                with open_repository(each.name, self.settings) as opened:
                    accept_loss(opened)
            job = self.ask("erase", ids=[blob], drop_refs=True, confirm="erase")
        assert self.done(job) and job.report.after.answer == "nowhere"
        assert not oracles.files_holding(box, secret, blob)
        for each in box.repos:
            each.refs.pop("refs/pull/1/head", None)
            each.promises = {
                commit: until
                for commit, until in each.promises.items()
                if blob.encode() not in try_git(box.client, "rev-list", "--objects", commit).stdout
            }
            assert not oracles.complaint(each)
