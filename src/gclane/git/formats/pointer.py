"""An LFS pointer, read by the rules of the git-lfs client. They are looser than its docs/spec.md."""

import re
from typing import NamedTuple

# The SHA-256 of an LFS file's content, in lower-case hex.
LfsId = str
# The shortest has an old version line. From 1,024 bytes, the client takes a blob for content.
POINTER_SIZES = range(114, 1024)

_VERSIONS = (
    rb"https://git-lfs\.github\.com/spec/v1|https://hawser\.github\.com/spec/v1|http://git-media\.io/v/2"
)
_END = rb"(?:\r?\n)+"
_EXTENSIONS = rb"(?:ext-\d-\w[^ \n]* sha256:[0-9a-f]{64}%b)*" % _END
_POINTER = re.compile(
    rb"%bversion (?:%b)%b%boid sha256:([0-9a-f]{64})%b%bsize \+?0*(\d{1,18})"
    % (_EXTENSIONS, _VERSIONS, _END, _EXTENSIONS, _END, _EXTENSIONS)
)
_SIGN = re.compile(rb"git-lfs|hawser|git-media")


class Pointer(NamedTuple):
    id: LfsId
    size: int


def parse_pointer(blob: bytes) -> Pointer | None:
    """The file that a checkout would fetch for this blob. An empty file is never fetched."""
    match = _POINTER.fullmatch(blob.strip()) if len(blob) in POINTER_SIZES else None
    return Pointer(match[1].decode(), int(match[2])) if match and int(match[2]) else None


def mentioned_ids(blob: bytes) -> list[LfsId]:
    """The ids in a blob that resembles a pointer, such as one with a merge's conflict markers."""
    return list(map(bytes.decode, re.findall(rb"[0-9a-f]{64}", blob))) if _SIGN.search(blob) else []


def is_lfs_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{64}", text))
