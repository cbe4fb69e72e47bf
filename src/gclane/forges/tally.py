"""Counts what deleting a folder would free. A program of its own, so that it can run at idle priority."""

import os
import sqlite3
import stat
import sys
from collections.abc import Iterator


def walk(folder: str) -> Iterator[os.stat_result]:
    """All that is on the folder's own file system, following no symlink and keeping no listing."""
    top = os.lstat(folder)
    yield top
    pending = [folder]
    while pending:
        try:
            entries = os.scandir(pending.pop())
        except OSError:  # gone, or for the deletion to complain of
            continue
        with entries:
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    if status.st_dev != top.st_dev:
                        continue
                    pending.append(entry.path)
                yield status


def tally(folder: str) -> tuple[int, int, int]:
    """Entries, bytes that would be freed, and bytes that a hard link elsewhere would keep."""
    entries = freed = linked = 0
    # Every file of a fork may be a hard link. A nameless database spills to disk, so memory stays flat.
    links = sqlite3.connect("")
    links.execute("CREATE TABLE links (inode TEXT PRIMARY KEY, unseen INTEGER) WITHOUT ROWID")
    for status in walk(folder):
        entries += 1
        size = status.st_blocks * 512
        if status.st_nlink == 1 or stat.S_ISDIR(status.st_mode):
            freed += size
            continue
        (unseen,) = links.execute(
            "INSERT INTO links VALUES (?, ?) ON CONFLICT DO UPDATE SET unseen = unseen - 1 RETURNING unseen",
            (str(status.st_ino), status.st_nlink - 1),
        ).fetchone()
        if unseen == status.st_nlink - 1:
            linked += size
        if unseen == 0:
            freed, linked = freed + size, linked - size
    links.close()
    return entries, freed, linked


if __name__ == "__main__":
    print(*tally(sys.argv[1]))
