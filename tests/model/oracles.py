"""What is really so, found out with Git and by reading the bytes. Nothing here asks gclane."""

import shutil
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path

from tests.model.box import refs_of
from tests.support.lfs import checked_out, place_of
from tests.support.repos import git, try_git


def complaint(repo):
    """What a fresh clone or git fsck says, if either fails."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as clone:
        for command in (
            ("clone", "-q", "--mirror", "--template=", "--no-local", ".", clone),
            ("--git-dir=.", "fsck", "--no-dangling"),
        ):
            if (ran := try_git(repo.path, *command)).returncode:
                said = ran.stderr + ran.stdout
                # Of lost work, since the clone has worked. gclane keeps that, and has a note for it.
                if not (b"gitattributesMissing" in said and all(map(_is_harmless, said.splitlines()))):
                    return said or b"it failed"
    return None


def _is_harmless(line):
    return b"gitattributesMissing" in line or line.startswith(b"notice:")


def failing_checkouts(box, repo):
    """The branches whose LFS file the real client cannot get."""
    return [
        ref
        for ref, tip in refs_of(repo.path).items()
        if tip in box.in_lfs and checked_out(repo.path, ref.split("/", 2)[2]) != box.in_lfs[tip]
    ]


def has_its_file(box, repo, commit):
    file = place_of(repo.path, box.in_lfs[commit])
    return file.exists() and file.read_bytes() == box.in_lfs[commit]


def has_its_tips(repo):
    return try_git(repo.path, "--git-dir=.", "rev-list", "--no-walk", "--all", "--").returncode == 0


def is_restorable(repo, commits):
    """Whether all of their history is in the repository or in its limbo."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        Path(scratch, "pack").symlink_to(repo.path / "gclane-limbo")
        walk = ("-c", "core.commitGraph=false", "rev-list", "--quiet", "--objects", *commits, "--")
        return try_git(repo.path, *walk, env={"GIT_ALTERNATE_OBJECT_DIRECTORIES": scratch}).returncode == 0


def files_holding(box, content, blob):
    """Every file of the root and the backup is inflated or unpacked, whatever its name."""
    found, judge = [], box.home / "judge"
    for path in filter(Path.is_file, [*box.root.rglob("*"), *box.home.glob("backup/**/*")]):
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PACK":
            shutil.rmtree(judge, ignore_errors=True)
            git(box.home, "init", "-q", "--bare", "--template=", f"--object-format={box.hash}", judge)
            try_git(judge, "unpack-objects", "-q", "-r", stdin=path.read_bytes())
            if (judge / "objects" / blob[:2] / blob[2:]).exists():
                found.append(path)
        elif start[:1] == b"\x78":
            with suppress(zlib.error):
                if content in zlib.decompressobj().decompress(path.read_bytes()):
                    found.append(path)
    return found


def assert_nothing_lost(box):
    """In a box that nobody has harmed, every acknowledged ref is there, and every date is kept."""
    now = box.clock(time.time())
    for repo in box.repos:
        assert refs_of(repo.path) == repo.refs, repo.name
        git(repo.path, "-c", "core.commitGraph=false", "rev-list", "--quiet", "--objects", "--all", "--")
        repo.promises = {commit: until for commit, until in repo.promises.items() if until > now}
        assert not repo.promises or is_restorable(repo, repo.promises), f"{repo.name}: {repo.promises}"
        for commit in repo.uploads & {*repo.refs.values(), *repo.promises}:
            assert has_its_file(box, repo, commit), f"{repo.name}: {commit}"
