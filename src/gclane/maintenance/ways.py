"""The ways to get space back. Each kind of job says what its own would free, and takes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gclane.maintenance.reflogs import EXPIRE_NOW
from gclane.maintenance.space import WORTH_SAYING
from gclane.util.errors import Note

# A note with this code makes a job incomplete.
UNDONE = "undone"
# Of the places where a way frees most, this many are named.
NAMED = 3


class _Wording(NamedTuple):
    what: str
    loses: str | None
    command: str


_GC, _LFS = "gclane gc", "gclane lfs prune"
_LOST = "deleted branches and tags, and the commits from before force pushes"
# By code, the safest first.
WAYS = {
    "gc": _Wording("Pack loose objects, and remove spare copies and leftovers", None, "gclane space --free"),
    "share": _Wording("Have forks share their common history", None, "gclane space --free"),
    "recompress": _Wording("Compress badly packed repositories again", None, "gclane space --free"),
    "archives": _Wording(
        "Delete the archives that Gitea made for downloads",
        "only time: Gitea makes them again when they are asked for",
        "In Gitea's Site Administration: Delete all repositories' archives",
    ),
    "set-aside": _Wording(
        "Delete the damaged files that were set aside",
        "the chance to recover more from them by hand",
        "gclane space --delete set-aside",
    ),
    "lfs-limbo": _Wording(
        "Delete the LFS files that a prune moved to limbo",
        "the chance to get them back",
        f"{_LFS} --empty-limbo",
    ),
    "limbo": _Wording(
        "Delete the expired objects that wait in limbo",
        f"{_LOST}, if they are older than the grace period",
        "gclane space --delete limbo",
    ),
    "lfs": _Wording(
        "Delete the LFS files that no commit on this box uses",
        "files that only a repository on another machine uses",
        f"{_LFS}, and then {_LFS} --empty-limbo",
    ),
    "unreachable": _Wording(
        "Delete unreachable objects", f"all {_LOST}, also those in limbo", f"{_GC} --grace 1h"
    ),
    "just-lost": _Wording(
        "Delete all unreachable objects now, including the last hour's",
        f"all {_LOST}, also those in limbo. It can break a push in flight",
        f"{_GC} --grace 0s --force",
    ),
    "shared-garbage": _Wording(
        "Delete unreachable objects from the packs that forks share",
        f"in those forks, all {_LOST}",
        "gclane space --delete shared-garbage",
    ),
    "reflogs": _Wording(
        "Delete what only reflogs hold",
        f"all {_LOST}, also those in limbo",
        "gclane inspect REPO prints the two commands. They need a little room",
    ),
    "shared-reflogs": _Wording(
        "Delete what only reflogs hold from the packs that forks share",
        f"in those forks, all {_LOST}",
        f"In each fork that is named below, {EXPIRE_NOW}, and then gclane space --delete shared-garbage",
    ),
}
LOSSLESS = tuple(code for code, way in WAYS.items() if not way.loses)


@dataclass(frozen=True)
class Way:
    code: str
    what: str
    size: int  # an estimate of what it frees, once the ways before it are taken
    loses: str | None  # None if nothing
    command: str
    largest: Mapping[str, int]  # the places where it frees most


@dataclass
class Tally:
    """The bytes that ways would free or have freed, and the notes on what they leave."""

    sizes: dict[str, dict[str, int]] = field(default_factory=dict)  # by way, and then by place
    notes: list[Note] = field(default_factory=list)

    def add(self, code: str, place: str, size: int) -> None:
        places = self.sizes.setdefault(code, {})
        places[place] = places.get(place, 0) + size

    def fell_short(self, place: str, why: object) -> None:
        self.notes.append(Note(UNDONE, f"{place}: {why}"))

    @property
    def total(self) -> int:
        return sum(sum(places.values()) for places in self.sizes.values())

    def ways(self) -> tuple[Way, ...]:
        """Those that are worth taking, the safest first."""
        found = []
        for code, (what, loses, command) in WAYS.items():
            places = sorted(self.sizes.get(code, {}).items(), key=lambda place: -place[1])
            if (size := sum(size for _, size in places)) > WORTH_SAYING:
                largest = {name: size for name, size in places[:NAMED] if size > 0}
                found.append(Way(code, what, size, loses, command, largest))
        return tuple(found)
