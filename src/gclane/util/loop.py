"""The background thread that the worker, the schedule and all other periodic work run on."""

import logging
import threading
from collections.abc import Callable

from gclane.util.errors import Refused

log = logging.getLogger("gclane")

# A database that is away or a disk that is full is not helped by being asked faster.
RETRY_SECONDS = 1.0


class Loop:
    """Calls `step` until stopped. It returns the seconds until its next call, or None to wait for `wake`."""

    def __init__(self, name: str, step: Callable[[], float | None], delay: float = 0) -> None:
        self.stopping = threading.Event()
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[step, delay], name=name, daemon=True)
        self.start = self._thread.start
        self.wake = self._woken.set

    def stop(self, *, wait: bool = True) -> None:
        self.stopping.set()
        self.wake()
        if wait and self._thread.ident:
            self._thread.join()

    def _run(self, step: Callable[[], float | None], delay: float) -> None:
        failing = False
        self.stopping.wait(delay)
        while not self.stopping.is_set():
            try:
                pause = step()
                self._woken.wait(None if pause is None else min(pause, threading.TIMEOUT_MAX))
                failing = False
            except Exception as error:  # nothing may end the thread
                if not (failing or self.stopping.is_set()):
                    is_bug = not isinstance(error, Refused | OSError)
                    log.error("the %s waits: %s", self._thread.name, error, exc_info=is_bug)
                failing = True
                self.stopping.wait(RETRY_SECONDS)
            self._woken.clear()
