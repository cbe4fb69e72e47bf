"""Lists of refs, as in packed-refs, a bundle and `git for-each-ref`: an id and a name on each line."""

import os
import re

from gclane.git.formats.ids import ObjectId

Refs = dict[str, ObjectId]  # by name. The id is empty for a ref whose file is broken.
# The arguments that make Git list refs for `parse_listing`.
LIST_REFS = ("for-each-ref", "--format=%(objectname) %(refname) %(symref)")

_LINE = re.compile(r"(?m)^([0-9a-f]{40,64}) (refs/.*)")


def parse_refs(text: bytes) -> Refs:
    return {name: id for id, name in _LINE.findall(os.fsdecode(text))}


def format_refs(refs: Refs) -> bytes:
    return os.fsencode("".join(f"{id} {name}\n" for name, id in refs.items()))


def parse_listing(text: bytes) -> tuple[Refs, dict[str, str]]:
    """The plain refs, and the symbolic ones with their targets, from the output of `LIST_REFS`."""
    refs, symbolic = Refs(), dict[str, str]()
    for line, id in parse_refs(text).items():
        name, _, target = line.partition(" ")
        if target:
            symbolic[name] = target
        else:
            refs[name] = id
    return refs, symbolic
