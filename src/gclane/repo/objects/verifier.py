"""A program that reads object files and compares them with their checksums. See gitformat-pack(5).

It is a process of its own so that it runs at idle priority, and imports nothing of gclane's so that it starts
quickly. Arguments: the ids of the user and the groups to become, the hash, and a mode that `main` knows.
Paths come on stdin, each ended by a NUL.
"""

import errno
import fcntl
import hashlib
import mmap
import os
import struct
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress

CHUNK = 1 << 20
HEADER_BYTES = 12
OFFSET_DELTA, ID_DELTA = 6, 7


_buffers = threading.local()


def read_from_disk(fd: int) -> Iterator[bytes]:
    """A file's bytes, past the page cache, which would hide rot. What clones have cached stays cached."""
    with suppress(OSError):  # a file system without O_DIRECT, such as tmpfs, is read as usual
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_NONBLOCK | os.O_DIRECT)
    if not hasattr(_buffers, "own"):
        _buffers.own = mmap.mmap(-1, CHUNK)  # aligned to a page, as O_DIRECT wants
    left = os.fstat(fd).st_size
    while left > 0 and (size := os.readv(fd, [_buffers.own])):
        left -= size
        yield _buffers.own[:size]


def matches_trailer(fd: int, algorithm: str) -> bool:
    """Whether a file ends with the hash of all that comes before."""
    digest, trailer = hashlib.new(algorithm), b""
    left = os.fstat(fd).st_size - digest.digest_size
    for chunk in read_from_disk(fd):
        body = chunk[: max(left, 0)]
        digest.update(body)
        trailer += chunk[len(body) :]
        left -= len(chunk)
    return trailer == digest.digest()


def matches_name(fd: int, algorithm: str, id: str) -> bool:
    """Whether a loose object inflates to something with the hash that it is named after."""
    digest, stream = hashlib.new(algorithm), zlib.decompressobj()
    try:
        for chunk in read_from_disk(fd):
            if stream.eof:
                return False
            while chunk and not stream.eof:
                digest.update(stream.decompress(chunk, CHUNK))
                chunk = stream.unconsumed_tail
        digest.update(stream.flush())
    except zlib.error:
        return False
    return stream.eof and not stream.unused_data and digest.hexdigest() == id


def is_sound(path: str, algorithm: str) -> bool:
    """Whether a loose object matches its name, or another file its trailer."""
    *_, parent, name = path.split("/")
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if len(parent) == 2:
            sound = matches_name(fd, algorithm, parent + name)
        else:
            sound = matches_trailer(fd, algorithm)
        if not sound:  # so that Git and a repair see what the disk has, and not a cached copy
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        return sound
    finally:
        os.close(fd)


def ids_of_content(path: str, *, as_blob: bool) -> list[str]:
    """A file's SHA-256 and, if asked for, its two ids as a blob. None of them if the disk cannot read it."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    header = b"blob %d\0" % os.fstat(fd).st_size
    digests = [hashlib.sha256(), *([hashlib.sha1(header), hashlib.sha256(header)] if as_blob else [])]
    try:
        for chunk in read_from_disk(fd):
            for digest in digests:
                digest.update(chunk)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return []
    finally:
        os.close(fd)
    return [digest.hexdigest() for digest in digests]


def unreadable_entries(stem: str, algorithm: str) -> Iterator[str]:
    """Where the sound entries end; then the ids that fail the index's CRC, or are deltas on such."""
    length = hashlib.new(algorithm).digest_size
    ids, crcs, offsets = _read_index(stem + ".idx", length)
    entries = sorted(zip(offsets, crcs, strict=True))
    offset_of = dict(zip(ids, offsets, strict=True))
    with open(stem + ".pack", "rb") as file:
        size = os.fstat(file.fileno()).st_size
        pack = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b"")
    sound_until = HEADER_BYTES
    bad = []
    deltas: dict[int, list[int]] = {}  # by the offset of their base
    for (start, crc), (end, _) in zip(entries, [*entries[1:], (0, 0)], strict=False):
        if start == entries[-1][0]:  # the file may have lost its trailer, or have grown
            end = _end_of_entry(pack, start, length)
        if end <= start or zlib.crc32(pack[start:end]) != crc:
            bad.append(start)
            continue
        sound_until = end
        if (base := _entry_header(pack, start, length, offset_of)[0]) is not None:
            deltas.setdefault(base, []).append(start)
    for start in bad:
        bad += deltas.pop(start, ())
    unreadable = set(bad)
    yield str(sound_until)
    yield from (id.hex() for id in ids if offset_of[id] in unreadable)


def _read_index(path: str, length: int) -> tuple[list[bytes], tuple[int, ...], list[int]]:
    """The ids, CRCs and offsets in a pack's index, whose ids have `length` bytes."""
    with open(path, "rb") as file:
        index = file.read()
    (count,) = struct.unpack_from(">I", index, 1028)
    ids = [index[1032 + at * length : 1032 + (at + 1) * length] for at in range(count)]
    table = struct.unpack_from(f">{2 * count}I", index, 1032 + count * length)
    large = 1032 + count * (length + 8)
    offsets = [
        struct.unpack_from(">Q", index, large + 8 * (offset & 0x7FFFFFFF))[0] if offset >> 31 else offset
        for offset in table[count:]
    ]
    return ids, table[:count], offsets


def _entry_header(
    pack: memoryview, start: int, length: int, offset_of: dict[bytes, int]
) -> tuple[int | None, int]:
    """The offset of an entry's base, if it is a delta, and that of its deflated data."""
    kind, at = pack[start] >> 4 & 7, start
    while pack[at] & 0x80:
        at += 1
    if kind == ID_DELTA:
        return offset_of.get(bytes(pack[at + 1 : at + 1 + length])), at + 1 + length
    distance = -1
    while kind == OFFSET_DELTA and (distance < 0 or pack[at] & 0x80):
        at += 1
        distance = (distance + 1) << 7 | pack[at] & 0x7F
    return (start - distance if kind == OFFSET_DELTA else None), at + 1


def _end_of_entry(pack: memoryview, start: int, length: int) -> int:
    """Where an entry ends, found by inflating it. `start` if its header or its data is corrupt."""
    with suppress(IndexError, zlib.error):
        stream = zlib.decompressobj()
        _, at = _entry_header(pack, start, length, {})
        while not stream.eof and (chunk := pack[at : at + CHUNK // 1000]):  # zlib inflates up to 1,000 times
            stream.decompress(chunk)
            at += len(chunk)
        return at - len(stream.unused_data)
    return start


def main(ids: str, algorithm: str, mode: str) -> None:
    """Print what each mode finds.

    files: the number of each unsound file. entries: what `unreadable_entries` yields.
    lfs, blobs: each file's number, with its `ids_of_content`.
    """
    if os.geteuid() == 0:  # only now, because the owner may not be able to read this Python
        uid, gid, *groups = map(int, ids.split())
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)
    paths = os.fsdecode(sys.stdin.buffer.read()).split("\0")[:-1]
    for number, path in enumerate(paths):
        try:
            if mode == "entries":
                sys.stdout.writelines(line + "\n" for line in unreadable_entries(path, algorithm))
                continue
            with suppress(FileNotFoundError):  # somebody's repack has just removed it
                if mode != "files":
                    print(number, *ids_of_content(path, as_blob=mode == "blobs"))
                elif not is_sound(path, algorithm):
                    print(number)
        except OSError as error:
            sys.exit(f"fatal: {path}: {error.strerror}")
        if number % 500 == 0 or len(paths) < 500:
            print(f"({number + 1}/{len(paths)})", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
