import shutil
import subprocess
import zlib

import pytest

from tests.support.repos import GIT, GIT_ENV, add_commit, git, is_whole, try_git

SECRET = b"password = only-for-tests\n"


class Leak:
    """A secret deep in a tree, on a branch that has gone on since, in a repository with reflogs."""

    def __init__(self, site, options=("--bare",)):
        self.site, self.repo = site, site.repo(options=options)
        repo = self.repo
        add_commit(repo, size=200_000)
        git(repo, "config", "core.logAllRefUpdates", "true")
        self.blob = tree = git(repo, "hash-object", "-w", "--stdin", stdin=SECRET)
        for entry in ("100644 blob {}\t.env", "040000 tree {}\tdeploy", "040000 tree {}\tsrc"):
            tree = git(repo, "mktree", stdin=entry.format(tree).encode())
        self.commit = git(repo, "commit-tree", "-p", "main", tree, stdin=b"Configure")
        git(repo, "update-ref", "refs/heads/leak", self.commit)
        self.tip = add_commit(repo, "leak")

    def fork(self, name, option="--local"):
        git(self.site.root, "clone", "-q", "--bare", "--template=", option, self.repo, name)
        return self.site.root / name

    def drop(self, *repos):
        for repo in repos or [self.repo]:
            git(repo, "update-ref", "-d", "refs/heads/leak")

    def erase(self, *options):
        return self.site.run("erase", self.blob, "--yes", *options)

    def assert_gone(self):
        assert files_holding(self.site.root, self.blob, self.commit, self.tip) == []
        for repo in self.site.root.glob("*/*.git"):
            assert not try_git(repo, "fsck", "--full", "--no-dangling").stdout and is_whole(repo, "--all")
        assert self.site.run("find", self.blob).returncode == 1


def files_holding(root, *ids):
    """Judged without gclane: every file is inflated or indexed, whatever its name."""
    found, scratch = [], root.parent / "judge"
    for path in filter(lambda path: path.is_file(), root.rglob("*")):
        content = path.read_bytes()
        if content.startswith(b"PACK"):
            shutil.rmtree(scratch, ignore_errors=True)
            format = f"--object-format={'sha1' if len(ids[0]) == 40 else 'sha256'}"
            git(root, "init", "-q", "--bare", "--template=", format, scratch)
            subprocess.run([GIT, "unpack-objects", "-q", "-r"], cwd=scratch, input=content, env=GIT_ENV)
            found += [path] * any(try_git(scratch, "cat-file", "-e", id).returncode == 0 for id in ids)
        elif content.startswith(b"\x78"):
            found += [path] * (
                SECRET in zlib.decompressobj().decompress(content) or path.parent.name + path.name in ids
            )
    return found


@pytest.fixture
def leak(site):
    return Leak(site)
