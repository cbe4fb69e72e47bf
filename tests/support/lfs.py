"""LFS files for tests, and the real git-lfs as the judge of whether they can be had."""

import hashlib
import random
import subprocess
import tempfile
from pathlib import Path

from tests.support import repos
from tests.support.programs import need
from tests.support.repos import git

ATTRIBUTES = b"*.bin filter=lfs -text\n"
FILTERS = ("-c", "filter.lfs.process=git-lfs filter-process", "-c", "filter.lfs.required=true")


def lfs_id(data):
    return hashlib.sha256(data).hexdigest()


def pointer_to(data):
    return (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{lfs_id(data)}\nsize {len(data)}\n".encode()
    )


def place_of(repo, data):
    return repo / "lfs/objects" / (id := lfs_id(data))[:2] / id[2:4] / id


def upload(repo, data=None):
    """Put a file into the repository's own store, and return its path."""
    data = data or random.randbytes(9000)
    (file := place_of(repo, data)).parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
    return file


def commit_blob(repo, content, branch="main", name="model.bin"):
    """Commit one file beside the attributes that make git-lfs take it for a pointer."""
    parents = git(repo, "for-each-ref", "--format=-p %(objectname)", f"refs/heads/{branch}").split()
    blobs = {name: content, ".gitattributes": ATTRIBUTES}
    lines = (
        f"100644 blob {git(repo, 'hash-object', '--stdin', '-w', stdin=blobs[path])}\t{path}\n"
        for path in blobs
    )
    tip = git(
        repo, "commit-tree", *parents, git(repo, "mktree", stdin="".join(lines).encode()), stdin=b"A model"
    )
    git(repo, "update-ref", f"refs/heads/{branch}", tip)
    return tip


def add_lfs_file(repo, branch="main", data=None, name="model.bin"):
    file = upload(repo, data)
    commit_blob(repo, pointer_to(file.read_bytes()), branch, name)
    return file


def rot(file):
    with open(file, "r+b") as opened:
        opened.seek(100)
        opened.write(b"rotten")


def try_git_lfs(folder, *arguments):
    need("git-lfs")
    env = repos.GIT_ENV | {"HOME": str(folder), "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": "1"}
    env |= {"GIT_CONFIG_KEY_0": "lfs.transfer.maxretries", "GIT_CONFIG_VALUE_0": "1"}
    return subprocess.run(
        [*repos.GIT_COMMAND, *FILTERS, *arguments], cwd=folder, env=env, capture_output=True
    )


def git_lfs(folder, *arguments):
    ran = try_git_lfs(folder, *arguments)
    assert ran.returncode == 0, ran.stderr


def checked_out(remote, branch="main", name="model.bin"):
    """The file's content in a fresh clone, or None if the checkout fails."""
    url = f"file://{remote}" if isinstance(remote, Path) else remote
    with tempfile.TemporaryDirectory() as folder:
        ran = try_git_lfs(folder, "clone", "-q", "--template=", "--branch", branch, url, "clone")
        return None if ran.returncode else Path(folder, "clone", name).read_bytes()
