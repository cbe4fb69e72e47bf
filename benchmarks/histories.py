"""Seeded repositories that look like source code, and are quick to make."""

import random
import shutil
import string
import subprocess
from pathlib import Path

from benchmarks.rig import git
from tests.support.lfs import pointer_to

FOLDERS, LINES_A_FILE, FILES_A_COMMIT = 25, 100, 2
# Now and then a file that neither compresses nor deltas, as pictures and archives do not.
ASSET_EVERY, ASSET_BYTES = 50, 100_000


def init(repo: Path) -> Path:
    repo.mkdir(parents=True)
    git(repo, "init", "--quiet", "--bare", "--template=", "--initial-branch=main")
    git(repo, "config", "receive.autogc", "false")
    return repo


def commit_header(number: int) -> bytes:
    moment = 1_500_000_000 + 3600 * number
    return b"commit refs/heads/main\ncommitter A <a@example.invalid> %d +0000\ndata 5\nWork\n" % moment


def file_entry(path: str, content: bytes) -> bytes:
    return b"M 100644 inline %s\ndata %d\n%s\n" % (path.encode(), len(content), content)


def generate(repo: Path, commits: int, *, pointers: bool = False) -> Path:
    """One branch, in one pack with good deltas. A commit adds about seven objects.

    With `pointers`, its assets are in LFS.
    """
    chance, stream, files = random.Random(commits), [], {}
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(2000)]

    def lines(count: int) -> list[bytes]:
        return [" ".join(chance.choices(words, k=6)).encode() for _ in range(count)]

    for number in range(commits):
        stream.append(commit_header(number))
        for _ in range(FILES_A_COMMIT):
            file = chance.randrange(10 + number // 20)
            content = files[file] = files.get(file) or lines(LINES_A_FILE)
            start = chance.randrange(LINES_A_FILE - 5)
            content[start : start + 5] = lines(5)
            stream.append(file_entry(f"part{file % FOLDERS}/file{file}.c", b"\n".join(content)))
        if number % ASSET_EVERY == ASSET_EVERY - 1:
            asset = chance.randbytes(ASSET_BYTES)
            stream.append(file_entry(f"assets/{number}.bin", pointer_to(asset) if pointers else asset))
    git(init(repo), "-c", "pack.compression=0", "fast-import", "--quiet", stdin=b"".join(stream))
    git(repo, "repack", "-adFq", "--no-write-bitmap-index")
    return repo


def rewound(source: Path, repo: Path, commits: int) -> list[str]:
    """Make `repo` what `git gc` left of HEAD's history so many commits ago. Returns those, oldest first."""
    base, *later = git(source, "rev-list", "--first-parent", f"-{commits + 1}", "HEAD").split()[::-1]
    if len(later) < commits:
        raise RuntimeError(f"The history must be more than {commits} commits long.")
    git(init(repo), "config", "receive.unpackLimit", "1")
    push(source, repo, base)
    git(repo, "config", "--unset", "receive.unpackLimit")
    git(repo, "gc", "--quiet")
    return later


def push(source: Path, repo: Path, commit: str, branch: str = "main") -> None:
    git(source, "push", "--quiet", repo, f"+{commit}:refs/heads/{branch}")


def copy(repo: Path, target: Path) -> Path:
    """Replaces the target. The copy keeps its mtimes and shares no file."""
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "-a", "--reflink=never", repo, target], check=True)
    return target


def tidy_repositories(root: Path, count: int) -> list[Path]:
    """Small ones, fresh from `git gc`, twenty to an account."""
    repos = [root / f"account{number // 20}/repo{number}.git" for number in range(count)]
    git(generate(repos[0], 3), "gc", "--quiet")
    for repo in repos[1:]:
        shutil.copytree(repos[0], repo, copy_function=shutil.copyfile)
    return repos
