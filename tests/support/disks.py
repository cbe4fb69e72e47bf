"""Small disks that can really be filled."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from tests.support.programs import need, need_root


class Disk:
    def __init__(self, folder):
        self.folder, self.filler = folder, folder / "filler"

    @property
    def free(self):
        return shutil.disk_usage(self.folder).free

    @property
    def is_nearly_full(self):
        usage = shutil.disk_usage(self.folder)
        return usage.free < (usage.used + usage.free) / 10

    def leave(self, free):
        """Fill it until no more than so many bytes are free."""
        self.filler.unlink(missing_ok=True)
        with self.filler.open("wb") as file:
            os.sync()
            while (excess := self.free - free) > 0:
                try:
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, max(1024, excess // 2))
                except OSError:
                    return


@contextmanager
def small_disk(folder, megabytes, kind="tmpfs"):
    """Mount an empty tmpfs or ext4 on a folder."""
    need_root()
    options = ["-t", "tmpfs", "-o", f"size={megabytes}m,mode=755", "small"]
    if kind == "ext4":
        with open(image := folder.with_suffix(".ext4"), "wb") as file:
            file.truncate(megabytes << 20)
        subprocess.run([need("mkfs.ext4", "/sbin"), "-q", "-m0", "-b4096", image], check=True)
        options = ["-o", "loop", image]
    subprocess.run(["mount", *options, folder], check=True)
    try:
        yield Disk(folder)
    finally:
        subprocess.run(["umount", "-l", folder], check=True)
