"""Sizes as they were last measured, so that no request walks the whole root.

A request measures afresh for a moment. For the rest it gets the last figures, and one thread catches up.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from gclane.util.loop import Loop
from gclane.util.units import HOUR

Value = TypeVar("Value")
# What a request spends on figures that are known but outdated. Nobody notices that in a page.
REQUEST_SECONDS = 0.25
# Of the time, for measuring what gives no sign of a change, while a page or a scraper keeps asking.
MEASURING_SHARE = 0.02


class Measured(NamedTuple, Generic[Value]):
    value: Value
    version: int | None  # changes when the value may have; None where nothing shows that
    at: float
    seconds: float  # that it took

    def holds_for(self, version: int | None) -> bool:
        if version is not None:
            return version == self.version
        return 0 <= time.time() - self.at < min(self.seconds / MEASURING_SHARE, HOUR)


class Measurements:
    def __init__(self, *, in_background: bool) -> None:
        """Without a thread `in_background`, as in a command, every figure is current."""
        self.loop = Loop("measuring of sizes", self._catch_up) if in_background else None
        self._known: dict[str, Measured[Any]] = {}
        self._wanted: dict[str, tuple[int | None, Callable[[], Any]]] = {}
        self._measuring = threading.Lock()

    def deadline(self) -> float:
        """Until when a request that begins now may measure."""
        return time.monotonic() + REQUEST_SECONDS if self.loop else math.inf

    def get(
        self, key: str, version: int | None, measure: Callable[[], Value], deadline: float = math.inf
    ) -> Measured[Value]:
        """A current figure if there is time for that, or if none is known. Otherwise the last one."""
        known = self._known.get(key)
        if known and (known.holds_for(version) or not (self.loop or version is not None)):
            return known
        time_left = deadline - time.monotonic() - known.seconds if known else math.inf
        if time_left > 0 and self._measuring.acquire(timeout=min(time_left, threading.TIMEOUT_MAX)):
            try:
                if not ((known := self._known.get(key)) and known.holds_for(version)):
                    started, at = time.monotonic(), time.time()
                    known = self._known[key] = Measured(measure(), version, at, time.monotonic() - started)
            finally:
                self._measuring.release()
        else:
            self.want(key, version, measure)
        assert known
        return known

    def has(self, key: str) -> bool:
        return key in self._known

    def want(self, key: str, version: int | None, measure: Callable[[], Any]) -> None:
        """Have the background thread measure it."""
        if self.loop:
            self._wanted[key] = version, measure
            self.loop.wake()

    def outdate(self, key: str) -> None:
        if known := self._known.get(key):
            self._known[key] = known._replace(version=None)

    def forget(self, is_unwanted: Callable[[str, Measured[Any]], bool]) -> None:
        """Drop some figures, so that whoever asks next waits for current ones."""
        for key, known in self._known.copy().items():
            if is_unwanted(key, known):
                self._known.pop(key, None)

    def drop(self, key: str) -> None:
        self._known.pop(key, None)

    def _catch_up(self) -> float | None:
        while self._wanted and self.loop and not self.loop.stopping.is_set():
            key, (version, measure) = self._wanted.popitem()
            self.get(key, version, measure)
        return None
