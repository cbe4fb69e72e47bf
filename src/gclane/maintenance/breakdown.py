"""Why a repository is as big as it is: its bytes, split by what keeps them there."""

import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from gclane.git.borrowers import lenders_of
from gclane.git.process import Supervisor
from gclane.git.repos import name_of
from gclane.maintenance import refs
from gclane.maintenance.compact import loose_bytes
from gclane.maintenance.debris import SIDECARS
from gclane.maintenance.files import Usage, modified
from gclane.maintenance.order import GcOrder, GcPolicy
from gclane.maintenance.packindex import PackIndex
from gclane.maintenance.packs import Loose
from gclane.maintenance.plan import Situation, protection
from gclane.maintenance.survey import Pack
from gclane.maintenance.work import Work, working_on
from gclane.units import show_day

# Each namespace costs a walk. Hosts use a handful; any beyond the fullest are counted together.
MOST_NAMESPACES = 12
# Ids that are in memory at one time.
BATCH = 200_000


@dataclass(frozen=True)
class Part:
    kind: str  # branches, refs, reflogs, unreachable, kept, shared, limbo, debris or other
    label: str
    size: int
    note: str | None = None


@dataclass(frozen=True)
class Breakdown:
    total: int
    parts: tuple[Part, ...]  # they add up to the total; empty ones are left out


def measure(name: str, context: Supervisor, policy: GcPolicy) -> Breakdown:
    """Walks the whole history, at idle priority. Writes nothing."""
    with working_on(GcOrder(name), policy, context) as work:
        work.begin("measure")
        situation = work.look()
        total = Usage.of_repository(work.git_dir).total
        parts = [*_object_parts(work, situation), *_file_parts(work, situation)]
    # A push may have come in between, so the total is at least what was counted.
    other = max(0, total - sum(part.size for part in parts))
    parts.append(Part("other", "Indexes, refs and other files", other, "with the unused ends of disk blocks"))
    return Breakdown(sum(part.size for part in parts), tuple(part for part in parts if part.size))


def _object_parts(work: Work, situation: Situation) -> Iterator[Part]:
    """The repository's own objects, each counted for the first thing that reaches it."""
    own = [pack for pack in situation.survey.packs if not (pack.kept or pack.shared)]
    left = sum(pack.size - 12 - work.shape.id_length for pack in own) + loose_bytes(work)
    sources: list[Loose | PackIndex] | None = None
    if len(own) < len(situation.survey.packs) or lenders_of(work.objects):
        sources = [Loose(work), *(PackIndex(pack.stem, work.shape.id_length) for pack in own)]
    counted: list[str] = []
    for kind, label, roots in _holders(work):
        tips = refs.extra_tips(work) if kind == "reflogs" else []
        size = min(left, _size_of(work, [*roots, "--not", *counted], tips, sources))
        counted += roots
        left -= size
        yield Part(kind, label, size)
    yield Part("unreachable", "Unreachable objects and spare copies", left, _until(situation, own))


def _holders(work: Work) -> Iterator[tuple[str, str, list[str]]]:
    names = work.git("for-each-ref", "--format=%(refname)")
    counts = Counter(re.sub(rb"(?s)^(refs/[^/]*/).*|\n", rb"\1", name) for name in names)
    namespaces = [name for name, _ in counts.most_common() if name not in (b"refs/heads/", b"refs/tags/")]
    yield "branches", "Branches and tags", ["--branches", "--tags"]
    for name in map(os.fsdecode, namespaces[:MOST_NAMESPACES]):
        yield "refs", name_of(name.rstrip("/")), [f"--glob={name}*" if name.endswith("/") else name]
    if len(namespaces) > MOST_NAMESPACES:
        yield "refs", "Other refs", ["--glob=refs/*"]
    yield "reflogs", "Reflogs and checkouts", list(refs.ROOTS)


def _size_of(
    work: Work, revisions: list[str], tips: list[bytes], sources: list[Loose | PackIndex] | None
) -> int:
    """The bytes of what the revisions reach; with `sources`, of only those objects that are in them."""
    walk = work.git(
        "rev-list",
        "--objects",
        "--no-object-names",
        "--missing=allow-any",
        "--stdin",
        *revisions,
        "--",
        stdin=tips,
    )
    size = 0
    while lines := list(islice(walk, BATCH)):
        if sources is not None:
            wanted = defaultdict[int, set[bytes]](set)
            for id in (bytes.fromhex(line.decode()) for line in lines):
                wanted[id[0]].add(id)
            found = {
                id for fan_out, ids in wanted.items() for each in sources for id in each.holding(fan_out, ids)
            }
            lines = [id.hex().encode() + b"\n" for id in found]
        sizes = work.git("cat-file", "--buffer", "--batch-check=%(objectsize:disk)", stdin=lines)
        size += sum(int(line) for line in sizes if b" " not in line)
    return size


def _until(situation: Situation, own: list[Pack]) -> str:
    if protected := protection(situation):
        return protected.message
    survey = situation.survey
    ages = [age for pack in own for age in pack.ages or ()]
    if not ages:  # not sorted out yet, so they count as young as the refs or their packs
        ages = [int(max([survey.refs_changed, *(modified(pack.stem + ".pack") for pack in own)]))]
    end = max(ages) + situation.grace
    return f"in grace until {show_day(end)}" if end > time.time() else f"their grace ended on {show_day(end)}"


def _file_parts(work: Work, situation: Situation) -> Iterator[Part]:
    survey = situation.survey

    def size(packs: Iterator[Pack]) -> int:
        return Usage.of(*(pack.stem + suffix for pack in packs for suffix in (".pack", *SIDECARS))).total

    yield Part(
        "kept", "Kept packs", size(pack for pack in survey.packs if pack.kept), "a .keep file protects them"
    )
    shared = size(pack for pack in survey.packs if pack.shared and not pack.kept)
    yield Part("shared", "Shared with forks", shared, "hard-linked, so deleting them here frees nothing")
    if survey.limbo:
        until = show_day(situation.limbo_ends)
        yield Part("limbo", "Limbo", Usage.of(work.limbo).total, f"can be restored until {until}")
    debris = Usage.of(*survey.debris, *(stem + ".pack" for stem in survey.unindexed)).total
    yield Part("debris", "Debris", debris, "the next gc clears it")
