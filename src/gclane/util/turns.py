"""Taking turns at the reading that requests do themselves, such as a listing that starts Git."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gclane.util.errors import TooMany

# A page asks for two such answers at once. More would let one caller take all the server's threads.
MOST_WAITING = 6
# A client asks for the next page of a list at once.
REMEMBERED_SECONDS = 10


class Reading:
    """Lets one request read at a time, and keeps the last long list for its next page."""

    def __init__(self) -> None:
        self._reading, self._counting = threading.Lock(), threading.Lock()
        self._waiting = Counter[str]()
        self._kept: tuple[object, Any, float] = None, None, 0

    @contextmanager
    def turn(self, caller: str) -> Iterator[None]:
        with self._counting:
            if self._waiting[caller] >= MOST_WAITING:
                raise TooMany(
                    "Your earlier requests are still being answered. Ask again when they have been."
                )
            self._waiting[caller] += 1
        try:
            with self._reading:
                yield
        finally:
            with self._counting:
                self._waiting -= Counter([caller])

    def remember(self, key: object, value: object) -> None:
        self._kept = key, value, time.monotonic() + REMEMBERED_SECONDS

    def recall(self, key: object) -> Any:
        kept_key, value, until = self._kept
        return value if kept_key == key and time.monotonic() < until else None
