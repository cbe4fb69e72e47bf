"""Somebody who works in a clone and pushes, so that a repository holds what real pushes leave."""

import random

from tests.support.repos import git

MB = 1_000_000


class Pusher:
    def __init__(self, clone, url, chance=random):
        self.clone, self.url, self.chance = clone, url, chance
        git(clone.parent, "init", "-q", "--bare", "--template=", clone)
        self.files = {f"src/{n}.txt": [chance.randbytes(38).hex() for _ in range(1500)] for n in range(8)}
        self.tips = {}
        self._commit("main", [{name: self._text(name) for name in self.files}])
        self.push("main")

    def edit(self, commits, branch="main"):
        """A push of 100 objects or more stays a pack, which Git completes with whole copies of its bases."""
        changes = []
        for name in self.chance.choices(list(self.files), k=commits):
            self.files[name][self.chance.randrange(1500)] = self.chance.randbytes(38).hex()
            changes.append({name: self._text(name)})
        self._commit(branch, changes)
        return self.push(branch)

    def add_binary(self, size, branch="main", *, as_pack=False):
        small = {
            f"many/{self.chance.random()}": self.chance.randbytes(20) for _ in range(100 if as_pack else 0)
        }
        self._commit(branch, [{f"{self.chance.random()}.bin": self.chance.randbytes(size), **small}])
        return self.push(branch)

    def delete(self, branch):
        git(self.clone, "push", "-q", self.url, f":refs/heads/{branch}")
        del self.tips[branch]

    def go_back(self, branch, tip):
        self.tips[branch] = tip
        self.push(branch)

    def push(self, branch):
        git(self.clone, "push", "-q", "--force", self.url, f"{self.tips[branch]}:refs/heads/{branch}")
        return self.tips[branch]

    def _text(self, name):
        return "\n".join(self.files[name]).encode()

    def _commit(self, branch, changes):
        stream, parent = b"", self.tips.get(branch) or self.tips.get("main")
        for number, files in enumerate(changes):
            stream += b"commit refs/heads/scratch\nmark :1\ncommitter T <t@example.invalid> 1 +0000\ndata 0\n"
            stream += f"from {parent}\n".encode() if parent and not number else b""
            for name, data in files.items():
                stream += b"M 644 inline %b\ndata %d\n%b\n" % (name.encode(), len(data), data)
        importing = ("-c", "fastimport.unpackLimit=9999", "fast-import", "--force", "--quiet")
        self.tips[branch] = git(self.clone, *importing, stdin=stream + b"get-mark :1\n")


def new_repo(site, name="alice/app.git", chance=random, *, reflogs=False):
    repo = site.repo(name, commits=0)
    git(repo, "config", "receive.autogc", "false")
    git(repo, "config", "core.logAllRefUpdates", str(reflogs))
    return repo, Pusher(site.home / name.replace("/", "-"), repo, chance)


def assert_near(said, freed, what):
    """An estimate over 1 MB is within 0.75 to 1.33 times what is then freed."""
    if max(said, freed) > MB:
        assert 0.75 * freed <= said <= 1.33 * freed, f"{what}: said {said:,}, freed {freed:,}"
