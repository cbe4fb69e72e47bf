"""Letting days pass for repositories, by moving every time that they hold back."""

import hashlib
import os
import shutil
import struct

from gclane.repo.record.losses import LOST, read_losses, write_losses
from gclane.util.units import DAY


def pass_days(folder, days):
    """For a repository or a root. A file that forks share is moved once. The dates in reflogs stay."""
    seconds = round(days * DAY)
    inodes = {path.lstat().st_ino: (path, path.lstat().st_mtime_ns) for path in folder.rglob("*")}
    for path, modified in inodes.values():
        if path.suffix == ".mtimes":
            _move_ages(path, seconds)
        elif path.name == LOST:
            _move_losses(path.parents[1], seconds)
        moment = modified - seconds * 10**9
        if os.path.lexists(path):
            os.utime(path, ns=(moment, moment), follow_symlinks=False)


def _move_ages(path, seconds):
    """A header, an age for each object, and two checksums; see gitformat-pack(5)."""
    old = path.read_bytes()
    algorithm, length = ("sha256", 32) if old[11:12] == b"\2" else ("sha1", 20)
    if hashlib.new(algorithm, old[:-length]).digest() != old[-length:]:  # damage stays damage
        return
    ages = (
        struct.pack(">I", max(1, age - seconds)) for (age,) in struct.iter_unpack(">I", old[12 : -2 * length])
    )
    new = old[:12] + b"".join(ages) + old[-2 * length : -length]
    path.chmod(0o644)
    path.write_bytes(new + hashlib.new(algorithm, new).digest())


def _move_losses(repo, seconds):
    events, losses = read_losses(str(repo))
    if events:
        events = [each._replace(at=each.at - seconds, noted=each.noted - seconds) for each in events]
        write_losses(str(repo), events, [each._replace(at=each.at - seconds) for each in losses])
        shutil.chown(repo / "gclane" / LOST, *repo.stat()[4:6])
