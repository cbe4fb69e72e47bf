"""RepoState: a repository at one moment, from which work is planned and dates are given."""

import sys
import time
from dataclasses import dataclass, replace
from typing import Self

from gclane.repo.config import RepoConfig
from gclane.repo.policy import GcPolicy
from gclane.repo.repository import Repository
from gclane.repo.retention.deletion_guard import is_partial, protections
from gclane.repo.survey import LimboPack, Pack, Survey
from gclane.util.errors import Note


@dataclass(frozen=True)
class RepoState:
    name: str
    survey: Survey
    config: RepoConfig
    policy: GcPolicy
    now: float
    free: int = sys.maxsize  # bytes on its disk
    must_not_grow: bool = False  # its disk was nearly full when the gc began
    asked_grace: int | None = None  # a job's own, in place of the policy's
    accepts_loss: bool = False  # the job may delete what missing refs reached
    doubt: Note | None = None  # from `with_doubts`, for reports; a gc that deletes searches afresh

    @classmethod
    def of(cls, repo: Repository) -> Self:
        return cls(repo.name, repo.survey(), repo.config, repo.policy, time.time(), repo.free())

    def refreshed(self, repo: Repository) -> Self:
        """The same state with a new survey, time and free space."""
        return replace(self, survey=repo.survey(), now=time.time(), free=repo.free())

    @property
    def protections(self) -> list[Note]:
        """The known reasons why it may lose no object."""
        notes = list(
            protections(self.name, self.survey, self.config, self.policy, loss_accepted=self.accepts_loss)
        )
        return [*notes, self.doubt] if self.doubt else notes

    @property
    def grace(self) -> float:
        """Seconds that unreachable objects stay: the job's or the policy's, and at least the config's."""
        return max(self.policy.grace if self.asked_grace is None else self.asked_grace, self.config.own_grace)

    @property
    def grace_shortened(self) -> bool:
        """Whether an admin has shortened the grace, which says that something should be gone now."""
        return self.asked_grace is not None and self.asked_grace < self.policy.grace

    @property
    def partial(self) -> bool:
        """Whether it is a partial clone."""
        return is_partial(self.survey, self.config)

    @property
    def repackable(self) -> bool:
        return not (self.partial or self.config.precious)

    @property
    def bitmappable(self) -> bool:
        """Whether it can have a bitmap, and its config allows one."""
        survey = self.survey
        return (
            self.config.bitmaps
            and survey.has_refs
            and not (survey.borrows or survey.cut_history or self.partial)
        )

    @property
    def cruft(self) -> list[Pack]:
        """The cruft packs, other than kept ones."""
        return [pack for pack in self.survey.packs if pack.cruft and not pack.kept]

    @property
    def expired_ages(self) -> list[int]:
        """The ages in the cruft packs that are past the grace."""
        return [age for pack in self.cruft for age in pack.ages or () if age <= self.now - self.grace]

    @property
    def expired_limbo(self) -> list[LimboPack]:
        """The packs whose time in limbo is over. With a shortened grace, that is all of them."""
        return [
            pack
            for pack in self.survey.limbo
            if self.grace_shortened or pack.since <= self.now - self.policy.limbo
        ]

    @property
    def takes_commit_graph(self) -> bool:
        survey = self.survey
        # A borrower reads its lender's graph; one of its own would break whenever that one is rewritten.
        return self.config.commit_graph and survey.has_refs and not (survey.borrows or survey.cut_history)
