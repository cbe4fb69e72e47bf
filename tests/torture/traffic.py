"""Users of one repository: they push, force-push, delete, fetch and fork, and note what was acknowledged."""

import re
import shutil
import threading
import time
from collections import Counter

from tests.support.repos import add_commit, backdate, git, make_repo, try_git

BRANCHES = ("main", "topic/one", "topic/two")
QUIET_HOST = {"receive.autogc": "false", "gc.auto": "0", "maintenance.auto": "false"}
# Why a push may be refused, by what Git says. Any other reason fails the test.
REFUSALS = {
    "packed-refs was locked": r"packed-refs\.lock",
    "its ref was locked": r"\.lock': File exists",
    "its objects expired as it arrived": r"missing necessary objects|nonexistent object|bad object"
    r"|object not found|unable to read|[Cc]ould not read|failed to read|unresolved delta",
    "its folder was removed as empty": r"unable to migrate objects|unable to create directory",
}


class Users:
    FATAL_CHILDREN = (1, 16)  # which of a round's Git processes a kill may meet

    def __init__(self, site, name, chance, fork_option, **config):
        self.chance, self.fork_option = chance, fork_option
        self.repo = site.repo(f"{name}/{name}.git", commits=0)
        self.clone = make_repo(site.home / f"{name}-clone", commits=0)
        self.fork, self.unborn = site.root / f"forks/{name}-fork.git", site.home / f"{name}-unborn"
        self.acknowledged = {self.repo: {}}  # repository: ref: commit
        self.made, self.tally, self.retiring = [], Counter(), False
        self.fork_is_incomplete = False
        self.turn, self.stranded = threading.Lock(), False  # a fork whose lender was renamed
        # Larger pushes arrive as packs, smaller ones as loose objects.
        for key, value in {**QUIET_HOST, "receive.unpackLimit": "7", **config}.items():
            git(self.repo, "config", key.replace("_", "."), value)
        self.push()

    def act(self):
        deeds = [self.push] * 4 + [self.force_push] * 2 + [self.delete, self.revive, self.fetch, self.refork]
        with self.turn:
            self.chance.choice(deeds)()

    def prepare(self):
        """Before a round, while no gc runs."""

    def slow_down(self, seconds):
        """Git runs this hook after it has checked a push's objects, and before it writes the ref."""
        (hook := self.repo / "hooks/update").parent.mkdir()
        hook.write_text(f"#!/bin/sh\nsleep {seconds}\n")
        hook.chmod(0o755)
        return self

    def rename(self):
        """As a host does, between two pushes, and without telling a borrower."""
        with self.turn:
            old, self.repo = self.repo, self.repo.with_name(f"{self.chance.randbytes(4).hex()}.git")
            old.rename(self.repo)
            self.acknowledged[self.repo] = self.acknowledged.pop(old)
            self.stranded = self.fork_option == "--shared" and self.fork in self.acknowledged
            self.tally["rename"] += 1
        return old

    def correct_alternates(self):
        if self.stranded:
            self.stranded = False
            (self.fork / "objects/info/alternates").write_text(f"{self.repo}/objects\n")

    def push(self):
        repo, ref = self._target()
        self._send(repo, ref, self._commit(self.acknowledged[repo].get(ref)), "push")

    def force_push(self):
        self._send(*self._target(), self._commit(self.chance.choice([None, *self.made[-5:]])), "force-push")

    def revive(self):
        """A commit that may be anywhere between reachable and deleted."""
        self._send(*self._target(), self.chance.choice(self.made[-40:]), "force-push")

    def delete(self):
        repo, ref = self._target()
        if ref != "refs/heads/main" and ref in self.acknowledged[repo]:
            self._send(repo, ref, "", "deletion")

    def fetch(self):
        fetched = try_git(self.repo.parent, "clone", "--bare", "--no-local", self.repo, self.unborn)
        self.tally["fetch" if fetched.returncode == 0 else "failed fetch"] += 1
        shutil.rmtree(self.unborn, ignore_errors=True)

    def refork(self):
        """The fork comes and goes, because a lender never expires anything."""
        if self.fork_is_incomplete:
            return
        if self.fork in self.acknowledged:
            self.retiring = True
            return
        self.fork.parent.mkdir(exist_ok=True)
        made = try_git(self.repo, "clone", "--bare", self.fork_option, self.repo, self.fork).returncode == 0
        if not made:
            shutil.rmtree(self.fork, ignore_errors=True)
            self.tally["failed fork"] += 1
            return
        for key, value in QUIET_HOST.items():
            git(self.fork, "config", key, value)
        self.tally["fork"] += 1
        # Git copies a live object folder file by file for a hard-linked fork, and can miss objects.
        if self.fork_option == "--shared" or try_git(self.fork, "fsck").returncode == 0:
            self.acknowledged[self.fork] = refs_of(self.fork)
        else:
            self.fork_is_incomplete = True

    def drop_retiring_fork(self):
        """Only while no gc runs."""
        if self.retiring:
            self.retiring = False
            self.acknowledged.pop(self.fork, None)
            # Moved away first, because a server takes a repository's locks whenever it looks at limbo.
            shutil.rmtree(self.fork.rename(self.unborn), ignore_errors=True)

    def _target(self):
        repo = self.repo if self.stranded else self.chance.choice(list(self.acknowledged))
        return repo, f"refs/heads/{self.chance.choice(BRANCHES)}"

    def _commit(self, parent):
        stream = b"commit refs/heads/scratch\ncommitter Test <test@example.invalid> now\ndata 0\n"
        stream += f"from {parent}\n".encode() if parent else b""
        for _ in range(self.chance.choice((1, 1, 6))):
            # Some content repeats, so that a push brings objects that the repository has as garbage.
            content = self.chance.choice((b"same", self.chance.randbytes(self.chance.choice((50, 20_000)))))
            stream += b"M 644 inline dir/%d\ndata %d\n%b\n" % (
                self.chance.randrange(9),
                len(content),
                content,
            )
        git(self.clone, "fast-import", "--force", "--quiet", "--date-format=now", stdin=stream)
        self.made.append((self.clone / "refs/heads/scratch").read_text().strip())
        return self.made[-1]

    def _send(self, repo, ref, commit, deed, *options):
        refs = self.acknowledged[repo]
        if (push := try_git(self.clone, *options, "push", "--force", repo, f"{commit}:{ref}")).returncode:
            said = push.stderr.decode()
            why = next((why for why, words in REFUSALS.items() if re.search(words, said)), None)
            assert why, said
            self.tally[f"refused {deed}: {why}"] += 1
        elif commit:
            self.tally[deed] += 1
            refs[ref] = commit
        else:
            self.tally[deed] += 1
            del refs[ref]


class Revivers(Users):
    """Nothing has happened for a month. Then one push brings a long-deleted branch back, during the gc."""

    def prepare(self):
        self._dead = self._commit(None)
        for commit in (self._dead, ""):
            git(self.clone, "push", "--force", self.repo, f"{commit}:refs/heads/back")
        self.acknowledged[self.repo].pop("refs/heads/back", None)
        backdate(self.repo, 30)
        git(self.repo, "repack", "-dq", "--cruft", "--write-midx")
        backdate(self.repo, 30)

    def act(self):
        time.sleep(self.chance.uniform(0, 0.15))
        with self.turn:
            if dead := self._dead:
                self._dead = None
                # A client that negotiates sends no objects, so none of them becomes young again.
                negotiate = self.chance.random() < 0.75
                self._send(self.repo, "refs/heads/back", dead, "revival", "-c", f"push.negotiate={negotiate}")


class Sharers(Users):
    """A parent with some history worth sharing, and a fresh copy of it as a fork before each round."""

    FATAL_CHILDREN = (8, 36)  # the first only look for families

    def prepare(self):
        if "refs/heads/common" not in self.acknowledged[self.repo]:
            self._send(self.repo, "refs/heads/common", add_commit(self.clone, "common", 300_000), "push")
        self.retiring = self.fork in self.acknowledged
        self.drop_retiring_fork()
        self.refork()


def refs_of(repo):
    listed = git(repo, "for-each-ref", "--format=%(refname) %(objectname)")
    return dict(line.split() for line in listed.splitlines())
