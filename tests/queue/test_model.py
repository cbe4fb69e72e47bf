"""The queue beside a model of it that is two lists, through any sequence of events."""

import itertools
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from gclane import FINISHED_RETENTION
from gclane.queue import store
from gclane.util.errors import TooMany
from tests.queue.rig import Clock, Gate, Rig, ended

KEPT, CAP, SUBJECTS = 2, 4, "abcdef"


@dataclass
class Entry:
    id: str
    subject: str
    state: str = "queued"
    ended_at: float = 0


class Line(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        self.rig, self.clock, self.gate = rig, Clock(), Gate()
        self.issued, self.live, self.finished, self.started = [], [], [], []
        self.paused = self.failing = False
        self.open()

    def open(self):
        def work(name, context):
            self.gate(name, context)
            assert not self.failing

        self.queue = self.rig.queue(work, clock=self.clock, cap=CAP)

    def teardown(self):
        self.rig.close()

    def running(self):
        return self.live and self.live[0].state == "running"

    def queued(self):
        return [entry for entry in self.live if entry.state == "queued"]

    def end(self, entry, state):
        entry.state, entry.ended_at = state, self.clock.now
        self.live.remove(entry)
        self.finished.append(entry)

    @rule(subjects=st.lists(st.sampled_from(SUBJECTS), min_size=1, max_size=4))
    def enqueue(self, subjects):
        for subject in subjects:
            entry = next((entry for entry in self.live if entry.subject == subject), None)
            if not entry and len(self.queued()) == CAP:
                with pytest.raises(TooMany):
                    self.rig.press(self.queue, subject)
                return
            job, is_new = self.queue.submit(self.rig.order(subject))
            assert is_new == (entry is None)
            if is_new:
                entry = Entry(f"{self.rig.kind}-{len(self.issued) + 1}", subject)
                self.issued.append(entry), self.live.append(entry)
            assert job.id == entry.id
            self.start_next()

    @precondition(running)
    @rule(failing=st.booleans())
    def finish(self, failing):
        self.failing = failing
        self.gate.let(1)
        ended(self.queue, self.live[0].id)
        self.end(self.live[0], "failed" if failing else "done")

    @precondition(lambda self: self.live)
    @rule(place=st.integers(0, CAP))
    def cancel(self, place):
        entry = self.live[place % len(self.live)]
        self.queue.cancel(entry.id)
        ended(self.queue, entry.id)
        self.end(entry, "cancelled")

    @rule(seconds=st.sampled_from([1, 599, 600, 601]))
    def pass_time(self, seconds):
        self.clock.now += seconds

    @rule()
    def pause_or_resume(self):
        self.paused = not self.paused
        (self.queue.pause if self.paused else self.queue.resume)()

    @precondition(lambda self: self.rig.where)
    @rule()
    def restart(self):
        self.rig.close()
        if self.running():
            self.end(self.live[0], "failed")
        self.open()

    def start_next(self):
        if self.live and not self.running() and not self.paused:
            self.live[0].state = "running"
            self.started.append(self.live[0].subject)
            self.gate.reached(len(self.started))

    @invariant()
    def the_queue_agrees(self):
        self.start_next()
        horizon = self.clock.now - FINISHED_RETENTION.total_seconds()
        forgotten = [entry for entry in self.finished[:-KEPT] if entry.ended_at < horizon]
        known = [entry for entry in self.issued if entry not in forgotten]
        places = {entry.id: place for place, entry in enumerate(self.queued())}
        assert [(job.id, job.subject, job.state, job.position) for job in self.queue.jobs(limit=1000)] == [
            (entry.id, entry.subject, entry.state, places.get(entry.id)) for entry in reversed(known)
        ]
        assert not any(self.queue.get(entry.id) for entry in forgotten[-2:])
        newest = {entry.subject: entry.id for entry in known}
        for subject in SUBJECTS:
            assert getattr(self.queue.status(subject), "id", None) == newest.get(subject)
        summary = self.queue.summary()
        assert (summary.queued, summary.running, summary.paused) == (
            len(places),
            bool(self.running()),
            self.paused,
        )
        assert self.gate.calls == self.started and self.gate.peak <= 1


@pytest.mark.soak
def test_the_queue_behaves_like_its_model(any_rig, monkeypatch):
    monkeypatch.setattr(store, "FINISHED_KEPT", KEPT)  # so that a short sequence reaches it
    numbers = itertools.count()

    def fresh_line():
        where, lane, number = any_rig.where, any_rig.lane, next(numbers)
        if lane:
            return Line(Rig(where, f"{lane}-{number}", any_rig.kind))
        return Line(Rig(where and f"{where}{number}", "", any_rig.kind))

    run_state_machine_as_test(
        fresh_line,
        settings=settings(
            max_examples=12,
            stateful_step_count=30,
            deadline=None,
            derandomize=True,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
