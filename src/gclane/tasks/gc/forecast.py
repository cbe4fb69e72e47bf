"""Whether there is room for each step. A run asks before each one; a dry run and the estimate ask for all."""

from dataclasses import replace
from typing import NamedTuple

from gclane.maintenance.space import SLACK, WORTH_SAYING
from gclane.repo.repository import no_room_for
from gclane.tasks.gc.estimate import Cost, Model
from gclane.tasks.gc.plan import EXPIRE_CRUFT, EXPIRE_IN_PLACE, REPACK_FULL, STEPS, Planned, Step, plan
from gclane.tasks.gc.state import GcState
from gclane.util.errors import ErrorCode, JobFailure, Note
from gclane.util.units import show_size

LEFT_OUT = "left-out"


class Forecast(NamedTuple):
    steps: list[Planned]  # without those that are left out
    frees: int  # negative if the disk gets fuller
    room: int  # the most that a step needs meanwhile
    fits: bool  # otherwise the gc fails, and frees less
    notes: list[Note]  # on what is left out


def obstacle(step: Step, cost: Cost, state: GcState, *, was_to_fit: bool = False) -> JobFailure | Note | None:
    """Why a step cannot be taken: a failure if the gc cannot do without it, or else a note.

    Space that the forecast did not count on is no reason to fail a gc that `was_to_fit`.
    """
    is_asked = step is REPACK_FULL and step.is_essential(state)
    allowed = SLACK if is_asked or step is EXPIRE_IN_PLACE else 0
    if state.must_not_grow and (step.is_optional or cost.frees < -allowed):
        return would_grow(step, state)
    if cost.room <= state.policy.spare_of(state.free):
        return None
    if step.is_essential(state) or (cost.frees > WORTH_SAYING and not was_to_fit):
        return no_room_for(cost.room, state.free, state.policy)
    return Note(LEFT_OUT, f"{step.name} is left out, since it needs {show_size(cost.room)} of room")


def would_grow(step: Step, state: GcState) -> JobFailure | Note:
    if step is REPACK_FULL and step.is_essential(state):
        return JobFailure(
            ErrorCode.NO_SPACE,
            "The disk is nearly full, and it would leave less free.",
            "gclane space lists what would help.",
        )
    if step.is_optional:
        return Note(LEFT_OUT, "no bitmap or commit-graph is written, since the disk is nearly full")
    return Note(LEFT_OUT, f"{step.name} is left out, since it would take space on a nearly full disk")


def obstacle_now(
    git_dir: str, planned: Planned, state: GcState, *, was_to_fit: bool
) -> JobFailure | Note | None:
    """The obstacle to a step that is about to be taken. An expiry in place judges each file by itself."""
    if not state.is_tight or planned.step is EXPIRE_IN_PLACE:
        return None
    cost = next(planned.step.cost(Model(git_dir, state), planned.packs))
    return obstacle(planned.step, cost, state, was_to_fit=was_to_fit)


def forecast(model: Model) -> Forecast:
    """Take the steps of a gc on a model, as a run would."""
    first = {each.step: each for each in plan(model.state)}
    # Whether a repack finds expired objects is not known.
    taken = {step: each for step, each in first.items() if step is EXPIRE_CRUFT}
    frees, room, fits, notes = 0, 0, True, []
    while planned := plan(model.state):
        step, _, packs = planned[0]
        model.state.so_far.tried.add(step.name)
        taken[step] = first.get(step, planned[0])
        trial = model.copy()
        for cost in step.cost(trial, packs):
            found = obstacle(step, cost, replace(model.state, free=max(0, model.state.free + frees)))
            if isinstance(found, Note):
                notes.append(found)
                if step is not EXPIRE_IN_PLACE:
                    trial = model
                    del taken[step]
            else:
                frees, room, fits = frees + cost.frees, max(room, cost.room), fits and not found
        model = trial
    return Forecast([taken[step] for step in STEPS if step in taken], frees, room, fits, notes)
