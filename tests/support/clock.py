"""Letting days pass for a repository, by moving every time that it holds back."""

import hashlib
import os
import shutil
import struct

from gclane.repo.losses import LOST, read_losses, write_losses
from gclane.units import DAY


def pass_days(repo, days):
    """For a SHA-1 repository. The dates in its reflogs stay."""
    seconds = round(days * DAY)
    for path in list(repo.rglob("*")):
        moment = path.stat().st_mtime_ns - seconds * 10**9
        if path.suffix == ".mtimes":  # a header, an age an object, two checksums; see gitformat-pack(5)
            old = path.read_bytes()
            ages = (struct.pack(">I", age - seconds) for (age,) in struct.iter_unpack(">I", old[12:-40]))
            new = old[:12] + b"".join(ages) + old[-40:-20]
            path.chmod(0o644)
            path.write_bytes(new + hashlib.sha1(new).digest())
        elif path.name == LOST:
            events, losses = read_losses(str(repo))
            events = [each._replace(at=each.at - seconds, noted=each.noted - seconds) for each in events]
            write_losses(str(repo), events, [each._replace(at=each.at - seconds) for each in losses])
            shutil.chown(path, *repo.stat()[4:6])
        os.utime(path, ns=(moment, moment))
