"""What backups cost, beside restic on the root, gitea dump and git clone."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.histories import generate, tidy_repositories
from benchmarks.rig import (
    Pairs,
    described,
    gclane,
    git,
    in_turns,
    median_ratio,
    peak_megabytes,
    scratch,
    timed,
)
from benchmarks.user import User
from gclane.maintenance.backup.trees import FRESH_SECONDS
from tests.support.gitea import Gitea
from tests.support.repos import add_commit, du
from tests.support.servers import Site

CHANGED, FORKS = 20, 20


def run(quick: bool = False) -> list[Figure]:
    rounds = 1 if quick else 3
    with scratch() as site:
        rows = [_nightly(site, 40 if quick else 2000, rounds)]
    with scratch() as site:
        site.home.chmod(0o755)  # for Gitea's user
        rows += _family(site, 400 if quick else 20_000, 2 if quick else FORKS, rounds)
    rows += _many_snapshots(3, 6, 1) if quick else _many_snapshots(30, 365, 9)
    return [row if isinstance(row, Figure) else _figure(*row) for row in rows]


def _figure(work: str, peer: str, pairs: Pairs, unit: str, must: float, aim: float) -> Figure:
    return Figure(work, peer, median_ratio(pairs), "x", must, aim, described(pairs, unit))


def _restic(site: Site, root: Path) -> None:
    env = {"PATH": os.environ["PATH"], "HOME": str(site.home), "RESTIC_PASSWORD": "only-for-benchmarks"}
    command = ["restic", "--quiet", "--repo", site.home / "restic"]
    if not (site.home / "restic").exists():
        subprocess.run([*command, "init"], env=env, check=True, capture_output=True)
    subprocess.run([*command, "backup", root], env=env, check=True)


def _back_up(site: Site) -> None:
    """The whole command, in a new Python."""
    process = site.start("backup", GCLANE_BACKUP_DIR=str(site.home / "backup"))
    said = process.communicate()
    assert process.returncode == 0, said


def _nightly(site: Site, count: int, rounds: int) -> tuple:
    repos = tidy_repositories(site.root, count)
    time.sleep(FRESH_SECONDS)
    _back_up(site), _restic(site, site.root)

    def night(work: object, *arguments: object) -> float:
        for repo in repos[:CHANGED]:
            add_commit(repo)
        time.sleep(FRESH_SECONDS)
        return timed(work, site, *arguments)

    pairs = in_turns(rounds, lambda: night(_back_up), lambda: night(_restic, site.root))
    return f"A night of {count:,} repositories, {CHANGED} changed", "restic on the root", pairs, "s", 0.5, 0.1


def _family(site: Site, commits: int, forks: int, rounds: int) -> list[tuple]:
    """Gitea does not run, which both sides allow."""
    gitea, backup = Gitea(site.home / "gitea"), site.home / "backup"
    site.env["GCLANE_ROOT"], dump = str(gitea.root), gitea.folder / "dump.zip"
    family = [parent := generate(gitea.root / "alice/large.git", commits)]
    for number in range(forks):
        git(gitea.root, "clone", "-q", "--bare", parent, fork := gitea.root / f"user{number}/large.git")
        family.append(fork)
        add_commit(fork, "theirs", 10_000)
    subprocess.run(["chown", "-R", f"{gitea.user.pw_uid}:{gitea.user.pw_gid}", gitea.root], check=True)

    def first_backup() -> float:
        shutil.rmtree(backup, ignore_errors=True)
        return timed(_back_up, site)

    def first_dump() -> float:
        dump.unlink(missing_ok=True)
        return timed(gitea.command, "dump", "--file", str(dump), "--tempdir", str(gitea.folder))

    def afresh(work: object) -> float:
        shutil.rmtree(site.home / "out", ignore_errors=True)
        return timed(work)

    def restore() -> None:
        gclane(site, "backup", "restore", "alice/large", "--to", "out", GCLANE_BACKUP_DIR=str(backup))

    def clone() -> None:
        git(site.home, "-c", "safe.directory=*", "clone", "-q", "--mirror", "--no-local", source, "out")

    first = in_turns(rounds, first_backup, first_dump)
    sizes = [(du(backup) / 1e6, du(dump) / 1e6)]
    shutil.copytree(parent, source := site.home / "source.git")
    back = in_turns(rounds, lambda: afresh(restore), lambda: afresh(clone))

    _restic(site, gitea.root)
    before = du(backup), du(site.home / "restic")
    subprocess.run(["chown", "-R", f"{os.getuid()}:{os.getgid()}", gitea.root], check=True)
    for repo in family:
        git(repo, "repack", "-adq", *(["-f"] if repo == parent else []))
    _back_up(site), _restic(site, gitea.root)
    added = [((du(backup) - before[0]) / 1e6, (du(site.home / "restic") - before[1]) / 1e6)]

    traffic = User(site.home / "user").figures("that backup", first_backup, rounds == 1)
    return [
        ("Added after a full repack of a family", "restic on the root", added, "MB", 0.05, 0.01),
        (f"Size of a first backup of a parent and {forks} forks", "gitea dump", sizes, "MB", 0.15, 0.06),
        ("Time of that backup", "gitea dump", first, "s", 1.0, 0.3),
        ("Restoring the parent", "git clone --mirror --no-local", back, "s", 1.5, 0.5),
        *traffic,
    ]


def _with_snapshots(site: Site, count: int) -> Callable[[], tuple[float, float]]:
    """Take so many, each after a push to one of 20 repositories. Returns what measures one more."""
    repo = tidy_repositories(site.root, 20)[0]
    site.env |= {"GCLANE_BACKUP_DIR": str(site.home / "backup"), "GCLANE_BACKUP_KEEP": "1000 last"}
    site.forks = True  # these are not timed
    for _ in range(count):
        add_commit(repo)
        gclane(site, "backup")
    site.forks = False

    def measured() -> tuple[float, float]:
        add_commit(repo)
        start, process = time.perf_counter(), site.start("backup")
        peak = peak_megabytes(process)
        return time.perf_counter() - start, peak

    return measured


def _many_snapshots(few: int, many: int, rounds: int) -> list[tuple]:
    with scratch() as young, scratch() as old:
        results = in_turns(rounds, _with_snapshots(old, many), _with_snapshots(young, few))
    times, peaks = ([(ours[at], peer[at]) for ours, peer in results] for at in (0, 1))
    return [
        (f"Time of a snapshot, with {many}", f"with {few}", times, "s", 1.5, 1.1),
        (f"Memory for it, with {many}", f"with {few}", peaks, "MB", 1.5, 1.1),
    ]
