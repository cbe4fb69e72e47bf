"""Committing a file at a path, and reading every file of a folder to find what an erase has left."""

import hashlib
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from tests.support.repos import git, try_git


def put(repo, content, ref="refs/heads/oops", path=".env"):
    """Commit it on top of that ref, or else of main. Returns the blob's id."""
    parent = git(repo, "for-each-ref", "--format=%(objectname)", ref) or git(repo, "rev-parse", "main")
    stream = f"commit {ref}\ncommitter T <t@example.invalid> 1700000000 +0000\ndata 0\nfrom {parent}\n"
    stream += f"M 644 inline {path}\ndata {len(content)}\n"
    git(repo, "fast-import", "--quiet", stdin=stream.encode(errors="surrogateescape") + content + b"\n")
    return git(repo, "rev-parse", f"{ref}:{path}")


def files_with(folder, *contents):
    """Those that hold any of these, or one's id: plainly, deflated or in a pack."""
    blobs = [hashlib.sha1(b"blob %d\0%b" % (len(each), each)).hexdigest() for each in contents]
    ids = [*blobs, *(hashlib.sha256(each).hexdigest() for each in contents)]
    signs = [*contents, *map(str.encode, ids), *map(bytes.fromhex, ids)]
    found = []
    for path in filter(Path.is_file, folder.rglob("*")):
        data = path.read_bytes()
        if data.startswith(b"PACK"):
            with tempfile.TemporaryDirectory() as judge:
                git(judge, "init", "-q", "--bare", "--template=")
                try_git(judge, "unpack-objects", "-q", "-r", stdin=data)
                data = try_git(judge, "cat-file", "--batch-all-objects", "--batch").stdout
        with suppress(zlib.error):
            data = zlib.decompress(data)
        if any(sign in data for sign in signs):
            found.append(path)
    return found
