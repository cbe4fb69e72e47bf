"""What one user feels of some work: the p95 of clones and pushes, against the same with that work frozen."""

import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.figures import Figure
from benchmarks.histories import copy, generate, push
from benchmarks.rig import git, percentile, timed
from tests.support.repos import add_commit

# The machine's own speed drifts by a tenth within a minute, so busy and idle spells are short and take turns.
SPELL = 12  # clones, and as many pushes
# All spells together stay within the default `patience`, to which a frozen job's time counts too.
ROUNDS = 70


class Spell(NamedTuple):
    clones: list[float]
    pushes: list[float]


class User:
    """Clones and pushes without a pause, through Git's real transport."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._mine, self._theirs = folder, folder / "mine.git", folder / "theirs.git"
        self._served = generate(folder / "served.git", 300)
        git(self._served, "gc", "--quiet")

    def time_of(self, work: Callable[[], object]) -> float:
        """How long the work takes beside this user."""
        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(timed, work)
            while not working.done():
                self._start_afresh()
                self._spell(working.done)
        return working.result()

    def figures(
        self,
        what: str,
        work: Callable[[], object],
        quick: bool,
        *,
        prepare: Callable[[], object] = lambda: None,
        cut_short: Callable[[], object] = lambda: None,
        rounds: int = ROUNDS,
        must: float | None = 1.15,
    ) -> list[Figure]:
        """Run the work, again if it ends, until there are enough spells. Child processes must do it."""
        busy, idle = [], []
        with ThreadPoolExecutor(1) as pool:
            working: Future = pool.submit(lambda: None)
            working.result()
            for _ in range(2 if quick else rounds):
                if working.done():
                    working.result()
                    prepare()
                    self._start_afresh()
                    working = pool.submit(work)
                busy.append(self._spell(working.done))
                with children_frozen():
                    self._start_afresh()
                    idle.append(self._spell(lambda: False, len(busy[-1].clones)))
                    self._start_afresh()
            cut_short()
            working.result()
        return [_figure(kind, what, busy, idle, must) for kind in Spell._fields]

    def _start_afresh(self) -> None:
        """So that no spell pays for the pushes, or the unwritten pages, of an earlier one."""
        copy(self._served, self._mine), copy(self._served, self._theirs)
        os.sync()

    def _spell(self, is_over: Callable[[], bool], length: int = SPELL) -> Spell:
        spell = Spell([], [])
        self._clone()  # not counted: the caches are cold, and a thawed gclane has yet to see the user
        while len(spell.clones) < length and not (spell.clones and is_over()):
            spell.clones.append(self._clone())
            spell.pushes.append(
                timed(push, self._mine, self._theirs, add_commit(self._mine, "topic", 5000), "topic")
            )
        return spell

    def _clone(self) -> float:
        return time_clone(self._served, self._folder / "clone.git")


@contextmanager
def children_frozen() -> Iterator[None]:
    """Stop all that this process has started. One that gclane has stopped is left for gclane to continue."""
    seen, frozen = set[psutil.Process](), []
    try:
        # Parents come first, and one may have started another child just before it was stopped.
        while new := [each for each in psutil.Process().children(recursive=True) if each not in seen]:
            for process in new:
                seen.add(process)
                with suppress(psutil.NoSuchProcess):
                    if process.status() != psutil.STATUS_STOPPED:
                        process.suspend()
                        frozen.append(process)
        yield
    finally:
        for process in reversed(frozen):
            with suppress(psutil.NoSuchProcess):
                process.resume()


def _figure(kind: str, what: str, busy: list[Spell], idle: list[Spell], must: float | None) -> Figure:
    def p95(spells: list[Spell]) -> float:
        return percentile([seconds for spell in spells for seconds in getattr(spell, kind)], 95)

    odd, even = (p95(busy[at::2]) / p95(idle[at::2]) for at in (0, 1))
    detail = (
        f"{p95(busy) * 1000:.0f} against {p95(idle) * 1000:.0f} ms, "
        f"in {sum(len(spell.clones) for spell in busy):,} {kind}; "
        f"{odd:.2f}x in the odd rounds and {even:.2f}x in the even"
    )
    title = f"p95 of {kind} during {what}"
    return Figure(title, "the idle box", p95(busy) / p95(idle), "x", must, must and 1.03, detail)


def time_clone(repo: Path, target: Path) -> float:
    seconds = timed(git, target.parent, "clone", "--quiet", "--bare", "--no-local", repo, target)
    shutil.rmtree(target)
    return seconds
