"""Finding families of forks, and the history that is best put into their base pack."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from gclane.git import queries
from gclane.git.formats.ids import ObjectId
from gclane.git.owner import Owner
from gclane.repo.objects.checksums import loose_files
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import is_partial
from gclane.util.usage import Usage

# Sets of members that are tried as a base's users. More distinct sets than this are small side branches.
MOST_CANDIDATES = 200
NO_REFS = "it has no refs"


class Member(NamedTuple):
    """A repository that can take a base pack."""

    name: str
    objects: str  # its folder
    roots: frozenset[ObjectId]  # commits without parents
    place: tuple[object, ...]  # hard links need one owner, one mode and one file system
    usage: Usage  # of its objects


def as_member(repo: Repository) -> Member | str:
    """The repository as a member of a family, or else why it cannot take a base pack."""
    survey, config = repo.survey(), repo.config
    obstacles = {
        "it is damaged": survey.health.damage,
        NO_REFS: not survey.has_refs,
        "it borrows its objects through alternates": survey.borrows,
        "its object folder is a link": os.path.islink(repo.objects) or os.path.islink(repo.objects + "/pack"),
        "it is a shallow or partial clone": survey.cut_history or is_partial(survey, config),
        "extensions.preciousObjects is set": config.precious,
        "pack.packSizeLimit is set": config.pack_size_limit,
    }
    if why := next((why for why, applies in obstacles.items() if applies), None):
        return why
    roots = frozenset(queries.commits(repo.git, "--max-parents=0", "--all", use_graph=True).required())
    place = (*Owner.of(repo.git_dir), os.stat(repo.objects).st_dev, config.bitmaps)
    files = [
        *(pack.stem + ".pack" for pack in survey.packs if not pack.kept),
        *(f"{repo.git_dir}/{file}" for file in loose_files(repo)),
    ]
    return Member(repo.name, repo.objects, roots, place, Usage.of(*files))


def families(members: Sequence[Member]) -> Iterator[list[Member]]:
    """Groups of two or more members that are joined by common root commits."""
    holders, seen = defaultdict(list), set()
    for member in members:
        for root in member.roots:
            holders[member.place, root].append(member)
    for first in members:
        family = [] if first.name in seen else [first]
        seen.add(first.name)
        for member in family:
            for relative in (each for root in member.roots for each in holders.pop((member.place, root), ())):
                if relative.name not in seen:
                    family.append(relative)
                    seen.add(relative.name)
        if len(family) > 1:
            yield family


def best_users(counts: Mapping[int, int], among: int) -> int:
    """The members, as bits, for whom one base pack saves the most copies of commits. 0 if there are none.

    `counts` says how many commits are held by exactly each set. One fork that left early would otherwise
    shrink the base for all.
    """
    within = Counter[int]()
    for holders, count in counts.items():
        within[holders & among] += count

    def saved_copies(users: int) -> int:
        return (users.bit_count() - 1) * sum(
            count for holders, count in within.items() if holders & users == users
        )

    candidates = (users for users, _ in within.most_common() if users.bit_count() > 1)
    return max(islice(candidates, MOST_CANDIDATES), key=saved_copies, default=0)


def cost_of_sharing(members: Sequence[Member], base_bytes: int, rests: Sequence[int]) -> tuple[int, int]:
    """The bytes that sharing would save, and the room that it needs meanwhile.

    `rests` are each member's bytes beside the base. A hard-linked file is freed only with its last link.
    """
    linked = {inode: size for member in members for inode, size in member.usage.linked_inodes.items()}
    outside = Usage.of(*(member.objects for member in members)).linked_inodes
    used = room = base_bytes
    for member, rest in zip(members, rests, strict=True):
        room = max(room, used + rest)
        used += rest - (member.usage.total - member.usage.linked)
    return sum(size for inode, size in linked.items() if inode not in outside) - used, room
