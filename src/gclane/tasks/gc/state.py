"""What a gc plans from: the repository's state, what was asked, and what it has done so far."""

import shutil
from dataclasses import dataclass, field, replace

from gclane.maintenance.dating import worthwhile_losses
from gclane.maintenance.space import has_little_room
from gclane.maintenance.state import RepoState
from gclane.repo.repository import Repository
from gclane.tasks.gc.order import GcOrder
from gclane.util.fs import is_nearly_full
from gclane.util.units import DAY

# Measuring garbage walks the whole history, so it is done no more often than Gitaly repacks.
MEASURE_EVERY = 5 * DAY


@dataclass
class SoFar:
    """What a running gc has done and learnt."""

    tried: set[str] = field(default_factory=set)  # steps, by name
    garbage: int | None = None  # bytes that a full repack would free, once measured
    cruft_is_unreachable: bool = False  # this gc has moved all that is reachable out of the cruft


@dataclass(frozen=True)
class GcState(RepoState):
    """A repository's state, with what this gc was asked for and what it has done."""

    full: bool = False
    is_tight: bool = False  # see `has_little_room`
    so_far: SoFar = field(default_factory=SoFar)

    @classmethod
    def for_order(cls, repo: Repository, order: GcOrder, size: int) -> "GcState":
        """The state that a gc starts from. `size` is that of the Git folder."""
        state = replace(
            cls.of(repo), asked_grace=order.grace, accepts_loss=order.accepts_loss, full=order.full
        )
        return state.on_disk_of(repo.objects, size)

    def on_disk_of(self, folder: str, size: int) -> "GcState":
        """The same state, with how much room there is for a repository of that size."""
        free, is_tight = shutil.disk_usage(folder).free, has_little_room(folder, size, self.policy)
        return replace(self, free=free, must_not_grow=is_nearly_full(folder), is_tight=is_tight)

    @property
    def expires_in_place(self) -> bool:
        """Whether objects expire without a repack. Only a repack sees the parents that a graft hides."""
        return self.is_tight and not self.survey.grafted

    @property
    def are_reflogs_due(self) -> bool:
        """Whether reflog entries that hold many bytes can be expired, and those bytes be looked for."""
        return self.survey.reflog_hold.expires <= self.now and self.in_full_hours and self.repackable

    @property
    def in_full_hours(self) -> bool:
        """Whether the time of day allows a full repack."""
        return self.policy.full_hours is None or self.policy.full_hours.include(self.now)

    @property
    def is_measuring_due(self) -> bool:
        """Whether to search for unreachable objects: after a large loss, or when some may be old."""
        survey, long_ago = self.survey, self.now - MEASURE_EVERY
        if survey.events and worthwhile_losses(survey, self.now):
            return True
        if self.are_reflogs_due or survey.garbage_seen_at > survey.garbage_measured_at:
            return True
        packs = [pack for pack in survey.packs if not (pack.kept or pack.cruft or pack.promisor)]
        oldest = min([survey.loose_since, *(pack.written for pack in packs)])
        changed = max([survey.refs_changed, *(pack.relinked for pack in packs)])
        return (
            oldest <= long_ago
            and survey.garbage_measured_at <= long_ago
            and changed > survey.garbage_measured_at
        )
