"""A random box, its users, and what the test knows must be true of it."""

import os
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gclane.doctor.autogc import OFF
from gclane.util.units import DAY
from tests.support import lfs
from tests.support.clock import pass_days
from tests.support.repos import git, make_repo, try_git

BRANCHES = ("main", "main", "topic", "team/one", "team/two")
FORKS = {"linked": "--local", "borrowing": "--shared", "copied": "--no-local"}
MOST_REPOS = 4


@dataclass
class Repo:
    name: str
    path: Path
    refs: dict = field(default_factory=dict)  # as acknowledged
    gits_gc_is_on: bool = False
    lender: "Repo | None" = None
    promises: dict = field(default_factory=dict)  # commit: until when, by the box's clock
    uploads: set = field(default_factory=set)  # the commits whose LFS files its store has been given


def refs_of(path):
    listed = try_git(path, "--git-dir=.", "for-each-ref", "--format=%(refname) %(objectname)")
    return dict(line.split() for line in os.fsdecode(listed.stdout).splitlines())


class Box:
    """The root is a small file system of its own. Every commit is made in `client`, and pushed."""

    def __init__(self, home, chance, has_reftable):
        self.home, self.root, self.chance = home, home / "root", chance
        self.tally, self.story, self.commits = Counter(), [], []
        self.in_lfs = {}  # commit: the content of its model.bin
        self.days_passed, self.is_harmed, self._made = 0, False, 0
        self.formats = ["files", "files", "reftable"] if has_reftable else ["files"]
        self.hash = chance.choice(("sha1", "sha1", "sha256"))
        self.root.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m,mode=755", "box", self.root], check=True)
        self.client = make_repo(home / "client", 0, ("--bare", f"--object-format={self.hash}"))
        path = self.root / "user0/app.git"
        make_repo(path, 0, ("--bare", f"--object-format={self.hash}", *self._ref_format()))
        self.repos = []
        self._adopt(Repo("user0/app.git", path))
        self.send(self.repos[0], "refs/heads/main", self.commit(None, commits=4, size=120_000))

    def close(self):
        subprocess.run(["umount", "-l", self.root], check=True)

    def tell(self, deed, *details):
        self.tally[deed] += 1
        self.story.append(" ".join(map(str, (deed, *details))))

    def any_repo(self):
        return self.chance.choice(self.repos)

    def commit(self, parent, *, commits=1, size=None, content=None):
        stream = b""
        for number in range(commits):
            self._made += 1
            data = content or self.chance.randbytes(size or self.chance.choice((40, 40, 3000, 150_000)))
            stream += b"commit refs/heads/scratch\nmark :1\n"
            stream += b"committer T <t@example.invalid> %d +0000\ndata 0\n" % (10**9 + self._made)
            stream += f"from {parent}\n".encode() if parent and not number else b""
            stream += b"M 644 inline dir/%d\ndata %d\n%b\n" % (self.chance.randrange(4), len(data), data)
            size = size and 40
        tip = git(self.client, "fast-import", "--force", "--quiet", stdin=stream + b"get-mark :1\n")
        if not content:
            self.commits.append(tip)
        return tip

    def send(self, repo, ref, tip):
        git(self.client, "push", "-q", "--force", repo.path, f"{tip}:{ref}")
        if tip:
            repo.refs[ref] = tip
        else:
            del repo.refs[ref]

    def push(self):
        repo, ref = self.any_repo(), f"refs/heads/{self.chance.choice(BRANCHES)}"
        self.tell("push", repo.name, ref)
        parent = repo.refs.get(ref) or repo.refs.get("refs/heads/main")
        self.send(repo, ref, self.commit(parent, commits=self.chance.choice((1, 1, 3))))

    def push_to_lfs(self):
        """The upload comes first, and now and then its push never does."""
        repo, data = self.any_repo(), self.chance.randbytes(5000)
        ref = f"refs/heads/model{self.chance.randrange(2)}"
        self.tell("LFS upload", repo.name, ref, lfs.lfs_id(data)[:8])
        lfs.upload(repo.path, data)
        if self.chance.random() < 0.8:
            pointer = lfs.pointer_to(data).replace(b"\n", self.chance.choice((b"\n", b"\r\n")))
            self.in_lfs[tip := lfs.commit_blob(self.client, pointer, f"lfs{len(self.story)}")] = data
            repo.uploads.add(tip)
            self.send(repo, ref, tip)

    def force_push(self):
        """To a new commit, or back to one that may be anywhere between reachable and deleted."""
        repo, ref = self.any_repo(), f"refs/heads/{self.chance.choice(BRANCHES)}"
        self.tell("force-push", repo.name, ref)
        old = self.chance.choice(self.commits)
        self.send(repo, ref, self.chance.choice((old, self.commit(old), self.commit(None))))

    def tag(self):
        repo, name = self.any_repo(), f"v{self.chance.randrange(3)}"
        self.tell("tag", repo.name, name)
        git(self.client, "tag", "-fam", "A release", name, self.chance.choice(self.commits))
        self.send(repo, f"refs/tags/{name}", git(self.client, "rev-parse", name))

    def delete(self):
        repo = self.any_repo()
        doomed = [ref for ref in sorted(repo.refs) if ref != "refs/heads/main" or self.chance.random() < 0.15]
        for ref in self.chance.sample(doomed, min(len(doomed), self.chance.choice((1, 1, 9)))):
            self.tell("deletion", repo.name, ref)
            self.send(repo, ref, "")

    def fork(self):
        parent, sort = self.any_repo(), self.chance.choice(sorted(FORKS))
        if len(self.repos) >= MOST_REPOS or "refs/heads/main" not in parent.refs:
            return
        name = f"user{len(self.story) + 1}/app.git"
        self.tell(f"{sort} fork", name, "of", parent.name)
        options = ("-q", "--bare", "--template=", FORKS[sort], *self._ref_format())
        git(self.root, "clone", *options, parent.path, name)
        lender = parent if sort == "borrowing" else parent.lender if sort == "linked" else None
        self._adopt(fork := Repo(name, self.root / name, refs_of(self.root / name), lender=lender))
        if parent.uploads and self.chance.random() < 0.7:
            copy = os.link if sort == "linked" else shutil.copy
            shutil.copytree(parent.path / "lfs", fork.path / "lfs", copy_function=copy)
            fork.uploads = set(parent.uploads)

    def gits_own_gc(self):
        """With its defaults, where it is on.

        By none of gclane's doing, it would break a borrower, and the commit-graph of one that has no refs.
        """
        repo = self.any_repo()
        if repo.gits_gc_is_on and repo.refs and not self.borrowers_of(repo):
            self.tell("git gc", repo.name)
            git(repo.path, "gc", "-q")
        else:
            command = self.chance.choice((("pack-refs", "--all"), ("repack", "-dlq")))
            self.tell(f"git {command[0]}", repo.name)
            git(repo.path, *command)

    def wait(self):
        days = self.chance.choice((1, 4, 6, 13, 15, 15))
        self.tell("wait", days, "days")
        self.days_passed += days
        pass_days(self.root, days)

    def clock(self, moment):
        """A real time, as the box has lived it."""
        return moment + self.days_passed * DAY

    def borrowers_of(self, repo):
        def lenders(each):
            return [each.lender, *lenders(each.lender)] if each.lender else []

        return [each for each in self.repos if any(lender is repo for lender in lenders(each))]

    def fill_disk(self):
        free = shutil.disk_usage(self.root).free
        with open(self.root / "filler", "wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, free - self.chance.choice((0, 0, 8192, 40_960, 300_000)))

    def empty_disk(self):
        (self.root / "filler").unlink()

    def _ref_format(self):
        return ["--ref-format=reftable"] if self.chance.choice(self.formats) == "reftable" else []

    def _adopt(self, repo):
        repo.gits_gc_is_on = self.chance.random() < 0.3
        lines = [
            f"[core]\n\tlogAllRefUpdates = {self.chance.random() < 0.3}",
            f"[receive]\n\tunpackLimit = {self.chance.choice((1, 100))}\n\tdenyDeleteCurrent = ignore",
        ]
        for key, value in OFF.items():
            # Where it is on, the test says when it runs: a push never starts it, and a fetch or cron could.
            if not repo.gits_gc_is_on or key != "gc.auto":
                lines.append("[{}]\n\t{} = {}".format(*key.split("."), value))
        with open(repo.path / "config", "a") as config:
            config.write("\n".join(lines) + "\n")
        self.repos.append(repo)
