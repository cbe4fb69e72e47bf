"""Damaging files as a disk does, and asking Git whether a repository still works."""

import os
import tempfile

from tests.support.repos import add_commit, git, try_git


def overwrite(path, data, at=None):
    """In place, so that hard links share it, and with its times kept."""
    times = path.stat()
    path.chmod(0o644)
    with open(path, "wb" if at is None else "r+b") as file:
        file.seek(at or 0)
        file.write(data)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def packed(repo, size=200_000):
    """The one pack of a repository, most of which is the newest blob."""
    add_commit(repo, size=size)
    git(repo, "repack", "-adq")
    (pack,) = repo.glob("objects/pack/*.pack")
    return pack


def rot(pack):
    overwrite(pack, bytes(50), at=100_000)


def loose_file(repo, name):
    id = git(repo, "rev-parse", name)
    return repo / "objects" / id[:2] / id[2:]


def complaint(repo):
    """What git fsck or a fresh clone says, if either fails."""
    with tempfile.TemporaryDirectory() as clone:
        for command in (
            ("--git-dir=.", "fsck", "--no-dangling"),
            ("clone", "-q", "--mirror", "--no-local", ".", clone),
        ):
            if (ran := try_git(repo, *command)).returncode:
                return ran.stderr + ran.stdout or b"it failed"
    return None


def refs_of(repo):
    return git(repo, "for-each-ref"), git(repo, "symbolic-ref", "HEAD")


def clone_of(repo, target, *options):
    git(repo, "clone", "-q", "--template=", *(options or ("--mirror", "--no-local")), ".", target)
    return target
