"""Real repositories for tests, made with the Git under test."""

import os
import random
import shutil
import subprocess
import time
from contextlib import suppress

from gclane.git.program import find_git
from tests.support.programs import lacking

GIT = shutil.which(os.environ.get("GCLANE_GIT", "git"))
SETTINGS = {
    "safe.directory": "*",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "user.name": "Test",
    "user.email": "test@example.invalid",
    "init.defaultBranch": "main",
}
GIT_COMMAND = [GIT, *(word for key, value in SETTINGS.items() for word in ("-c", f"{key}={value}"))]
GIT_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def try_git(folder, *arguments, stdin=b"", env=None):
    return subprocess.run(
        [*GIT_COMMAND, *arguments], cwd=folder, input=stdin, env=GIT_ENV | (env or {}), capture_output=True
    )


def git(folder, *arguments, stdin=b""):
    result = try_git(folder, *arguments, stdin=stdin)
    assert result.returncode == 0, result.stderr
    return os.fsdecode(result.stdout).strip()


def make_repo(path, commits=2, options=("--bare",)):
    """A repository whose few commits are all loose."""
    path.mkdir(parents=True)
    git(path, "init", "--quiet", "--template=", *options)
    for _ in range(commits):
        add_commit(path)
    return path


def add_commit(repo, branch="main", size=100):
    ref = branch if branch.startswith("refs/") else f"refs/heads/{branch}"
    parents = git(repo, "for-each-ref", "--format=-p %(objectname)", ref).split()
    content = git(repo, "hash-object", "--stdin", "-w", stdin=random.randbytes(size))
    tree = git(repo, "mktree", stdin=f"100644 blob {content}\tdata".encode())
    tip = git(repo, "commit-tree", *parents, tree, stdin=b"More data")
    git(repo, "update-ref", ref, tip)
    return tip


def is_whole(repo, tip):
    """Whether the commit and all that it needs can be read."""
    return try_git(repo, "rev-list", "--quiet", "--objects", tip).returncode == 0


def count_loose(repo):
    return len(list(repo.glob("objects/??/*")))


def backdate(path, days):
    moment = time.time() - days * 86400
    for file in (*path.rglob("*"), path):
        with suppress(FileNotFoundError):  # a server's temporary file
            os.utime(file, (moment, moment), follow_symlinks=False)


def du(path):
    return int(subprocess.run(["du", "-s", "--block-size=1", path], capture_output=True).stdout.split()[0])


def make_needy(repo, refs=300):
    """Enough loose refs for a sweep to pick it."""
    tip = git(repo, "rev-parse", "main")
    for number in range(refs):
        (repo / f"refs/tags/{tip[:8]}-{number}").write_text(tip + "\n")
    return repo


def gits_files(folder):
    """All below a folder but gclane's record."""
    return {path for path in folder.rglob("*") if "gclane" not in path.relative_to(folder).parts}


def turn_gits_gc_off(repo):
    for key, value in {"receive.autogc": "false", "gc.auto": "0", "maintenance.auto": "false"}.items():
        git(repo, "config", key, value)
    return repo


def use_new_git(monkeypatch):
    """Have the test's own commands run a Git that has reftable, and return its path."""
    program, version = find_git(os.environ.get("GCLANE_TEST_NEW_GIT", GIT))
    if version < (2, 51):
        lacking("Git 2.51 or newer in GCLANE_TEST_NEW_GIT")
    monkeypatch.setitem(globals(), "GIT_COMMAND", [program, *GIT_COMMAND[1:]])
    return program
