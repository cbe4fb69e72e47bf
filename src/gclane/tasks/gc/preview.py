"""The dry run of a gc. One that has to walk the history is a job, since no request does heavy work."""

from gclane.git.process import Supervisor
from gclane.hosts.opening import open_repository
from gclane.maintenance.dating import with_doubts
from gclane.maintenance.packing.deltas import Win, sample_fresh_deltas
from gclane.maintenance.space import garbage_leaned_on
from gclane.repo.policy import GcPolicy
from gclane.repo.refs.roots import ROOTS
from gclane.repo.repository import Repository
from gclane.repo.retention.tracking import compare_refs
from gclane.tasks.gc.actions import is_worth_sampling
from gclane.tasks.gc.estimate import Model
from gclane.tasks.gc.forecast import forecast
from gclane.tasks.gc.needs import explain
from gclane.tasks.gc.order import GcOrder, PlannedStep, RepoPlan
from gclane.tasks.gc.plan import EXPIRING, REPACK_FULL, plan
from gclane.tasks.gc.state import GcState
from gclane.tasks.gc.unreachable import Garbage
from gclane.util.errors import Note
from gclane.util.usage import Usage


def preview(order: GcOrder, policy: GcPolicy, job: Supervisor | None = None) -> RepoPlan:
    """What a gc would do and free. Only as a `job` does it find the garbage, and try fresh deltas."""
    with open_repository(order.repo, policy, job) as repo:
        state = starting_state(repo, order, thorough=bool(job))
        model, steps = Model(repo.git_dir, state), {each.step for each in plan(state)}
        if job:
            repo.begin("find-unreachable")
            expired = (
                None
                if steps.isdisjoint(EXPIRING)
                else Garbage(repo, state).older_than(state.now - state.grace)
            )
            leaned_on = garbage_leaned_on(repo) if REPACK_FULL in steps else 0
            model = Model(repo.git_dir, state, expired, fresh_deltas(repo, state), leaned_on)
        found = forecast(model)
    # No date is given for what this gc would delete.
    moot = {"in-limbo"} if len(state.expired_limbo) == len(state.survey.limbo) else set()
    if state.grace_shortened:
        moot.add("in-grace")
    notes = (note for note in explain(state) if state.protections or note.code not in moot)
    if state.survey.guard.since and order.accepts_loss:
        found.notes.append(
            Note("loss-accepted", f"it {state.survey.guard.cause}, AND THIS GC DELETES THAT HISTORY")
        )
    return RepoPlan(
        repo=order.repo,
        steps=tuple(PlannedStep(each.step.name, each.reason) for each in found.steps),
        notes=tuple(dict.fromkeys((*found.notes, *notes))),
        limbo_bytes=sum(pack.size for pack in state.survey.limbo),
        frees=found.frees,
        room_needed=found.room,
        fits=found.fits,
        room=policy.spare_of(state.free),
    )


def starting_state(repo: Repository, order: GcOrder, *, thorough: bool = False) -> GcState:
    """What a gc would start from, with any reason to keep its objects that a search finds."""
    state = GcState.for_order(repo, order, Usage.of_repository(repo.git_dir).total)
    if thorough:
        state.survey.guard = compare_refs(repo, thorough=True).guard
        repo.notes += filter(None, [repo.why_cited_unknown])
    return with_doubts(repo, state, will_expire=any(each.step in EXPIRING for each in plan(state)))


def fresh_deltas(repo: Repository, state: GcState) -> Win | None:
    """What a full gc would win by computing deltas afresh, if it would do that."""
    win = sample_fresh_deltas(repo, ROOTS) if is_worth_sampling(state) and state.repackable else None
    return win and win._replace(others=Garbage(repo, state).ages)
