"""Garbage in the packs that forks hard-link. No fork's own gc can free it, so they all let it go together."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from gclane.git.formats.ids import ObjectId
from gclane.maintenance.packing import leaving_out
from gclane.maintenance.packing.indexes import drop_commit_graph
from gclane.maintenance.space import WORTH_SAYING
from gclane.repo.objects import limbo
from gclane.repo.objects.packs import VerifiedPacks, install, link_if_possible, retire, staging
from gclane.repo.objects.sets import ObjectSet
from gclane.repo.refs.roots import ROOTS
from gclane.repo.repository import Repository
from gclane.repo.survey import Pack
from gclane.tasks.gc.expiry import entering_limbo, noted_reason_to_keep
from gclane.tasks.gc.state import GcState
from gclane.tasks.gc.unreachable import Garbage, holding_of
from gclane.util.errors import ErrorCode, JobFailure
from gclane.util.fs import modified


@dataclass
class SharedPack:
    """One hard-linked pack, and the objects in it that every fork seen so far can do without."""

    links: int
    mtime: float
    garbage: set[ObjectId]
    forks: dict[str, Pack] = field(default_factory=dict)  # by the repository's name
    frees: int = 0  # known once every link has been seen
    room: int = 0
    rest: str | None = None  # the stem of its replacement, once a fork has that

    def move_to_limbo(self, repo: Repository) -> None:
        """Give one fork a pack of the other objects in its place. The first writes it; the others link it."""
        stem = self.forks[repo.name].stem
        repo.require_pushes_ended()
        if why := noted_reason_to_keep(repo):
            raise JobFailure(ErrorCode.BUSY, f"Its shared pack stays: {why.message}.")
        times = leaving_out.times_of(stem)
        if times[0] != self.mtime:
            raise JobFailure(
                ErrorCode.BUSY, "Git has just wanted an object in its shared pack.", "Ask again."
            )
        with entering_limbo(repo):
            with staging(repo) as prefix:
                staged = link_if_possible(self.rest, prefix) or leaving_out.write_rest(
                    repo, stem, self.garbage, prefix, self.room
                )
                new = staged and install(repo, staged)
            self.rest = self.rest or new
            leaving_out.require_rest_in(repo, stem, self.garbage, new)
            repo.sound.add(in_limbo := limbo.add(repo, stem))  # the very file that is being retired
            self.mtime = modified(in_limbo + ".pack")  # entering limbo has dated it, for all forks
            drop_commit_graph(repo)
            retire(repo, [stem], VerifiedPacks(repo, filter(None, (new, in_limbo))))
        if os.path.exists(stem + ".pack") or not os.path.exists(in_limbo + ".pack"):
            raise JobFailure(ErrorCode.BUSY, "Its shared pack is in use, and stays.", "Ask again.")


class SharedPacks:
    """The hard-linked packs of a box, as its repositories are looked at one by one."""

    def __init__(self, *, without_reflogs: bool = False) -> None:
        self._roots = [root for root in ROOTS if not (without_reflogs and root == "--reflog")]
        self._by_inode: dict[tuple[int, int], SharedPack] = {}

    def look_at(self, repo: Repository, state: GcState, unreachable_by: float) -> None:
        """Add a repository that may lose objects. This walks its history, if it has a shared pack."""
        packs = [pack for pack in state.survey.packs if pack.stays_shared and not (pack.kept or pack.cruft)]
        if not packs:
            return
        statuses = [os.stat(pack.stem + ".pack") for pack in packs]
        cutoff = min(unreachable_by, state.now - state.config.own_grace)
        expired = Garbage(repo, state, with_shared=True, roots=self._roots).expired_by(cutoff)
        for pack, status in zip(packs, statuses, strict=True):
            ids = ObjectSet.packed(repo, [pack.stem]).among(expired)
            shared = self._by_inode.setdefault(
                (status.st_dev, status.st_ino), SharedPack(status.st_nlink, status.st_mtime, ids)
            )
            shared.garbage &= ids
            shared.forks[repo.name] = pack
            if shared.garbage and len(shared.forks) == shared.links:
                shared.room = holding_of(repo, pack, shared.garbage).rest
                shared.frees = pack.size - shared.room

    def gains_over(self, other: "SharedPacks") -> Iterator[tuple[SharedPack, int]]:
        """The packs from which this frees more than the other does, each with how much more."""
        for inode, pack in self._by_inode.items():
            known = other._by_inode.get(inode)
            if (gain := pack.frees - max(0, known.frees if known else 0)) > WORTH_SAYING:
                yield pack, gain

    def worth_rewriting(self) -> list[SharedPack]:
        """Those that all their forks can make smaller, starting with what needs least room."""
        packs = (pack for pack in self._by_inode.values() if pack.frees > WORTH_SAYING)
        return sorted(packs, key=lambda pack: pack.room)
