"""What the tests of real hosts share: a developer's clone, and a trace of the Git that the host runs."""

import hashlib
import json
from itertools import count, islice
from pathlib import Path

from tests.support.repos import count_loose, git
from tests.support.waiting import eventually

# Past the thousand loose objects at which a sweep takes a repository.
FILES = 1500
# Git estimates loose objects from objects/17, and starts its gc when that holds more than 27.
IN_SAMPLED_FOLDER = 30
AUTO = {"GCLANE_AUTO": "true", "GCLANE_SCAN_EVERY": "1s"}
_serial = count()


def away_from_real_homes(site, root, home):
    scratch = {"HOME": home, "XDG_CONFIG_HOME": home / ".config", "GCLANE_ROOT": root}
    site.env |= {name: str(path) for name, path in scratch.items()}
    site.env |= {"GIT_CONFIG_NOSYSTEM": "1", "GCLANE_MIN_FREE": "1MB"}


class Trace:
    """Has the host's Git record what it runs, and leave large pushes loose as it does small ones."""

    def __init__(self, gitconfig, file):
        self._file = file
        file.touch()
        file.chmod(0o666)
        with gitconfig.open("a") as config:
            config.write(f"[trace2]\n\teventTarget = {file}\n[transfer]\n\tunpackLimit = 100000\n")

    def commands(self):
        """The Git verbs since the last call, once every push and gc among them has ended."""
        started = eventually(self._settled)
        self._file.write_text("")
        return set(started.values())

    def _settled(self):
        events = [json.loads(line) for line in self._file.read_text().split("\n")[:-1]]
        started = {event["sid"]: event["name"] for event in events if event["event"] == "cmd_name"}
        ended = {event["sid"] for event in events if event["event"] == "atexit"}
        watched = {sid for sid, name in started.items() if name in ("receive-pack", "maintenance", "gc")}
        return watched <= ended and started


def commit(clone, branch, files=1):
    """With FILES, enough for Git's own gc and for gclane's schedule alike. Returns the new tip."""
    blobs = list(islice(_contents(), files))
    if files == FILES:
        blobs += islice((blob for blob in _contents() if _id(blob).startswith("17")), IN_SAMPLED_FOLDER)
    parent = git(clone, "for-each-ref", "--format=from %(objectname)", f"refs/heads/{branch}")
    lines = [f"commit refs/heads/{branch}", "committer Test <test@example.invalid> now", "data 0", parent]
    # Each commit replaces the last one's files, so that a page shows few.
    lines += ["D bulk"] if files == 1 else []
    folder = "bulk/" if files == FILES else ""
    lines += (f"M 644 inline {folder}{blob}.md\ndata {len(blob)}\n{blob}" for blob in blobs)
    git(clone, "fast-import", "--quiet", "--date-format=now", stdin="\n".join(filter(None, lines)).encode())
    return git(clone, "rev-parse", branch)


def await_gits_own_gc(repo):
    locks = (repo / "gc.pid", repo / "objects/maintenance.lock")
    eventually(lambda: list(repo.glob("objects/pack/pack-*.pack")) and not any(map(Path.exists, locks)))


def await_gcs_by_itself(server, root, *names):
    def maintained():
        jobs = server.http.get("/v1/history").json()["items"]
        assert not [job for job in jobs if job["state"] == "failed"]
        done = {job["subject"] for job in jobs if job["asked_by"] == ["schedule"] and job["report"]["steps"]}
        return done >= set(names)

    eventually(maintained, patience=180)
    assert all(count_loose(root / name) < 100 for name in names)


def _contents():
    return (f"text-{number}" for number in _serial)


def _id(blob):
    return hashlib.sha1(f"blob {len(blob)}\0{blob}".encode()).hexdigest()
