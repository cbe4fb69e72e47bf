"""The entries of a tree object."""

import re

FOLDER_MODE, SUBMODULE_MODE = b"40000", b"160000"


def tree_entries(content: bytes, id_length: int) -> list[tuple[bytes, bytes, bytes]]:
    """Each entry's mode, name and binary id. A submodule's id is that of another repository's commit."""
    return re.findall(rb"(?s)0*(\d+) ([^\0]*)\0(.{%d})" % id_length, content)
