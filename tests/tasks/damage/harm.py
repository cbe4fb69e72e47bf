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


def damage_file(file, chance):
    """In one of the ways that disks, crashes and people do. Says which."""
    data = file.read_bytes()
    way = chance.choice(
        ("flip", "flip", "zero", "cut", "cut at a line", "empty", "garble", "delete", "append")
    )
    at = chance.randrange(len(data) or 1)
    if way == "delete":
        file.unlink()
    elif way == "flip":
        overwrite(file, bytes([data[at] ^ 1 << chance.randrange(8)]), at)
    elif way == "zero":
        overwrite(file, bytes(min(16, len(data) - at)), at)
    else:
        whole_lines = data[: data.rfind(b"\n", 0, at) + 1]
        garbled = chance.randbytes(len(data))
        ways = {"cut": data[:at], "cut at a line": whole_lines, "garble": garbled, "append": data + b"more"}
        overwrite(file, ways.get(way, b""))
    return f"{way} at {at}"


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
